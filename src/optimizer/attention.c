/* Attention, spelled out as a MatMul, scaling, masks, a Softmax and another MatMul. */
#include "layers/attention.h"
#include "optimizer/passes.h"

enum { MOST_HOPS = 8 };

/* What was passed on the way back from the second MatMul to the first. */
typedef struct attention {
  const layer *scores; /* the first MatMul */
  double scale;
  const layer *masks[MOST_HOPS];
  int mask_sides[MOST_HOPS]; /* the input of each that holds the scores */
  int mask_count;
  bool selects;  /* a mask replaces scores */
  bool reshaped; /* the leading dimensions are regrouped somewhere */
} attention;

/* Skips a reshape that keeps the matrices. */
static ulna_id unreshaped(const rewriter *r, ulna_id id, attention *a) {
  const layer *l = maker(r, id);
  if (!is_reshape(l) || !read_once(r, id)) return id;
  const ulna_shape *from = shape_of(r, l->inputs[0]), *to = shape_of(r, id);
  if (!shape_is_known(from) || !shape_is_known(to) || from->rank < 2 || to->rank < 2 ||
      shape_last(from) != shape_last(to) || from->dims[from->rank - 2] != to->dims[to->rank - 2])
    return id;
  a->reshaped = true;
  return l->inputs[0];
}

/* Skips a Mul or Div by one number, and gathers it into `*scale`. */
static ulna_id unscaled(const rewriter *r, ulna_id id, double *scale) {
  const layer *l = maker(r, id);
  double value;
  ulna_id x = with_scalar(r, l, &value);
  if (x == ULNA_NONE || !(is_binary(l, BINARY_MUL) || is_binary(l, BINARY_DIV))) return id;
  if (!is_mild_factor(value)) return id;
  *scale *= is_binary(l, BINARY_MUL) ? value : 1 / value;
  return x;
}

static bool find_scores(const rewriter *r, ulna_id id, int hops, attention *a);

static bool find_scores_under_mask(const rewriter *r, const layer *l, int hops, attention *a) {
  bool selects = l->kind == LAYER_SELECT;
  if (a->scale != 1 || !(selects || is_binary(l, BINARY_ADD))) return false;
  for (int side = selects; side <= selects + 1; side++) {
    if (selects && !(scalar_value(r, l->inputs[3 - side]) <= HIDING_MASK)) continue;
    attention tried = *a;
    tried.selects |= selects;
    tried.masks[tried.mask_count] = l;
    tried.mask_sides[tried.mask_count++] = side;
    if (!find_scores(r, l->inputs[side], hops + 1, &tried)) continue;
    *a = tried;
    return true;
  }
  return false;
}

static bool find_scores(const rewriter *r, ulna_id id, int hops, attention *a) {
  const layer *l = maker(r, id);
  if (!l || !read_once(r, id) || hops == MOST_HOPS || tensor_of(r, id)->type != ULNA_FLOAT32)
    return false;
  if (l->kind == LAYER_MAT_MUL) {
    a->scores = l;
    return true;
  }
  ulna_id earlier = is_reshape(l) ? unreshaped(r, id, a) : unscaled(r, id, &a->scale);
  return earlier != id ? find_scores(r, earlier, hops + 1, a)
                       : find_scores_under_mask(r, l, hops, a);
}

static bool is_bare_product(const rewriter *r, const layer *l) {
  for (int i = 0; i < 2; i++)
    if (tensor_of(r, l->inputs[i])->type != ULNA_FLOAT32 || rank_of(r, l->inputs[i]) < 2)
      return false;
  return operand(l, 2) == ULNA_NONE && is_whole_range(l->params.mat_mul.range) &&
         !l->params.mat_mul.transpose_a;
}

/* PyTorch gives zeros for a row that is masked whole, by replacing the Softmax's NaNs. */
static ulna_id unguarded(const rewriter *r, ulna_id id) {
  const layer *l = made_by(r, id, LAYER_SELECT), *test = made_by(r, operand(l, 0), LAYER_UNARY);
  bool guards = test && test->params.unary.op == UNARY_IS_NAN && test->inputs[0] == l->inputs[2] &&
                scalar_value(r, l->inputs[1]) == 0 &&
                rank_of(r, l->inputs[1]) <= rank_of(r, l->inputs[2]) && read_once(r, id);
  return guards ? l->inputs[2] : id;
}

/* What the masks, from the innermost on, make of scores of 0; ULNA_NONE if there are none. */
static ulna_id emit_mask(emitter *e, const attention *a) {
  ulna_id mask = ULNA_NONE;
  for (int i = a->mask_count; i-- > 0;) {
    const layer *l = a->masks[i];
    int side = a->mask_sides[i];
    if (l->kind == LAYER_SELECT) {
      ulna_id inputs[] = {l->inputs[0], l->inputs[1], l->inputs[2]};
      inputs[side] = mask == ULNA_NONE ? emit_scalar(e, result(l), 0) : mask;
      mask = emit(e, LAYER_SELECT, NULL, inputs, 3, NEW);
    } else {
      ulna_id added = l->inputs[!side];
      mask = mask == ULNA_NONE ? added : emit_binary(e, BINARY_ADD, mask, added, NEW);
    }
  }
  return mask;
}

