/* Normalize.
 *
 * Lines that are contiguous are normalised one by one while in cache. Others are columns, which are
 * measured in one sweep over the rows and normalised in a second. */
#include "backends/cpu_acc/kernels/normalize.h"
#include "backends/cpu_acc/reduction/family.h"

#define BLOCK_ELEMENTS ((size_t)4096)
#define WIDEST_PIECE ((size_t)1024)
#define MOST_IN_A_LONE_PIECE 256
/* So many squares of 8-bit steps sum exactly in float32. */
#define PIECES_A_FLUSH 256
/* And so many of 16-bit steps in float64. */
#define LONGEST_WIDE_LINE ((size_t)1 << 21)
/* How many times larger than the squared deviations the squares that float32 summed may be. */
#define MOST_CANCELLATION 32

typedef struct normalize_args {
  const normalize_kernels *kernels;
  normalize_job job; /* with no addresses */
  affine affine;
  bool folds_affine; /* into each column's values */
  element_source source;
  destination out;
  block_grid grid;
  size_t merged;  /* how many rows make a piece: what a kernel takes in one call */
  moments *bands; /* [outer, band, inner], if there are several bands */
} normalize_args;

static void rows_task(const void *args, size_t task, void *scratch) {
  const normalize_args *a = args;
  normalize_job job = a->job;
  job.affine = &a->affine;
  for (size_t i = first_block(&a->grid, task), end = first_block(&a->grid, task + 1); i < end;
       i++) {
    block b = block_at(&a->grid, i);
    job.x = read_lanes(a->out.movers, &a->source, b.start, b.outers * b.rows, scratch, &job.end);
    job.y = destination_lanes(&a->out, b.start, scratch);
    job.first = b.start;
    job.count = b.outers;
    job.length = b.rows;
    a->kernels->rows(&job);
    destination_store(&a->out, job.y, b.start, b.outers * b.rows);
  }
}

/* ---- Columns ---- */

typedef struct column_scratch {
  column_values values;
  float *piece;
  float *summed; /* for each column, all the squares that float32 has summed */
  float *pivots; /* for each column, the value that its totals are measured from */
  moments *totals;
} column_scratch;

static size_t column_scratch_size(size_t width) {
  return 7 * lanes_size(width) + width * sizeof(moments);
}

static column_scratch column_scratch_of(const normalize_args *a, void *scratch) {
  size_t width = a->merged * a->grid.columns;
  column_scratch c;
  c.values.origin = take_lanes(&scratch, width);
  c.values.first = take_lanes(&scratch, width);
  c.values.second = take_lanes(&scratch, width);
  c.values.scale = take_lanes(&scratch, width);
  c.piece = take_lanes(&scratch, width);
  c.summed = take_lanes(&scratch, width);
  c.pivots = take_lanes(&scratch, width);
  c.totals = scratch;
  return c;
}

static bool centres(const normalize_args *a) {
  return !a->job.in_steps && a->job.params->op == NORMALIZE_STANDARD;
}

/* Each group's first value serves all its bands. From 0, even float64 would lose the variance of
 * values that differ only in their last bits. */
static void choose_pivots(const normalize_args *a, const column_scratch *c, block b) {
  memset(c->pivots, 0, b.columns * sizeof *c->pivots);
  if (!centres(a)) return;
  size_t start = b.outer * a->grid.split.length * a->grid.split.inner + b.column;
  size_t group = normalize_group(a->job.params);
  const void *end;
  const float *x = read_lanes(a->out.movers, &a->source, start, b.columns, c->piece, &end);
  for (size_t i = 0; i < b.columns; i += group)
    for (size_t k = i; k < i + group; k++) c->pivots[k] = x[i];
}

/* Adds `rows` rows from element `start` on to the totals. Floats are summed from their first
 * piece's values, so that a large mean costs no precision. */
