/* Products of float inputs and weights in blocks. */
#include "backends/cpu_acc/kernels/dot/block_panels.h"
#include "backends/cpu_acc/kernels/vec_fold.h"
#include "backends/cpu_acc/simd/vec_shuffle.h"

#define EXACT_M ((size_t)(VEC_REGISTERS > 16 ? 6 : 2))
#define ROW_VECTORS (PANEL_N / LANES)

/* Four neighbouring bytes of each column of vector `v`, whatever the size of a piece. */
KERNEL_INLINE vi load_word(const char *group, size_t word, size_t v) {
  const char *piece = group + word * 4 / PIECE_SIZE * PIECE_SIZE * PANEL_N;
  if (PIECE_SIZE == 4) return vi_load(piece + v * VEC_BYTES);
  if (PIECE_SIZE == 2) return (vi)vb_zip(vb_load(piece), vb_load(piece + VEC_BYTES), 2, v);
  vf left = vf_load(piece + 2 * v * VEC_BYTES), right = vf_load(piece + (2 * v + 1) * VEC_BYTES);
  return (vi)(word % 2 ? vf_odds(left, right) : vf_evens(left, right));
}

KERNEL_INLINE void add_exact_group(size_t m, bool is_narrow, const float *x, size_t stride,
                                   const char *group, const vf *zeros, vf sums[][ROW_VECTORS]) {
  size_t bits = is_narrow ? 4 : 8;
  for (size_t word = 0; word < GROUP_SIZE * bits / 32; word++, x += 4) {
    __builtin_prefetch(group + word * 4 * PANEL_N + PREFETCH_DISTANCE);
    UNROLLED for (size_t v = 0; v < ROW_VECTORS; v++) {
      vu fields =
          (vu)load_word(group, word, v) ^ (is_narrow ? 0x88888888 : WIDE_ZERO * 0x01010101U);
      UNROLLED for (size_t i = 0; i < 32 / bits; i++) {
        vf weight = vf_from_int((vi)(fields << (32 - bits * (i + 1))) >> (32 - bits)) - zeros[v];
        size_t k = is_narrow ? i / 2 + i % 2 * GROUP_SIZE / 2 : i;
        UNROLLED for (size_t r = 0; r < m; r++) sums[r][v] =
            vf_fma(vf_splat(x[r * stride + k]), weight, sums[r][v]);
      }
    }
  }
}

KERNEL_INLINE void multiply_exact_tile(size_t m, bool is_narrow, const block_call *call,
                                       const char *weights, size_t row, size_t column) {
  const block_format f = *call->format;
  const float *x = (const float *)call->inputs + row * f.k;
  size_t scale_size = type_size(f.scale_type);
  vf totals[EXACT_M][ROW_VECTORS] = {0};
  for (size_t k = 0; k < f.k;) {
    const char *scales = weights;
    vf zeros[ROW_VECTORS] = {0}, sums[EXACT_M][ROW_VECTORS] = {0};
    UNROLLED for (size_t v = 0; v < ROW_VECTORS; v++) {
      if (f.has_zeros)
        zeros[v] = vf_from_int(vi_load_s8(scales + PANEL_N * scale_size + v * LANES));
    }
    weights += PANEL_N * block_header_size(&f);
    for (size_t end = k + f.block; k < end;
         k += GROUP_SIZE, weights += PANEL_N * block_group_size(&f))
      add_exact_group(m, is_narrow, x + k, f.k, weights, zeros, sums);
    UNROLLED for (size_t v = 0; v < ROW_VECTORS; v++) {
      vf scale = widen_scales(f.scale_type, scales + v * LANES * scale_size);
      UNROLLED for (size_t r = 0; r < m; r++) totals[r][v] =
          vf_fma(sums[r][v], scale, totals[r][v]);
    }
  }
  UNROLLED for (size_t v = 0; v < ROW_VECTORS; v++) {
    size_t at = column + v * LANES;
    vf bias = call->bias ? vf_load(call->bias + at) : (vf){0};
    UNROLLED for (size_t r = 0; r < m; r++) {
      if (at < call->n)
        vf_store_part(call->output + (row + r) * call->stride + at, totals[r][v] + bias,
                      MIN(call->n - at, LANES));
    }
  }
}

void PER_ISA(multiply_blocks_exactly)(const block_call *call) {
  const char *panel = call->panels;
  bool is_narrow = call->format->is_narrow;
  for (size_t column = 0; column < call->n; column += PANEL_N) {
    for (size_t row = 0, m; row < call->m; row += m) {
      m = call->m - row >= EXACT_M ? EXACT_M : 1;
      if (m > 1 && is_narrow) multiply_exact_tile(EXACT_M, true, call, panel, row, column);
      else if (m > 1) multiply_exact_tile(EXACT_M, false, call, panel, row, column);
      else if (is_narrow) multiply_exact_tile(1, true, call, panel, row, column);
      else multiply_exact_tile(1, false, call, panel, row, column);
    }
    panel += PANEL_N * block_column_size(call->format);
  }
}
