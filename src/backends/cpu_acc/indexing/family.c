/* CpuAcc's indexing layers, and how their outputs start. */
#include "backends/cpu_acc/indexing/family.h"

void plan_whole_output(planner *p, const layer_call *call, buffer_id from, const void *constant,
                       int64_t pace) {
  strided_copy c = {1, .axes = {{(int64_t)ulna_tensor_count(output_of(call, 0)), pace, 1}}};
  plan_copies(p, element_size(call), &(copy_job){call->layer->outputs[0], from, constant, c}, 1);
}

void start_from_input(planner *p, const layer_call *call, scatter_op op) {
  schedule_copy(p->s, call->layer->outputs[0], call->layer->inputs[0], op == SCATTER_UPDATE);
}

const acc_layer acc_indexing_layers[] = {
    {LAYER_GATHER, plan_gather},
    {LAYER_GATHER_ND, plan_gather},
    {LAYER_GATHER_ELEMENTS, plan_gather_elements},
    {LAYER_SCATTER_ND, plan_scatter_nd},
    {LAYER_SCATTER_ELEMENTS, plan_scatter_elements},
    {LAYER_SEGMENT_REDUCE, plan_segment_reduce},
    {LAYER_DYNAMIC_SLICE, plan_block},
    {LAYER_UPDATE_SLICE, plan_block},
    {LAYER_ONE_HOT, plan_one_hot},
    {LAYER_TOP_K, plan_top_k},
    {LAYER_REVERSE_SEQUENCE, plan_reference},
    {LAYER_RANGE, plan_reference},
    {LAYER_NON_ZERO, plan_reference},
    {LAYER_UNIQUE, plan_reference},
    {0},
};
