/* Keeping numbers narrow: float layers between a dequantising and a quantising Convert become
 * integer layers, and products take narrow weights as they are. */
#include "layers/blocks.h"
#include "optimizer/passes.h"

/* How many layers before a quantising Convert are looked through. */
enum { MOST_DEPTH = 12 };
/* The error that rounding a bias to the units of its sum may add, in steps of the output. */
#define MOST_BIAS_ERROR 0.05

static bool is_short_float(const rewriter *r, ulna_id id) {
  return tensor_of(r, id)->type == ULNA_FLOAT16 || tensor_of(r, id)->type == ULNA_BFLOAT16;
}

bool widens(const rewriter *r, const layer *l) {
  if (!l || l->kind != LAYER_CONVERT || tensor_of(r, result(l))->type != ULNA_FLOAT32) return false;
  return is_quantized(tensor_of(r, l->inputs[0])) || is_short_float(r, l->inputs[0]);
}

/* The tensor that `id` is widened from, or ULNA_NONE. */
static ulna_id narrow_source(const rewriter *r, ulna_id id) {
  return widens(r, maker(r, id)) ? maker(r, id)->inputs[0] : ULNA_NONE;
}

static bool is_integer_activation(const tensor *t) {
  return is_narrow_quantized(t) && type_size(t->type);
}

/* ---- Widening late ---- */

/* A layer that only picks or moves elements goes before the Convert, and is folded with a
 * constant. */
bool delay_widening(rewriter *r, const layer *l) {
  if (!layer_has(l, MOVES) || l->kind == LAYER_CONCAT || l->kind == LAYER_TILE ||
      l->kind == LAYER_BROADCAST_TO)
    return false;
  ulna_id source = narrow_source(r, l->inputs[0]);
  const tensor *narrow = tensor_of(r, source);
  if (!narrow->data && !is_integer_activation(narrow)) return false;
  layer *d = draft(r, l);
  if (!d) return false;
  d->inputs[0] = source;
  size_t size = narrow->data ? ulna_tensor_size(narrow) : 0;
  r->e.fold_limit = spend(&r->shared->bytes, size) ? size : 0;
  emit_draft(r, d, ULNA_NONE);
  r->e.fold_limit = 0;
  for (int i = 0; i < d->output_count; i++)
    d->outputs[i] = emit(&r->e, LAYER_CONVERT, NULL, IDS(d->outputs[i]), NEW);
  return replace_all(r, l, d->outputs);
}

bool keep_narrow_weights(rewriter *r, const layer *l) {
  ulna_id weights = is_product(l) ? narrow_source(r, l->inputs[1]) : ULNA_NONE;
  layer *d = tensor_of(r, weights)->data ? draft(r, l) : NULL;
  if (!d) return false;
  d->inputs[1] = weights;
  *rounding_in(d) = ROUND_INPUT_NEVER;
  return replace(r, l, emit_draft(r, d, result(l)));
}

/* Products sum in float32 whatever their activations are stored as, so backends need no others. */
bool widen_product(rewriter *r, const layer *l) {
  if (!is_product(l) || !type_is_float(tensor_of(r, l->inputs[0])->type)) return false;
  bool short_input = is_short_float(r, l->inputs[0]), short_output = is_short_float(r, result(l));
  if (!short_input && !short_output) return false;
  ulna_id x = l->inputs[0];
  if (short_input) x = emit(&r->e, LAYER_CONVERT, NULL, IDS(x), NEW);
  return replace(r, l,
                 emit_convert(&r->e, emit_on(r, l, x, short_output ? x : result(l)), result(l)));
}

