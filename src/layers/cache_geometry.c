/* CachedAttention's checks, shapes and positions. */
#include "layers/cached_attention.h"

#include "layers/indexing.h"

static ulna_status require_both_or_neither(const tensor *a, const tensor *b, const char *names) {
  REQUIRE(!a == !b, "it needs both of %s, or neither", names);
  return NULL;
}

static ulna_status check_params(const layer_call *call) {
  const cached_attention_params *p = &call->params->cached_attention;
  REQUIRE(p->key_heads > 0 && p->heads > 0 && p->heads % p->key_heads == 0,
          "%d heads cannot share %d heads of keys", (int)p->heads, (int)p->key_heads);
  REQUIRE(p->left_window >= -1 && p->right_window >= -1, "a window is below -1");
  REQUIRE(p->soft_cap >= 0, "the soft cap is negative");
  REQUIRE(!p->evicts || (p->left_window >= 0 && input_of(call, CACHED_PAST_KEY) &&
                         input_of(call, CACHED_LENGTHS)),
          "a cache that evicts needs a left window, a past and lengths");
  return NULL;
}

ulna_status cached_attention_check(layer_call *call) {
  TRY(check_params(call));
  for (int i = 0; i < CACHED_INPUTS; i++) {
    bool counts = i == CACHED_LENGTHS || i == CACHED_TOTAL || i == CACHED_POSITIONS;
    TRY((counts ? require_indices : require_float)(input_of(call, i)));
  }
  TRY(require_both_or_neither(input_of(call, CACHED_KEY), input_of(call, CACHED_VALUE),
                              "key and value"));
  TRY(require_both_or_neither(input_of(call, CACHED_PAST_KEY), input_of(call, CACHED_PAST_VALUE),
                              "past_key and past_value"));
  TRY(require_both_or_neither(input_of(call, CACHED_COSINES), input_of(call, CACHED_SINES),
                              "cosines and sines"));
  const tensor *query = input_of(call, CACHED_QUERY);
  for (int side = 0; side < CACHE_SIDES; side++) {
    const tensor *past = input_of(call, CACHED_PAST_KEY + side);
    tensor *present = output_of(call, CACHED_PRESENT_KEY + side);
    if (present) TRY(output_match(present, past ? past : query));
  }
  return output_match(output_of(call, 0), query);
}

/* ---- Shapes ---- */

/* How a tensor's heads lie. */
typedef enum head_form { HEADS_PACKED, HEADS_FIRST, STEPS_FIRST } head_form;

/* Of the query, a new key or value, or the output. A cache has its heads first. */
static head_form form_of(const layer_call *call, const tensor *t) {
  if (t->shape.rank == 3) return HEADS_PACKED;
  return call->params->cached_attention.steps_first ? STEPS_FIRST : HEADS_FIRST;
}

static int64_t steps_in(const tensor *t, head_form form) {
  return t->shape.dims[form == HEADS_FIRST ? 2 : 1];
}

static int64_t depth_in(const tensor *t, int64_t heads) {
  int64_t last = shape_last(&t->shape);
  return t->shape.rank == 4 || last == ULNA_OPEN ? last : last / heads;
}

static int64_t packed_heads(const layer_call *call) {
  const cached_attention_params *p = &call->params->cached_attention;
  return p->heads + (input_of(call, CACHED_KEY) ? 0 : 2 * (int64_t)p->key_heads);
}

static int64_t present_rows(const layer_call *call, const attention_sizes *s) {
  const tensor *total = input_of(call, CACHED_TOTAL);
  if (call->params->cached_attention.evicts && !call->page_rows) return s->past;
  if (s->past == ULNA_OPEN) return ULNA_OPEN;
  if (total) return total->data ? MAX(load_int(total, 0), s->past) : ULNA_OPEN;
  return s->new_keys == ULNA_OPEN ? ULNA_OPEN : s->past + s->new_keys;
}

attention_sizes attention_sizes_of(const layer_call *call) {
  const cached_attention_params *p = &call->params->cached_attention;
  const tensor *query = input_of(call, CACHED_QUERY), *key = input_of(call, CACHED_KEY);
  int64_t steps = steps_in(query, form_of(call, query));
  const tensor *past = input_of(call, CACHED_PAST_KEY), *added = key ? key : query;
  int64_t depth = depth_in(query, packed_heads(call));
  attention_sizes s = {
      .batch = query->shape.dims[0],
      .heads = p->heads,
      .key_heads = p->key_heads,
      .steps = steps,
      .new_keys = steps_in(added, form_of(call, added)),
      .depths = {depth, key ? depth_in(input_of(call, CACHED_VALUE), p->key_heads) : depth},
      .past = past ? steps_in(past, HEADS_FIRST) : 0};
  s.present = present_rows(call, &s);
  return s;
}

