/* CachedAttention. The queries that share a head of keys are the rows of one matrix, step by step,
 * and a task takes a tile of them. Where that leaves threads idle, as in decoding, the keys are cut
 * into parts too, whose results are joined at the end. */
#include "backends/cpu_acc/attention/cached.h"

#include "backends/cpu_acc/attention/cache.h"
#include "backends/cpu_acc/attention/chunks.h"
#include "backends/cpu_acc/elementwise/operands.h"

/* A tile packs each chunk of keys anew, which costs as much as a few queries. */
#define MOST_TILE_M ((size_t)384)
#define TILE_UNIT ((size_t)24)
#define FEWEST_PART_KEYS 32

const char *cached_attention_declines(const layer_call *call) {
  for (int i = 0; i < CACHED_INPUTS; i++) {
    const tensor *t = input_of(call, i);
    bool is_cache = i == CACHED_PAST_KEY || i == CACHED_PAST_VALUE;
    if (t && type_is_float(t->type) && t->type != ULNA_FLOAT32 &&
        !(is_cache && t->type == ULNA_FLOAT16))
      return unless(false);
  }
  return NULL;
}

typedef struct attention_job {
  working_cache cache;
  chunk_plan plan;
  size_t group;                 /* heads that share keys */
  size_t matrices, rows, tiles; /* rows and tiles of each matrix */
  size_t most_parts, parts;     /* of a tile's keys */
  size_t tasks;
  char *states, *scratch; /* for each part of each tile if there are several, and for each thread */
} attention_job;

/* ---- Memory ---- */

static size_t state_size(const chunk_plan *p) {
  return 2 * lanes_size(p->tile_m) + lanes_size(p->tile_m * result_stride(p));
}

static size_t states_size(const attention_job *j) {
  return j->most_parts > 1 ? j->matrices * j->tiles * j->most_parts * state_size(&j->plan) : 0;
}

#define WORDS_OF(type) divide_up(sizeof(type), sizeof(float))

static size_t thread_size(const chunk_plan *p) {
  return state_size(p) + lanes_size(p->tile_m * p->depths[KEY_SIDE]) +
         lanes_size(p->tile_m * WORDS_OF(key_range)) + lanes_size(p->tile_m * WORDS_OF(float *)) +
         chunk_work_size(p);
}

static void take_state(const chunk_plan *p, void **memory, query_tile *t) {
  t->softmax.tops = take_lanes(memory, p->tile_m);
  t->softmax.totals = take_lanes(memory, p->tile_m);
  t->results = take_lanes(memory, p->tile_m * result_stride(p));
}

static void find_state(const attention_job *j, size_t tile, size_t part, query_tile *t) {
  take_state(&j->plan, &(void *){j->states + (tile * j->parts + part) * state_size(&j->plan)}, t);
}

/* ---- One tile ---- */

typedef struct tile_work {
  const attention_job *job;
  head_cache head;
  size_t first; /* row of the matrix */
  query_tile tile;
  key_range keys; /* that any of its queries sees */
  void *work;
} tile_work;

static size_t head_of(const tile_work *w, size_t row) {
  return w->head.head * w->job->group + (w->first + row) % w->job->group;
}
static size_t token_of(const tile_work *w, size_t row) { return (w->first + row) / w->job->group; }

/* Leaves out the hidden keys at both ends, unless all are hidden, when they weigh the same. */
static key_range trim(const cpu_info *cpu, key_range r, const float *mask) {
  if (r.first == r.end) return r;
  size_t count = score_kernels_for(cpu)->visible_end(mask + r.first, (size_t)(r.end - r.first));
  key_range kept = {r.first, r.first + (int64_t)count};
  while (kept.first < kept.end && mask[kept.first] <= HIDING_MASK) kept.first++;
  return kept.first < kept.end ? kept : r;
}

