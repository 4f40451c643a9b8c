/* Ordering branches so that a product can take on the Binary layer that joins them. */
#include "optimizer/passes.h"

#define LONGEST_BRANCH 8

static int32_t position_of(const rewriter *r, ulna_id id) { return r->facts.items[id].maker; }

/* A product, or a layer that rides along with one, with nothing but constants beside its input. */
static bool extends_branch(const rewriter *r, const layer *l) {
  if (!is_product(l) && !(l && (l->kind == LAYER_UNARY || l->kind == LAYER_BINARY))) return false;
  for (int i = 1; i < l->input_count; i++)
    if (l->inputs[i] != ULNA_NONE && !tensor_of(r, l->inputs[i])->data) return false;
  return read_once(r, result(l));
}

/* A shortcut that is padded or pooled often comes after the main branch, which then has to store
 * its result for a separate pass. This runs the main branch last. */
bool finish_with_product(rewriter *r, const layer *l) {
  if (l->kind != LAYER_BINARY) return false;
  int side = position_of(r, l->inputs[1]) < position_of(r, l->inputs[0]);
  const layer *shortcut = maker(r, l->inputs[!side]), *branch[LONGEST_BRANCH];
  ulna_id x = l->inputs[side];
  if (!shortcut || is_reshape(shortcut) || !is_product(maker(r, x)) ||
      !(layer_has(shortcut, MOVES) || shortcut->kind == LAYER_POOL) ||
      !shape_equal(shape_of(r, x), shape_of(r, result(l))))
    return false;
  int length = 0;
  for (; length < LONGEST_BRANCH && extends_branch(r, maker(r, x)); length++) {
    branch[length] = maker(r, x);
    x = branch[length]->inputs[0];
  }
  layer *joint = length ? draft(r, l) : NULL;
  if (!joint) return false;
  while (length--) x = emit_on(r, branch[length], x, result(branch[length]));
  joint->inputs[side] = x;
  return replace(r, l, emit_draft(r, joint, result(l)));
}
