/* Splitting and scaling attention heads. */
#include "formats/onnx/heads.h"

#include <math.h>

ulna_id heads_unpack(emitter *e, ulna_id x, int64_t heads) {
  if (heads < 1) return emit_fail(e, bad_model("it needs a positive number of heads"));
  ulna_id depth = combine_with(e, BINARY_DIV, emit_dim(e, x, -1), (double)heads);
  return reshaped_keeping(e, x, JOIN(e, LIST_OF(e, 0, 0, heads), depth));
}

ulna_id heads_pack(emitter *e, ulna_id x) {
  ulna_id width = product_of(e, dims_of(e, x, 2, INT64_MAX));
  return reshaped_keeping(e, x, JOIN(e, LIST_OF(e, 0, 0), width));
}

ulna_id heads_split(emitter *e, ulna_id x, int64_t heads) {
  return emit_transpose(e, heads_unpack(e, x, heads), INT64S(0, 2, 1, 3), NEW);
}

ulna_id heads_join(emitter *e, ulna_id x) {
  return heads_pack(e, emit_transpose(e, x, INT64S(0, 2, 1, 3), NEW));
}

ulna_id over_root_depth(emitter *e, ulna_id x, ulna_id of) {
  ulna_id depth = emit_cast(e, emit_dim(e, of, -1), emitted(e, x).type);
  return over(e, x, apply(e, UNARY_SQRT, depth));
}

ulna_id default_scale(emitter *e, ulna_id query, float *scale) {
  int64_t depth = known_dim(e, query, -1);
  *scale = depth > 0 ? 1 / sqrtf((float)depth) : 1;
  return depth > 0 ? query : over_root_depth(e, query, query);
}

ulna_id heads_allow(emitter *e, ulna_id allowed, ulna_id bias) {
  return choose(e, allowed, bias, emit_scalar(e, bias, -INFINITY));
}

ulna_id heads_see_nothing(emitter *e, ulna_id mask) {
  return combine_with(e, BINARY_EQUAL, reduce_along(e, REDUCE_MAX, mask, -1, true), -INFINITY);
}

ulna_id heads_attend(emitter *e, const ulna_id operands[4], float scale) {
  return emit(e, LAYER_ATTENTION, &(layer_params){.attention = {scale, MASKING_OMIT}}, operands, 4,
              NEW);
}

cached_operands cached_operands_of(onnx_node *n, int past) {
  cached_operands c = {.params = layer_defaults(LAYER_CACHED_ATTENTION).cached_attention};
  for (int i = 0; i < CACHED_INPUTS; i++) c.inputs[i] = ULNA_NONE;
  /* A float16 cache stays so, since widening it would copy all of it in each run. */
  for (int side = 0; side < CACHE_SIDES; side++)
    c.inputs[CACHED_PAST_KEY + side] = onnx_input_type(n, past + side) == ULNA_FLOAT16
                                           ? onnx_exact_input(n, past + side)
                                           : onnx_input(n, past + side);
  return c;
}

ulna_id heads_attend_cached(onnx_node *n, const cached_operands *c) {
  ulna_id outputs[] = {NEW, NEW, NEW};
  bool has_present = onnx_wants_output(n, 1) || onnx_wants_output(n, 2);
  emit_many(n->e, LAYER_CACHED_ATTENTION, &(layer_params){.cached_attention = c->params}, c->inputs,
            CACHED_INPUTS, outputs, has_present ? 3 : 1);
  for (int i = 1; has_present && i < 3; i++) onnx_set_output(n, i, outputs[i]);
  return outputs[0];
}

ulna_id heads_normalize(emitter *e, ulna_id x, ulna_id scale, float epsilon) {
  layer_params p = layer_defaults(LAYER_NORMALIZE);
  p.normalize.op = NORMALIZE_RMS;
  p.normalize.epsilon = epsilon;
  return emit(e, LAYER_NORMALIZE, &p, IDS(x, scale), NEW);
}
