/* Neon's inner loops for matrix products.
 *
 * Neon multiplies by any lane of a register, so one load of a pixel serves LANES steps. A full tile
 * then leaves two registers for weights. The multiplies are volatile assembly, which stays in the
 * order written: given intrinsics, GCC splits the inputs into scalars and spills sums. */
#pragma once

#include "backends/cpu_acc/kernels/dot/tile.h"

/* `sum` += `w` times a lane of `x`. The lane must be a literal even where nothing is inlined. */
#define BY_LANE(instruction, x_register, lane)                                                     \
  __asm__ volatile(instruction "[%3]" : "+w"(sum) : "w"(w), x_register(x), "i"(lane))
#define BY_WORD(instruction, x_register, first, stride)                                            \
  switch (word) {                                                                                  \
  case 0: BY_LANE(instruction, x_register, first); break;                                          \
  case 1: BY_LANE(instruction, x_register, (first) + (stride)); break;                             \
  case 2: BY_LANE(instruction, x_register, (first) + 2 * (stride)); break;                         \
  default: BY_LANE(instruction, x_register, (first) + 3 * (stride)); break;                        \
  }

KERNEL_INLINE vf fma_by_word(vf sum, vi w, vi x, size_t word) {
  BY_WORD("fmla %0.4s, %1.4s, %2.s", "w", 0, 1)
  return sum;
}

/* The halves of dot_pairs, which are apart so that the second need not wait for the first. */
KERNEL_INLINE vi firsts_by_word(vi sum, vi w, vi x, size_t word) {
  BY_WORD("smlal %0.4s, %1.4h, %2.h", "x", 0, 2)
  return sum;
}

KERNEL_INLINE vi seconds_by_word(vi sum, vi w, vi x, size_t word) {
  BY_WORD("smlal2 %0.4s, %1.8h, %2.h", "x", 1, 2)
  return sum;
}

#if defined(KERNEL_DOT)
KERNEL_INLINE vi quads_by_word(vi sum, vi w, vi x, size_t word) {
  BY_WORD("sdot %0.4s, %1.16b, %2.4b", "w", 0, 1)
  return sum;
}
#endif

/* One word, two or LANES. The other lanes are 0. */
KERNEL_INLINE vi load_words(const char *p, size_t count) {
  if (count == LANES) return vi_load(p);
  if (count == 2) return (vi)vcombine_u8(vld1_u8((const uint8_t *)p), vdup_n_u8(0));
  vi x;
  __asm__("ldr %s0, %1" : "=w"(x) : "m"(*(const float *)p));
  return x;
}

KERNEL_INLINE void multiply_vector(tile t, size_t v, vi w, const vi *x, size_t word,
                                   tile_sums *sums) {
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    vi *sum = &sums->integer[r][v];
    if (t.format == WORD_FLOAT) sums->real[r][v] = fma_by_word(sums->real[r][v], w, x[r], word);
    if (t.format == WORD_PAIR) *sum = firsts_by_word(*sum, w, x[r], word);
#if defined(KERNEL_DOT)
    if (t.format == WORD_QUAD) *sum = quads_by_word(*sum, w, x[r], word);
#endif
  }
  if (t.format != WORD_PAIR) return;
  UNROLLED for (size_t r = 0; r < t.rows; r++) sums->integer[r][v] =
      seconds_by_word(sums->integer[r][v], w, x[r], word);
}

/* Each vector of weights is loaded while the one before is in use, for the sake of in-order cores.
 */
KERNEL_INLINE void multiply_lanes(tile t, size_t steps, const ptrdiff_t *inputs, const char *words,
                                  const char *weights, tile_sums *sums) {
  vi x[MOST_ROWS], next = vi_load(weights);
  UNROLLED for (size_t r = 0; r < t.rows; r++) x[r] = load_words(words + inputs[r], steps);
  UNROLLED for (size_t i = 0; i < steps * t.vectors; i++) {
    vi w = next;
    if (i + 1 < steps * t.vectors) next = vi_load(weights + (i + 1) * VEC_BYTES);
    multiply_vector(t, i % t.vectors, w, x, i / t.vectors, sums);
  }
}

