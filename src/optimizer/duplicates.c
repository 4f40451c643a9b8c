/* Common subexpressions: a layer that repeats an earlier one gives way to it. */
#include "base/checksum.h"
#include "base/half.h"
#include "graph/params.h"
#include "optimizer/passes.h"

/* Importers make a new constant for each list of axes or sizes, so these compare by value. */
enum { SMALL_CONSTANT = 2 * ULNA_MAX_RANK * sizeof(int64_t) };

/* The layers that the pass has kept, hashed with open addressing. */
typedef struct layer_set {
  size_t capacity;
  struct set_entry {
    uint64_t hash;
    const layer *layer;
  } entries[];
} layer_set;

void start_duplicates(rewriter *r) {
  size_t capacity = 2 * r->net->layers.count + 1;
  r->seen = rewriter_array(r, 1, sizeof *r->seen + capacity * sizeof *r->seen->entries);
  if (r->seen) r->seen->capacity = capacity;
}

static uint64_t mix(uint64_t hash, uint64_t value) { return checksum(&value, sizeof value, hash); }

/* Text and bodies belong to layers that are never merged. */
static size_t param_size(const param_def *p) {
  return p->kind == ULNA_PARAM_BOOL ? sizeof(bool) : (size_t)p->length * sizeof(int32_t);
}

static bool is_small_constant(const tensor *t) {
  return t->data && ulna_tensor_size(t) <= SMALL_CONSTANT;
}

static uint64_t mix_encoding(uint64_t hash, const tensor *t) {
  hash = mix(hash, (uint64_t)t->type << 32 | float_bits(scale_of(t, 0)));
  return mix(hash, (uint32_t)zero_point_of(t, 0));
}

static uint64_t hash_layer(const rewriter *r, const layer *l) {
  uint64_t hash = mix_encoding(l->kind, tensor_of(r, result(l)));
  const layer_def *def = layer_def_of(l->kind);
  for (const param_def *p = def->params; p < def->params + def->param_count; p++)
    hash = checksum(param_field(p, &l->params), param_size(p), hash);
  for (int i = 0; i < l->input_count; i++) {
    const tensor *t = tensor_of(r, l->inputs[i]);
    hash = is_small_constant(t) ? checksum(t->data, ulna_tensor_size(t), mix_encoding(hash, t))
                                : mix(hash, (uint64_t)l->inputs[i]);
  }
  return hash;
}

static bool same_operand(const rewriter *r, ulna_id first, ulna_id second) {
  const tensor *a = tensor_of(r, first), *b = tensor_of(r, second);
  return first == second ||
         (is_small_constant(a) && b->data && same_encoding(a, b) &&
          shape_equal(&a->shape, &b->shape) && memcmp(a->data, b->data, ulna_tensor_size(a)) == 0);
}

static bool same_layer(const rewriter *r, const layer *a, const layer *b) {
  if (a->kind != b->kind || a->input_count != b->input_count || a->output_count != b->output_count)
    return false;
  const layer_def *def = layer_def_of(a->kind);
  for (const param_def *p = def->params; p < def->params + def->param_count; p++)
    if (memcmp(param_field(p, &a->params), param_field(p, &b->params), param_size(p)) != 0)
      return false;
  for (int i = 0; i < a->input_count; i++)
    if (!same_operand(r, a->inputs[i], b->inputs[i])) return false;
  for (int i = 0; i < a->output_count; i++)
    if (!same_encoding(tensor_of(r, a->outputs[i]), tensor_of(r, b->outputs[i]))) return false;
  return true;
}

/* This must be a pass's last rule, since it takes a layer that it does not replace to be kept. */
bool merge_duplicate(rewriter *r, const layer *l) {
  if (layer_has(l, BY_RUNTIME | HAS_EFFECT)) return false;
  layer_set *set = r->seen;
  uint64_t hash = hash_layer(r, l);
  size_t slot = hash % set->capacity;
  for (; set->entries[slot].layer; slot = (slot + 1) % set->capacity) {
    const layer *earlier = set->entries[slot].layer;
    if (set->entries[slot].hash == hash && same_layer(r, earlier, l))
      return replace_all(r, l, earlier->outputs);
  }
  set->entries[slot] = (struct set_entry){hash, l};
  return false;
}
