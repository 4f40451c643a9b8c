/* A product's weights, and the terms that go with its output channels. */
#pragma once

#include "backends/gpu_acc/chain.h"

/* Weights as [matrices, columns, depth], and how they are packed. */
typedef struct gpu_packing {
  bool is_filter; /* a depthwise convolution's: one element to a run, less its zero point */
  gpu_storage storage;
  const char *options; /* multiply.cl's macros */
  size_t matrices, columns, depth, run;
  bool for_tensors;
  size_t stored_columns, padded; /* the second is the depth in whole runs */
  size_t sums_offset, size;      /* in bytes */
} gpu_packing;

/* True if positions under it could overflow. */
bool gpu_window_is_vast(const layer_call *call);
/* Only as far as the depth. */
gpu_packing gpu_weights_shape(const layer_call *call);
/* It depends only on the weights' shape and on types, so constants are packed before any plan. */
ULNA_MUST_CHECK ulna_status gpu_packing_of(const gpu_partition *part, const layer_call *call,
                                           gpu_packing *packing);

/* Adds the launch that packs the layer's weights, from a view with their shape. */
void gpu_pack(gpu_planner *p, const layer_call *call, const gpu_packing *k, const gpu_view *weights,
              const gpu_view *packed);
/* The layer's packed weights, as bytes: among the constants, or else packed in each run. */
gpu_view gpu_packed_weights(gpu_planner *p, const layer_call *call, const gpu_packing *k);

/* Makes the table of terms. A bias that is not known yet is left out. Weights count as signed
 * bytes, and `*has_zero_points` tells whether any of their zero points is then not 0. */
unsigned gpu_terms(gpu_planner *p, const layer_call *call, size_t channels, bool *has_zero_points);

/* Integer sums are finished in 32 bits where they must fit, since mobile GPUs emulate 64. */
void gpu_choose_sum_width(gpu_launch *l, const layer_call *call);
/* How a product's kernel finishes its sums. */
gpu_sums gpu_sums_of(const layer_call *call);
/* Adds what turns those into the product's output to the chain, and returns that value. */
int gpu_finish_product(chain_builder *c, const layer_call *call);

/* Uploads a partition's large constants, and packs its constant weights. */
ULNA_MUST_CHECK ulna_status gpu_constants_create(gpu_partition *part);
