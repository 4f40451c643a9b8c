/* Depthwise convolution in floats. */
#include "backends/cpu_acc/kernels/depthwise_walk.h"
#include "backends/cpu_acc/simd/real.h"

#define MOST_ROWS 4
#define MOST_SIDE 7
#define MOST_LINES ((MOST_ROWS - 1) * 2 + MOST_SIDE)
#define BIAS_LAST (REAL_SIZE == 2) /* as in a GEMM */

/* AArch64 has the registers for two pixels of a line, which share their weights and most inputs.
 * Its multiplies cannot read memory, so that is what keeps them busy. */
#if defined(KERNEL_NEON) && defined(__aarch64__)
#define MOST_PIXELS 2
/* Hides how a value came about, so that each load is from one register plus another. */
#define HIDE(x) __asm__ volatile("" : "+r"(x) : : "memory")

/* Given the intrinsic, GCC copies one float32 sum in ten to another register first. */
KERNEL_INLINE vr add_product(vr sum, vr x, vr w) {
  if (REAL_SIZE == 2) return vr_fma(x, w, sum);
  __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(x), "w"(w));
  return sum;
}
#else
#define MOST_PIXELS 1
#define HIDE(x) (void)(x)
KERNEL_INLINE vr add_product(vr sum, vr x, vr w) { return vr_fma(x, w, sum); }
#endif

/* With a height over 1, each input line is loaded once for all the rows that it reaches. */
typedef struct tile {
  size_t rows, pixels;
  size_t height, stride;
  size_t width; /* of the window, or 0 for any */
  bool is_tall; /* the window has any height, at stride 1 */
} tile;

/* What all tiles of a call share. */
typedef struct frame {
  vr low, high;
  bool has_low, has_high;
  ptrdiff_t inputs[MOST_LINES], outputs[MOST_ROWS]; /* of the lines, from the first */
  ptrdiff_t across;                                 /* from one column of the window to the next */
} frame;

typedef vr tile_sums[MOST_PIXELS][MOST_ROWS];

#define EACH_SUM(t, i, r) EACH_OF(i, (t).pixels, r, (t).rows)

KERNEL_INLINE size_t input_lines(tile t) { return (t.rows - 1) * t.stride + t.height; }

KERNEL_INLINE void run_epilogue(tile t, const depthwise_call *d, const frame *f, column c,
                                tile_sums sums) {
  if (f->has_low)
    EACH_SUM (t, i, r) sums[i][r] = vr_above(sums[i][r], f->low);
  if (f->has_high)
    EACH_SUM (t, i, r) sums[i][r] = vr_below(sums[i][r], f->high);
  char *outputs[] = {c.output, c.output + d->output.pixel};
  if (t.pixels > 1) HIDE(outputs[1]);
  if (c.left >= REAL_LANES)
    EACH_SUM (t, i, r) vr_store(outputs[i] + f->outputs[r], sums[i][r]);
  else
    EACH_SUM (t, i, r) vr_store_n(outputs[i] + f->outputs[r], sums[i][r], c.left);
}

/* Adds column `x` of the input to each pixel whose window has it. `w` keeps the weights of the
 * columns before. */
KERNEL_INLINE void add_column(tile t, const frame *f, size_t x, const char *input,
                              const char *weights, vr w[][MOST_SIDE], tile_sums sums) {
  size_t width = MAX(t.width, 1);
  UNROLLED for (size_t k = 0; k < t.height; k++) if (x < width) w[x][k] =
      vr_pin(vr_load(weights + (x * t.height + k) * VEC_BYTES));
  UNROLLED for (size_t y = 0; y < input_lines(t); y++) {
    vr value = vr_load(input + f->inputs[y]);
    if (t.height > 1) value = vr_pin(value);
    EACH_SUM (t, i, r) {
      size_t along = x - i * t.stride, down = y - r * t.stride;
      if (along >= width || down >= t.height) continue;
      if (BIAS_LAST && t.width && !along && !down) sums[i][r] = value * w[0][0];
      else sums[i][r] = add_product(sums[i][r], value, w[along][down]);
    }
  }
}

/* Where a walk down a column of any height has got to. The ring holds the lines that a tap
 * multiplies, so that each tap loads only one more. */
typedef struct descent {
  const char *input, *weights;
  ptrdiff_t line;
  vr ring[MOST_ROWS];
} descent;

/* `turn` is the tap's place in the column, modulo the size of the ring. */
KERNEL_INLINE void add_tall_tap(tile t, size_t turn, descent *s, tile_sums sums) {
  vr w = vr_pin(vr_load(s->weights));
  s->ring[(turn + t.rows - 1) % MOST_ROWS] = vr_pin(vr_load(s->input));
  EACH_SUM (t, i, r) sums[i][r] = add_product(sums[i][r], s->ring[(turn + r) % MOST_ROWS], w);
  s->input += s->line;
  s->weights += VEC_BYTES;
}

KERNEL_INLINE void add_tall_column(tile t, size_t height, descent s, tile_sums even,
                                   tile_sums odd) {
  UNROLLED for (size_t r = 0; r + 1 < t.rows; r++, s.input += s.line) s.ring[r] = vr_load(s.input);
  for (; height >= MOST_ROWS; height -= MOST_ROWS)
    UNROLLED for (size_t k = 0; k < MOST_ROWS; k++) add_tall_tap(t, k, &s, k % 2 ? odd : even);
  UNROLLED for (size_t k = 0; k + 1 < MOST_ROWS; k++) if (k < height)
      add_tall_tap(t, k, &s, k % 2 ? odd : even);
}

