/* Shape arithmetic on tensors that have some dimensions open: what is known of it is folded. */
#include "optimizer/passes.h"

/* How many layers back an entry is traced. */
enum { MOST_HOPS = 16 };

/* One entry of a list of integers: a value, or else a dimension of `source`, or else unknown. */
typedef struct entry {
  bool known;
  int64_t value;
  ulna_id source;
  int axis;
} entry;

static int64_t count_of(const rewriter *r, ulna_id id) { return shape_count(shape_of(r, id)); }

static bool is_short_list(const rewriter *r, ulna_id id) {
  const tensor *t = tensor_of(r, id);
  return (t->type == ULNA_INT64 || t->type == ULNA_INT32) && !is_quantized(t) &&
         t->shape.rank <= 1 && count_of(r, id) != ULNA_OPEN && count_of(r, id) <= ULNA_MAX_RANK;
}

/* The input of `l` that entry `*index` of its result is copied from, and its index there. */
static ulna_id trace_back(const rewriter *r, const layer *l, int64_t *index) {
  int_list list, steps;
  int64_t length = count_of(r, operand(l, 0));
  switch (l->kind) {
  case LAYER_CONCAT:
    for (int i = 0; i < MIN(l->input_count, ULNA_MAX_RANK); i++) {
      if (*index < count_of(r, l->inputs[i])) return l->inputs[i];
      *index -= count_of(r, l->inputs[i]);
    }
    return ULNA_NONE;
  case LAYER_GATHER:
    if (length == ULNA_OPEN || !constant_ints(r, l->inputs[1], &list)) return ULNA_NONE;
    *index = list.values[*index] + (list.values[*index] < 0 ? length : 0);
    return l->inputs[0];
  case LAYER_SLICE:
    if (length == ULNA_OPEN || !constant_ints(r, l->inputs[1], &list) || list.count != 1 ||
        list.values[0] > length ||
        (operand(l, 4) != ULNA_NONE &&
         !(constant_ints(r, l->inputs[4], &steps) && steps.values[0] == 1)))
      return ULNA_NONE;
    *index += list.values[0] < 0 ? MAX(list.values[0] + length, 0) : list.values[0];
    return l->inputs[0];
  default: return is_reshape(l) || l->kind == LAYER_CAST ? l->inputs[0] : ULNA_NONE;
  }
}

/* Entry `index` of the result of `l`. */
static entry trace(const rewriter *r, const layer *l, int64_t index) {
  entry found = {.source = ULNA_NONE};
  for (int hop = 0; l && hop < MOST_HOPS; hop++) {
    if (l->kind == LAYER_SHAPE) {
      if (index >= rank_of(r, l->inputs[0])) break;
      found = (entry){.value = shape_of(r, l->inputs[0])->dims[index],
                      .source = l->inputs[0],
                      .axis = (int)index};
      found.known = found.value != ULNA_OPEN && found.value <= INT32_MAX;
      break;
    }
    ulna_id list = trace_back(r, l, &index);
    if (!is_short_list(r, list) || index < 0 || index >= count_of(r, list)) break;
    if (tensor_of(r, list)->data) {
      found.value = load_int(tensor_of(r, list), (size_t)index);
      found.known = found.value == (int32_t)found.value; /* so no Cast on the way changed it */
      break;
    }
    l = maker(r, list);
  }
  return found;
}

bool known_entry(const rewriter *r, ulna_id list, int index, int64_t *value) {
  /* PyTorch's `expand` turns each -1 into 1, and leaves other sizes as they are. */
  const layer *select = made_by(r, list, LAYER_SELECT), *test = maker(r, operand(select, 0));
  bool expands = is_binary(test, BINARY_EQUAL) && test->inputs[0] == select->inputs[2] &&
                 all_equal(r, test->inputs[1], -1);
  if (expands) list = select->inputs[2];
  if (!is_short_list(r, list) || index >= count_of(r, list)) return false;
  const tensor *t = tensor_of(r, list);
  entry e = t->data ? (entry){.known = true, .value = load_int(t, (size_t)index)}
                    : trace(r, maker(r, list), index);
  *value = e.value;
  return e.known && e.value == (int32_t)e.value && !(expands && e.value == -1);
}

bool fold_known_dims(rewriter *r, const layer *l) {
  if (l->output_count != 1 || !is_short_list(r, result(l)) || layer_has(l, BY_RUNTIME))
    return false;
  int64_t values[ULNA_MAX_RANK], count = count_of(r, result(l));
  for (int64_t i = 0; i < count; i++) {
    entry e = trace(r, l, i);
    if (!e.known) return false;
    values[i] = e.value;
  }
  void *data;
  ulna_id id = emit_constant(&r->e, tensor_of(r, result(l)), &data);
  for (int64_t i = 0; data && i < count; i++) store_int(tensor_of(r, id), (size_t)i, values[i]);
  return replace(r, l, id);
}

