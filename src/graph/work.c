/* Estimating a layer's work from its shapes. */
#include "graph/work.h"

static size_t count_of(const tensor *t) { return t ? ulna_tensor_count(t) : 0; }

static size_t dim_back(const tensor *t, int back) {
  return (size_t)MAX(t->shape.dims[MAX(t->shape.rank - back, 0)], 1);
}

static size_t window_cells(const int32_t size[MAX_SPATIAL_RANK]) {
  return size_multiply(size_multiply((size_t)size[0], (size_t)size[1]), (size_t)size[2]);
}

/* How many input elements go into one output element, where that is more than a few. */
static size_t fan_in(const layer_call *call, size_t inputs) {
  const tensor *first = input_of(call, 0), *second = input_of(call, 1);
  const layer_params *p = call->params;
  switch (call->layer->kind) {
  case LAYER_CONV:
  case LAYER_TRANSPOSED_CONV: return count_of(second) / dim_back(second, second->shape.rank);
  case LAYER_MAT_MUL: return dim_back(first, p->mat_mul.transpose_a ? 2 : 1);
  case LAYER_LINEAR_ATTENTION:
  case LAYER_BLOCK_MAT_MUL: return dim_back(first, 1);
  case LAYER_POOL: return MIN(window_cells(p->pool.size), inputs);
  case LAYER_ARG_MAX_POOL: return MIN(window_cells(p->arg_max_pool.size), inputs);
  case LAYER_DETERMINANT:
    return size_multiply(dim_back(first, 1), size_multiply(dim_back(first, 1), dim_back(first, 1)));
  case LAYER_RESIZE:
  case LAYER_FOURIER: return 32;
  case LAYER_REGION_POOL:
    return size_add(inputs, (size_t)p->region_pool.samples * (size_t)p->region_pool.samples);
  case LAYER_ATTENTION:
  case LAYER_CACHED_ATTENTION:
  case LAYER_DETECTION_POST_PROCESS:
  case LAYER_LOCAL_RESPONSE_NORM:
  case LAYER_NON_MAX_SUPPRESSION:
  case LAYER_QUANTIZED_LSTM:
  case LAYER_RECURRENT: return inputs;
  default: return 1;
  }
}

size_t layer_work(const layer_call *call) {
  const layer *l = call->layer;
  if (layer_has(l, VIEW | READS_SHAPE_ONLY)) return 0;
  size_t inputs = 0, outputs = 0;
  /* A layer that moves elements reads only those that it takes. */
  for (int i = layer_has(l, MOVES); i < l->input_count; i++)
    inputs = size_add(inputs, count_of(input_of(call, i)));
  for (int i = 0; i < l->output_count; i++)
    outputs = size_add(outputs, count_of(output_of(call, i)));
  return size_add(inputs, size_multiply(outputs, fan_in(call, inputs)));
}