static void measure_rows(const normalize_args *a, const column_scratch *c, size_t start,
                         size_t rows, size_t columns) {
  const column_values *v = &c->values;
  memset(v->origin, 0, (size_t)((char *)v->scale - (char *)v->origin));
  for (size_t row = 0; row < rows; row += a->merged) {
    size_t count = MIN(a->merged, rows - row) * columns;
    const void *end;
    const float *x = read_lanes(a->out.movers, &a->source, start + row * a->grid.split.inner, count,
                                c->piece, &end);
    if (row == 0 && centres(a)) memcpy(v->origin, x, count * sizeof *x);
    a->kernels->measure(x, count, v);
  }
  for (size_t k = 0, i = 0; k < MIN(a->merged, rows); k++) {
    double count = (double)divide_up(rows - k, a->merged);
    bool shifted = centres(a);
    for (size_t column = 0; column < columns; column++, i++) {
      double origin = (double)v->origin[i] - c->pivots[column], sum = v->first[i];
      moments *total = &c->totals[column];
      total->sum += sum + count * origin;
      total->squares += v->second[i] + (shifted ? origin * (2 * sum + count * origin) : 0);
      c->summed[column] += v->second[i];
    }
  }
}

static void measure_wide_rows(const normalize_args *a, const column_scratch *c, block b) {
  memset(c->totals, 0, b.columns * sizeof *c->totals);
  for (size_t row = 0; row < b.rows; row += a->merged) {
    size_t count = MIN(a->merged, b.rows - row) * b.columns;
    const void *end;
    const float *x = read_lanes(a->out.movers, &a->source, b.start + row * a->grid.split.inner,
                                count, c->piece, &end);
    for (size_t at = 0; at < count; at += b.columns)
      a->kernels->measure_wide(x + at, c->pivots, b.columns, c->totals);
  }
}

/* Whether float32 kept the squares: none overflowed, and any that underflowed do not count. */
static bool totals_hold(const normalize_args *a, const moments *totals, size_t count) {
  bool tiny_counts = normalizer_of(a->job.params, 0, 0, 1, 1).gain >= LARGEST_FLOAT_GAIN;
  double least =
      tiny_counts ? (double)a->grid.split.length / LARGEST_FLOAT_GAIN / LARGEST_FLOAT_GAIN : 0;
  for (const moments *m = totals; m < totals + count; m++)
    if (!isfinite(m->squares) || m->squares < least) return false;
  return true;
}

/* Whether an origin was an outlier, which makes the variance a difference of large sums. */
static bool variance_cancels(const normalize_args *a, const column_scratch *c, block b) {
  if (!centres(a) || b.rows <= MOST_CANCELLATION) return false;
  double share = 1 / (double)b.rows;
  for (size_t i = 0; i < b.columns; i++) {
    double deviations = c->totals[i].squares - c->totals[i].sum * c->totals[i].sum * share;
    if (c->summed[i] > MOST_CANCELLATION * fabs(deviations)) return true;
  }
  return false;
}

static void measure_block(const normalize_args *a, const column_scratch *c, block b) {
  size_t most = PIECES_A_FLUSH * a->merged;
  memset(c->totals, 0, b.columns * sizeof *c->totals);
  memset(c->summed, 0, b.columns * sizeof *c->summed);
  for (size_t row = 0; !a->job.has_wide_steps && row < b.rows; row += most)
    measure_rows(a, c, b.start + row * a->grid.split.inner, MIN(most, b.rows - row), b.columns);
  if (a->job.in_steps ? a->job.has_wide_steps
                      : !totals_hold(a, c->totals, b.columns) || variance_cancels(a, c, b))
    measure_wide_rows(a, c, b);
}

static void measure_task(const void *args, size_t task, void *scratch) {
  const normalize_args *a = args;
  column_scratch c = column_scratch_of(a, scratch);
  for (size_t i = first_block(&a->grid, task), end = first_block(&a->grid, task + 1); i < end;
       i++) {
    c.totals = a->bands + i * a->grid.columns;
    block b = block_at(&a->grid, i);
    choose_pivots(a, &c, b);
    measure_block(a, &c, b);
  }
}

static void join_bands(const normalize_args *a, const column_scratch *c, block b) {
  const moments *band = a->bands + b.outer * a->grid.bands * b.columns;
  memset(c->totals, 0, b.columns * sizeof *c->totals);
  for (size_t k = 0; k < a->grid.bands; k++)
    for (moments *total = c->totals; total < c->totals + b.columns; total++, band++)
      *total = (moments){total->sum + band->sum, total->squares + band->squares};
}

