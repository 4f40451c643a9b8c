/* What the forms of scaled products share: balancing rows of weights, walking a block's input, and
 * the epilogue. */
#pragma once

#include "backends/cpu_acc/kernels/scaled.h"
#include "backends/cpu_acc/kernels/vec_fold.h"

/* The size that columns are brought to for weighing. */
#define TYPICAL 0x1p-5F
/* Inputs whose weights are this much smaller than the others' are dead: they are scaled no further,
 * and do not count as faint. They must then be too small to drown the others. */
#define LEAST_INPUT_FACTOR 0x1p-30F

/* The power of two that is nearest, and its inverse. Both are finite and normal, whatever `x`. */
KERNEL_INLINE vf nearest_power(vf x) {
  vi bits = (vi)(x * 1.4F) & (vi)vf_splat(INFINITY);
  return (vf)vi_min(vi_max(bits, (vi)vf_splat(0x1p-126F)), (vi)vf_splat(0x1p126F));
}
KERNEL_INLINE vf inverse_power(vf power) { return (vf)((vu)vi_splat(254 << 23) - (vu)power); }

/* ---- Weights ---- */

typedef struct part {
  const char *rows;
  size_t vectors, k_words;
} part;

KERNEL_INLINE vf weights_at(part p, size_t k, size_t v) {
  return v < p.vectors ? vf_load(p.rows + (k * p.vectors + v) * VEC_BYTES) : (vf){0};
}

/* Each column's mean size, over TYPICAL. `factors` may be NULL. */
KERNEL_INLINE void measure_columns(part p, const float *factors, vf sizes[PANEL_VECTORS]) {
  UNROLLED for (size_t v = 0; v < PANEL_VECTORS; v++) sizes[v] = (vf){0};
  for (size_t k = 0; k < p.k_words; k++) {
    vf scale = factors ? inverse_power(vf_abs(vf_splat(factors[k]))) : vf_splat(1);
    UNROLLED for (size_t v = 0; v < PANEL_VECTORS; v++) sizes[v] +=
        vf_abs(weights_at(p, k, v)) * scale;
  }
  UNROLLED for (size_t v = 0; v < PANEL_VECTORS; v++) sizes[v] *= 1 / TYPICAL / (float)p.k_words;
}

static inline void weigh_inputs(const char *rows, size_t columns, size_t k_words, float *factors) {
  part p = {rows, divide_up(columns, LANES), k_words};
  vf sizes[PANEL_VECTORS], largest = {0};
  measure_columns(p, NULL, sizes);
  UNROLLED for (size_t v = 0; v < PANEL_VECTORS; v++) sizes[v] =
      inverse_power(nearest_power(sizes[v]));
  for (size_t k = 0; k < k_words; k++) {
    vf sum = {0};
    UNROLLED for (size_t v = 0; v < PANEL_VECTORS; v++) sum +=
        vf_abs(weights_at(p, k, v)) * sizes[v];
    sum = nearest_power(vf_total(sum));
    largest = vf_above(largest, sum);
    factors[k] = sum[0];
  }
  /* Scattered signs keep the products of neighbouring inputs, often all positive, from piling up.
   */
  float scale = inverse_power(largest)[0];
  for (uint32_t k = 0; k < k_words; k++)
    factors[k] = MAX(factors[k] * scale, LEAST_INPUT_FACTOR) * (k * k * 0x9e3779b9U >> 31 ? -1 : 1);
}

/* ---- Pixels ---- */

/* The next pixel of a block. */
typedef struct pixel_walk {
  ptrdiff_t input, output;
  size_t x;
} pixel_walk;

KERNEL_INLINE pixel_walk walk_from(const gemm_call *g, size_t pixel) {
  ptrdiff_t y = (ptrdiff_t)(pixel / g->width), x = (ptrdiff_t)(pixel % g->width);
  return (pixel_walk){y * g->input.line + x * g->input.pixel,
                      y * g->output.line + x * g->output.pixel, (size_t)x};
}