static ulna_shape heads_shape(head_form form, int64_t batch, int64_t heads, int64_t steps,
                              int64_t depth) {
  if (form == HEADS_FIRST) return (ulna_shape){4, {batch, heads, steps, depth}};
  if (form == STEPS_FIRST) return (ulna_shape){4, {batch, steps, heads, depth}};
  return (ulna_shape){3, {batch, steps, depth == ULNA_OPEN ? ULNA_OPEN : heads * depth}};
}

static ulna_status require_shape(const tensor *t, const char *role, ulna_shape wanted) {
  REQUIRE(!t || shape_fits(&t->shape, &wanted), "%s '%s' has shape %s, where %s is needed", role,
          t->name, shape_text(&t->shape).text, shape_text(&wanted).text);
  return NULL;
}

static ulna_status require_count(const tensor *t, const char *role, int64_t count) {
  REQUIRE(!t || dims_agree(shape_count(&t->shape), count),
          "%s '%s' has shape %s, and must hold %" PRId64 " numbers", role, t->name,
          shape_text(&t->shape).text, count);
  return NULL;
}

static ulna_status require_rank(const tensor *t, int least, int most) {
  REQUIRE(t->shape.rank >= least && t->shape.rank <= most,
          "'%s' has shape %s, which is not one of heads", t->name, shape_text(&t->shape).text);
  return NULL;
}

static ulna_status check_ranks(const layer_call *call) {
  TRY(require_rank(input_of(call, CACHED_QUERY), 3, input_of(call, CACHED_KEY) ? 4 : 3));
  for (int i = CACHED_KEY; i <= CACHED_PAST_VALUE; i++)
    if (input_of(call, i)) TRY(require_rank(input_of(call, i), i < CACHED_PAST_KEY ? 3 : 4, 4));
  return require_one_element(input_of(call, CACHED_TOTAL));
}

static ulna_status check_heads(const layer_call *call, const attention_sizes *s) {
  const tensor *query = input_of(call, CACHED_QUERY);
  TRY(require_shape(query, "the query",
                    heads_shape(form_of(call, query), s->batch, packed_heads(call), s->steps,
                                s->depths[KEY_SIDE])));
  for (int side = 0; side < CACHE_SIDES; side++) {
    const tensor *added = input_of(call, CACHED_KEY + side);
    int64_t depth = s->depths[side];
    if (added)
      TRY(require_shape(
          added, side ? "the value" : "the key",
          heads_shape(form_of(call, added), s->batch, s->key_heads, s->new_keys, depth)));
    ulna_shape past = s->past == 0
                          ? heads_shape(HEADS_FIRST, ULNA_OPEN, ULNA_OPEN, 0, ULNA_OPEN)
                          : heads_shape(HEADS_FIRST, s->batch, s->key_heads, s->past, depth);
    if (s->past != ULNA_OPEN)
      TRY(require_shape(input_of(call, CACHED_PAST_KEY + side), "the cache", past));
  }
  return NULL;
}

static ulna_status check_mask(const tensor *mask, const attention_sizes *s) {
  const int64_t wanted[] = {s->batch, s->heads, s->steps};
  bool fits = mask->shape.rank <= 4;
  for (int i = 0, axis = mask->shape.rank - 4; fits && i < 3; i++, axis++)
    fits = axis < 0 || mask->shape.dims[axis] == 1 || dims_agree(mask->shape.dims[axis], wanted[i]);
  REQUIRE(fits, "the mask's shape %s does not broadcast to %s", shape_text(&mask->shape).text,
          shape_text(&(ulna_shape){4, {s->batch, s->heads, s->steps, ULNA_OPEN}}).text);
  return NULL;
}

