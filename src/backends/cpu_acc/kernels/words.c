/* A GEMM in float64, on operands that it widens first. */
#include "backends/cpu_acc/kernels/words.h"

#include "backends/cpu_acc/simd/vec.h"

#define TILE_M ((size_t)(VEC_REGISTERS > 16 ? 6 : 3))
#define TILE_VECTORS ((size_t)4)
#define DOUBLE_LANES (LANES / 2)
#define TILE_N (TILE_VECTORS * DOUBLE_LANES)
/* Adding this to a double below 2^51 rounds it, and leaves the integer in the sum's low bits. */
#define DOUBLE_SHIFT 0x1.8p52

/* Fused or not, the result is exact. */
KERNEL_INLINE vd vd_fma(vd a, vd b, vd c) {
#if defined(KERNEL_AVX512) || defined(KERNEL_AVX2)
  return X86(fmadd_pd)(a, b, c);
#elif defined(KERNEL_NEON)
  return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

KERNEL_INLINE vd vd_select(vl mask, vd a, vd b) { return (vd)((mask & (vl)a) | (~mask & (vl)b)); }

/* Element k of row r goes to to[r * row_step + k * k_step]. Rows past the last are zeros. */
KERNEL_INLINE void widen(const word_rows *x, size_t first, size_t rows, size_t depth, double *to,
                         size_t row_step, size_t k_step) {
  size_t real = MIN(rows, x->count - first);
  const int16_t *from = x->data + first * x->row_stride;
  if (real < rows) memset(to, 0, rows * depth * sizeof *to);
  bool along_k = x->k_stride == 1 && k_step == 1, along_rows = x->row_stride == 1 && row_step == 1;
  size_t lines = along_rows ? depth : real, length = along_rows ? real : depth;
  for (size_t line = 0; line < lines; line++) {
    const int16_t *in = from + line * (along_rows ? x->k_stride : x->row_stride);
    double *out = to + line * (along_rows ? k_step : row_step);
    size_t i = 0;
    for (; (along_k || along_rows) && i + LANES <= length; i += LANES) {
      vd_wide wide = WIDENED(vi_load_s16(in + i) - x->zero_point);
      memcpy(out + i, &wide, sizeof wide);
    }
    for (; i < length; i++)
      out[along_rows ? i : i * k_step] = in[along_rows ? i : i * x->k_stride] - x->zero_point;
  }
}

static void multiply_tile(const word_call *c, const double *rows, const double *panel, size_t row,
                          size_t column) {
  vd sums[TILE_M][TILE_VECTORS] = {0};
  for (size_t k = 0; k < c->k; k++, panel += TILE_N) {
    UNROLLED for (size_t r = 0; r < TILE_M; r++) {
      vd x = rows[r * c->k + k] - (vd){0};
      UNROLLED for (size_t v = 0; v < TILE_VECTORS; v++) sums[r][v] =
          vd_fma(x, (vd)vb_load(panel + v * DOUBLE_LANES), sums[r][v]);
    }
  }
  vd low = (double)(c->range.min - c->zero_point) - (vd){0};
  vd high = (double)(c->range.max - c->zero_point) - (vd){0};
  int16_t words[TILE_M][TILE_N];
  UNROLLED for (size_t r = 0; r < TILE_M; r++) {
    UNROLLED for (size_t v = 0; v < TILE_VECTORS; v++) {
      typedef int16_t narrowed __attribute__((vector_size(VEC_BYTES / 4)));
      vd steps = sums[r][v] * (double)c->factor;
      steps = vd_select((vl)(steps < low), low, vd_select((vl)(steps > high), high, steps));
      narrowed stored =
          __builtin_convertvector((vl)(steps + DOUBLE_SHIFT) + c->zero_point, narrowed);
      memcpy(&words[r][v * DOUBLE_LANES], &stored, sizeof stored);
    }
  }
  size_t count = c->b.count - column;
  for (size_t r = 0; r < MIN(TILE_M, c->a.count - row); r++) {
    int16_t *y = c->output + (row + r) * c->b.count + column;
    if (count >= TILE_N) memcpy(y, words[r], sizeof words[r]);
    else memcpy(y, words[r], count * sizeof *y);
  }
}

static void multiply(const word_call *c) {
  double *rows = c->work, *panels = rows + TILE_M * c->k;
  for (size_t column = 0; column < c->b.count; column += TILE_N)
    widen(&c->b, column, TILE_N, c->k, panels + column * c->k, 1, TILE_N);
  for (size_t row = 0; row < c->a.count; row += TILE_M) {
    widen(&c->a, row, TILE_M, c->k, rows, c->k, 1);
    for (size_t column = 0; column < c->b.count; column += TILE_N)
      multiply_tile(c, rows, panels + column * c->k, row, column);
  }
}

const word_kernels PER_ISA(word_kernels) = {TILE_M, TILE_N, multiply};