/* For a backend that has MatMul on quantised weights, but no BlockMatMul. */
bool spell_out_blocks(rewriter *r, const layer *l) {
  if (l->kind != LAYER_BLOCK_MAT_MUL || operand(l, BLOCKS_PICKS) != ULNA_NONE ||
      rank_of(r, result(l)) == ULNA_OPEN)
    return false;
  layer_call call = network_call(r->net, l);
  for (int i = BLOCKS_CODES; i <= BLOCKS_ZERO_POINTS; i++)
    if (input_of(&call, i) && !input_of(&call, i)->data) return false;
  tensor weights = *input_of(&call, BLOCKS_CODES);
  size_t count = ulna_tensor_count(input_of(&call, BLOCKS_SCALES));
  float *scales = rewriter_array(r, count, sizeof *scales);
  int32_t *zero_points = rewriter_array(r, count, sizeof *zero_points);
  if (!scales || !zero_points) return false;
  for (size_t i = 0; i < count; i++) {
    scales[i] = (float)load_real(input_of(&call, BLOCKS_SCALES), i);
    zero_points[i] = block_zero_point(&call, i);
  }
  weights.quantization = (ulna_quantization){.count = count,
                                             .scales = scales,
                                             .zero_points = zero_points,
                                             .axis = 1,
                                             .block = (int)block_geometry_of(&call).block};
  layer_params p = layer_defaults(LAYER_MAT_MUL);
  p.mat_mul.transpose_b = true;
  return replace(
      r, l,
      emit(&r->e, LAYER_MAT_MUL, &p,
           IDS(l->inputs[BLOCKS_INPUT], emit_tensor(&r->e, &weights), operand(l, BLOCKS_BIAS)),
           NEW));
}

/* ---- Integer products ---- */

/* A constant bias in the units of the integer sum, or ULNA_NONE if rounding it would move an output
 * by more than `tolerance` and more than float32 does. */
static ulna_id emit_integer_bias(rewriter *r, const layer *product, double tolerance) {
  ulna_id source = narrow_source(r, product->inputs[2]);
  const tensor *bias = tensor_of(r, source == ULNA_NONE ? product->inputs[2] : source);
  const tensor *x = tensor_of(r, product->inputs[0]), *weights = tensor_of(r, product->inputs[1]);
  size_t count = ulna_tensor_count(bias), scales = weights->quantization.count;
  if (!bias->data || (scales > 1 && scales != count)) return ULNA_NONE;
  void *data;
  tensor description = {.type = ULNA_INT32, .shape = {1, {(int64_t)count}}};
  ulna_id id = emit_constant(&r->e, &description, &data);
  for (size_t i = 0; data && i < count; i++) {
    double unit = (double)scale_of(x, 0) * scale_of(weights, i), real = load_real(bias, i);
    double steps = real == 0 ? 0 : rint(real / unit);
    if (!(fabs(steps) <= INT32_MAX) || fabs(steps * unit - real) > tolerance + fabs(real) * 0x1p-21)
      return ULNA_NONE;
    store_int(tensor_of(r, id), i, (int64_t)steps);
  }
  return id;
}

/* A draft of a float product on the integers that its operands come from, with its old bias. */
static layer *draft_integer_product(rewriter *r, const layer *l) {
  ulna_id x = narrow_source(r, l->inputs[0]), weights = narrow_source(r, l->inputs[1]);
  if (weights == ULNA_NONE) weights = l->inputs[1];
  const tensor *w = tensor_of(r, weights);
  if (!is_integer_activation(tensor_of(r, x)) || !is_quantized(w) || type_size(w->type) > 2)
    return NULL;
  layer *d = draft(r, l);
  if (!d || *rounding_in(d) != ROUND_INPUT_NEVER) return NULL;
  d->inputs[0] = x;
  d->inputs[1] = weights;
  return d;
}

static ulna_id emit_quantized_product(rewriter *r, const layer *l, ulna_id like) {
  layer *d = draft_integer_product(r, l);
  if (!d) return ULNA_NONE;
  if (d->inputs[2] != ULNA_NONE) {
    d->inputs[2] = emit_integer_bias(r, d, MOST_BIAS_ERROR * scale_of(tensor_of(r, like), 0));
    if (d->inputs[2] == ULNA_NONE) return ULNA_NONE;
  }
  return emit_draft(r, d, like);
}

