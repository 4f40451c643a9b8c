/* The families of layers that GpuAcc runs. */
#pragma once

#include "backends/gpu_acc/planner.h"

typedef struct gpu_layer {
  /* The reason, or NULL if it runs the layer. Its operands' types all have a storage. A family
   * that only moves elements has no such function. */
  const char *(*declines)(const layer_call *call);
  /* Gives the outputs their views. It may take the layers that follow too, from `p->next`. */
  ulna_status (*plan)(gpu_planner *p, const layer_call *call);
} gpu_layer;

extern const gpu_layer gpu_attention, gpu_block_layers, gpu_cached_attention, gpu_detection,
    gpu_elementwise, gpu_gather, gpu_moves, gpu_normalize, gpu_pool, gpu_product, gpu_reduce,
    gpu_reshape, gpu_resize, gpu_softmax;

/* NULL for a layer that has no kernel. */
const gpu_layer *gpu_layer_of(const layer *l);
/* True for the weights of a product, which may be of a type that has no storage. */
bool gpu_is_weights(const layer *l, int input);

/* Floats that kernels compute with. */
static inline bool gpu_is_float(const tensor *t) {
  return type_is_float(t->type) && t->type != ULNA_FLOAT64;
}
/* Quantised with one scale, in 8 or 16 bits. */
static inline bool gpu_is_steps(const tensor *t) {
  return t->quantization.count == 1 && (type_size(t->type) == 1 || type_size(t->type) == 2);
}

/* Why a real value cannot be stored in this tensor, or NULL. */
const char *gpu_declines_storing(const tensor *t);

/* Reduces the layer's first input over the axes in `mask`, into its output. */
void gpu_plan_reduction(gpu_planner *p, const layer_call *call, unsigned mask, reduce_op op,
                        output_range range);

/* ---- Concats that copy nothing ---- */

/* Gives seats to a Concat's inputs that have none. Later layers are seated first. */
void gpu_assign_seats(gpu_planner *p, const layer_call *concat);
/* Memory for a tensor that a kernel is about to write: its seat, or else a temporary. */
gpu_view gpu_memory_for(gpu_planner *p, ulna_id id, gpu_storage storage);
/* True, and the output has its view, if the inputs already lie side by side. */
bool gpu_join_in_place(gpu_planner *p, const layer_call *concat);

/* ---- Tensors' views ---- */

/* A tensor's elements as they lie, in their order but in any shape. So movement layers can pass
 * through shapes that strides cannot describe. In float16 mode, floats may be stored as halves. */
gpu_view gpu_elements_of(gpu_planner *p, ulna_id id);
/* The same in the tensor's own shape, which may take a copy. */
gpu_view gpu_view_of(gpu_planner *p, ulna_id id);
/* The view itself if it is dense and has this storage, and else a copy that is. */
gpu_view gpu_dense(gpu_planner *p, const gpu_view *v, gpu_storage storage);
/* A tensor's view, made dense for good. */
gpu_view gpu_dense_tensor(gpu_planner *p, ulna_id id);
