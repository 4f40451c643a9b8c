/* Setting one entry of a list, which TensorFlow writes as list[:i] + [item] + list[i + 1:]. The two
 * slices change shape with i, so a loop would need a new plan for every pass. */
#include "optimizer/passes.h"

/* The first of a list that is one computed value and then a constant of `rest` alone. */
static ulna_id head_before(const rewriter *r, ulna_id list, int64_t rest) {
  const layer *concat = made_by(r, list, LAYER_CONCAT);
  if (!concat || concat->input_count != 2 || !all_equal(r, concat->inputs[1], rest) ||
      ulna_tensor_count(tensor_of(r, concat->inputs[0])) != 1)
    return ULNA_NONE;
  const layer *reshape = maker(r, concat->inputs[0]);
  return is_reshape(reshape) ? reshape->inputs[0] : concat->inputs[0];
}

static const layer *plain_slice(const rewriter *r, ulna_id id) {
  const layer *l = made_by(r, id, LAYER_SLICE);
  return l && l->params.slice.sizes && operand(l, 3) == ULNA_NONE && operand(l, 4) == ULNA_NONE
             ? l
             : NULL;
}

bool recognize_update(rewriter *r, const layer *l) {
  if (l->kind != LAYER_CONCAT || l->input_count != 3 || l->params.concat.axis ||
      l->params.concat.stack)
    return false;
  const layer *before = plain_slice(r, l->inputs[0]), *after = plain_slice(r, l->inputs[2]);
  const ulna_shape *item = shape_of(r, l->inputs[1]);
  if (!before || !after || before->inputs[0] != after->inputs[0] || item->rank < 1 ||
      item->dims[0] != 1 || !all_equal(r, before->inputs[1], 0) ||
      !all_equal(r, after->inputs[2], -1))
    return false;
  double step;
  const layer *add = maker(r, head_before(r, after->inputs[1], 0));
  ulna_id index = with_scalar(r, add, &step);
  if (!is_binary(add, BINARY_ADD) || step != 1 || index != head_before(r, before->inputs[2], -1))
    return false;
  ulna_id head = emit_reshape(&r->e, index, INT64S(1), NEW);
  ulna_id starts = emit_on(r, maker(r, after->inputs[1]), head, ULNA_NONE);
  return replace(
      r, l,
      emit(&r->e, LAYER_UPDATE_SLICE, NULL, IDS(before->inputs[0], l->inputs[1], starts), NEW));
}