/* Reads the queries, and finds their keys and masks. */
static tile_work open_tile(const attention_job *j, size_t index, void *scratch) {
  const working_cache *c = &j->cache;
  const chunk_plan *p = &j->plan;
  size_t matrix = index / j->tiles, key_heads = (size_t)c->sizes.key_heads;
  tile_work w = {.job = j,
                 .head = {c->sides, matrix / key_heads, matrix % key_heads},
                 .first = index % j->tiles * p->tile_m,
                 .keys = {INT64_MAX, 0}};
  float *queries = take_lanes(&scratch, p->tile_m * p->depths[KEY_SIDE]);
  key_range *ranges = take_lanes(&scratch, p->tile_m * WORDS_OF(key_range));
  const float **masks = take_lanes(&scratch, p->tile_m * WORDS_OF(float *));
  const tensor *mask = input_of(c->call, CACHED_MASK);
  w.tile = (query_tile){.m = MIN(p->tile_m, j->rows - w.first),
                        .queries = queries,
                        .ranges = ranges,
                        .masks = mask ? masks : NULL};
  take_state(p, &scratch, &w.tile);
  w.work = scratch;

  attention_entry e = attention_entry_of(c->call, &c->sizes, w.head.entry);
  float scale = attention_scale_of(c->call, &c->sizes);
  key_range seen = {0};
  turning by = {0};
  for (size_t row = 0; row < w.tile.m; row++, queries += p->depths[KEY_SIDE]) {
    size_t head = head_of(&w, row), token = token_of(&w, row);
    bool is_new_step = !row || head % j->group == 0;
    if (is_new_step) {
      by = turning_at(c, w.head.entry, token, e.first_query + (int64_t)token);
      seen = visible_keys(c->call, &e, token);
      seen = (key_range){seen.first - e.past_base, seen.end - e.past_base};
    }
    head_kernels_for(p->cpu)->turn(
        (const float *)head_row(&c->rows.queries, w.head.entry, head, token), p->depths[KEY_SIDE],
        &by, scale, queries);
    ranges[row] = seen;
    if (mask) {
      masks[row] = (const float *)mask->data + mask_row_of(mask, w.head.entry, head, token);
      if (seen.first < seen.end) masks[row] += (size_t)e.past_base * p->mask_pitch;
      if (!is_new_step && masks[row] == masks[row - 1]) ranges[row] = ranges[row - 1];
      else if (p->mask_pitch) ranges[row] = trim(p->cpu, seen, masks[row]);
    }
    if (ranges[row].first < ranges[row].end)
      w.keys = (key_range){MIN(w.keys.first, ranges[row].first), MAX(w.keys.end, ranges[row].end)};
  }
  w.keys.first = MIN(w.keys.first, w.keys.end);
  return w;
}

static float sink_of_row(const tile_work *w, size_t row) {
  const tensor *sinks = input_of(w->job->cache.call, CACHED_SINKS);
  return sinks ? ((const float *)sinks->data)[head_of(w, row)] : -INFINITY;
}

static void start_rows(const tile_work *w, size_t first, size_t m, bool with_sinks) {
  size_t stride = result_stride(&w->job->plan);
  for (size_t row = first; row < first + m; row++) {
    w->tile.softmax.tops[row] = with_sinks ? sink_of_row(w, row) : -INFINITY;
    w->tile.softmax.totals[row] = w->tile.softmax.tops[row] != -INFINITY;
  }
  memset(w->tile.results + first * stride, 0, m * stride * sizeof(float));
}

/* A value that a query does not see has weight 0, but still makes the result NaN if it is not
 * finite. This computes such a row again alone, from each run of keys that its mask leaves
 * visible. */
