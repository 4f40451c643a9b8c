/* The steps of smmla, which takes two steps of two rows and two columns, and keeps their sums as a
 * square in one vector. */
#pragma once

#include "backends/cpu_acc/kernels/dot/lanes_neon.h"

/* Shorter runs do not pay for rearranging the sums, and keep to sdot and its layout. */
#define FEWEST_SQUARE_STEPS 6

/* Puts each column's words of two steps side by side. A run's odd step stays as it is. */
static void arrange_squares(char *panel, size_t row_size, size_t runs, size_t steps) {
  if (steps < FEWEST_SQUARE_STEPS) return;
  for (; runs; runs--, panel += steps % 2 * row_size) {
    for (size_t pair = 0; pair < steps / 2; pair++, panel += 2 * row_size) {
      char rows[2 * PANEL_VECTORS * VEC_BYTES];
      memcpy(rows, panel, 2 * row_size);
      for (size_t at = 0; at < row_size; at += VEC_BYTES) {
        vi first = vi_load(rows + at), second = vi_load(rows + row_size + at);
        vi_store(panel + 2 * at, vzip1q_s32(first, second));
        vi_store(panel + 2 * at + VEC_BYTES, vzip2q_s32(first, second));
      }
    }
  }
}

/* The clobbers keep loads ahead of these, where they are written. */
KERNEL_INLINE vi join_rows(vi upper, vi lower) {
  __asm__ volatile("zip1 %0.2d, %0.2d, %1.2d" : "+w"(upper) : "w"(lower) : "memory");
  return upper;
}

KERNEL_INLINE vi add_square(vi sum, vi x, vi w) {
  __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(w) : "memory");
  return sum;
}

/* Turns each two rows of sums into two squares, or back. */
KERNEL_INLINE void swap_squares(tile t, tile_sums *sums) {
  UNROLLED for (size_t r = 0; r < t.rows; r += 2) {
    UNROLLED for (size_t v = 0; v < t.vectors; v++) {
      int64x2_t upper = (int64x2_t)sums->integer[r][v], lower = (int64x2_t)sums->integer[r + 1][v];
      sums->integer[r][v] = (vi)vzip1q_s64(upper, lower);
      sums->integer[r + 1][v] = (vi)vzip2q_s64(upper, lower);
    }
  }
}

/* The weights for one vector of columns: two columns on the left, and two on the right. */
typedef struct square_weights {
  vi left, right;
} square_weights;

KERNEL_INLINE square_weights load_squares(const char *weights, size_t steps, size_t v) {
  vi first = vi_load(weights + steps * v * VEC_BYTES);
  if (steps == 1) return (square_weights){vzip1q_s32(first, first), vzip2q_s32(first, first)};
  return (square_weights){first, vi_load(weights + (2 * v + 1) * VEC_BYTES)};
}

/* Takes two steps, or one with zeros for the second's input. */
KERNEL_INLINE void multiply_squares(tile t, size_t steps, const ptrdiff_t *inputs,
                                    const char *words, const char **weights, tile_sums *sums) {
  vi rows[MOST_ROWS], x[MOST_ROWS / 2];
  UNROLLED for (size_t r = 0; r < t.rows; r++) rows[r] = load_words(words, inputs[r], steps);
  square_weights next = load_squares(*weights, steps, 0);
  UNROLLED for (size_t r = 0; r < t.rows; r += 2) x[r / 2] = join_rows(rows[r], rows[r + 1]);
  UNROLLED for (size_t v = 0; v < t.vectors; v++) {
    square_weights w = next;
    if (v + 1 < t.vectors) next = load_squares(*weights, steps, v + 1);
    UNROLLED for (size_t r = 0; r < t.rows; r++) sums->integer[r][v] =
        add_square(sums->integer[r][v], x[r / 2], r % 2 ? w.right : w.left);
  }
  *weights += steps * t.vectors * VEC_BYTES;
}
