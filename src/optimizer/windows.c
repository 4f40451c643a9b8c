/* Padding and dilation that a window can do itself. */
#include "optimizer/passes.h"

/* The amounts of a constant Pad that only adds cells along the spatial axes. */
static bool read_spatial_pad(const rewriter *r, const layer *pad, int_list *amounts) {
  if (!pad || pad->params.pad.mode != PAD_CONSTANT || !constant_ints(r, pad->inputs[1], amounts) ||
      amounts->count < 6 || amounts->count > 2 * (MAX_SPATIAL_RANK + 2))
    return false;
  for (int i = 0; i < amounts->count; i++) {
    bool spatial = i >= 2 && i < amounts->count - 2;
    if (amounts->values[i] < 0 || amounts->values[i] > (spatial ? INT16_MAX : 0)) return false;
  }
  return true;
}

bool is_unpadded(const window *w) {
  for (int i = 0; i < MAX_SPATIAL_RANK; i++)
    if (w->pad_before[i] || w->pad_after[i]) return false;
  return w->padding == PADDING_EXPLICIT;
}

/* No element of the tensor is less than this. */
static double lower_bound(const rewriter *r, ulna_id id) {
  const tensor *t = tensor_of(r, id);
  double least = -INFINITY;
  if (is_quantized(t)) least = (float)(type_min(t->type) - zero_point_of(t, 0)) * scale_of(t, 0);
  const layer *l = maker(r, id);
  if (!l) return least;
  layer_params p = l->params;
  const output_range *range = range_in(l->kind, &p);
  bool clamps = l->kind == LAYER_UNARY && p.unary.op == UNARY_CLAMP && p.unary.beta >= 0;
  /* Zero is the one bound that every encoding holds exactly. */
  return (range && range->min >= 0) || (clamps && p.unary.alpha >= 0) ? MAX(least, 0) : least;
}

/* A pool's own padding counts as zeros in an average, and never wins a max. So cells of `value`
 * must never win one either: each window holds a real cell, which is no smaller. It edits `p` to
 * suit. */
static bool pool_takes_padding(const rewriter *r, pool_params *p, ulna_id x, double value,
                               const int_list *amounts) {
  if (p->round_up) return false;
  if (p->op != POOL_MAX) {
    if (value != 0 || !(p->count_padding || is_unpadded(&p->window))) return false;
    p->count_padding = true;
    return true;
  }
  const int64_t *pair = amounts->values + 2;
  for (int i = 0; i < amounts->count / 2 - 2; i++, pair += 2)
    if (p->window.dilations[i] != 1 || pair[0] + pair[1] >= p->size[i]) return false;
  return is_unpadded(&p->window) && value <= lower_bound(r, x);
}

bool fuse_pad(rewriter *r, const layer *l) {
  if (l->kind != LAYER_CONV && l->kind != LAYER_POOL) return false;
  const layer *pad = made_by(r, l->inputs[0], LAYER_PAD);
  int_list amounts;
  layer *d = read_spatial_pad(r, pad, &amounts) ? draft(r, l) : NULL;
  if (!d) return false;
  d->inputs[0] = pad->inputs[0];
  double value = operand(pad, 2) == ULNA_NONE ? 0 : scalar_value(r, pad->inputs[2]);
  window *w = l->kind == LAYER_CONV ? &d->params.conv.window : &d->params.pool.window;
  bool harmless = l->kind == LAYER_CONV
                      ? value == 0
                      : pool_takes_padding(r, &d->params.pool, d->inputs[0], value, &amounts);
  if (!harmless || w->padding != PADDING_EXPLICIT) return false;
  const int64_t *pair = amounts.values + 2;
  for (int i = 0; i < amounts.count / 2 - 2; i++, pair += 2) {
    if (w->pad_before[i] > INT16_MAX || w->pad_after[i] > INT16_MAX) return false;
    w->pad_before[i] += (int32_t)pair[0];
    w->pad_after[i] += (int32_t)pair[1];
  }
  return replace(r, l, emit_draft(r, d, result(l)));
}

/* TensorFlow writes a dilated convolution as a plain one over interleaved grids. */
bool recognize_dilation(rewriter *r, const layer *l) {
  if (l->kind != LAYER_BATCH_TO_SPACE || !read_once(r, l->inputs[0])) return false;
  const layer *conv = made_by(r, l->inputs[0], LAYER_CONV);
  const layer *split = made_by(r, operand(conv, 0), LAYER_SPACE_TO_BATCH);
  int_list block, same_block, amounts, crops;
  if (!split || !constant_ints(r, split->inputs[1], &block) ||
      !constant_ints(r, split->inputs[2], &amounts) ||
      !constant_ints(r, l->inputs[1], &same_block) || !constant_ints(r, l->inputs[2], &crops) ||
      block.count != rank_of(r, conv->inputs[0]) - 2 || same_block.count != block.count ||
      !is_unpadded(&conv->params.conv.window) || conv->params.conv.rounding != ROUND_INPUT_NEVER)
    return false;
  layer *d = draft(r, conv);
  if (!d) return false;
  d->inputs[0] = split->inputs[0];
  window *w = &d->params.conv.window;
  for (ptrdiff_t i = 0; i < block.count; i++) {
    int64_t before = amounts.values[2 * i] - crops.values[2 * i];
    int64_t after = amounts.values[2 * i + 1] - crops.values[2 * i + 1];
    if (w->strides[i] != 1 || w->dilations[i] != 1 || block.values[i] != same_block.values[i] ||
        MIN(before, after) < 0 || MAX(block.values[i], MAX(before, after)) > INT16_MAX)
      return false;
    w->dilations[i] = (int32_t)block.values[i];
    w->pad_before[i] = (int32_t)before;
    w->pad_after[i] = (int32_t)after;
  }
  return replace(r, l, emit_draft(r, d, result(l)));
}