static ulna_status check_rotation(const layer_call *call, const attention_sizes *s) {
  const ulna_shape *table = &input_of(call, CACHED_COSINES)->shape;
  int64_t depth = s->depths[KEY_SIDE];
  REQUIRE(table->rank == 2 && (depth == ULNA_OPEN || table->dims[1] <= depth / 2),
          "cosines of shape %s cannot turn heads of depth %" PRId64, shape_text(table).text, depth);
  TRY(require_shape(input_of(call, CACHED_SINES), "the table of sines", *table));
  if (!input_of(call, CACHED_POSITIONS)) return NULL;
  REQUIRE(dims_agree(s->steps, s->new_keys), "with positions, each step needs one new key");
  return require_shape(input_of(call, CACHED_POSITIONS), "the list of positions",
                       (ulna_shape){2, {s->batch, s->steps}});
}

ulna_status cached_attention_shape(layer_call *call) {
  TRY(check_ranks(call));
  attention_sizes s = attention_sizes_of(call);
  TRY(check_heads(call, &s));
  TRY(require_count(input_of(call, CACHED_LENGTHS), "the list of lengths", s.batch));
  TRY(require_count(input_of(call, CACHED_SINKS), "the list of sinks", s.heads));
  if (input_of(call, CACHED_MASK)) TRY(check_mask(input_of(call, CACHED_MASK), &s));
  if (input_of(call, CACHED_COSINES)) TRY(check_rotation(call, &s));
  output_of(call, 0)->shape = heads_shape(form_of(call, input_of(call, CACHED_QUERY)), s.batch,
                                          s.heads, s.steps, s.depths[VALUE_SIDE]);
  for (int side = 0; side < CACHE_SIDES; side++) {
    tensor *present = output_of(call, CACHED_PRESENT_KEY + side);
    if (present)
      present->shape = heads_shape(HEADS_FIRST, s.batch, s.key_heads, s.present, s.depths[side]);
  }
  /* A query, a key, a value, their sums, and a score for each key. */
  size_t reals = size_add(2 * (size_t)(MAX(s.depths[0], 0) + MAX(s.depths[1], 0)),
                          (size_t)(MAX(s.past, 0) + MAX(s.new_keys, 0)));
  call->scratch_size = size_multiply(reals, sizeof(double));
  return NULL;
}

/* ---- Positions ---- */

/* The position of row 0 once a cache that evicts has seen so many keys. It evicts all that it can
 * whenever it is full. */
static int64_t base_after(const layer_call *call, const attention_sizes *s, int64_t length) {
  const cached_attention_params *p = &call->params->cached_attention;
  int64_t evicted = s->past - p->left_window;
  if (!p->evicts || call->page_rows || length <= s->past) return 0;
  return (length - s->past + evicted - 1) / evicted * evicted;
}

attention_entry attention_entry_of(const layer_call *call, const attention_sizes *s, size_t entry) {
  const tensor *lengths = input_of(call, CACHED_LENGTHS);
  attention_entry e = {.length = lengths ? load_int(lengths, entry) : s->past + s->new_keys};
  e.first_key = MAX(e.length - s->new_keys, 0);
  e.first_query = call->params->cached_attention.follows_past ? e.first_key : e.length - s->steps;
  e.past_base = base_after(call, s, e.first_key);
  e.present_base = base_after(call, s, e.length);
  return e;
}

static ulna_status check_rotations(const layer_call *call, const attention_sizes *s, size_t entry,
                                   const attention_entry *e) {
  const tensor *positions = input_of(call, CACHED_POSITIONS);
  int64_t rows = input_of(call, CACHED_COSINES)->shape.dims[0];
  int64_t low = MIN(e->first_query, e->first_key);
  int64_t high = MAX(e->first_query + s->steps, e->first_key + s->new_keys) - 1;
  if (positions) low = high = 0;
  for (size_t i = 0; positions && i < (size_t)s->steps; i++) {
    int64_t position = load_int(positions, entry * (size_t)s->steps + i);
    low = MIN(low, position), high = MAX(high, position);
  }
  if (low >= 0 && high < rows) return NULL;
  return bad_argument("position %" PRId64 " is outside the %" PRId64
                      " that the model has rotary embeddings for",
                      low < 0 ? low : high, rows);
}