KERNEL_INLINE scaled_pixel take_pixel(const gemm_call *g, pixel_walk *w) {
  scaled_pixel pixel = {.input = w->input, .output = w->output, .factor = 1};
  w->input += g->input.pixel;
  w->output += g->output.pixel;
  if (++w->x < g->width) return pixel;
  w->input += g->input.line - (ptrdiff_t)w->x * g->input.pixel;
  w->output += g->output.line - (ptrdiff_t)w->x * g->output.pixel;
  w->x = 0;
  return pixel;
}

/* A stretch of a block's part of K that lies in one run of the input. */
typedef struct stretch_of_k {
  const char *input; /* for a pixel at the call's first */
  const ptrdiff_t *run;
  size_t done, count; /* of the part's words; the count is 0 past the last */
} stretch_of_k;

KERNEL_INLINE stretch_of_k first_stretch(const gemm_call *g, const scaled_block *b) {
  const ptrdiff_t *run = g->offsets + b->first_k / g->k_words;
  size_t skipped = b->first_k % g->k_words;
  return (stretch_of_k){g->input.data + *run + 4 * skipped, run, 0,
                        MIN(g->k_words - skipped, b->k_words)};
}

KERNEL_INLINE stretch_of_k next_stretch(const gemm_call *g, const scaled_block *b, stretch_of_k s) {
  size_t done = s.done + s.count, count = MIN(g->k_words, b->k_words - done);
  return (stretch_of_k){count ? g->input.data + s.run[1] : NULL, s.run + 1, done, count};
}

/* `is_whole` says, as a constant, that the first is all of the part. */
#define EACH_STRETCH(s, g, b, first, is_whole)                                                     \
  for (stretch_of_k s = (first); (s).count;                                                        \
       (s) = (is_whole) ? (stretch_of_k){0} : next_stretch(g, b, s))

/* ---- Tiles ---- */

#define MOST_TILE_ROWS 6
typedef vf tile_sums[MOST_TILE_ROWS][PANEL_VECTORS];

/* Stores some pixels' sums, which have their pixels' factors already. The columns' may be NULL. */
KERNEL_INLINE void finish_sums(size_t rows, size_t vectors, const gemm_call *g,
                               const scaled_pixel *pixels, const float *column_factors,
                               tile_sums sums) {
  size_t last = vectors - 1, left = g->n - last * LANES;
  const char *addend = g->addend;
  char *output = g->output.data;
  vf low = vf_splat(g->epilogue->range.min), high = vf_splat(g->epilogue->range.max);
  vf factors[PANEL_VECTORS], biases[PANEL_VECTORS];
  UNROLLED for (size_t v = 0; v < vectors; v++) {
    factors[v] = column_factors ? vf_load(column_factors + v * LANES) : vf_splat(1);
    biases[v] = g->header ? vf_load(g->header + v * VEC_BYTES) : (vf){0};
  }
  UNROLLED for (size_t r = 0; r < rows; r++) {
    ptrdiff_t at = pixels[r].output;
    vf *row = sums[r];
    UNROLLED for (size_t v = 0; v < vectors; v++) row[v] = vf_fma(row[v], factors[v], biases[v]);
    if (addend) {
      UNROLLED for (size_t v = 0; v < vectors; v++) row[v] +=
          vf_load_n(addend + at + v * VEC_BYTES, v < last ? LANES : left);
    }
    UNROLLED for (size_t v = 0; v < last; v++)
        vf_store(output + at + v * VEC_BYTES, vf_clamp(row[v], low, high));
    vf_store_n(output + at + last * VEC_BYTES, vf_clamp(row[last], low, high), left);
  }
}

/* Calls `function` with the panel's count of vectors as a constant. */
#define WITH_VECTORS(columns, function, ...)                                                       \
  ((columns) > (PANEL_VECTORS - 1) * LANES ? function(PANEL_VECTORS, __VA_ARGS__)                  \
   : (columns) <= LANES                    ? function(1, __VA_ARGS__)                              \
   : (columns) <= 2 * LANES                ? function(2, __VA_ARGS__)                              \
                                           : function(PANEL_VECTORS - 1, __VA_ARGS__))
