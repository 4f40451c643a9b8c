/* A product that scales its input as it loads it. That saves the launch for a batch norm before a
 * convolution, as in DenseNet, or for the gate of a squeeze-and-excitation block. */
#pragma once

#include "backends/gpu_acc/planner.h"

/* The product's input is clamp(source * scale + bias). */
typedef struct gpu_input_scaling {
  ulna_id source, scale, bias; /* the last may be ULNA_NONE */
  output_range range;
  size_t product; /* its number in the partition */
} gpu_input_scaling;

/* True if the layers from `call`, which is being planned, up to a product are such a scaling, and
 * if fusing them is likely to pay. */
bool gpu_find_scaling(gpu_planner *p, const layer_call *call, gpu_input_scaling *found);
void gpu_set_scaling(gpu_planner *p, gpu_launch *l, const gpu_input_scaling *s);

/* For a Conv whose windows are single cells of its input. */
bool gpu_is_pointwise(const layer_call *call);
/* `scaling` may be NULL. */
ULNA_MUST_CHECK ulna_status gpu_plan_product(gpu_planner *p, const layer_call *call,
                                             const gpu_input_scaling *scaling);
