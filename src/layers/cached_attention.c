/* CachedAttention's reference. It reads the past and the new keys where they are, and writes the
 * present last, so that the present may lie over the past. */
#include "layers/cached_attention.h"

typedef struct attending {
  const layer_call *call;
  attention_sizes sizes;
  attention_rows rows;
  size_t index; /* of the entry */
  attention_entry entry;
  double *query, *row, *sums, *scores;
} attending;

static void read_row(const head_rows *rows, size_t entry, size_t head, int64_t row, int64_t depth,
                     double *to) {
  tensor t = {.type = rows->type, .data = head_row(rows, entry, head, (size_t)row)};
  for (size_t i = 0; i < (size_t)depth; i++) to[i] = load_real(&t, i);
}

static void write_row(const head_rows *rows, size_t entry, size_t head, int64_t row, int64_t depth,
                      const double *from) {
  tensor t = {.type = rows->type, .data = head_row(rows, entry, head, (size_t)row)};
  for (size_t i = 0; i < (size_t)depth; i++) store_real(&t, i, from[i]);
}

static void turn(const attending *a, int64_t step, int64_t position, double *x) {
  int64_t first = rotation_of(a->call, &a->sizes, a->index, (size_t)step, position);
  if (first < 0) return;
  const tensor *cosines = input_of(a->call, CACHED_COSINES),
               *sines = input_of(a->call, CACHED_SINES);
  size_t pairs = (size_t)cosines->shape.dims[1];
  bool interleaved = a->call->params->cached_attention.interleaved;
  for (size_t i = 0; i < pairs; i++) {
    double *real = &x[interleaved ? 2 * i : i], *imaginary = real + (interleaved ? 1 : pairs);
    double cosine = load_real(cosines, (size_t)first + i),
           sine = load_real(sines, (size_t)first + i);
    double turned = *real * cosine - *imaginary * sine;
    *imaginary = *real * sine + *imaginary * cosine;
    *real = turned;
  }
}

/* Reads the key or value at a position into `row`. Where there is none, it is zeros. */
static void read_cached(const attending *a, int side, size_t head, int64_t position) {
  int64_t step = position - a->entry.first_key, row = position - a->entry.past_base;
  int64_t depth = a->sizes.depths[side];
  if (step >= 0 && step < a->sizes.new_keys) {
    read_row(&a->rows.added[side], a->index, head, step, depth, a->row);
    if (side == KEY_SIDE) turn(a, step, position, a->row);
  } else if (row < a->sizes.past) {
    read_row(&a->rows.past[side], a->index, head, row, depth, a->row);
  } else {
    memset(a->row, 0, (size_t)depth * sizeof *a->row);
  }
}

static double mask_entry(const attending *a, size_t head, size_t step, int64_t key) {
  const tensor *mask = input_of(a->call, CACHED_MASK);
  if (!mask) return 0;
  return load_real(mask, mask_row_of(mask, a->index, head, step) +
                             (shape_last(&mask->shape) == 1 ? 0 : (size_t)key));
}

static double score_of(const attending *a, double entry) {
  if (entry <= HIDING_MASK) return entry;
  double cap = a->call->params->cached_attention.soft_cap, score = 0;
  for (int64_t i = 0; i < a->sizes.depths[KEY_SIDE]; i++) score += a->query[i] * a->row[i];
  score *= attention_scale_of(a->call, &a->sizes);
  return (cap > 0 ? cap * tanh(score / cap) : score) + entry;
}

static void attend(const attending *a, size_t head, size_t step) {
  size_t key_head = head / (size_t)(a->sizes.heads / a->sizes.key_heads);
  int64_t width = a->sizes.depths[VALUE_SIDE];
  read_row(&a->rows.queries, a->index, head, (int64_t)step, a->sizes.depths[KEY_SIDE], a->query);
  turn(a, (int64_t)step, a->entry.first_query + (int64_t)step, a->query);
  key_range keys = visible_keys(a->call, &a->entry, step);
  const tensor *sinks = input_of(a->call, CACHED_SINKS);
  double sink = sinks ? load_real(sinks, head) : -INFINITY, top = sink;
  for (int64_t key = keys.first; key < keys.end; key++) {
    read_cached(a, KEY_SIDE, key_head, key);
    double score = score_of(a, mask_entry(a, head, step, key));
    /* In float32 a huge mask swamps the score, and models count on it for rows masked whole. */
    a->scores[key - keys.first] = score =
        a->rows.queries.type == ULNA_FLOAT64 ? score : (float)score;
    top = MAX(top, score);
  }
  if (top == -INFINITY) top = 0;
  double total = exp(sink - top);
  memset(a->sums, 0, (size_t)width * sizeof *a->sums);
  for (int64_t key = keys.first; key < keys.end; key++) {
    double weight = exp(a->scores[key - keys.first] - top);
    total += weight;
    if (is_omitted(mask_entry(a, head, step, key), weight)) continue;
    read_cached(a, VALUE_SIDE, key_head, key);
    for (int64_t i = 0; i < width; i++) a->sums[i] += weight * a->row[i];
  }
  for (int64_t i = 0; i < width; i++) a->sums[i] = total == 0 ? 0 : a->sums[i] / total;
  write_row(&a->rows.outputs, a->index, head, (int64_t)step, width, a->sums);
}

/* Rows only ever move down, so rising order reads each before it is overwritten. */
static void write_present(const attending *a, int side, size_t head) {
  const head_rows *present = &a->rows.present[side];
  int64_t first = 0, end = a->sizes.present, base = a->entry.present_base;
  if (same_rows(present, &a->rows.past[side]) && base == a->entry.past_base) {
    first = a->entry.first_key - base;
    end = MIN(first + a->sizes.new_keys, end);
  }
  for (int64_t row = first; row < end; row++) {
    read_cached(a, side, head, base + row);
    write_row(present, a->index, head, row, a->sizes.depths[side], a->row);
  }
}

ulna_status cached_attention_reference(layer_call *call) {
  attending a = {.call = call, .sizes = attention_sizes_of(call), .query = call->scratch};
  TRY(attention_check_entries(call, &a.sizes));
  a.rows = attention_rows_of(call, &a.sizes);
  a.row = a.query + a.sizes.depths[KEY_SIDE];
  a.sums = a.row + a.sizes.depths[KEY_SIDE] + a.sizes.depths[VALUE_SIDE];
  a.scores = a.sums + a.sizes.depths[VALUE_SIDE];
  for (; a.index < (size_t)a.sizes.batch; a.index++) {
    a.entry = attention_entry_of(call, &a.sizes, a.index);
    for (size_t head = 0; head < (size_t)a.sizes.heads; head++)
      for (size_t step = 0; step < (size_t)a.sizes.steps; step++) attend(&a, head, step);
    for (int side = 0; side < CACHE_SIDES; side++)
      for (size_t head = 0; a.rows.present[side].type && head < (size_t)a.sizes.key_heads; head++)
        write_present(&a, side, head);
  }
  return NULL;
}