/* Turns the totals into an origin, a gain, a scale and a bias for each element of a piece. */
static void find_gains(const normalize_args *a, const column_scratch *c, block b) {
  const column_values *v = &c->values;
  size_t group = normalize_group(a->job.params);
  normalizer n = {0};
  for (size_t i = 0, measured = 0; i < b.columns; i++) {
    if (i == measured) {
      moments m = {0};
      for (; measured < i + group; measured++)
        m = (moments){m.sum + c->totals[measured].sum, m.squares + c->totals[measured].squares};
      n = normalizer_of(a->job.params, m.sum, m.squares, (double)(a->grid.split.length * group),
                        a->job.unit);
    }
    float scale = 1, bias = 0;
    if (a->folds_affine) {
      size_t entry = a->affine.period > 1 ? b.column + i : 0;
      memcpy(&scale, a->affine.scale + entry, sizeof scale);
      memcpy(&bias, a->affine.bias + entry, sizeof bias);
    }
    /* What the origin cannot hold of the mean goes into the bias. */
    double mean = c->pivots[i] + n.mean;
    float rest = centres(a) ? (float)((mean - (float)mean) * n.gain) : 0;
    if (rest != 0 && isfinite(scale)) bias -= rest * scale;
    for (size_t at = i; at < a->merged * b.columns; at += b.columns) {
      v->origin[at] = (float)mean;
      v->first[at] = (float)n.gain;
      v->scale[at] = scale;
      v->second[at] = bias;
    }
  }
}

static void columns_task(const void *args, size_t task, void *scratch) {
  const normalize_args *a = args;
  column_scratch c = column_scratch_of(a, scratch);
  for (size_t i = first_block(&a->grid, task), end = first_block(&a->grid, task + 1); i < end;
       i++) {
    block b = block_at(&a->grid, i);
    choose_pivots(a, &c, b);
    (a->bands ? join_bands : measure_block)(a, &c, b);
    find_gains(a, &c, b);
    for (size_t row = 0; row < b.rows; row += a->merged) {
      size_t first = b.start + row * a->grid.split.inner;
      size_t count = MIN(a->merged, b.rows - row) * b.columns;
      const void *limit;
      const float *x = read_lanes(a->out.movers, &a->source, first, count, c.piece, &limit);
      float *y = destination_lanes(&a->out, first, c.piece);
      a->kernels->apply(x, y, count, &c.values);
      if (!a->folds_affine) a->kernels->scale(&a->affine, y, first, count);
      destination_store(&a->out, y, first, count);
    }
  }
}

/* ---- Planning Normalize ---- */

/* How `t` repeats over the input; a period of 0 if the axes that it varies along are not one run.
 */
static affine pattern_of(const tensor *t, const ulna_shape *input) {
  affine a = {.repeat = SIZE_MAX, .period = ulna_tensor_count(t)};
  int shift = input->rank - t->shape.rank, first = 0, end = t->shape.rank;
  if (a.period == 1) return a;
  while (t->shape.dims[first] == 1) first++;
  while (t->shape.dims[end - 1] == 1) end--;
  axis_split split = split_around(input, first + shift, end - 1 + shift);
  return (affine){.repeat = split.inner, .period = split.length == a.period ? a.period : 0};
}

/* False if the kernels cannot follow the scale and bias. */
static bool find_pattern(const layer_call *call, affine *found) {
  *found = (affine){.repeat = SIZE_MAX, .period = 1};
  for (int i = 1; i <= 2; i++) {
    const tensor *t = input_of(call, i);
    if (!t) continue;
    affine a = pattern_of(t, &input_of(call, 0)->shape);
    bool agrees =
        i == 1 || !input_of(call, 1) || (a.repeat == found->repeat && a.period == found->period);
    if (!a.period || !agrees || (t->type != ULNA_FLOAT32 && !t->data)) return false;
    *found = a;
  }
  return true;
}

