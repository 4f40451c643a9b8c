/* The tiles that a product can have. */
#include "backends/gpu_acc/cost.h"

#include <stdlib.h>

/* Each shape needs a program of its own, which is slow to build, so there are few. */
static const item_shape shapes[ITEM_COUNT] = {
    {.rows = 2, .columns = 2, .at_once = 2, .group = 256},
    {.rows = 4, .columns = 4, .at_once = 1, .group = 256},
    {.rows = 8, .columns = 8, .at_once = 1, .group = 128},
    {.is_tensor = true, .rows = 1, .columns = 2, .at_once = 4, .group = 256},
    {.is_tensor = true, .rows = 2, .columns = 2, .at_once = 1, .group = 256},
    {.is_tensor = true, .rows = 2, .columns = 2, .at_once = 4, .group = 256},
    {.is_tensor = true, .rows = 4, .columns = 2, .at_once = 1, .group = 256},
    {.is_tensor = true, .rows = 4, .columns = 4, .at_once = 1, .group = 128},
    {.is_tensor = true, .rows = 8, .columns = 4, .at_once = 1, .group = 128},
    {.is_tensor = true, .rows = 6, .columns = 4, .at_once = 1, .group = 128, .is_staged = true},
    {.is_tensor = true, .rows = 10, .columns = 4, .at_once = 3, .group = 128, .is_staged = true},
    {.is_tensor = true, .rows = 12, .columns = 4, .at_once = 2, .group = 128, .is_staged = true},
    [ITEM_DIRECT_1X4] = {.rows = 1, .columns = 4, .at_once = 1, .group = 64, .is_direct = true},
    [ITEM_DIRECT_2X4] = {.rows = 2, .columns = 4, .at_once = 1, .group = 64, .is_direct = true},
    [ITEM_DIRECT_4X4] = {.rows = 4, .columns = 4, .at_once = 1, .group = 64, .is_direct = true},
};

enum { MOST_BITS = 7 };

static unsigned cells_under(const struct gpu_filter_axis *a, size_t outputs) {
  return (unsigned)MIN((outputs - 1) * a->stride + a->span, a->input);
}

static gpu_patch_axis even_patches(const struct gpu_filter_axis *a, size_t most_outputs) {
  size_t patches = divide_up(a->output, most_outputs), outputs = divide_up(a->output, patches);
  return (gpu_patch_axis){{(unsigned)patches}, cells_under(a, outputs), (unsigned)outputs};
}

/* The fewest patches whose cells fit the tile's rows. */
static bool cut_patches(const gpu_problem *q, layout *t) {
  const struct gpu_filter_axis *x = &q->filter[0], *y = &q->filter[1];
  size_t fewest = SIZE_MAX;
  for (size_t width = 1; width <= x->output; width++) {
    size_t cells = t->rows / cells_under(x, width);
    if (cells < cells_under(y, 1)) break;
    gpu_patch_axis across = even_patches(x, width);
    if (across.outputs != width) continue;
    gpu_patch_axis down =
        even_patches(y, cells >= y->input ? y->output : (cells - y->span) / y->stride + 1);
    size_t count = (size_t)across.patches.value * down.patches.value;
    if (count >= fewest) continue;
    fewest = count;
    t->patch[0] = across;
    t->patch[1] = down;
  }
  t->row_tiles = fewest * q->pictures;
  return fewest != SIZE_MAX;
}

/* Rows and planes are padded to avoid bank conflicts between neighbouring work-items. */
static bool fit_local_memory(const gpu_device *d, const gpu_problem *q, layout *t) {
  size_t padding = t->shape->is_tensor ? 4 : 8;
  t->pitch = t->columns + (t->columns > 8 ? padding : 4 * q->row_sums);
  t->plane = t->rows * t->pitch + (t->rows * t->pitch % GPU_WARP ? 0 : padding);
  t->local_size = t->splits * t->plane * sizeof(float);
  if (t->shape->is_staged) /* it holds half the accumulators, or the double-buffered input */
    t->local_size = MAX(t->pitch * t->rows / 2 * sizeof(float),
                        t->rows * 2 * t->shape->at_once * GPU_TENSOR_RUN * GPU_WORD_SIZE);
  return t->local_size + SLACK <= d->local_size;
}

static bool lay_out(const gpu_device *d, const gpu_problem *q, gpu_tile tile, layout *t) {
  const item_shape *s = t->shape = &shapes[tile.shape];
  size_t band = s->is_tensor ? GPU_BAND : 1;
  t->group = MIN(s->group, d->group);
  t->splits = (size_t)1 << tile.split_bits;
  t->row_lanes = t->group / (s->is_tensor ? GPU_WARP : 1) >> tile.column_bits >> tile.split_bits;
  t->rows = t->row_lanes * s->rows * band;
  t->columns = s->columns * band << tile.column_bits;
  if (!t->rows || t->columns < 4 || t->columns > 4 * t->group) return false;
  if (s->is_staged && (t->row_lanes > 1 || t->splits > 1)) return false;
  t->row_tiles = divide_up(q->rows, t->rows);
  t->column_tiles = divide_up(q->columns, t->columns);
  if (s->is_direct) return t->splits == 1 && !q->taps;
  return fit_local_memory(d, q, t) && (!q->taps || cut_patches(q, t));
}