/* Over a long window, one sum a row would wait for its own last product, so there are two. */
KERNEL_INLINE void add_any_width(tile t, const depthwise_call *d, const frame *f, const char *input,
                                 const char *weights, tile_sums sums) {
  tile_sums others = {{{0}}};
  vr w[1][MOST_SIDE];
  size_t tap = 0;
  for (; t.is_tall && tap < d->taps; tap += d->height) {
    descent top = {.input = input + d->offsets[tap],
                   .weights = weights + tap * VEC_BYTES,
                   .line = d->input.line};
    add_tall_column(t, d->height, top, sums, others);
  }
  for (; !t.is_tall && tap + t.height < d->taps; tap += 2 * t.height) {
    add_column(t, f, 0, input + d->offsets[tap], weights + tap * VEC_BYTES, w, sums);
    add_column(t, f, 0, input + d->offsets[tap + t.height], weights + (tap + t.height) * VEC_BYTES,
               w, others);
  }
  if (tap < d->taps)
    add_column(t, f, 0, input + d->offsets[tap], weights + tap * VEC_BYTES, w, sums);
  EACH_SUM (t, i, r) sums[i][r] += others[i][r];
}

KERNEL_INLINE void convolve_tile(tile t, const depthwise_call *d, const frame *f, column c) {
  tile_sums sums;
  vr w[MOST_SIDE][MOST_SIDE];
  EACH_SUM (t, i, r) sums[i][r] = BIAS_LAST ? (vr){0} : vr_reload(c.block);
  const char *weights = c.block + VEC_BYTES, *input = c.input;
  UNROLLED for (size_t x = 0; x < (t.pixels - 1) * t.stride + t.width; x++) {
    if (x) input = t.pixels > 1 ? input + f->across : c.input + d->offsets[x * t.height];
    if (x) HIDE(input);
    add_column(t, f, x, input, weights, w, sums);
  }
  if (!t.width) add_any_width(t, d, f, input, weights, sums);
  if (BIAS_LAST)
    EACH_SUM (t, i, r) sums[i][r] += vr_load(c.block);
  run_epilogue(t, d, f, c, sums);
}

KERNEL_INLINE void convolve_run(tile t, const depthwise_call *d, const frame *f, size_t run) {
  column_layout layout = {REAL_LANES, REAL_SIZE,
                          (1 + (t.width ? t.width * t.height : d->taps)) * VEC_BYTES};
  column c = first_column(d, run);
  do convolve_tile(t, d, f, c);
  while (next_column(d, layout, &c));
}

KERNEL_INLINE void convolve_rows(tile t, size_t rows, const depthwise_call *d, frame f) {
  t.rows = rows;
  ptrdiff_t line = d->input.line * (ptrdiff_t)(t.height == 1 ? d->stride : 1);
  UNROLLED for (size_t y = 1; y < input_lines(t); y++) {
    f.inputs[y] = (ptrdiff_t)y * line;
    HIDE(f.inputs[y]);
  }
  UNROLLED for (size_t r = 1; r < t.rows; r++) {
    f.outputs[r] = (ptrdiff_t)r * d->output.line;
    HIDE(f.outputs[r]);
  }
  size_t run = 0;
  if (MOST_PIXELS > 1 && t.height > 1 && d->taps == t.height * t.height &&
      d->input.pixel == (ptrdiff_t)t.stride * d->offsets[t.height]) {
    tile pair = t;
    pair.pixels = MOST_PIXELS;
    pair.width = t.height;
    f.across = d->offsets[t.height];
    for (; run + MOST_PIXELS <= d->runs; run += MOST_PIXELS) convolve_run(pair, d, &f, run);
  }
  for (; run < d->runs; run++) convolve_run(t, d, &f, run);
}

/* A few rows at a time, so that memory is read in a few streams that the CPU can follow. A height
 * of 0 stands for any. */
KERNEL_INLINE void convolve_with(size_t height, size_t stride, const depthwise_call *call) {
  depthwise_call d = *call; /* a copy that the stores cannot alias */
  tile t = {.pixels = 1,
            .height = MAX(height, 1),
            .stride = stride,
            .width = height == 3 ? 3 : 0,
            .is_tall = !height};
  const output_range *range = &d.epilogue->range;
  frame f = {.low = vr_splat(range->min),
             .high = vr_splat(range->max),
             .has_low = is_bound(&range->min, -INFINITY),
             .has_high = is_bound(&range->max, INFINITY)};
  for (; d.rows >= MOST_ROWS; d.rows -= MOST_ROWS) {
    convolve_rows(t, MOST_ROWS, &d, f);
    d.input.data += MOST_ROWS * (ptrdiff_t)d.stride * d.input.line;
    d.output.data += MOST_ROWS * d.output.line;
  }
  if (d.rows == 3) convolve_rows(t, 3, &d, f);
  if (d.rows == 2) convolve_rows(t, 2, &d, f);
  if (d.rows == 1) convolve_rows(t, 1, &d, f);
}

static void convolve(const depthwise_call *d) {
  bool three = d->height == 3 && d->taps == 9;
  if (three && d->stride == 1) convolve_with(3, 1, d);
  else if (three && d->stride == 2) convolve_with(3, 2, d);
  else if (d->height == 5 && d->stride == 1) convolve_with(5, 1, d);
  else if (d->height == 5 && d->stride == 2) convolve_with(5, 2, d);
  else if (d->height == 7 && d->stride == 1) convolve_with(7, 1, d);
  else if (d->height >= LEAST_TALL_HEIGHT && d->stride == 1) convolve_with(0, 1, d);
  else convolve_with(1, 1, d);
}

const real_depthwise_kernels PER_ISA(real_depthwise_kernels) = {convolve, MOST_PIXELS > 1};