/* Makes the newest step read input `index` as float32, or `absent` in its place. */
static ulna_status use_affine(schedule *s, const layer_call *call, int index, float absent,
                              size_t period, const float **pointer) {
  const tensor *t = input_of(call, index);
  if (t && t->type == ULNA_FLOAT32) {
    schedule_use(s, pointer, call->layer->inputs[index]);
    return NULL;
  }
  float *values = SCHEDULE_NEW(s, float, period);
  if (!values) return out_of_memory();
  for (size_t i = 0; i < period; i++) values[i] = t ? (float)load_real(t, i) : absent;
  *pointer = values;
  return NULL;
}

/* Narrow rows are merged into pieces of whole vectors, if there are enough to pay for it. A few
 * tiny ones are all one piece, since each call costs more than their elements do. */
static size_t rows_in_piece(const block_grid *g) {
  if (g->columns < g->split.inner) return 1;
  size_t rows = divide_up(g->split.length, g->bands);
  if (g->columns < WIDEST_LANES && rows * g->columns <= MOST_IN_A_LONE_PIECE) return rows;
  size_t merged =
      CLAMP(rows / 16, divide_up(WIDEST_LANES, g->columns), MAX(WIDEST_PIECE / g->columns, 1));
  return merged > WIDEST_LANES ? merged - merged % WIDEST_LANES : merged;
}

static void keep_groups_whole(block_grid *g, size_t group) {
  if (g->columns % group == 0) return;
  g->columns = round_up(g->columns, group);
  g->count = g->split.outer * divide_up(g->split.inner, g->columns);
  g->tasks = MIN(g->tasks, g->count);
}

static normalize_args *add_step(schedule *s, const normalize_args *n, const operand *x,
                                const char *name, step_task *task) {
  size_t scratch = task == rows_task ? lanes_size(n->grid.outers * n->grid.split.length)
                                     : column_scratch_size(n->merged * n->grid.columns);
  normalize_args *a = schedule_step(
      s, (step){name, task, .tasks = n->grid.tasks, .scratch_size = scratch}, sizeof *a);
  if (!a) return NULL;
  *a = *n;
  use_operand(s, &a->source, x);
  return a;
}

ulna_status plan_normalize(planner *p, const layer_call *call) {
  axis_split split;
  TRY(reduction_split(call, &split));
  normalize_args n = {normalize_kernels_for(p->cpu),
                      {&call->params->normalize, .in_steps = works_in_steps(call),
                       .unit = scale_of(input_of(call, 0), 0)}};
  size_t group = normalize_group(n.job.params);
  n.job.has_wide_steps = n.job.in_steps && input_of(call, 0)->type == ULNA_INT16;
  if (!find_pattern(call, &n.affine) ||
      (n.job.has_wide_steps && split.length * group > LONGEST_WIDE_LINE))
    return schedule_reference(p->s, call->layer);
  n.folds_affine = n.affine.period == 1 || (n.affine.repeat == 1 && n.affine.period == split.inner);
  n.out = destination_of(p, call, steps_in_one(call));
  bool by_rows = split.inner == 1 &&
                 split.length <= (n.job.in_steps ? LONGEST_ROW_OF_STEPS : LONGEST_ROW_OF_FLOATS);
  n.grid = block_grid_of(p->s, split, by_rows ? BLOCK_ELEMENTS / split.length : 1, WIDEST_PIECE,
                         !by_rows, 12);
  keep_groups_whole(&n.grid, group);
  n.merged = rows_in_piece(&n.grid);
  operand x = operand_of(p->s, call->layer->inputs[0]);
  buffer_id bands = ULNA_NONE;
  if (n.grid.bands > 1) {
    bands = schedule_temporary(p->s, n.grid.count * split.inner * sizeof(moments));
    normalize_args *first = add_step(p->s, &n, &x, "normalize_measure", measure_task);
    if (!first) return out_of_memory();
    schedule_use(p->s, &first->bands, bands);
  }
  normalize_args *a = add_step(p->s, &n, &x, by_rows ? "normalize_rows" : "normalize_columns",
                               by_rows ? rows_task : columns_task);
  if (!a) return out_of_memory();
  schedule_use(p->s, &a->bands, bands);
  use_destination(p->s, &a->out, &n.out);
  TRY(use_affine(p->s, call, 1, 1, n.affine.period, &a->affine.scale));
  return use_affine(p->s, call, 2, 0, n.affine.period, &a->affine.bias);
}
