/* Turning columns of weights into the rows of a panel. */
#include "backends/cpu_acc/kernels/gemm.h"
#include "backends/cpu_acc/simd/dot.h"
#include "backends/cpu_acc/simd/vec_lines.h"
#include "backends/cpu_acc/simd/vec_transpose.h"

#if defined(KERNEL_MULTIPLIES_BYTES)
/* Adds to each lane its four bytes, which are inputs or weights. */
KERNEL_INLINE vi add_bytes(vi total, vi words, bool are_inputs) {
#if defined(KERNEL_DOT)
  vi ones = (vi)vb_splat(1);
  return are_inputs ? dot_quads(total, words, ones) : dot_quads(total, ones, words);
#elif defined(KERNEL_AVX2)
  vi ones = (vi)vb_splat(1);
  return are_inputs ? dot_small_quads(total, words, ones) : dot_small_quads(total, ones, words);
#else
  (void)are_inputs;
  return vpadalq_s16(total, vpaddlq_s8((int8x16_t)words));
#endif
}
#endif

KERNEL_INLINE vi add_word_parts(gemm_type type, vi total, vi words) {
#if defined(KERNEL_MULTIPLIES_BYTES)
  if (type == GEMM_I8) return add_bytes(total, words, false);
#endif
  return type == GEMM_I16 ? dot_pairs(total, (vi)vs_splat(1), words) : total;
}

KERNEL_INLINE vi interleave_square(gemm_type type, grid from, size_t columns, size_t words, grid to,
                                   vi total) {
  vi square[LANES];
  UNROLLED for (size_t i = 0; i < LANES; i++) square[i] =
      i < columns ? (vi)vb_load_n(from.data + (ptrdiff_t)i * from.line, 4 * words) : (vi){0};
  transpose_words(square);
  UNROLLED for (size_t i = 0; i < LANES; i++) {
    vi row = type == GEMM_I16 ? pairs_arrange(square[i]) : square[i];
    if (i < words) vi_store(to.data + (ptrdiff_t)i * to.line, row);
    total = add_word_parts(type, total, row);
  }
  return total;
}

static void interleave(gemm_type type, grid from, size_t columns, size_t words, grid to,
                       int32_t *sums) {
  vi total = {0};
  for (size_t word = 0; word < words;
       word += LANES, from.data += VEC_BYTES, to.data += (ptrdiff_t)LANES * to.line) {
    if (columns == LANES && words - word >= LANES)
      total = interleave_square(type, from, LANES, LANES, to, total);
    else total = interleave_square(type, from, columns, MIN(words - word, LANES), to, total);
  }
  if (sums) vi_store(sums, total);
}

#if defined(KERNEL_MULTIPLIES_BYTES)
static void stack_bytes(grid from, size_t columns, size_t k, uint8_t flip, grid to, int32_t *sums) {
  for (size_t column = 0; column < columns; column += LANES) {
    vi total = {0};
    for (size_t at = 0; at < k; at += 4) {
      vu words = {0};
      UNROLLED for (size_t i = 0; i < 4; i++) {
        if (at + i >= k) continue;
        vb bytes = flip ^ vb_load_n(from.data + (ptrdiff_t)(at + i) * from.line + column,
                                    MIN(columns - column, LANES));
        words |= (vu)vi_load_u8(&bytes) << (8 * i);
      }
      vi_store(to.data + (ptrdiff_t)(at / 4) * to.line + 4 * column, (vi)words);
      total = add_word_parts(GEMM_I8, total, (vi)words);
    }
    vi_store(sums + column, total);
  }
}

KERNEL_INLINE int32_t sum_row(const gemm_call *g, const char *row, size_t length) {
  size_t whole = (length - 1) / VEC_BYTES * VEC_BYTES;
  vi sums = {0};
  for (size_t run = 0; run < g->runs; run++) {
    const char *input = row + g->offsets[run];
    for (size_t at = 0; at < whole; at += VEC_BYTES)
      sums = add_bytes(sums, vi_load(input + at), true);
    sums = add_bytes(sums, (vi)vb_load_n(input + whole, length - whole), true);
  }
  return vi_total(sums)[0];
}

static void sum_rows(const gemm_call *call, size_t length, int32_t factor, int32_t *terms) {
  const gemm_call g = *call; /* a copy that the stores cannot alias */
  const char *line = g.input.data;
  for (const int32_t *end = terms + g.m; terms < end; line += g.input.line)
    for (ptrdiff_t x = 0; x < (ptrdiff_t)g.width; x++)
      *terms++ =
          (int32_t)((uint32_t)sum_row(&g, line + x * g.input.pixel, length) * (uint32_t)factor);
}
#endif

const panel_kernels PER_ISA(panel_kernels) = {
    .interleave = interleave,
#if defined(KERNEL_MULTIPLIES_BYTES)
    .stack_bytes = stack_bytes,
    .sum_rows = sum_rows,
#endif
};
