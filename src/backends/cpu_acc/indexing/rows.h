/* Turning a layer's indices into checked row numbers, which kernels can trust. */
#pragma once

#include "backends/cpu_acc/planning/planner.h"
#include "layers/indexing.h"
#include "layers/strided.h"

/* A size_t for each tuple or index: known while planning, or else in a temporary. */
typedef struct row_list {
  const size_t *known;
  buffer_id buffer;
  size_t count;
} row_list;

/* Unless the indices are known and in range, each adds a step that fails on one that is not. */
/* The rows that lookup_row gives. */
row_list plan_lookup_rows(planner *p, ulna_id indices, const lookup *l);
/* The same for plain indices into so many rows. */
static inline row_list plan_listed_rows(planner *p, ulna_id indices, size_t rows) {
  lookup l = {.batches = 1,
              .outer = 1,
              .rows = rows,
              .count = ulna_tensor_count(&p->s->tensors[indices]),
              .inner = 1,
              .depth = 1,
              .lengths = {(int64_t)rows}};
  return plan_lookup_rows(p, indices, &l);
}
/* The positions that element_position gives. */
row_list plan_element_rows(planner *p, const layer_call *call, int32_t axis);
/* Segments of the output, with SIZE_MAX for a negative id. */
row_list plan_segment_rows(planner *p, const layer_call *call);

/* Makes the newest step read the list through `field`. */
void use_rows(schedule *s, const size_t **field, const row_list *rows);

/* True if the rows are known, and a few nested loops walk them. `c` then copies them, each of
 * `width` elements, into a dense tensor. Its axes run from the innermost out, and leave room for
 * one more. */
bool rows_as_copy(const row_list *rows, size_t width, strided_copy *c);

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
