/* Turning a layer's indices into checked row numbers, which kernels can trust. */
#pragma once

#include "backends/cpu_acc/acc.h"
#include "layers/indexing.h"

/* Each adds a step that fills the returned temporary with a size_t for each tuple or index,
 * and fails on one that is out of range. */
/* The rows that lookup_row gives. */
buffer_id plan_lookup_rows(planner *p, ulna_id indices, const lookup *l);
/* The positions that element_position gives. */
buffer_id plan_element_rows(planner *p, const layer_call *call, int32_t axis);
/* Segments of the output, with SIZE_MAX for a negative id. */
buffer_id plan_segment_rows(planner *p, const layer_call *call);

/* All of GatherElements in one pass, for elements of this size. */
#define FETCHED_SIZE 4
void plan_element_fetch(planner *p, const layer_call *call, int32_t axis);

/* True if the indices have a type that those take. */
static inline bool has_common_indices(const tensor *indices) {
  return indices->type == ULNA_INT32 || indices->type == ULNA_INT64;
}

static inline int64_t common_index(const tensor *indices, size_t at) {
  return indices->type == ULNA_INT64 ? ((const int64_t *)indices->data)[at]
                                     : ((const int32_t *)indices->data)[at];
}