/* A product whose result stays float still sums integers. A bias between steps is added after. */
bool multiply_integers(rewriter *r, const layer *l) {
  layer *d = is_product(l) ? draft_integer_product(r, l) : NULL;
  if (!d) return false;
  ulna_id bias = d->inputs[2];
  if (bias == ULNA_NONE || (d->inputs[2] = emit_integer_bias(r, d, 0)) != ULNA_NONE)
    return replace(r, l, emit_draft(r, d, result(l)));
  if (rank_of(r, bias) != 1 || rank_of(r, d->inputs[1]) < 2) return false;
  output_range *range = range_in(d->kind, &d->params);
  layer_params add = {.binary = {BINARY_ADD, *range}};
  *range = WHOLE_RANGE;
  ulna_id sums = emit_draft(r, d, result(l));
  return replace(r, l, emit(&r->e, LAYER_BINARY, &add, IDS(sums, bias), NEW));
}

/* ---- Groups ---- */

/* How many leading inputs of a layer that can work on integers hold its data, or 0. */
static int integer_operands(const layer *l) {
  switch (l->kind) {
  case LAYER_BINARY: return 2;
  case LAYER_REDUCE: return l->params.reduce.op != REDUCE_PRODUCT;
  case LAYER_UNARY:
  case LAYER_NORMALIZE:
  case LAYER_POOL:
  case LAYER_RESIZE:
  case LAYER_SOFTMAX: return 1;
  default: return 0;
  }
}

static ulna_id emit_integer_layer(rewriter *r, const layer *l, ulna_id like) {
  if (is_product(l)) return emit_quantized_product(r, l, like);
  layer *d = integer_operands(l) ? draft(r, l) : NULL;
  for (int i = 0; d && i < integer_operands(l); i++) {
    d->inputs[i] = narrow_source(r, l->inputs[i]);
    if (!is_integer_activation(tensor_of(r, d->inputs[i]))) return ULNA_NONE;
  }
  return emit_draft(r, d, like);
}

/* Quantising never reorders values, so it may as well come before these layers. */
static bool commutes_with_quantizing(const layer *l) {
  if (l->kind == LAYER_UNARY) return l->params.unary.op == UNARY_CLAMP;
  if (l->kind == LAYER_POOL) return l->params.pool.op == POOL_MAX;
  return layer_has(l, MOVES) && l->output_count == 1;
}

static bool holds_data(const layer *l, int index) {
  bool is_filler = (l->kind == LAYER_PAD || l->kind == LAYER_DILATE) && index == 2;
  return index == 0 || l->kind == LAYER_CONCAT || (is_filler && operand(l, index) != ULNA_NONE);
}

/* The float tensor `id` in the encoding of `like`, computed from integers alone; or ULNA_NONE. */
static ulna_id emit_quantized(rewriter *r, ulna_id id, ulna_id like, int depth) {
  ulna_id source = tensor_of(r, id)->data ? id : narrow_source(r, id);
  if (source != ULNA_NONE) return emit_convert(&r->e, source, like);
  const layer *l = maker(r, id);
  if (!l || !read_once(r, id) || tensor_of(r, id)->type != ULNA_FLOAT32) return ULNA_NONE;
  if (!commutes_with_quantizing(l)) return emit_integer_layer(r, l, like);
  layer *d = depth < MOST_DEPTH ? draft(r, l) : NULL;
  for (int i = 0; d && i < l->input_count; i++) {
    if (!holds_data(l, i)) continue;
    d->inputs[i] = emit_quantized(r, l->inputs[i], like, depth + 1);
    if (d->inputs[i] == ULNA_NONE) return ULNA_NONE;
  }
  return emit_draft(r, d, like);
}

bool quantize_group(rewriter *r, const layer *l) {
  return l->kind == LAYER_CONVERT && is_integer_activation(tensor_of(r, result(l))) &&
         maker(r, l->inputs[0]) && replace(r, l, emit_quantized(r, l->inputs[0], result(l), 0));
}