/* The input that is sure to have the same dimension `axis` as the layer's result, if any. */
static ulna_id keeper_of_axis(const rewriter *r, const layer *l, int axis) {
  int rank = rank_of(r, result(l));
  ulna_id x = operand(l, 0), other = operand(l, 1);
  switch (l->kind) {
  case LAYER_UNARY:
  case LAYER_CONVERT:
  case LAYER_CAST:
  case LAYER_SOFTMAX:
  case LAYER_NORMALIZE: return x;
  case LAYER_MAT_MUL:
    return rank_of(r, other) == 2 && !l->params.mat_mul.transpose_a && axis < rank - 1 ? x
                                                                                       : ULNA_NONE;
  case LAYER_BINARY:
    for (int side = 0; side < 2 && operand(l, 2) == ULNA_NONE; side++) {
      int lacking = rank - rank_of(r, l->inputs[!side]);
      if (rank_of(r, l->inputs[side]) == rank && axis < lacking) return l->inputs[side];
    }
    return ULNA_NONE;
  default: return ULNA_NONE;
  }
}

/* The earliest tensor that dimension `axis` of `id` is known to come from. */
static ulna_id origin_of_axis(const rewriter *r, ulna_id id, int axis) {
  for (int hop = 0; hop < MOST_HOPS && maker(r, id); hop++) {
    ulna_id earlier = keeper_of_axis(r, maker(r, id), axis);
    if (earlier == ULNA_NONE) break;
    id = earlier;
  }
  return id;
}

static bool is_own_dim(const rewriter *r, ulna_id x, int axis, entry e) {
  return e.source != ULNA_NONE && e.axis == axis && axis < rank_of(r, x) &&
         origin_of_axis(r, e.source, axis) == origin_of_axis(r, x, axis);
}

/* Whether dimension `at` of a Reshape's result is sure to be dimension `axis` of `x`. */
static bool has_dim_of(const rewriter *r, const layer *reshape, int at, ulna_id x, int axis) {
  entry e = trace(r, maker(r, reshape->inputs[1]), at);
  return e.known ? e.value > 0 && e.value == shape_of(r, x)->dims[axis] : is_own_dim(r, x, axis, e);
}

/* PyTorch swaps the last two axes by folding the others into one and then restoring them. */
bool recognize_matrix_transpose(rewriter *r, const layer *l) {
  const layer *swap = l->kind == LAYER_RESHAPE ? maker(r, l->inputs[0]) : NULL;
  const layer *fold = made_by(r, operand(swap, 0), LAYER_RESHAPE);
  permutation p;
  if (!fold || !permutation_of(r, swap, &p) || p.rank != 3 || p.from[0] != 0 || p.from[1] != 2 ||
      !is_short_list(r, fold->inputs[1]) || !is_short_list(r, l->inputs[1]))
    return false;
  ulna_id x = fold->inputs[0];
  int last = rank_of(r, x) - 1;
  if (last < 1 || rank_of(r, result(l)) != last + 1 || !has_dim_of(r, fold, 1, x, last - 1) ||
      !has_dim_of(r, fold, 2, x, last))
    return false;
  for (int i = 0; i <= last; i++)
    if (!has_dim_of(r, l, i, x, i < last - 1 ? i : 2 * last - 1 - i)) return false;
  return replace(r, l, emit_matrix_transpose(r, x));
}

/* Computed sizes become a constant list where each is a number or the input's own dimension, or
 * where just one is neither. The layers after then know those dimensions. */
bool fix_reshape_sizes(rewriter *r, const layer *l) {
  if (l->kind != LAYER_RESHAPE || !is_short_list(r, l->inputs[1]) || !maker(r, l->inputs[1]))
    return false;
  int64_t sizes[ULNA_MAX_RANK];
  int count = (int)count_of(r, l->inputs[1]), copied = 0, rest = 0, unknown = 0;
  for (int i = 0; i < count; i++) {
    entry e = trace(r, maker(r, l->inputs[1]), i);
    if (e.known && e.value == 0 && !l->params.reshape.copy_zeros) return false;
    sizes[i] = e.known ? e.value : is_own_dim(r, l->inputs[0], i, e) ? 0 : -1;
    copied += sizes[i] == 0;
    rest += sizes[i] == -1;
    unknown += sizes[i] == -1 && !e.known;
  }
  /* Beside a copied dimension, which may be empty, the unknown size need not be the rest. */
  if (rest > 1 || (unknown && copied)) return false;
  layer_params params = {.reshape.copy_zeros = copied > 0};
  ulna_id list = emit_ints(&r->e, sizes, count);
  return replace(r, l, emit(&r->e, LAYER_RESHAPE, &params, IDS(l->inputs[0], list), NEW));
}
