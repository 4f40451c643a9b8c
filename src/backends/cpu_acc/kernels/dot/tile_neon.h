/* Neon's loops over the runs of a matrix product. */
#pragma once

#include "backends/cpu_acc/kernels/dot/dot.h"
#include "backends/cpu_acc/kernels/dot/lanes_neon.h"

/* With smmla the file multiplies only quads, and leaves the other formats to plain Neon. */
#if defined(KERNEL_I8MM)
#include "backends/cpu_acc/kernels/dot/squares_neon.h"
#define STEPS_AT_ONCE 2
#define multiply_steps multiply_squares
#else
#define STEPS_AT_ONCE LANES
#define multiply_steps multiply_lanes
#endif

/* Takes the last steps singly, so it reads nothing past the run. */
KERNEL_INLINE void multiply_run(tile t, size_t steps, const ptrdiff_t *inputs, const char *word,
                                const char **weights, tile_sums *sums) {
  const char *end = word + 4 * steps, *whole = end - steps % STEPS_AT_ONCE * 4;
  for (; word != whole; word += 4 * STEPS_AT_ONCE)
    multiply_steps(t, STEPS_AT_ONCE, inputs, word, weights, sums);
  for (; word != end; word += 4) multiply_steps(t, 1, inputs, word, weights, sums);
}

/* ---- Float16 ----
 *
 * Two vectors of a row hold eight columns' first elements and then their second, and each has a
 * vector of float16 sums. A last vector on its own holds both for four columns, and has two
 * vectors of sums, of which half the lanes count. */

static void arrange_halves(char *row, size_t row_size, size_t runs, size_t steps) {
  for (size_t rows = runs * steps; rows; rows--, row += row_size) {
    size_t at = 0;
    for (; at + VEC_BYTES < row_size; at += 2 * VEC_BYTES) {
      vs low = (vs)vb_load(row + at), high = (vs)vb_load(row + at + VEC_BYTES);
      vb_store(row + at, (vb)vuzp1q_s16(low, high));
      vb_store(row + at + VEC_BYTES, (vb)vuzp2q_s16(low, high));
    }
    if (at < row_size) vi_store(row + at, pairs_arrange(vi_load(row + at)));
  }
}

#if defined(KERNEL_FLOAT16)
KERNEL_INLINE void clear_halves(tile t, tile_sums *sums) {
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    UNROLLED for (size_t v = 0; v < t.vectors + t.vectors % 2; v++) sums->integer[r][v] = (vi){0};
  }
}

KERNEL_INLINE void add_halves(tile t, const tile_sums *sums, vf (*from)[PANEL_VECTORS],
                              vf (*to)[PANEL_VECTORS]) {
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    UNROLLED for (size_t v = 0; v < t.vectors; v += 2) {
      vi seconds = sums->integer[r][v + 1];
      if (v + 1 == t.vectors) seconds = vextq_s32(seconds, seconds, 2);
      float16x8_t both;
      __asm__ volatile("fadd %0.8h, %1.8h, %2.8h"
                       : "=w"(both)
                       : "w"(sums->integer[r][v]), "w"(seconds)
                       : "memory");
      to[r][v] = from[r][v] + vcvt_f32_f16(vget_low_f16(both));
      if (v + 1 < t.vectors) to[r][v + 1] = from[r][v + 1] + vcvt_high_f32_f16(both);
    }
  }
}

KERNEL_INLINE void multiply_half_runs(tile t, const gemm_call *g, const ptrdiff_t *inputs,
                                      const char *weights, tile_sums *sums) {
  vf totals[MOST_ROWS][PANEL_VECTORS];
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    UNROLLED for (size_t v = 0; v < t.vectors; v++) totals[r][v] = sums->real[r][v];
  }
  __asm__ volatile("" : : "r"(totals) : "memory"); /* they leave the registers to the halves */
  clear_halves(t, sums);
  size_t taken = 0;
  for (size_t run = 0; run < g->runs; run++) {
    for (size_t at = 0, steps; at < g->steps; at += steps, taken += steps) {
      steps = MIN(g->steps - at, MOST_HALF_STEPS);
      if (taken + steps > MOST_HALF_STEPS) {
        add_halves(t, sums, totals, totals);
        clear_halves(t, sums);
        taken = 0;
      }
      multiply_run(t, steps, inputs, g->input.data + g->offsets[run] + 4 * at, &weights, sums);
    }
  }
  add_halves(t, sums, totals, sums->real);
}
#endif

/* ---- Any format ---- */

KERNEL_INLINE void multiply_runs(tile t, const gemm_call *g, const ptrdiff_t *inputs,
                                 const char *weights, tile_sums *sums) {
#if defined(KERNEL_FLOAT16)
  if (t.format == WORD_HALVES) {
    multiply_half_runs(t, g, inputs, weights, sums);
    return;
  }
#endif
#if defined(KERNEL_I8MM)
  swap_squares(t, sums);
#endif
  const ptrdiff_t *offset = g->offsets;
  do multiply_run(t, g->steps, inputs, g->input.data + *offset, &weights, sums);
  while (++offset != g->offsets + g->runs);
#if defined(KERNEL_I8MM)
  swap_squares(t, sums);
#endif
}
