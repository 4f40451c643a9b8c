/* The loop over chunks of keys. */
#include "backends/cpu_acc/attention/chunks.h"

#include "backends/cpu_acc/elementwise/operands.h"
#include "backends/cpu_acc/kernels/staging.h"

#define CHUNK ((size_t)128)
/* So many queries are scored at once, so that their scores stay in the first-level cache. */
#define BAND_M ((size_t)24)
/* An odd number of cache lines, so that rows do not compete for the same sets. */
#define SCORE_STRIDE (CHUNK + WIDEST_LANES)

/* The keys are the K by N weights of one GEMM, and the values those of another. */
static gemm_problem problem_of(const chunk_plan *p, int side) {
  return (gemm_problem){.type = GEMM_F32,
                        .m = MIN(p->tile_m, BAND_M),
                        .runs = 1,
                        .k_words = side == KEY_SIDE ? p->depths[side] : CHUNK,
                        .n = side == KEY_SIDE ? CHUNK : p->depths[side]};
}

chunk_plan chunk_plan_for(const cpu_info *cpu, const attention_sizes *s, size_t tile_m,
                          size_t threads) {
  chunk_plan p = {.cpu = cpu, .tile_m = tile_m, .threads = threads};
  for (int side = 0; side < CACHE_SIDES; side++) {
    p.depths[side] = (size_t)s->depths[side];
    if (tile_m <= (side == KEY_SIDE ? MOST_DOTTED_QUERIES : MOST_MIXED_QUERIES)) continue;
    p.gemms[side] = choose_gemm(cpu, problem_of(&p, side));
  }
  return p;
}

size_t result_stride(const chunk_plan *p) { return round_up(p->depths[VALUE_SIDE], WIDEST_LANES); }

static size_t packed_floats(const chunk_plan *p, int side) {
  return p->gemms[side].core ? CHUNK * round_up(p->depths[side], WIDEST_LANES) : 0;
}

static size_t widened_floats(const chunk_plan *p) {
  return MAX(packed_floats(p, KEY_SIDE), packed_floats(p, VALUE_SIDE));
}

size_t chunk_work_size(const chunk_plan *p) {
  size_t size = lanes_size(BAND_M * SCORE_STRIDE) + lanes_size(BAND_M * result_stride(p)) +
                lanes_size(widened_floats(p));
  size_t work = 0;
  for (int side = 0; side < CACHE_SIDES; side++) {
    size += lanes_size(packed_floats(p, side));
    size_t own = choice_work_size(p->cpu, p->gemms[side], problem_of(p, side));
    work = MAX(work, own);
  }
  return size + round_up(work, CACHE_LINE);
}

typedef struct chunk {
  const chunk_plan *plan;
  int64_t first;
  size_t count;
  matrix_lines lines[CACHE_SIDES];
  bool is_packed[CACHE_SIDES];
  float *panels[CACHE_SIDES], *widened, *scores, *results;
  char *work;
} chunk;

static void pack(const chunk *c, int side) {
  const chunk_plan *p = c->plan;
  size_t depth = p->depths[side];
  grid rows = {(char *)c->lines[side].data, .line = (ptrdiff_t)c->lines[side].stride};
  if (c->lines[side].has_halves) {
    grid widened = {(char *)c->widened, .line = (ptrdiff_t)(depth * sizeof(float))};
    staging_kernels_for(p->cpu)->convert[CONVERT_HALVES_TO_FLOATS](&(convert_call){
        .input = rows, .output = widened, .lines = c->count, .runs = 1, .length = depth});
    rows = widened;
  }
  bool are_keys = side == KEY_SIDE;
  strided_weights weights = {.data = rows.data,
                             .k = are_keys ? depth : c->count,
                             .n = are_keys ? c->count : depth,
                             .k_stride = are_keys ? sizeof(float) : (size_t)rows.line,
                             .n_stride = are_keys ? (size_t)rows.line : sizeof(float)};
  pack_strided(p->cpu, p->gemms[side], weights, c->panels[side], c->work);
}

static void call_gemm(const chunk *c, int side, gemm_call g) {
  g.work = c->work;
  multiply_on_either(c->plan->gemms[side], c->plan->threads, &g);
}

/* A band may need only the chunk's first keys. Their scores are made in whole panels. */
static void score(const chunk *c, const float_block *queries, const float_block *scores) {
  if (!c->is_packed[KEY_SIDE]) {
    head_kernels_for(c->plan->cpu)->dot(queries, &c->lines[KEY_SIDE], scores);
    return;
  }
  size_t n = MIN(round_up(scores->columns, c->plan->gemms[KEY_SIDE].core->tile.n), c->count);
  call_gemm(c, KEY_SIDE,
            gemm_of_rows(grid_of(queries), queries->rows, queries->columns,
                         (const char *)c->panels[KEY_SIDE], n, grid_of(scores), &unclamped_floats));
}

