/* Reshapes that merge, and those that keep a product from the layers that could run with it. */
#include "optimizer/passes.h"

bool merge_reshapes(rewriter *r, const layer *l) {
  const layer *first = is_reshape(l) ? maker(r, l->inputs[0]) : NULL;
  if (!is_reshape(first) || has_many_scales(tensor_of(r, result(l)))) return false;
  const ulna_shape *shape = shape_of(r, result(l));
  if (shape_is_expressible(shape)) return replace(r, l, emit_shaped(r, first->inputs[0], shape));
  return l->kind == LAYER_RESHAPE && !l->params.reshape.copy_zeros &&
         replace(r, l, emit_on(r, l, first->inputs[0], ULNA_NONE));
}

static ulna_shape without_ones(const ulna_shape *shape) {
  ulna_shape rest = {0};
  for (int i = 0; i < shape->rank; i++)
    if (shape->dims[i] != 1) rest.dims[rest.rank++] = shape->dims[i];
  return rest;
}

/* Whether `other` meets the reshape's result cell by cell, or broadcasts alike in its old shape. */
static bool can_take_old_shape(const rewriter *r, const layer *reshape, ulna_id other) {
  const ulna_shape *shape = shape_of(r, result(reshape));
  if (!shape_equal(shape, shape_of(r, other)) || !shape_is_expressible(shape)) return false;
  ulna_shape before = without_ones(shape_of(r, reshape->inputs[0])), after = without_ones(shape);
  /* `other` may widen an open dimension, which only a size of -1 then follows. */
  bool takes_rest = reshape->kind == LAYER_RESHAPE && !reshape->params.reshape.copy_zeros &&
                    tensor_of(r, reshape->inputs[1])->data;
  return shape_is_known(shape) || (takes_rest && shape_equal(&before, &after));
}

/* Backends finish a product with the elementwise layers that directly follow it. */
bool delay_reshape(rewriter *r, const layer *l) {
  bool binary = l->kind == LAYER_BINARY && operand(l, 2) == ULNA_NONE;
  if ((l->kind != LAYER_UNARY && !binary) || has_many_scales(tensor_of(r, result(l)))) return false;
  for (int side = 0; side <= binary; side++) {
    fusion_target target = fusion_target_of(r, l->inputs[side]);
    if (!target.reshape || !is_product(target.layer) ||
        (binary && !can_take_old_shape(r, target.reshape, l->inputs[!side])))
      continue;
    layer *d = draft(r, l);
    if (!d) return false;
    d->inputs[side] = result(target.layer);
    if (binary) d->inputs[!side] = emit_shaped(r, l->inputs[!side], shape_of(r, d->inputs[side]));
    return replace_with_fused(r, l, target, d);
  }
  return false;
}

/* Before opset 13, ONNX's Softmax flattens its input and restores the shape afterwards. That would
 * hide an attention whose shapes are open. */
bool unflatten_softmax(rewriter *r, const layer *l) {
  if (l->kind != LAYER_RESHAPE) return false;
  const layer *softmax = made_by(r, l->inputs[0], LAYER_SOFTMAX);
  const layer *flatten = made_by(r, operand(softmax, 0), LAYER_FLATTEN);
  ulna_id x = operand(flatten, 0);
  if (!flatten || operand(made_by(r, operand(l, 1), LAYER_SHAPE), 0) != x ||
      !read_once(r, result(softmax)))
    return false;
  int rank = rank_of(r, x), cut = flatten->params.flatten.axis, axis = softmax->params.softmax.axis;
  if (rank < 1 || (cut != -1 && cut != rank - 1) || (axis != -1 && axis != 1)) return false;
  layer *d = draft(r, softmax);
  if (!d) return false;
  d->inputs[0] = x;
  d->params.softmax.axis = -1;
  return replace(r, l, emit_draft(r, d, result(l)));
}
