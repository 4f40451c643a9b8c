/* Turning columns of weights into the rows of a panel. */
#include "backends/cpu_acc/kernels/dot/dot.h"
#include "backends/cpu_acc/kernels/product.h"

/* The lanes of a and b in turn: those of their first halves, or of their second. */
#define ZIP_TWO(i) (i), (i) + VEC_BYTES / 4, (i) + 1, (i) + 1 + VEC_BYTES / 4
#if VEC_BYTES == 64
#define ZIP_FROM(i) ZIP_TWO(i), ZIP_TWO((i) + 2), ZIP_TWO((i) + 4), ZIP_TWO((i) + 6)
#elif VEC_BYTES == 32
#define ZIP_FROM(i) ZIP_TWO(i), ZIP_TWO((i) + 2)
#else
#define ZIP_FROM(i) ZIP_TWO(i)
#endif

/* Transposes a square of words: each round of zips moves one bit of a position between its halves.
 */
KERNEL_INLINE void transpose_words(vi square[LANES]) {
  UNROLLED for (size_t round = 1; round < LANES; round *= 2) {
    vi zipped[LANES];
    UNROLLED for (size_t i = 0; i < LANES / 2; i++) {
      zipped[2 * i] = __builtin_shufflevector(square[i], square[i + LANES / 2], ZIP_FROM(0));
      zipped[2 * i + 1] =
          __builtin_shufflevector(square[i], square[i + LANES / 2], ZIP_FROM(VEC_BYTES / 8));
    }
    UNROLLED for (size_t i = 0; i < LANES; i++) square[i] = zipped[i];
  }
}

KERNEL_INLINE vi add_word_parts(word_format format, vi total, vi words) {
#if defined(KERNEL_DOT)
  if (format == WORD_QUAD) return dot_quads(total, (vi)vb_splat(1), words);
#endif
  return format == WORD_PAIR ? dot_pairs(total, (vi)vs_splat(1), words) : total;
}

KERNEL_INLINE vi interleave_square(word_format format, grid from, size_t columns, size_t words,
                                   grid to, vi total) {
  vi square[LANES];
  UNROLLED for (size_t i = 0; i < LANES; i++) square[i] =
      i < columns ? (vi)vb_load_n(from.data + (ptrdiff_t)i * from.line, 4 * words) : (vi){0};
  transpose_words(square);
  UNROLLED for (size_t i = 0; i < LANES; i++) {
    vi row = format == WORD_PAIR ? pairs_arrange(square[i]) : square[i];
    if (i < words) vi_store(to.data + (ptrdiff_t)i * to.line, row);
    total = add_word_parts(format, total, row);
  }
  return total;
}

static void interleave(word_format format, grid from, size_t columns, size_t words, grid to,
                       int32_t *sums) {
  vi total = {0};
  for (size_t word = 0; word < words;
       word += LANES, from.data += VEC_BYTES, to.data += (ptrdiff_t)LANES * to.line) {
    if (columns == LANES && words - word >= LANES)
      total = interleave_square(format, from, LANES, LANES, to, total);
    else total = interleave_square(format, from, columns, MIN(words - word, LANES), to, total);
  }
  if (!word_is_real(format)) vi_store(sums, total);
}

#if defined(KERNEL_DOT)
static void stack_quads(grid from, size_t columns, size_t depth, grid to, int32_t *sums) {
  for (size_t column = 0; column < columns; column += LANES) {
    vi total = {0};
    for (size_t k = 0; k < depth; k += 4) {
      vu words = {0};
      UNROLLED for (size_t i = 0; i < 4; i++) {
        if (k + i >= depth) continue;
        vb bytes = vb_load_n(from.data + (ptrdiff_t)(k + i) * from.line + column,
                             MIN(columns - column, LANES));
        words |= (vu)vi_load_u8(&bytes) << (8 * i);
      }
      vi_store(to.data + (ptrdiff_t)(k / 4) * to.line + 4 * column, (vi)words);
      total = add_word_parts(WORD_QUAD, total, (vi)words);
    }
    vi_store(sums + column, total);
  }
}
#endif

const panel_kernels PER_ISA(panel_kernels) = {
    .interleave = interleave,
#if defined(KERNEL_DOT)
    .stack_quads = stack_quads,
#endif
};
