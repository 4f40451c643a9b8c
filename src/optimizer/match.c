/* The questions that rules ask of the layers before them. */
#include "optimizer/rewrite.h"

const tensor *tensor_of(const rewriter *r, ulna_id id) {
  static const tensor none = {.name = "", .shape.rank = ULNA_OPEN};
  return id == ULNA_NONE ? &none : tensor_at(r->net, id);
}

static tensor_facts facts_of(const rewriter *r, ulna_id id) {
  return id != ULNA_NONE && (size_t)id < r->facts.count ? r->facts.items[id] : (tensor_facts){0};
}

const layer *maker(const rewriter *r, ulna_id id) {
  int32_t position = facts_of(r, id).maker;
  return position ? &r->net->layers.items[position - 1] : NULL;
}

bool read_once(const rewriter *r, ulna_id id) { return facts_of(r, id).readers == 1; }

const layer *made_by(const rewriter *r, ulna_id id, layer_kind kind) {
  const layer *l = maker(r, id);
  return l && l->kind == kind ? l : NULL;
}

ulna_id unary_operand(const rewriter *r, ulna_id id, unary_op op) {
  const layer *l = made_by(r, id, LAYER_UNARY);
  bool matches =
      l && l->params.unary.op == op && same_encoding(tensor_of(r, id), tensor_of(r, l->inputs[0]));
  return matches ? l->inputs[0] : ULNA_NONE;
}

bool is_binary(const layer *l, binary_op op) {
  return l && l->kind == LAYER_BINARY && l->params.binary.op == op &&
         is_whole_range(l->params.binary.range) && operand(l, 2) == ULNA_NONE;
}

fusion_target fusion_target_of(const rewriter *r, ulna_id id) {
  const layer *l = read_once(r, id) ? maker(r, id) : NULL;
  if (!is_reshape(l)) return (fusion_target){l};
  return (fusion_target){read_once(r, l->inputs[0]) ? maker(r, l->inputs[0]) : NULL, l};
}

output_range *range_in(layer_kind kind, layer_params *params) {
  switch (kind) {
  case LAYER_CONV: return &params->conv.range;
  case LAYER_TRANSPOSED_CONV: return &params->transposed_conv.range;
  case LAYER_MAT_MUL: return &params->mat_mul.range;
  case LAYER_POOL: return &params->pool.range;
  case LAYER_BINARY: return &params->binary.range;
  default: return NULL;
  }
}

double scalar_value(const rewriter *r, ulna_id id) {
  const tensor *t = tensor_of(r, id);
  return t->data && ulna_tensor_count(t) == 1 && t->type != ULNA_COMPLEX64 ? load_real(t, 0) : NAN;
}

ulna_id with_scalar(const rewriter *r, const layer *l, double *value) {
  *value = NAN;
  if (!l || l->kind != LAYER_BINARY || operand(l, 2) != ULNA_NONE) return ULNA_NONE;
  binary_op op = l->params.binary.op;
  bool commutes =
      op == BINARY_ADD || op == BINARY_MUL || op == BINARY_MINIMUM || op == BINARY_MAXIMUM;
  for (int side = 1; side >= !commutes; side--) {
    ulna_id constant = l->inputs[side], other = l->inputs[!side];
    if (rank_of(r, constant) > MAX(rank_of(r, other), 0)) continue;
    *value = scalar_value(r, constant);
    if (!isnan(*value)) return other;
  }
  return ULNA_NONE;
}

bool constant_ints(const rewriter *r, ulna_id id, int_list *list) {
  const tensor *t = tensor_of(r, id);
  *list = (int_list){0};
  if (!t->data || !type_is_integer(t->type) || ulna_tensor_count(t) > COUNT_OF(list->values))
    return false;
  *list = (int_list){(int)ulna_tensor_count(t), .known = true};
  for (int i = 0; i < list->count; i++) list->values[i] = load_int(t, (size_t)i);
  return true;
}

bool all_equal(const rewriter *r, ulna_id id, int64_t value) {
  int_list list;
  if (!constant_ints(r, id, &list)) return false;
  for (int i = 0; i < list.count; i++)
    if (list.values[i] != value) return false;
  return true;
}
