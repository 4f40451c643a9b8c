/* The tiles that a product can have, and a model of their time. */
#include "backends/gpu_acc/tiles.h"

#include <math.h>
#include <stdlib.h>

/* What one work-item sums, how many words it loads ahead, and whether its group is a small one.
 * With tensor instructions, rows and columns count eights, and a warp sums them. */
typedef struct item_shape {
  uint8_t is_tensor, rows, columns, ahead, halves_group;
} item_shape;

static const item_shape shapes[] = {
    {0, 2, 2, 2}, {0, 2, 2, 4}, {0, 4, 2, 2},    {0, 4, 4, 1},    {0, 4, 4, 2}, {0, 7, 2, 2},
    {0, 7, 4, 1}, {0, 5, 4, 2}, {0, 7, 4, 2},    {0, 8, 8, 1, 1}, {0, 1, 2, 4}, {0, 4, 2, 1},
    {1, 2, 1, 4}, {1, 2, 2, 2}, {1, 2, 2, 4},    {1, 4, 1, 2},    {1, 4, 2, 2}, {1, 4, 2, 4},
    {1, 4, 4, 2}, {1, 8, 2, 2}, {1, 8, 4, 1, 1}, {1, 8, 4, 2, 1}, {1, 2, 4, 2}, {1, 2, 2, 1},
};

enum { WARP = 32, BAND = 8, WORD_SIZE = 16, WORDS_A_TENSOR_RUN = 4 };

typedef struct layout {
  const item_shape *shape;
  size_t group, splits, row_lanes, rows, columns;
  size_t pitch, plane, local_size;
  size_t row_tiles, column_tiles;
  gpu_patch_axis patch[2];
} layout;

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

/* Rows and planes are padded where there is room, so that neighbours write different banks. */
static bool fit_local_memory(const gpu_device *d, const gpu_problem *q, layout *t) {
  for (size_t padding = 8; padding >= 4 * q->row_sums; padding -= 4) {
    t->pitch = t->columns + (t->columns > 8 || !padding ? padding : 4 * q->row_sums);
    t->plane = t->rows * t->pitch + (t->rows * t->pitch % WARP ? 0 : padding);
    t->local_size = t->splits * t->plane * sizeof(float);
    if (t->local_size + SLACK <= d->local_size) return true;
    if (!padding) break;
  }
  return false;
}

static bool lay_out(const gpu_device *d, const gpu_problem *q, gpu_tile tile, layout *t) {
  const item_shape *s = t->shape = &shapes[tile.shape];
  size_t band = s->is_tensor ? BAND : 1;
  t->group = d->group >> s->halves_group;
  t->splits = (size_t)1 << tile.split_bits;
  t->row_lanes = t->group / (s->is_tensor ? WARP : 1) >> tile.column_bits >> tile.split_bits;
  t->rows = t->row_lanes * s->rows * band;
  t->columns = s->columns * band << tile.column_bits;
  if (!t->rows || t->columns < 4 || t->columns > 4 * t->group) return false;
  t->row_tiles = divide_up(q->rows, t->rows);
  t->column_tiles = divide_up(q->columns, t->columns);
  return fit_local_memory(d, q, t) && (!q->taps || cut_patches(q, t));
}

/* ---- The model ---- */

static double up(double n, double step) { return ceil(n / step); }

static size_t runs_of(const gpu_problem *q) {
  return divide_up((size_t)q->depth * q->element_size,
                   (size_t)WORD_SIZE * (q->is_tensor ? WORDS_A_TENSOR_RUN : 1));
}

