/* A product's packed weights, and its terms: the bias, scale and zero point of each output channel.
 */
#pragma once

#include "backends/gpu_acc/chain.h"

/* Weights seen as [matrices, N, K], and how they are packed. A run is the consecutive elements
 * along K that are stored together. */
typedef struct gpu_packing {
  bool is_filter; /* depthwise: runs have one element, with the zero point subtracted */
  gpu_storage storage;
  const char *options; /* multiply.cl's macros */
  size_t matrices, columns, depth, run;
  bool for_tensors;
  size_t stored_columns, padded; /* N and K, with their padding */
  size_t sums_offset, size;      /* in bytes */
} gpu_packing;

/* True if the layer's window is so large that a kernel's 32-bit positions could overflow. */
bool gpu_window_is_vast(const layer_call *call);
/* Only `is_filter`, `matrices`, `columns` and `depth` of the result are meaningful. */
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

/* Makes the epilogue use 32-bit integers if the sums are sure to fit, since mobile GPUs emulate
 * 64-bit ones. */
void gpu_choose_sum_width(gpu_launch *l, const layer_call *call);
/* How a product's kernel finishes its sums. */
gpu_sums gpu_sums_of(const layer_call *call);
/* Adds the instructions that turn the finished sums into the product's output, and returns that
 * value. */
int gpu_finish_product(chain_builder *c, const layer_call *call);

/* Uploads a partition's large constants, and packs its constant weights. */
ULNA_MUST_CHECK ulna_status gpu_constants_create(gpu_partition *part);
