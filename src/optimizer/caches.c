/* Attention over a cache, as exporters spell it out: a Concat appends to the past, and a broadcast
 * repeats each head of keys for the queries that share it. */
#include "layers/cached_attention.h"
#include "optimizer/passes.h"

enum { QUERY, KEY, VALUE, MASK };

typedef struct cache {
  const layer *concat;
  int64_t repeats;
  bool is_private; /* nothing else reads the repeated heads */
} cache;

static bool is_input(const rewriter *r, ulna_id id) {
  return id != ULNA_NONE && !maker(r, id) && !tensor_of(r, id)->data;
}

static bool has_own_size(const rewriter *r, ulna_id sizes, int index, int64_t dim) {
  int64_t size;
  return !known_entry(r, sizes, index, &size) || size == dim || size == -1;
}

/* How often this Reshape of a BroadcastTo repeats each head of `*x`, which it sets; or 0. */
static int64_t repeats_by(const rewriter *r, const layer *reshape, ulna_id *x) {
  const layer *broadcast = made_by(r, reshape->inputs[0], LAYER_BROADCAST_TO);
  const layer *unsqueeze = made_by(r, operand(broadcast, 0), LAYER_UNSQUEEZE);
  if (!unsqueeze || rank_of(r, unsqueeze->inputs[0]) != 4 || rank_of(r, result(unsqueeze)) != 5 ||
      !all_equal(r, unsqueeze->inputs[1], 2) || rank_of(r, result(reshape)) != 4)
    return 0;
  const int64_t *dims = shape_of(r, *x = unsqueeze->inputs[0])->dims;
  int64_t repeats, heads;
  ulna_id sizes = reshape->inputs[1];
  bool fits = known_entry(r, broadcast->inputs[1], 2, &repeats) &&
              known_entry(r, sizes, 1, &heads) && repeats > 0 && dims[1] > 0 &&
              heads == dims[1] * repeats && has_own_size(r, sizes, 0, dims[0]) &&
              has_own_size(r, sizes, 2, dims[2]) && has_own_size(r, sizes, 3, dims[3]);
  return fits ? repeats : 0;
}

/* Matches a Concat that appends rows to an input of the network, with its heads perhaps repeated
 * afterwards. The result's `concat` is NULL if there is no match. */
static cache cache_behind(const rewriter *r, ulna_id id) {
  cache c = {.repeats = 1, .is_private = true};
  const layer *reshape = made_by(r, id, LAYER_RESHAPE);
  if (reshape) {
    if (!(c.repeats = repeats_by(r, reshape, &id))) return c;
    for (ulna_id link = result(reshape); link != id; link = maker(r, link)->inputs[0])
      c.is_private &= read_once(r, link);
  }
  const layer *l = made_by(r, id, LAYER_CONCAT);
  if (l && l->input_count == 2 && !l->params.concat.stack && rank_of(r, id) == 4 &&
      axis_from_front(l->params.concat.axis, 4) == CACHE_ROWS_AXIS && is_input(r, l->inputs[0]) &&
      tensor_of(r, id)->type == ULNA_FLOAT32)
    c.concat = l;
  return c;
}

/* Computes the Shape of a cache from the shapes of the past and the new rows. The Concat then has
 * no reader but the attention, and the mask does not depend on it. */
bool measure_cache_by_parts(rewriter *r, const layer *l) {
  cache c = l->kind == LAYER_SHAPE ? cache_behind(r, l->inputs[0]) : (cache){0};
  if (!c.concat) return false;
  emitter *e = &r->e;
  ulna_id past = c.concat->inputs[0], added = c.concat->inputs[1];
  int64_t heads = shape_of(r, result(c.concat))->dims[1];
  ulna_id dims[] = {emit_dim(e, added, 0),
                    heads == ULNA_OPEN ? emit_dim(e, added, 1)
                                       : emit_ints(e, INT64S(heads * c.repeats)),
                    emit_binary(e, BINARY_ADD, emit_dim(e, past, 2), emit_dim(e, added, 2), NEW),
                    emit_dim(e, added, 3)};
  return replace(r, l,
                 emit_cast(e, emit_concat(e, dims, 4, 0, NEW), tensor_of(r, result(l))->type));
}

