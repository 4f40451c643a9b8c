/* Permutations, and the Transposes that merge or turn into something cheaper. */
#include "optimizer/passes.h"

bool permutation_of(const rewriter *r, const layer *l, permutation *p) {
  if (!l || l->kind != LAYER_TRANSPOSE) return false;
  const tensor *input = tensor_of(r, l->inputs[0]);
  int_list list = {.count = input->shape.rank};
  for (int i = 0; i < list.count; i++) list.values[i] = list.count - 1 - i;
  if (operand(l, 1) != ULNA_NONE && !constant_ints(r, l->inputs[1], &list)) return false;
  /* An open result means that the layer has not accepted its list. */
  if (list.count < 0 || list.count != rank_of(r, result(l)) || has_many_scales(input)) return false;
  *p = (permutation){list.count};
  for (int i = 0; i < p->rank; i++) p->from[i] = axis_from_front(list.values[i], p->rank);
  return true;
}

permutation permutation_inverse(const permutation *p) {
  permutation inverse = {p->rank};
  for (int i = 0; i < p->rank; i++) inverse.from[p->from[i]] = i;
  return inverse;
}

static permutation no_permutation(int rank) {
  permutation p = {rank};
  for (int i = 0; i < rank; i++) p.from[i] = i;
  return p;
}

/* Exchanges `axis` with the next. */
static permutation swap_at(int rank, int axis) {
  permutation p = no_permutation(rank);
  p.from[axis]++;
  p.from[axis + 1]--;
  return p;
}

static bool permutation_is(const permutation *p, permutation other) {
  return memcmp(p->from, other.from, (size_t)p->rank * sizeof *p->from) == 0;
}

ulna_id emit_permuted(rewriter *r, ulna_id x, const permutation *p) {
  permutation first, both = *p;
  if (permutation_of(r, maker(r, x), &first) && first.rank == p->rank) {
    for (int i = 0; i < p->rank; i++) both.from[i] = first.from[p->from[i]];
    x = maker(r, x)->inputs[0];
  }
  if (permutation_is(&both, no_permutation(both.rank))) return x;
  return emit_transpose(&r->e, x, both.from, both.rank, NEW);
}

ulna_id emit_matrix_transpose(rewriter *r, ulna_id x) {
  if (rank_of(r, x) < 2) return ULNA_NONE;
  permutation swap = swap_at(rank_of(r, x), rank_of(r, x) - 2);
  return emit_permuted(r, x, &swap);
}

bool merge_transposes(rewriter *r, const layer *l) {
  permutation p, first;
  return permutation_of(r, l, &p) &&
         (permutation_of(r, maker(r, l->inputs[0]), &first) ||
          permutation_is(&p, no_permutation(p.rank))) &&
         replace(r, l, emit_permuted(r, l->inputs[0], &p));
}

bool transpose_as_reshape(rewriter *r, const layer *l) {
  permutation p;
  return permutation_of(r, l, &p) && shape_keeps_order(shape_of(r, l->inputs[0]), p.from) &&
         replace(r, l, emit_shaped(r, l->inputs[0], shape_of(r, result(l))));
}

bool transpose_into_mat_mul(rewriter *r, const layer *l) {
  if (l->kind != LAYER_MAT_MUL) return false;
  layer *d = NULL;
  for (int side = 0; side < 2; side++) {
    const layer *transpose = maker(r, l->inputs[side]);
    permutation p;
    if (!permutation_of(r, transpose, &p) || p.rank < 2 ||
        !permutation_is(&p, swap_at(p.rank, p.rank - 2)))
      continue;
    if (!d && !(d = draft(r, l))) return false;
    d->inputs[side] = transpose->inputs[0];
    bool *flag = side ? &d->params.mat_mul.transpose_b : &d->params.mat_mul.transpose_a;
    *flag = !*flag;
  }
  return d && replace(r, l, emit_draft(r, d, result(l)));
}

/* Whether `split` is `whole` with `axis` cut in two. */
static bool splits_axis(const ulna_shape *whole, const ulna_shape *split, int axis) {
  ulna_shape joined = {split->rank - 1};
  for (int i = 0; i < joined.rank; i++) joined.dims[i] = split->dims[i + (i > axis)];
  joined.dims[axis] = shape_product(split, axis, axis + 2);
  return joined.dims[axis] > 0 && joined.dims[axis] <= INT32_MAX && shape_is_expressible(whole) &&
         shape_equal(whole, &joined);
}

/* A Reshape that splits an axis, a Transpose of the two parts, and a Reshape that joins them. */
bool recognize_shuffle(rewriter *r, const layer *l) {
  const layer *transpose = is_reshape(l) ? maker(r, l->inputs[0]) : NULL;
  const layer *split = maker(r, operand(transpose, 0));
  permutation p;
  if (!permutation_of(r, transpose, &p) || !is_reshape(split)) return false;
  int axis = 0;
  while (axis < p.rank && p.from[axis] == axis) axis++;
  const ulna_shape *whole = shape_of(r, split->inputs[0]), *parts = shape_of(r, result(split));
  if (axis == p.rank || !permutation_is(&p, swap_at(p.rank, axis)) ||
      !splits_axis(whole, parts, axis) || !shape_equal(whole, shape_of(r, result(l))))
    return false;
  layer_params params = {.channel_shuffle = {(int32_t)parts->dims[axis], axis}};
  return replace(r, l, emit(&r->e, LAYER_CHANNEL_SHUFFLE, &params, split->inputs, 1, NEW));
}
