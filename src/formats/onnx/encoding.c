/* Moving between plain integers, quantised tensors and real values. */
#include "formats/onnx/encoding.h"

#include "graph/element.h"

encoding encoding_of(onnx_node *n, int scale, int zero_point, ulna_type type, int axis) {
  encoding code = {.scale = onnx_input(n, scale),
                   .zero_point = onnx_input(n, zero_point),
                   .type = type,
                   .axis = axis};
  if (onnx_has_input(n, zero_point)) code.type = onnx_input_type(n, zero_point);
  if (!type_is_integer(code.type))
    onnx_malformed(n, "quantised values cannot be %s", ulna_type_name(code.type));
  return code;
}

/* 1 for a tensor that is left out. */
static size_t count_of(const emitter *e, ulna_id id) {
  tensor t = emitted(e, id);
  return id == ULNA_NONE ? 1 : ulna_tensor_count(&t);
}

bool encoding_is_fixed(const emitter *e, const encoding *code) {
  tensor scale = emitted(e, code->scale), zero_point = emitted(e, code->zero_point);
  size_t scales = count_of(e, code->scale), zero_points = count_of(e, code->zero_point);
  if (code->scale != ULNA_NONE && (!scale.data || !type_is_float(scale.type))) return false;
  if (code->zero_point != ULNA_NONE && !zero_point.data) return false;
  if (!scales || !zero_points || (scales != zero_points && MIN(scales, zero_points) > 1))
    return false;
  if (!code->block && MAX(scales, zero_points) > 1 &&
      MAX(scale.shape.rank, zero_point.shape.rank) > 1)
    return false;
  for (size_t i = 0; scale.data && i < scales; i++) {
    float value = (float)load_real(&scale, i);
    if (!isfinite(value) || (value <= 0 && !code->block && (value < 0 || scales == 1)))
      return false;
  }
  return ulna_type_bits(code->type) <= 32 && !e->status;
}

/* `x` gives the rank for a negative axis. */
static tensor describe(onnx_node *n, const encoding *code, ulna_id x) {
  emitter *e = n->e;
  tensor scale = emitted(e, code->scale), zero_point = emitted(e, code->zero_point);
  size_t scale_count = count_of(e, code->scale), zero_count = count_of(e, code->zero_point);
  size_t count = MAX(scale_count, zero_count);
  float *scales = onnx_scratch(n, count, sizeof *scales);
  int32_t *zero_points = onnx_scratch(n, count, sizeof *zero_points);
  tensor t = {.type = code->type, .shape.rank = ULNA_OPEN};
  if (!scales || !zero_points) return t;
  for (size_t i = 0; i < count; i++) {
    scales[i] = scale.data ? (float)load_real(&scale, i % scale_count) : 1;
    zero_points[i] = zero_point.data ? (int32_t)load_int(&zero_point, i % zero_count) : 0;
  }
  t.quantization =
      (ulna_quantization){.count = count, .scales = scales, .zero_points = zero_points};
  if (count > 1) {
    t.quantization.axis = code->axis < 0 ? onnx_axis(n, x, code->axis) : code->axis;
    t.quantization.block = code->block;
  }
  return t;
}

ulna_id encoding_output(onnx_node *n, const encoding *code) {
  tensor t = describe(n, code, ULNA_NONE);
  return emit_tensor(n->e, &t);
}

ulna_id encoding_attach(onnx_node *n, const encoding *code, ulna_id x) {
  tensor wanted = describe(n, code, x), given = emitted(n->e, x);
  if (given.type != code->type)
    return onnx_malformed(n, "'%s' is %s, but its zero point is %s", given.name,
                          ulna_type_name(given.type), ulna_type_name(code->type));
  if (same_encoding(&given, &wanted)) return x;
  return emit(n->e, LAYER_BITCAST, NULL, IDS(x), emit_tensor(n->e, &wanted));
}

/* A scale or zero point in `type`, shaped to broadcast against `x`. */
static ulna_id aligned(onnx_node *n, const encoding *code, ulna_id list, ulna_id x,
                       ulna_type type) {
  emitter *e = n->e;
  list = emit_cast(e, list, type);
  if (count_of(e, list) == 1) return as_scalar(e, list);
  if (code->block) {
    ulna_id blocks = combine_with(e, BINARY_DIV, positions_along(e, x, code->axis), code->block);
    return emit_gather(e, list, blocks, code->axis, NEW);
  }
  if (onnx_rank(n, list) != 1) return list;
  return spread(e, list, onnx_rank(n, x) - 1 - onnx_axis(n, x, code->axis));
}

ulna_id encoding_steps(onnx_node *n, const encoding *code, ulna_id x) {
  emitter *e = n->e;
  x = emit(e, LAYER_CAST, NULL, IDS(x), emit_typed(e, ULNA_INT32));
  if (code->zero_point == ULNA_NONE) return x;
  return minus(e, x, aligned(n, code, code->zero_point, x, ULNA_INT32));
}

ulna_id encoding_dequantize(onnx_node *n, const encoding *code, ulna_id x) {
  emitter *e = n->e;
  if (!encoding_is_fixed(e, code)) {
    ulna_id steps = emit_cast(e, encoding_steps(n, code, x), ULNA_FLOAT32);
    return times(e, steps, aligned(n, code, code->scale, x, ULNA_FLOAT32));
  }
  x = encoding_attach(n, code, x);
  /* Weights stay integers, however few they are, for the optimiser to give to an integer layer. */
  size_t limit = e->fold_limit;
  e->fold_limit = 0;
  ulna_id real = emit(e, LAYER_CONVERT, NULL, IDS(x), emit_typed(e, ULNA_FLOAT32));
  e->fold_limit = limit;
  return real;
}

ulna_id encoding_weights(onnx_node *n, const encoding *code, ulna_id x) {
  return encoding_is_fixed(n->e, code) ? encoding_attach(n, code, x)
                                       : encoding_dequantize(n, code, x);
}

ulna_id encoding_quantize(onnx_node *n, const encoding *code, ulna_id real) {
  emitter *e = n->e;
  real = emit_cast(e, real, ULNA_FLOAT32);
  if (encoding_is_fixed(e, code)) {
    tensor t = describe(n, code, real);
    return emit(e, LAYER_CONVERT, NULL, IDS(real), emit_tensor(e, &t));
  }
  ulna_id steps =
      apply(e, UNARY_ROUND, over(e, real, aligned(n, code, code->scale, real, ULNA_FLOAT32)));
  if (code->zero_point != ULNA_NONE)
    steps = plus(e, steps, aligned(n, code, code->zero_point, real, ULNA_FLOAT32));
  return emit(e, LAYER_CONVERT, NULL, IDS(steps), emit_typed(e, code->type));
}
