/* GpuAcc's gaps, judged from each layer and not from the backend's own reason. Without this, a
 * layer that it wrongly declined would pass as CpuRef agreeing with itself. */
#include "support.h"

#include <string.h>

#include "graph/network.h"
#include "layers/products.h"
#include "ulna/network.h"

enum { LARGEST_STEP = 16384 };

static bool has_type(const layer_call *call, ulna_type type) {
  for (int i = 0; i < call->layer->input_count; i++)
    if (input_of(call, i) && input_of(call, i)->type == type) return true;
  return output_of(call, 0)->type == type;
}

static bool has_4_bits(const tensor *t) { return t->type == ULNA_INT4 || t->type == ULNA_UINT4; }

static bool has_vast_step(const window *w) {
  for (int i = 0; w && i < MAX_SPATIAL_RANK; i++)
    if (MAX(MAX(w->strides[i], w->dilations[i]), MAX(w->pad_before[i], w->pad_after[i])) >
        LARGEST_STEP)
      return true;
  return false;
}

static bool is_product_gap(const layer_call *call) {
  const tensor *weights = input_of(call, 1), *bias = input_of(call, 2);
  if (has_4_bits(weights) && !weights->data) return true;
  if (has_vast_step(product_options_of(call).window)) return true;
  switch (product_arithmetic_of(call)) {
  case PRODUCT_EXACT:
    return input_of(call, 0)->type == ULNA_INT16 ||
           (bias && (!bias->data || bias->type == ULNA_INT64));
  case PRODUCT_ROUNDED: return call->layer->kind != LAYER_MAT_MUL || weights->shape.rank > 2;
  default: return !weights->data && !type_is_float(weights->type);
  }
}

static bool is_binary_gap(const layer_call *call) {
  const binary_params *p = &call->params->binary;
  if (has_type(call, ULNA_INT64) && !is_whole_range(p->range)) return true;
  switch (p->op) {
  case BINARY_POW:
  case BINARY_SHIFT_LEFT:
  case BINARY_SHIFT_RIGHT: return !type_is_float(output_of(call, 0)->type);
  case BINARY_PRELU: return !holds_reals(input_of(call, 0));
  case BINARY_ATAN2:
  case BINARY_FLOOR_DIV:
  case BINARY_FLOOR_MOD:
  case BINARY_REMAINDER: return is_quantized(output_of(call, 0));
  default: return false;
  }
}

static bool is_gap(const layer_call *call) {
  const layer_params *p = call->params;
  if (layer_has(call->layer, VIEW) && strstr(call->layer->fallback, "cross over")) return true;
  if (call->layer->input_count && has_4_bits(input_of(call, 0))) return true;
  switch (call->layer->kind) {
  case LAYER_CONV:
  case LAYER_TRANSPOSED_CONV:
  case LAYER_MAT_MUL: return is_product_gap(call);
  case LAYER_BINARY: return is_binary_gap(call);
  case LAYER_UNARY:
    return p->unary.op == UNARY_CLAMP && !holds_reals(input_of(call, 0)) &&
           (has_type(call, ULNA_INT64) || p->unary.alpha > p->unary.beta);
  case LAYER_CAST: return has_type(call, ULNA_FLOAT64);
  case LAYER_REDUCE: return is_quantized(input_of(call, 0)) && p->reduce.op == REDUCE_PRODUCT;
  case LAYER_SOFTMAX: return is_quantized(input_of(call, 0)) && p->softmax.log;
  case LAYER_NORMALIZE: return is_quantized(input_of(call, 0));
  case LAYER_ARG_MAX_POOL:
  case LAYER_CUMULATE:
  case LAYER_DYNAMIC_SLICE:
  case LAYER_FAKE_QUANTIZE:
  case LAYER_GATHER_ELEMENTS:
  case LAYER_LINEAR_ATTENTION:
  case LAYER_LOCAL_RESPONSE_NORM:
  case LAYER_ONE_HOT:
  case LAYER_SCATTER_ELEMENTS:
  case LAYER_SCATTER_ND:
  case LAYER_SEGMENT_REDUCE:
  case LAYER_TOP_K:
  case LAYER_UPDATE_SLICE: return true;
  default: return false;
  }
}

ulna_status check_gpu_ran_its_layers(const ulna_model *model) {
  const network *net = ulna_model_network(model, 0);
  for (size_t i = 0; i < net->layers.count; i++) {
    const layer *l = &net->layers.items[i];
    layer_call call = network_call(net, l);
    if (l->fallback && !is_gap(&call))
      return layer_blame(l, unsupported("it fell back, since %s", l->fallback));
  }
  return NULL;
}
