/* Copying the past, adding the new keys and values, and evicting old ones. */
#include "backends/cpu_acc/attention/cache.h"

#include "backends/cpu_acc/kernels/staging.h"

static bool has_present(const layer_call *call) {
  return output_of(call, CACHED_PRESENT_KEY) && output_of(call, CACHED_PRESENT_KEY + VALUE_SIDE);
}

static bool may_read_as_given(const layer_call *call, const attention_sizes *s) {
  return !s->past && !input_of(call, CACHED_COSINES) && !output_of(call, CACHED_PRESENT_KEY) &&
         !output_of(call, CACHED_PRESENT_KEY + VALUE_SIDE);
}

static ulna_type cache_type(const layer_call *call, int side) {
  const tensor *past = input_of(call, CACHED_PAST_KEY + side);
  return past ? past->type : ULNA_FLOAT32;
}

static size_t side_size(const layer_call *call, const attention_sizes *s, int side) {
  size_t row = (size_t)s->depths[side] * type_size(cache_type(call, side));
  size_t rows = size_multiply((size_t)(s->batch * s->key_heads), (size_t)(s->past + s->new_keys));
  return size_add(size_multiply(rows, row), CACHE_LINE) / CACHE_LINE * CACHE_LINE;
}

size_t cache_staging_size(const layer_call *call, const attention_sizes *s) {
  bool evicts = call->params->cached_attention.evicts && !call->page_rows;
  if (may_read_as_given(call, s) || (has_present(call) && !evicts)) return 0;
  return size_add(side_size(call, s, KEY_SIDE), side_size(call, s, VALUE_SIDE));
}

/* Whether some entry's new keys would evict keys that its queries still need. */
static bool overflows(const layer_call *call, const attention_sizes *s) {
  for (size_t i = 0; i < (size_t)s->batch; i++) {
    attention_entry e = attention_entry_of(call, s, i);
    if (e.first_key + s->new_keys - e.past_base > s->present) return true;
  }
  return false;
}

working_cache cache_open(const layer_call *call, const attention_sizes *s, const cpu_info *cpu,
                         char *staging) {
  working_cache c = {.call = call,
                     .cpu = cpu,
                     .sizes = *s,
                     .rows = attention_rows_of(call, s),
                     .is_given = may_read_as_given(call, s)};
  c.is_staged = !c.is_given && (!has_present(call) || overflows(call, s));
  for (int side = 0; side < CACHE_SIDES; side++) {
    c.sides[side] = c.is_given ? c.rows.added[side] : c.rows.present[side];
    if (!c.is_staged) continue;
    ulna_type type = cache_type(call, side);
    size_t row = (size_t)s->depths[side] * type_size(type);
    size_t head = row * (size_t)(s->past + s->new_keys);
    c.sides[side] = (head_rows){.type = type,
                                .data = staging,
                                .entry = head * (size_t)s->key_heads,
                                .head = head,
                                .row = row};
    staging += side_size(call, s, side);
  }
  return c;
}

turning turning_at(const working_cache *c, size_t entry, size_t token, int64_t position) {
  int64_t first = rotation_of(c->call, &c->sizes, entry, token, position);
  if (first < 0) return (turning){0};
  const tensor *cosines = input_of(c->call, CACHED_COSINES);
  return (turning){.cosines = (const float *)cosines->data + first,
                   .sines = (const float *)input_of(c->call, CACHED_SINES)->data + first,
                   .pairs = (size_t)cosines->shape.dims[1],
                   .interleaved = c->call->params->cached_attention.interleaved};
}

/* One side of one head. */
typedef struct head_place {
  size_t entry, head;
  int side;
} head_place;

/* Fills `count` rows of a dense cache from `available` rows of another, and then with zeros. */
static void copy_rows(head_place at, const head_rows *to, int64_t count, const head_rows *from,
                      int64_t first, int64_t available) {
  char *rows = head_row(to, at.entry, at.head, 0);
  size_t copied = (size_t)MIN(count, available) * to->row;
  if (copied) memcpy(rows, head_row(from, at.entry, at.head, (size_t)first), copied);
  memset(rows + copied, 0, (size_t)count * to->row - copied);
}

static void add_rows(const working_cache *c, head_place at, const attention_entry *e,
                     float *spare) {
  const head_rows *to = &c->sides[at.side];
  size_t depth = (size_t)c->sizes.depths[at.side];
  bool narrows = to->type == ULNA_FLOAT16;
  for (size_t token = 0; token < (size_t)c->sizes.new_keys; token++) {
    int64_t position = e->first_key + (int64_t)token;
    char *row = head_row(to, at.entry, at.head, (size_t)(position - e->past_base));
    turning by = at.side == KEY_SIDE ? turning_at(c, at.entry, token, position) : (turning){0};
    head_kernels_for(c->cpu)->turn(
        (const float *)head_row(&c->rows.added[at.side], at.entry, at.head, token), depth, &by, 1,
        narrows ? spare : (float *)row);
    if (narrows)
      staging_kernels_for(c->cpu)->convert[CONVERT_FLOATS_TO_HALVES](&(convert_call){
          .input = {(char *)spare}, .output = {row}, .lines = 1, .runs = 1, .length = depth});
  }
}

static void fill_head(const working_cache *c, head_place at, float *spare) {
  const attention_sizes *s = &c->sizes;
  const head_rows *working = &c->sides[at.side], *past = &c->rows.past[at.side];
  const head_rows *present = &c->rows.present[at.side];
  attention_entry e = attention_entry_of(c->call, s, at.entry);
  int64_t rows = c->is_staged ? s->past + s->new_keys : s->present;
  if (!same_rows(working, past)) copy_rows(at, working, rows, past, 0, s->past);
  add_rows(c, at, &e, spare);
  int64_t evicted = e.present_base - e.past_base;
  if (c->is_staged && present->type)
    copy_rows(at, present, s->present, working, evicted, rows - evicted);
}

typedef struct filling {
  const working_cache *cache;
  char *scratch;
  size_t stride, units, tasks;
} filling;

static void fill_task(void *user, size_t task, int thread) {
  const filling *f = user;
  size_t heads = (size_t)f->cache->sizes.key_heads, end = part_start(f->units, f->tasks, task + 1);
  for (size_t i = part_start(f->units, f->tasks, task); i < end; i++)
    fill_head(f->cache,
              (head_place){.entry = i / CACHE_SIDES / heads,
                           .head = i / CACHE_SIDES % heads,
                           .side = (int)(i % CACHE_SIDES)},
              (float *)(f->scratch + (size_t)thread * f->stride));
}

void cache_fill(const working_cache *c, thread_pool *pool, char *scratch, size_t stride) {
  if (c->is_given) return;
  const attention_sizes *s = &c->sizes;
  filling f = {.cache = c, .scratch = scratch, .stride = stride};
  f.units = (size_t)(s->batch * s->key_heads) * CACHE_SIDES;
  bool in_place = same_rows(&c->sides[KEY_SIDE], &c->rows.past[KEY_SIDE]);
  double rows = (double)f.units * (double)(s->new_keys + (in_place ? 0 : s->past));
  f.tasks = direct_tasks(c->cpu, pool_threads(pool),
                         CPU_TIME(c->cpu, .copied_bytes = rows * (double)c->sides[KEY_SIDE].row),
                         f.units);
  pool_for(pool, fill_task, &f, f.tasks);
}
