/* Depthwise convolution in floats. It also serves bytes on CPUs without dot products, since floats
 * hold their sums exactly and multiply them as fast as anything else there. */
#include "backends/cpu_acc/kernels/bounded_output.h"
#include "backends/cpu_acc/kernels/depthwise_walk.h"

#define MOST_ROWS 4
#define MOST_HEIGHT 7

/* With a height over 1, each input line is loaded once for all the rows that it reaches. */
typedef struct tile {
  size_t rows, height, stride;
  bool to_bytes;
} tile;

typedef struct limits {
  vf low, high;
  bounded_output bytes;
} limits;

KERNEL_INLINE void finish_tile(tile t, const depthwise_call *d, const limits *l, column c,
                               const vf *sums) {
  if (!t.to_bytes) {
    UNROLLED for (size_t r = 0; r < t.rows; r++) vf_store_n(
        c.output + (ptrdiff_t)r * d->output.line, vf_clamp(sums[r], l->low, l->high), c.count);
    return;
  }
  vf steps[MOST_ROWS];
  UNROLLED for (size_t r = 0; r < MOST_ROWS; r++) {
    vi sum = (vi)((vu)vi_round(sums[MIN(r, t.rows - 1)]) + (vu)vi_load(c.block));
    steps[r] = vf_from_int(sum) * vf_load(c.block + VEC_BYTES);
  }
  vb bytes = vb_unshuffle(vb_round_bounded(&l->bytes, steps));
  UNROLLED for (size_t r = 0; r < t.rows; r++)
      vb_store_quarters(c.output + (ptrdiff_t)r * d->output.line, bytes, r, 1, c.count);
}

KERNEL_INLINE void convolve_tile(tile t, const depthwise_call *d, const limits *l, column c) {
  vf sums[MOST_ROWS];
  UNROLLED for (size_t r = 0; r < t.rows; r++) sums[r] = t.to_bytes ? (vf){0} : vf_load(c.block);
  const char *weights =
      c.block + header_rows(t.to_bytes ? FINISH_BYTES : FINISH_FLOATS) * VEC_BYTES;
  ptrdiff_t line = d->input.line * (ptrdiff_t)(t.height == 1 ? d->stride : 1);
  for (size_t tap = 0; tap < d->taps; tap += t.height, weights += t.height * VEC_BYTES) {
    const char *input = c.input + d->offsets[tap];
    vf w[MOST_HEIGHT];
    UNROLLED for (size_t k = 0; k < t.height; k++) w[k] = vf_load(weights + k * VEC_BYTES);
    UNROLLED for (size_t y = 0; y < (t.rows - 1) * t.stride + t.height; y++) {
      vf x = vf_load(input + (ptrdiff_t)y * line);
      UNROLLED for (size_t r = 0; r < t.rows; r++) if (y - r * t.stride < t.height) sums[r] =
          vf_fma(x, w[y - r * t.stride], sums[r]);
    }
  }
  finish_tile(t, d, l, c, sums);
}

KERNEL_INLINE void convolve_rows(tile t, const depthwise_call *d, const limits *l) {
  column_layout layout = {LANES, t.to_bytes ? 1 : sizeof(float),
                          (header_rows(d->finish->kind) + d->taps) * VEC_BYTES};
  for (column_walk walk = {0}; next_column(d, layout, &walk);) convolve_tile(t, d, l, walk.column);
}

/* A few rows at a time, so that memory is read in a few streams that the CPU can follow. */
KERNEL_INLINE void convolve_columns(size_t height, size_t stride, bool to_bytes,
                                    const depthwise_call *call) {
  depthwise_call d = *call; /* a copy that the stores cannot alias */
  limits l = {vf_splat(d.finish->range.min), vf_splat(d.finish->range.max),
              bounded_output_of(&d.finish->bytes)};
  for (; d.rows >= MOST_ROWS; skip_rows(&d, MOST_ROWS))
    convolve_rows((tile){MOST_ROWS, height, stride, to_bytes}, &d, &l);
  if (d.rows == 3) convolve_rows((tile){3, height, stride, to_bytes}, &d, &l);
  if (d.rows == 2) convolve_rows((tile){2, height, stride, to_bytes}, &d, &l);
  if (d.rows == 1) convolve_rows((tile){1, height, stride, to_bytes}, &d, &l);
}

KERNEL_INLINE void convolve_to(bool to_bytes, const depthwise_call *d) {
  if (d->height == 3 && d->stride == 1) convolve_columns(3, 1, to_bytes, d);
  else if (d->height == 3 && d->stride == 2) convolve_columns(3, 2, to_bytes, d);
  else if (d->height == 5 && d->stride == 1) convolve_columns(5, 1, to_bytes, d);
  else if (d->height == 5 && d->stride == 2) convolve_columns(5, 2, to_bytes, d);
  else if (d->height == 7 && d->stride == 1) convolve_columns(7, 1, to_bytes, d);
  else convolve_columns(1, 1, to_bytes, d);
}

static void convolve(const depthwise_call *d) {
  if (d->finish->kind == FINISH_BYTES) convolve_to(true, d);
  else convolve_to(false, d);
}

const depthwise_kernels PER_ISA(depthwise_kernels) = {convolve};