static double cycles_of(const gpu_device *d, const gpu_problem *q, const layout *t) {
  const item_shape *s = t->shape;
  double groups = (double)t->row_tiles * (double)t->column_tiles * q->matrices;
  double each = up(groups, (double)d->units), warps = (double)t->group / WARP;
  double turns = up((double)runs_of(q), (double)t->splits), sums = s->rows * s->columns;
  double registers = 30 + sums * (1 + s->is_tensor) + s->rows * (1 + q->axes) +
                     4.0 * s->ahead * (s->rows + s->columns);
  double resident =
      MAX(floor(MIN(65536 / registers / (double)t->group, 160e3 / (double)t->local_size)), 1);
  double loads = s->rows * q->pieces + s->columns;
  double issued = sums * (s->is_tensor ? 4 : 4) + loads * (3 + 2 * q->axes);
  double quad_rows = (double)t->group * 4 / (double)t->columns;
  double rows = q->taps ? t->patch[0].cells * t->patch[1].cells : (double)MIN(t->rows, q->rows);
  double rounds = up(rows, quad_rows),
         filtering = q->taps ? up(t->patch[0].outputs * t->patch[1].outputs, quad_rows) : 0;
  double busy = each * warps *
                (turns * MAX(issued / 4, loads * 4) + 40 + 8 * s->rows + 2 * sums + rounds * 15 +
                 filtering * q->taps * 8);
  double fetching = each * (rows + (double)t->columns) * q->depth * q->element_size / 40;
  double waiting =
      up(each, resident) *
      (up(turns, s->ahead) * 500 + rounds * (200 + 8 * (double)t->splits) + filtering * 500 + 1000);
  return sqrt(busy * busy + fetching * fetching + waiting * waiting);
}

static int by_cycles(const void *a, const void *b) {
  double x = ((const gpu_tile *)a)->cycles, y = ((const gpu_tile *)b)->cycles;
  return (x > y) - (x < y);
}

size_t gpu_tiles_for(const gpu_device *d, const gpu_problem *q, gpu_tile tiles[GPU_MOST_TILES]) {
  size_t count = 0;
  /* Each shape is a program to build, which is slow for a CPU and gains it little. */
  size_t shape_count = d->is_gpu || d->settings.tuning > 1 ? COUNT_OF(shapes) : 1;
  for (gpu_tile t = {0}; t.shape < shape_count; t.shape++) {
    if (shapes[t.shape].is_tensor != q->is_tensor) continue;
    for (t.column_bits = 0; t.column_bits <= 5; t.column_bits++) {
      for (t.split_bits = 0; t.split_bits <= 6 && count < GPU_MOST_TILES; t.split_bits++) {
        layout laid;
        if (!lay_out(d, q, t, &laid) || laid.splits >= 2 * MAX(runs_of(q), 1)) continue;
        t.cycles = cycles_of(d, q, &laid);
        tiles[count++] = t;
      }
    }
  }
  qsort(tiles, count, sizeof *tiles, by_cycles);
  return count;
}

bool gpu_fusing_pays(const gpu_device *d, const gpu_problem *fused) {
  enum { LAUNCH_CYCLES = 6000, BYTES_A_CYCLE = 16 };
  gpu_tile tiles[GPU_MOST_TILES];
  if (!gpu_tiles_for(d, fused, tiles)) return false;
  double together = tiles[0].cycles;
  gpu_problem alone = *fused;
  alone.taps = 0;
  gpu_tiles_for(d, &alone, tiles);
  double between = 2.0 * fused->rows * fused->columns * fused->element_size;
  double outputs =
      (double)fused->pictures * fused->filter[0].output * fused->filter[1].output * fused->columns;
  return together < tiles[0].cycles + LAUNCH_CYCLES +
                        (between / BYTES_A_CYCLE + outputs * fused->taps / 16) / (double)d->units;
}

void gpu_tile_apply(const gpu_device *d, gpu_launch *l, gpu_tile tile) {
  layout t = {0};
  (void)lay_out(d, l->problem, tile, &t);
  gpu_product_args *a = &l->args.product;
  a->tiling =
      (gpu_tiling){tile.column_bits,           tile.split_bits,   (unsigned)t.row_lanes,
                   (unsigned)t.pitch,          (unsigned)t.plane, gpu_divisor_of(t.column_tiles),
                   gpu_divisor_of(t.row_tiles)};
  if (l->problem->taps) {
    for (int i = 0; i < 2; i++) {
      a->patch[i] = t.patch[i];
      a->patch[i].patches = gpu_divisor_of(t.patch[i].patches.value);
    }
    a->filter.window.axes[0].step = (int)t.pitch;
    a->filter.window.axes[1].step = (int)(t.pitch * t.patch[0].cells);
  }
  l->group = t.group;
  l->groups = t.row_tiles * t.column_tiles * l->problem->matrices;
  l->local_size = t.local_size;
  gpu_define(l, "ROWS", t.shape->rows);
  gpu_define(l, "COLUMNS", t.shape->columns);
  gpu_define(l, "AHEAD", t.shape->ahead);
}