static void redo_row(const tile_work *w, size_t row) {
  const chunk_plan *p = &w->job->plan;
  const query_tile *t = &w->tile;
  query_tile alone = {.m = 1,
                      .queries = t->queries + row * p->depths[KEY_SIDE],
                      .ranges = t->ranges + row,
                      .masks = t->masks ? t->masks + row : NULL,
                      .softmax = {t->softmax.tops + row, t->softmax.totals + row},
                      .results = t->results + row * result_stride(p)};
  start_rows(w, row, 1, true);
  key_range all = t->ranges[row];
  const float *mask = t->masks ? t->masks[row] : NULL;
  float top = sink_of_row(w, row);
  for (int64_t key = all.first; mask && key < all.end; key++)
    if (!(mask[(size_t)key * p->mask_pitch] <= top)) top = mask[(size_t)key * p->mask_pitch];
  /* Where all keys are hidden, those with the largest entry keep their weights. */
  float hiding = top <= HIDING_MASK ? nextafterf(top, -INFINITY) : HIDING_MASK;
  for (key_range run = {all.first, all.first}; run.first < all.end; run.first = ++run.end) {
    while (run.end < all.end && !(mask && mask[(size_t)run.end * p->mask_pitch] <= hiding))
      run.end++;
    attend_chunks(p, &w->head, run, &alone, w->work);
  }
}

static void store_tile(const tile_work *w) {
  const chunk_plan *p = &w->job->plan;
  size_t width = p->depths[VALUE_SIDE], stride = result_stride(p);
  for (size_t row = 0; row < w->tile.m; row++) {
    float_block result = {w->tile.results + row * stride, 1, width, stride};
    const float *total = &w->tile.softmax.totals[row];
    if (*total == 0 || score_kernels_for(p->cpu)->divide(&result, total)) {
      redo_row(w, row);
      if (*total != 0) score_kernels_for(p->cpu)->divide(&result, total);
    }
    memcpy(head_row(&w->job->cache.rows.outputs, w->head.entry, head_of(w, row), token_of(w, row)),
           result.data, width * sizeof(float));
  }
}

/* ---- Tasks ---- */

static void attend_task(void *user, size_t task, int thread) {
  const attention_job *j = user;
  size_t units = j->matrices * j->tiles * j->parts, end = part_start(units, j->tasks, task + 1);
  for (size_t unit = part_start(units, j->tasks, task); unit < end; unit++) {
    size_t index = unit / j->parts, part = unit % j->parts;
    tile_work w = open_tile(j, index, j->scratch + (size_t)thread * thread_size(&j->plan));
    if (j->parts > 1) find_state(j, index, part, &w.tile);
    size_t count = (size_t)(w.keys.end - w.keys.first);
    key_range keys = {w.keys.first + (int64_t)part_start(count, j->parts, part),
                      w.keys.first + (int64_t)part_start(count, j->parts, part + 1)};
    start_rows(&w, 0, w.tile.m, part == 0);
    attend_chunks(&j->plan, &w.head, keys, &w.tile, w.work);
    if (j->parts == 1) store_tile(&w);
  }
}

static void join_part(const chunk_plan *p, const query_tile *whole, const query_tile *part) {
  size_t stride = result_stride(p);
  for (size_t row = 0; row < whole->m; row++) {
    float top = MAX(whole->softmax.tops[row], part->softmax.tops[row]);
    float base = top == -INFINITY ? 0 : top;
    float kept = expf(whole->softmax.tops[row] - base),
          added = expf(part->softmax.tops[row] - base);
    whole->softmax.tops[row] = top;
    whole->softmax.totals[row] =
        whole->softmax.totals[row] * kept + part->softmax.totals[row] * added;
    for (size_t i = row * stride; i < row * stride + p->depths[VALUE_SIDE]; i++)
      whole->results[i] = whole->results[i] * kept + part->results[i] * added;
  }
}

static void join_parts(const attention_job *j) {
  for (size_t index = 0; index < j->matrices * j->tiles; index++) {
    tile_work w = open_tile(j, index, j->scratch);
    find_state(j, index, 0, &w.tile);
    for (size_t part = 1; part < j->parts; part++) {
      query_tile other;
      find_state(j, index, part, &other);
      join_part(&j->plan, &w.tile, &other);
    }
    store_tile(&w);
  }
}

/* ---- The layer ---- */