/* ---- Choosing ---- */

static int by_time(const void *a, const void *b) {
  double x = ((const gpu_tile *)a)->nanoseconds, y = ((const gpu_tile *)b)->nanoseconds;
  return (x > y) - (x < y);
}

/* Staging copies the input without converting it and pads with zeros, so it takes only float16 and
 * float32. The latter needs two sets of accumulators, which limits its rows. */
static bool suits_staging(const gpu_device *d, const gpu_problem *q, const item_shape *s) {
  enum { FEWEST_OUTPUTS = 8192, MOST_FLOAT_ROWS = 8 }; /* for a compute unit, and for a warp */
  return q->pieces == 1 && !q->taps && s->group <= d->group &&
         (q->element_size == 2 || (q->element_size == 4 && s->rows <= MOST_FLOAT_ROWS)) &&
         (size_t)q->matrices * q->rows * q->columns >= d->units * FEWEST_OUTPUTS;
}

static bool suits(const gpu_device *d, const gpu_problem *q, const item_shape *s) {
  enum { DEEP = 64 };       /* with fewer steps along K, loading four at once gains nothing */
  enum { MOST_LOADS = 64 }; /* in one iteration over K; more take too long to compile */
  if (!gpu_family_has(d->family, (gpu_item)(s - shapes))) return false;
  if (s->is_tensor != q->is_tensor || s->rows * s->at_once * q->pieces > MOST_LOADS) return false;
  if (s->is_staged) return suits_staging(d, q, s);
  /* Four rows of float16, with their partial sums, would spill registers. */
  if (s->is_direct) return s->rows < 4 || q->element_size != 2;
  if (s->rows == 1) return q->rows <= GPU_BAND;
  return s->at_once < 4 || (runs_of(q) >= DEEP && q->pieces == 1);
}

size_t gpu_tiles_for(const gpu_device *d, const gpu_problem *q, gpu_tile tiles[GPU_MOST_TILES]) {
  _Static_assert(COUNT_OF(shapes) * MOST_BITS * MOST_BITS <= GPU_MOST_TILES, "all tiles fit");
  size_t count = 0;
  for (gpu_tile t = {0}; t.shape < (uint8_t)COUNT_OF(shapes); t.shape++) {
    for (t.column_bits = 0; t.column_bits < MOST_BITS && suits(d, q, &shapes[t.shape]);
         t.column_bits++) {
      for (t.split_bits = 0; t.split_bits < (uint8_t)MOST_BITS; t.split_bits++) {
        layout laid = {0};
        if (!lay_out(d, q, t, &laid) || laid.splits >= 2 * MAX(runs_of(q), 1)) continue;
        t.nanoseconds = gpu_tile_nanoseconds(d, q, &laid);
        tiles[count++] = t;
      }
    }
  }
  qsort(tiles, count, sizeof *tiles, by_time);
  return count;
}

bool gpu_fusing_pays(const gpu_device *d, const gpu_problem *fused) {
  gpu_tile tiles[GPU_MOST_TILES];
  if (!gpu_tiles_for(d, fused, tiles)) return false;
  double together = tiles[0].nanoseconds;
  gpu_problem alone = *fused;
  alone.taps = 0;
  (void)gpu_tiles_for(d, &alone, tiles);
  return together < tiles[0].nanoseconds + gpu_filter_nanoseconds(d, fused);
}

void gpu_tile_apply(const gpu_device *d, gpu_launch *l, gpu_tile tile) {
  layout t = {0};
  (void)lay_out(d, l->problem, tile, &t);
  gpu_product_args *a = &l->args.product;
  a->tiling = (gpu_tiling){.column_bits = tile.column_bits,
                           .split_bits = tile.split_bits,
                           .row_lanes = (unsigned)t.row_lanes,
                           .pitch = (unsigned)t.pitch,
                           .plane = (unsigned)t.plane,
                           .column_tiles = gpu_divisor_of(t.column_tiles),
                           .row_tiles = gpu_divisor_of(t.row_tiles)};
  if (l->problem->taps) {
    for (int i = 0; i < 2; i++) {
      a->patch[i] = t.patch[i];
      a->patch[i].patches = gpu_divisor_of(t.patch[i].patches.value);
    }
    a->filter.window.axes[0].step = (int)t.pitch;
    a->filter.window.axes[1].step = (int)(t.pitch * t.patch[0].cells);
  }
  if (t.shape->is_staged) gpu_pin(l, &a->tiling, offsetof(gpu_tiling, column_tiles));
  if (t.shape->is_direct) l->kernel = KERNEL_DIRECT_PRODUCT;
  l->group = t.group;
  l->groups = t.row_tiles * t.column_tiles * l->problem->matrices;
  l->local_size = t.local_size;
  gpu_define(l, "ROWS", t.shape->rows);
  gpu_define(l, "COLUMNS", t.shape->columns);
  gpu_define(l, "AT_ONCE", t.shape->at_once);
  gpu_define(l, "STAGED", t.shape->is_staged);
  gpu_define(l, "DIRECT", t.shape->is_direct);
}