#if defined(KERNEL_I8MM)
/* smmla takes two steps of two rows and two columns, and keeps their sums as a square in one
 * vector. Runs shorter than this do not pay for rearranging the sums. */
#define FEWEST_SQUARE_STEPS 12

KERNEL_INLINE vi first_halves(vi a, vi b) { return (vi)vzip1q_s64((int64x2_t)a, (int64x2_t)b); }
KERNEL_INLINE vi second_halves(vi a, vi b) { return (vi)vzip2q_s64((int64x2_t)a, (int64x2_t)b); }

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
      vi upper = sums->integer[r][v], lower = sums->integer[r + 1][v];
      sums->integer[r][v] = first_halves(upper, lower);
      sums->integer[r + 1][v] = second_halves(upper, lower);
    }
  }
}

/* Takes two steps, or one with zeros for the second's input. */
KERNEL_INLINE void multiply_squares(tile t, size_t steps, const ptrdiff_t *inputs,
                                    const char *words, const char *weights, tile_sums *sums) {
  const char *later = weights + (steps - 1) * t.vectors * VEC_BYTES;
  vi rows[MOST_ROWS], x[MOST_ROWS / 2];
  UNROLLED for (size_t r = 0; r < t.rows; r++) rows[r] = load_words(words + inputs[r], steps);
  vi first = vi_load(weights), second = first;
  UNROLLED for (size_t r = 0; r < t.rows; r += 2) {
    x[r / 2] = join_rows(rows[r], rows[r + 1]);
    if (r == 0) second = vi_load(later); /* no register was free before */
  }
  UNROLLED for (size_t v = 0; v < t.vectors; v++) {
    vi left, right;
    __asm__ volatile("zip1 %0.4s, %2.4s, %3.4s\n\tzip2 %1.4s, %2.4s, %3.4s"
                     : "=&w"(left), "=w"(right)
                     : "w"(first), "w"(second));
    if (v + 1 < t.vectors) {
      first = vi_load(weights + (v + 1) * VEC_BYTES);
      second = vi_load(later + (v + 1) * VEC_BYTES);
    }
    UNROLLED for (size_t r = 0; r < t.rows; r++) sums->integer[r][v] =
        add_square(sums->integer[r][v], x[r / 2], r % 2 ? right : left);
  }
}

KERNEL_INLINE bool takes_squares(tile t) { return t.format == WORD_QUAD && t.rows % 2 == 0; }
#endif

KERNEL_INLINE void multiply_steps(tile t, size_t steps, const ptrdiff_t *inputs, const char *words,
                                  const char *weights, tile_sums *sums) {
#if defined(KERNEL_I8MM)
  if (takes_squares(t)) {
    multiply_squares(t, steps, inputs, words, weights, sums);
    return;
  }
#endif
  multiply_lanes(t, steps, inputs, words, weights, sums);
}

/* Takes each run `stride` steps at a time and the rest singly, so it reads nothing past the run. */
KERNEL_INLINE void multiply_runs(tile t, const gemm_call *g, const ptrdiff_t *inputs,
                                 const char *weights, tile_sums *sums) {
  size_t stride = LANES, row_size = t.vectors * VEC_BYTES;
#if defined(KERNEL_I8MM)
  if (takes_squares(t)) {
    stride = 2;
    swap_squares(t, sums);
  }
#endif
  const ptrdiff_t *offset = g->offsets;
  do {
    const char *word = g->input.data + *offset, *end = word + 4 * g->steps;
    for (const char *whole = end - g->steps % stride * 4; word != whole;
         word += 4 * stride, weights += stride * row_size)
      multiply_steps(t, stride, inputs, word, weights, sums);
    for (; word != end; word += 4, weights += row_size)
      multiply_steps(t, 1, inputs, word, weights, sums);
  } while (++offset != g->offsets + g->runs);
#if defined(KERNEL_I8MM)
  if (takes_squares(t)) swap_squares(t, sums);
#endif
}
