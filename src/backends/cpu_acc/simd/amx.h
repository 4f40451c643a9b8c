/* AMX: eight tile registers of 16 rows by 64 bytes, and their products. */
#pragma once

#include "backends/cpu_acc/simd/vec_lines.h"

#define AMX_ROWS ((size_t)16)
/* Four tiles of sums make a square, from two tiles of each operand. */
#define AMX_SQUARE (2 * AMX_ROWS)

/* Other code on this thread may use the tiles between our calls, so each call sets them up. */
KERNEL_INLINE void amx_start(void) {
  static const struct {
    uint8_t palette, reserved[15];
    uint16_t row_sizes[16];
    uint8_t rows[16];
  } configuration = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  __asm__ volatile("ldtilecfg %0" : : "m"(configuration));
}

/* Spares the operating system saving the tiles, and lets the core sleep deeply. */
KERNEL_INLINE void amx_end(void) { __asm__ volatile("tilerelease"); }

#define AMX_LOAD(tile, from, stride)                                                               \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(from), "r"(stride) : "memory")
#define AMX_STORE(tile, to, stride)                                                                \
  __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"(stride) : "memory")
#define AMX_ADD(is_real, sums, inputs, weights)                                                    \
  do {                                                                                             \
    if (is_real) __asm__ volatile("tdpbf16ps %tmm" #weights ", %tmm" #inputs ", %tmm" #sums);      \
    else __asm__ volatile("tdpbusd %tmm" #weights ", %tmm" #inputs ", %tmm" #sums);                \
  } while (0)

/* Sums for `m` rows, rounded up to squares, of one panel. Its words are pairs of bfloat16 if
 * `is_real`, and else four bytes, unsigned in the input. */
typedef struct amx_call {
  const char *input, *panel;
  char *sums; /* with rows of PANEL_VECTORS */
  size_t input_stride, m, vectors;
  /* K goes in tiles of 16 words. If that leaves a rest, the last tile is the last 16 words, and
   * the input has zeros for those that it repeats. There are at least 16. */
  size_t k_words;
} amx_call;

KERNEL_INLINE void amx_multiply_square(bool is_real, bool is_wide, const amx_call *c, size_t row,
                                       size_t vector) {
  size_t stride = c->input_stride, row_size = c->vectors * VEC_BYTES,
         pitch = PANEL_VECTORS * VEC_BYTES;
  const char *input = c->input + row * stride;
  __asm__ volatile("tilezero %tmm0\n tilezero %tmm1\n tilezero %tmm2\n tilezero %tmm3");
  for (size_t k = 0; k < c->k_words; k += AMX_ROWS, input += VEC_BYTES) {
    const char *weights = c->panel + MIN(k, c->k_words - AMX_ROWS) * row_size + vector * VEC_BYTES;
    AMX_LOAD(4, input, stride);
    AMX_LOAD(6, weights, row_size);
    AMX_ADD(is_real, 0, 4, 6);
    AMX_LOAD(5, input + AMX_ROWS * stride, stride);
    AMX_ADD(is_real, 1, 5, 6);
    if (!is_wide) continue;
    AMX_LOAD(7, weights + VEC_BYTES, row_size);
    AMX_ADD(is_real, 2, 4, 7);
    AMX_ADD(is_real, 3, 5, 7);
  }
  char *sums = c->sums + row * pitch + vector * VEC_BYTES;
  AMX_STORE(0, sums, pitch);
  AMX_STORE(1, sums + AMX_ROWS * pitch, pitch);
  if (!is_wide) return;
  AMX_STORE(2, sums + VEC_BYTES, pitch);
  AMX_STORE(3, sums + AMX_ROWS * pitch + VEC_BYTES, pitch);
}

KERNEL_INLINE void amx_multiply(bool is_real, const amx_call *c) {
  for (size_t row = 0; row < c->m; row += AMX_SQUARE) {
    for (size_t v = 0; v + 1 < c->vectors; v += 2) amx_multiply_square(is_real, true, c, row, v);
    if (c->vectors % 2) amx_multiply_square(is_real, false, c, row, c->vectors - 1);
  }
}

/* Gives a row of `k_words`, with room up to a whole tile, the form that an amx_call takes. */
KERNEL_INLINE void amx_finish_row(char *row, size_t k_words) {
  size_t rest = k_words % AMX_ROWS;
  if (!rest) return;
  vi last = vi_load(row + 4 * (k_words - AMX_ROWS));
  vi_store(row + 4 * (k_words - rest), last & (lane_numbers() >= (int32_t)(AMX_ROWS - rest)));
}