/* Cuts the queries into tiles, and bounds the parts of their keys, from the shapes alone. */
static attention_job job_for(const layer_call *call, const attention_sizes *s, const cpu_info *cpu,
                             size_t threads) {
  attention_job j = {.group = (size_t)(s->heads / s->key_heads),
                     .matrices = (size_t)(s->batch * s->key_heads),
                     .most_parts = 1};
  j.rows = j.group * (size_t)s->steps;
  size_t wanted = threads > 1 ? divide_up(4 * threads, j.matrices) : 1;
  j.tiles = MAX(divide_up(j.rows, MOST_TILE_M), MIN(wanted, j.rows / (2 * TILE_UNIT)));
  size_t tile_m = MIN(round_up(divide_up(j.rows, j.tiles), TILE_UNIT), j.rows);
  j.tiles = divide_up(j.rows, tile_m);
  if (j.tiles == 1 && j.matrices < 4 * threads)
    j.most_parts = threads / greatest_divisor(threads, j.matrices);
  j.plan = chunk_plan_for(cpu, s, tile_m, threads);
  j.plan.soft_cap = call->params->cached_attention.soft_cap;
  const tensor *mask = input_of(call, CACHED_MASK);
  j.plan.mask_pitch = mask && shape_last(&mask->shape) != 1;
  return j;
}

static bool is_degenerate(const attention_sizes *s) {
  return !s->batch || !s->steps || !s->new_keys || !s->depths[KEY_SIDE] || !s->depths[VALUE_SIDE];
}

static size_t job_size(const layer_call *call, const attention_sizes *s, const cpu_info *cpu,
                       size_t threads) {
  attention_job j = job_for(call, s, cpu, threads);
  return size_add(states_size(&j), size_multiply(threads, thread_size(&j.plan)));
}

/* A run that finds the pool busy has one thread, whose larger tiles may need more memory. */
size_t cached_attention_scratch(const layer_call *call, const cpu_info *cpu, int threads) {
  attention_sizes s = attention_sizes_of(call);
  if (is_degenerate(&s)) return call->scratch_size;
  size_t shared = job_size(call, &s, cpu, (size_t)threads);
  size_t alone = threads > 1 ? job_size(call, &s, cpu, 1) : 0;
  return size_add(cache_staging_size(call, &s), MAX(shared, alone));
}

/* The keys that the middle step of the first entry sees. */
static double typical_keys(const layer_call *call, const attention_sizes *s) {
  attention_entry e = attention_entry_of(call, s, 0);
  key_range keys = visible_keys(call, &e, (size_t)s->steps / 2);
  return (double)(keys.end - keys.first);
}

ulna_status cached_attention_run(layer_call *call, const cpu_info *cpu, thread_pool *pool,
                                 step *described) {
  attention_sizes s = attention_sizes_of(call);
  if (is_degenerate(&s)) return layer_run_reference(call);
  TRY(attention_check_entries(call, &s));
  int threads = pool_threads(pool);
  attention_job j = job_for(call, &s, cpu, (size_t)threads);
  j.cache = cache_open(call, &s, cpu, call->scratch);
  j.states = (char *)call->scratch + cache_staging_size(call, &s);
  j.scratch = j.states + states_size(&j);
  cache_fill(&j.cache, pool, j.scratch, thread_size(&j.plan));

  double keys = typical_keys(call, &s);
  double read = keys * (double)j.matrices * (double)(s.depths[KEY_SIDE] + s.depths[VALUE_SIDE]);
  described->kernel = "cached attention";
  described->multiply_adds = (uint64_t)(read * (double)j.rows);
  described->bytes = (uint64_t)read * type_size(j.cache.sides[KEY_SIDE].type);
  double time = CPU_TIME(cpu, .lane_ops = 2 * (double)described->multiply_adds) +
                (double)described->bytes * cpu->core.rates.far_byte;
  j.tasks = direct_tasks(cpu, threads, time, j.matrices * j.tiles * j.most_parts);
  j.parts = j.tasks > 1 && keys >= (double)(FEWEST_PART_KEYS * j.most_parts) ? j.most_parts : 1;
  j.tasks = MIN(j.tasks, j.matrices * j.tiles * j.parts);
  pool_for(pool, attend_task, &j, j.tasks);
  if (j.parts > 1) join_parts(&j);
  return NULL;
}
