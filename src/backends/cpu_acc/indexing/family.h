/* What CpuAcc's indexing layers share. One step checks the indices, and the next moves whole rows.
 */
#pragma once

#include "backends/cpu_acc/indexing/rows.h"
#include "backends/cpu_acc/movement/copy.h"

layer_planner plan_gather, plan_gather_elements, plan_scatter_nd, plan_scatter_elements,
    plan_segment_reduce, plan_block, plan_one_hot, plan_top_k;

static inline size_t element_size(const layer_call *call) {
  return type_size(output_of(call, 0)->type);
}

/* 4-bit elements and unusual index types are left to the reference. */
static inline bool is_common(const layer_call *call, int indices) {
  return element_size(call) && has_common_indices(input_of(call, indices));
}

/* Fills the output from a buffer, or with a constant, reading in steps of 0 or 1. */
void plan_whole_output(planner *p, const layer_call *call, buffer_id from, const void *constant,
                       int64_t pace);
/* Makes the output equal the first input, for later steps to update in this way. */
void start_from_input(planner *p, const layer_call *call, scatter_op op);