/* Whether the attention and the network's caller are all that read it. */
static bool is_passed_on(const rewriter *r, const cache *c) {
  if (!c->concat || !c->is_private || r->facts.items[result(c->concat)].readers != 2) return false;
  for (size_t i = 0; i < r->net->outputs.count; i++)
    if (r->net->outputs.items[i] == result(c->concat)) return true;
  return false;
}

bool recognize_cached_attention(rewriter *r, const layer *l) {
  if (l->kind != LAYER_ATTENTION || rank_of(r, l->inputs[QUERY]) != 4 ||
      rank_of(r, result(l)) != 4 || l->params.attention.scale == 0)
    return false;
  cache keys = cache_behind(r, l->inputs[KEY]), values = cache_behind(r, l->inputs[VALUE]);
  if (!is_passed_on(r, &keys) || !is_passed_on(r, &values) || keys.repeats != values.repeats)
    return false;
  const int64_t *query = shape_of(r, l->inputs[QUERY])->dims,
                *key = shape_of(r, result(keys.concat))->dims;
  int64_t heads = key[1] * keys.repeats;
  if (query[0] != key[0] || !dims_agree(query[1], heads) || heads < 1 || heads > INT32_MAX)
    return false;
  layer_params p = layer_defaults(LAYER_CACHED_ATTENTION);
  p.cached_attention.heads = (int32_t)heads;
  p.cached_attention.key_heads = (int32_t)key[1];
  p.cached_attention.scale = l->params.attention.scale;
  p.cached_attention.right_window = -1;
  ulna_id outputs[] = {NEW, NEW, NEW};
  emit_many(&r->e, LAYER_CACHED_ATTENTION, &p,
            IDS(l->inputs[QUERY], keys.concat->inputs[1], values.concat->inputs[1],
                keys.concat->inputs[0], values.concat->inputs[0], ULNA_NONE, ULNA_NONE,
                operand(l, MASK)),
            outputs, 3);
  ulna_id spare[] = {emit_like(&r->e, outputs[1]), emit_like(&r->e, outputs[2])};
  if (!replace(r, l, outputs[0])) return false;
  replace_earlier(r, result(keys.concat), outputs[1], spare[0]);
  replace_earlier(r, result(values.concat), outputs[2], spare[1]);
  return true;
}

/* Whether a tensor is a network's input with some rows replaced, and then only rearranged. */
static bool is_updated_input(const rewriter *r, ulna_id id) {
  enum { MOST_HOPS = 8 };
  const layer *l = maker(r, id);
  for (int hop = 0; l && layer_has(l, MOVES) && l->kind != LAYER_CONCAT && hop < MOST_HOPS; hop++)
    l = maker(r, l->inputs[0]);
  return l && is_input(r, operand(l, 0)) &&
         (l->kind == LAYER_UPDATE_SLICE || l->kind == LAYER_SCATTER_ND ||
          l->kind == LAYER_SCATTER_ELEMENTS);
}

/* The hidden rows of a cache of fixed size hold nothing yet, so attention may leave them unread. */
bool omit_unused_rows(rewriter *r, const layer *l) {
  if (l->kind != LAYER_ATTENTION || l->params.attention.masking == MASKING_OMIT ||
      operand(l, MASK) == ULNA_NONE || !is_updated_input(r, l->inputs[KEY]) ||
      !is_updated_input(r, l->inputs[VALUE]))
    return false;
  layer *d = draft(r, l);
  if (d) d->params.attention.masking = MASKING_OMIT;
  return replace(r, l, emit_draft(r, d, result(l)));
}