ulna_status attention_check_entries(const layer_call *call, const attention_sizes *s) {
  const cached_attention_params *p = &call->params->cached_attention;
  const tensor *lengths = input_of(call, CACHED_LENGTHS);
  bool evicts = p->evicts && !call->page_rows;
  if (evicts && s->past <= p->left_window)
    return bad_argument("the cache has %" PRId64 " rows, and its window needs %" PRId64, s->past,
                        (int64_t)p->left_window + 1);
  for (size_t i = 0; i < (size_t)s->batch; i++) {
    int64_t length = lengths ? load_int(lengths, i) : 0;
    if (length < 0 || length > MAX_ELEMENTS)
      return bad_argument("entry %zu has a length of %" PRId64, i, length);
    attention_entry e = attention_entry_of(call, s, i);
    if (!evicts && e.first_key + s->new_keys > s->present)
      return over_limit("the cache is full: it has %" PRId64 " rows, and entry %zu needs %" PRId64,
                        s->present, i, e.first_key + s->new_keys);
    if (!evicts && e.first_key > s->past)
      return bad_argument("entry %zu has %" PRId64
                          " earlier keys by its length, but the cache has %" PRId64 " rows",
                          i, e.first_key, s->past);
    if (input_of(call, CACHED_COSINES)) TRY(check_rotations(call, s, i, &e));
  }
  return NULL;
}

key_range visible_keys(const layer_call *call, const attention_entry *e, size_t step) {
  const cached_attention_params *p = &call->params->cached_attention;
  const tensor *mask = input_of(call, CACHED_MASK);
  int64_t position = e->first_query + (int64_t)step;
  key_range r = {e->past_base, e->length};
  if (p->left_window >= 0) r.first = MAX(r.first, position - p->left_window);
  if (p->right_window >= 0) r.end = MIN(r.end, position + p->right_window + 1);
  if (mask && shape_last(&mask->shape) != 1) r.end = MIN(r.end, shape_last(&mask->shape));
  r.end = MAX(r.end, r.first);
  return r;
}

int64_t rotation_of(const layer_call *call, const attention_sizes *s, size_t entry, size_t step,
                    int64_t position) {
  const tensor *table = input_of(call, CACHED_COSINES), *given = input_of(call, CACHED_POSITIONS);
  if (!table) return -1;
  return (given ? load_int(given, entry * (size_t)s->steps + step) : position) *
         table->shape.dims[1];
}

size_t mask_row_of(const tensor *mask, size_t entry, size_t head, size_t step) {
  const size_t indices[] = {entry, head, step};
  size_t row = 0;
  for (int i = 0; i < mask->shape.rank - 1; i++)
    if (mask->shape.dims[i] != 1)
      row = row * (size_t)mask->shape.dims[i] + indices[i + 4 - mask->shape.rank];
  return row * (size_t)shape_last(&mask->shape);
}

/* ---- Rows ---- */

static head_rows rows_of(const tensor *t, head_form form, int64_t depth) {
  size_t size = type_size(t->type), line = (size_t)depth * size;
  return (head_rows){.type = t->type,
                     .data = t->data,
                     .entry = (size_t)shape_product(&t->shape, 1, t->shape.rank) * size,
                     .head = form == HEADS_FIRST ? (size_t)steps_in(t, form) * line : line,
                     .row = form == HEADS_FIRST
                                ? line
                                : (size_t)shape_product(&t->shape, 2, t->shape.rank) * size};
}

static head_rows cache_rows(const layer_call *call, const tensor *t, int64_t depth) {
  if (!t) return (head_rows){0};
  if (!call->page_rows) return rows_of(t, HEADS_FIRST, depth);
  tensor page = *t;
  page.shape.dims[CACHE_ROWS_AXIS] = (int64_t)call->page_rows;
  head_rows r = rows_of(&page, HEADS_FIRST, depth);
  r.pages = t->data;
  r.page_rows = call->page_rows;
  return r;
}

attention_rows attention_rows_of(const layer_call *call, const attention_sizes *s) {
  const tensor *query = input_of(call, CACHED_QUERY);
  head_form form = form_of(call, query);
  attention_rows r = {.queries = rows_of(query, form, s->depths[KEY_SIDE]),
                      .outputs = rows_of(output_of(call, 0), form, s->depths[VALUE_SIDE])};
  for (int side = 0; side < CACHE_SIDES; side++) {
    const tensor *added = input_of(call, CACHED_KEY + side);
    int64_t depth = s->depths[side];
    r.added[side] = added ? rows_of(added, form_of(call, added), depth) : r.queries;
    if (!added && ulna_tensor_count(query))
      r.added[side].data += (size_t)(s->heads + side * s->key_heads) * r.queries.head;
    r.present[side] = cache_rows(call, output_of(call, CACHED_PRESENT_KEY + side), depth);
    r.past[side] = call->page_rows
                       ? r.present[side]
                       : cache_rows(call, input_of(call, CACHED_PAST_KEY + side), depth);
  }
  return r;
}