/* Gives a stack of matrices the leading dimensions of `like`. It must be one that no step has
 * broadcast, which the Reshape checks. */
static ulna_id emit_regrouped(rewriter *r, ulna_id x, const ulna_shape *like) {
  const ulna_shape *own = shape_of(r, x);
  ulna_shape shape = *like;
  if (!shape_is_known(own) || !shape_is_known(like)) return ULNA_NONE;
  for (int back = 1; back <= 2; back++) shape.dims[shape.rank - back] = own->dims[own->rank - back];
  const layer *l = maker(r, x);
  return emit_shaped(r, is_reshape(l) ? l->inputs[0] : x, &shape);
}

/* Whether a mask meets the same scores once those have the `grouped` shape. It does if it varies
 * only along the last dimensions, which both shapes share. */
static bool survives_regrouping(const rewriter *r, const layer *masking, int scores_side,
                                const ulna_shape *grouped) {
  const ulna_shape *own = shape_of(r, result(masking));
  for (int i = 0; i < masking->input_count; i++) {
    const ulna_shape *mask = shape_of(r, masking->inputs[i]);
    if (i == scores_side) continue;
    if (!shape_is_known(mask) || !shape_is_known(own) || mask->rank > grouped->rank) return false;
    int varying = mask->rank;
    while (varying && mask->dims[mask->rank - varying] == 1) varying--;
    for (int back = 1; back <= varying; back++)
      if (own->dims[own->rank - back] != grouped->dims[grouped->rank - back]) return false;
  }
  return true;
}

static bool replace_attention(rewriter *r, const layer *l, attention *a, bool guarded) {
  ulna_id operands[] = {unscaled(r, a->scores->inputs[0], &a->scale),
                        unscaled(r, a->scores->inputs[1], &a->scale), l->inputs[1],
                        emit_mask(&r->e, a)};
  const ulna_shape *grouped = shape_of(r, result(a->mask_count ? a->masks[0] : a->scores));
  for (int i = 1; a->reshaped && i < a->mask_count; i++)
    if (!survives_regrouping(r, a->masks[i], a->mask_sides[i], grouped)) return false;
  for (int i = 0; a->reshaped && i < 3; i++) operands[i] = emit_regrouped(r, operands[i], grouped);
  if (!a->scores->params.mat_mul.transpose_b) operands[1] = emit_matrix_transpose(r, operands[1]);
  if (l->params.mat_mul.transpose_b) operands[2] = emit_matrix_transpose(r, operands[2]);
  attention_masking masking = a->selects ? MASKING_REPLACE : MASKING_ADD;
  layer_params params = {.attention = {(float)a->scale, masking, guarded}};
  if (!isnormal(params.attention.scale)) return false;
  ulna_id output = emit(&r->e, LAYER_ATTENTION, &params, operands, 3 + (a->mask_count > 0), NEW);
  if (a->reshaped) output = emit_shaped(r, output, shape_of(r, result(l)));
  return rank_of(r, output) == rank_of(r, result(l)) && replace(r, l, output);
}

/* Scores of an open shape that are regrouped only to meet their mask stay as they are, and the mask
 * is regrouped instead. */
bool regroup_mask(rewriter *r, const layer *l) {
  const layer *add = is_reshape(l) ? maker(r, l->inputs[0]) : NULL;
  const layer *regroup = add && is_binary(add, BINARY_ADD) ? maker(r, add->inputs[0]) : NULL;
  const layer *scores = is_reshape(regroup) ? made_by(r, regroup->inputs[0], LAYER_MAT_MUL) : NULL;
  if (!scores || !read_once(r, result(add)) || !read_once(r, result(regroup))) return false;
  const ulna_shape *own = shape_of(r, result(scores)), *grouped = shape_of(r, result(regroup));
  const ulna_shape *restored = shape_of(r, result(l));
  if (shape_is_known(own) || own->rank != restored->rank || !shape_fits(own, restored) ||
      !shape_is_known(restored) || !shape_is_known(grouped) ||
      rank_of(r, result(add)) != grouped->rank || shape_count(grouped) != shape_count(restored))
    return false;
  ulna_id mask = emit(&r->e, LAYER_BROADCAST_TO, NULL,
                      IDS(add->inputs[1], emit_ints(&r->e, grouped->dims, grouped->rank)), NEW);
  return replace(
      r, l, emit_binary(&r->e, BINARY_ADD, result(scores), emit_shaped(r, mask, restored), NEW));
}

bool recognize_attention(rewriter *r, const layer *l) {
  if (l->kind != LAYER_MAT_MUL || tensor_of(r, result(l))->type != ULNA_FLOAT32 ||
      !is_bare_product(r, l))
    return false;
  attention a = {0};
  ulna_id weights = unreshaped(r, l->inputs[0], &a), raw = unguarded(r, weights);
  const layer *softmax = made_by(r, raw, LAYER_SOFTMAX);
  if (!softmax || (raw == weights && !read_once(r, raw))) return false;
  const softmax_params *p = &softmax->params.softmax;
  a.scale = p->beta;
  return !p->log && (p->axis == -1 || p->axis == rank_of(r, raw) - 1) &&
         find_scores(r, softmax->inputs[0], 0, &a) && is_bare_product(r, a.scores) &&
         replace_attention(r, l, &a, raw != weights);
}
