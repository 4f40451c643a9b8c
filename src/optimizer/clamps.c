/* Clamps, and fusing them into the layer before. */
#include "optimizer/passes.h"

/* The one range that does what clamping to `first` and then to `second` does. */
static output_range range_then(output_range first, output_range second) {
  return (output_range){CLAMP(first.min, second.min, second.max),
                        CLAMP(first.max, second.min, second.max)};
}

/* Float or quantised, with values that float32 holds, as a range does. */
static bool takes_range(const tensor *t) {
  return t->type == ULNA_FLOAT32 || t->type == ULNA_FLOAT16 || t->type == ULNA_BFLOAT16 ||
         is_narrow_quantized(t);
}

bool bound_as_clamp(rewriter *r, const layer *l) {
  double bound;
  ulna_id x = with_scalar(r, l, &bound);
  if (!takes_range(tensor_of(r, x))) return false;
  output_range range = WHOLE_RANGE;
  if (l->params.binary.op == BINARY_MAXIMUM) range.min = (float)bound;
  else if (l->params.binary.op == BINARY_MINIMUM) range.max = (float)bound;
  else return false;
  range = range_then(range, l->params.binary.range);
  ulna_id out = emit_like(&r->e, result(l));
  return replace(r, l, emit_unary_with(&r->e, UNARY_CLAMP, range.min, range.max, x, out));
}

static bool is_clamp(const layer *l) {
  return l->kind == LAYER_UNARY && l->params.unary.op == UNARY_CLAMP &&
         l->params.unary.alpha <= l->params.unary.beta;
}

/* Rounding keeps values in order, so clamping before it gives the same bits as clamping after. */
bool fuse_clamp(rewriter *r, const layer *l) {
  if (!is_clamp(l)) return false;
  const tensor *input = tensor_of(r, l->inputs[0]);
  fusion_target target = fusion_target_of(r, l->inputs[0]);
  if (!target.layer || !takes_range(input) || !same_encoding(input, tensor_of(r, result(l))))
    return false;
  layer *d = draft(r, target.layer);
  if (!d) return false;
  output_range clamp = {l->params.unary.alpha, l->params.unary.beta};
  output_range *range = range_in(d->kind, &d->params);
  if (range) {
    *range = range_then(*range, clamp);
  } else if (is_clamp(d) && takes_range(tensor_of(r, d->inputs[0]))) {
    clamp = range_then((output_range){d->params.unary.alpha, d->params.unary.beta}, clamp);
    d->params.unary = (unary_params){UNARY_CLAMP, clamp.min, clamp.max};
  } else {
    return false;
  }
  return replace_with_fused(r, l, target, d);
}