static void weigh_values(const chunk *c, const float_block *weights, const float_block *results) {
  if (!c->is_packed[VALUE_SIDE]) {
    head_kernels_for(c->plan->cpu)->mix(weights, &c->lines[VALUE_SIDE], results);
    return;
  }
  gemm_call whole = gemm_of_rows(grid_of(weights), weights->rows, weights->columns, NULL,
                                 results->columns, grid_of(results), &unclamped_floats);
  size_t width = weights->columns == c->count ? whole.n : c->plan->gemms[VALUE_SIDE].core->tile.n;
  for (size_t column = 0; column < whole.n; column += width) {
    gemm_call g = gemm_panel_at(&whole, column, width);
    g.panels = (const char *)(c->panels[VALUE_SIDE] + column * c->count);
    call_gemm(c, VALUE_SIDE, g);
  }
}

static void attend_band(const chunk *c, const query_tile *tile, size_t first, size_t m) {
  const chunk_plan *p = c->plan;
  chunk_row rows[BAND_M];
  size_t columns = 0;
  for (size_t i = 0; i < m; i++) {
    key_range seen = tile->ranges[first + i];
    int64_t from = MAX(seen.first, c->first), end = MIN(seen.end, c->first + (int64_t)c->count);
    rows[i] = (chunk_row){0};
    if (from >= end) continue;
    rows[i] = (chunk_row){
        (size_t)(from - c->first), (size_t)(end - c->first),
        tile->masks ? tile->masks[first + i] + (size_t)from * p->mask_pitch : NULL, p->mask_pitch};
    columns = MAX(columns, rows[i].end);
  }
  if (!columns) return;
  size_t depth = p->depths[KEY_SIDE], stride = result_stride(p);
  const score_kernels *kernels = score_kernels_for(p->cpu);
  float factors[BAND_M];
  float_block scores = {c->scores, m, columns, SCORE_STRIDE};
  score(c, &(float_block){(float *)tile->queries + first * depth, m, depth, depth}, &scores);
  kernels->weigh_chunk(&scores, rows, p->soft_cap,
                       &(running_softmax){tile->softmax.tops + first, tile->softmax.totals + first},
                       factors);
  float_block results = {c->results, m, p->depths[VALUE_SIDE], stride};
  weigh_values(c, &scores, &results);
  results.data = tile->results + first * stride;
  kernels->add_chunk(&results, factors, c->results);
}

static const char *row_at(const head_cache *cache, int side, int64_t row) {
  return head_row(&cache->sides[side], cache->entry, cache->head, (size_t)row);
}

/* Finds the next chunk, which ends no later than its page. Reading its keys prefetches its values,
 * and reading those prefetches the keys of the chunk after it. */
static void locate(chunk *c, const head_cache *cache, int64_t end) {
  size_t page_rows = cache->sides[KEY_SIDE].page_rows;
  c->count = MIN((size_t)(end - c->first), CHUNK);
  if (page_rows) c->count = MIN(c->count, page_rows - (size_t)c->first % page_rows);
  int64_t next = c->first + (int64_t)c->count;
  const char *rows[] = {row_at(cache, KEY_SIDE, c->first), row_at(cache, VALUE_SIDE, c->first),
                        row_at(cache, KEY_SIDE, next < end ? next : c->first)};
  for (int side = 0; side < CACHE_SIDES; side++)
    c->lines[side] =
        (matrix_lines){.data = rows[side],
                       .stride = cache->sides[side].row,
                       .has_halves = cache->sides[side].type == ULNA_FLOAT16,
                       .ahead = (ptrdiff_t)((uintptr_t)rows[side + 1] - (uintptr_t)rows[side])};
}

void attend_chunks(const chunk_plan *p, const head_cache *cache, key_range rows,
                   const query_tile *tile, void *work) {
  chunk c = {.plan = p, .first = rows.first};
  c.scores = take_lanes(&work, BAND_M * SCORE_STRIDE);
  c.results = take_lanes(&work, BAND_M * result_stride(p));
  c.widened = take_lanes(&work, widened_floats(p));
  for (int side = 0; side < CACHE_SIDES; side++) {
    c.panels[side] = take_lanes(&work, packed_floats(p, side));
    c.is_packed[side] = p->gemms[side].core && tile->m > MOST_DOTTED_QUERIES;
  }
  c.work = work;
  for (; c.first < rows.end; c.first += (int64_t)c.count) {
    locate(&c, cache, rows.end);
    for (int side = 0; side < CACHE_SIDES; side++)
      if (c.is_packed[side]) pack(&c, side);
    for (size_t first = 0; first < tile->m; first += BAND_M)
      attend_band(&c, tile, first, MIN(tile->m - first, BAND_M));
  }
}
