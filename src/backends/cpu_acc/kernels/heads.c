/* Attention's products for a few queries, and rotation. */
#include "backends/cpu_acc/kernels/heads.h"

#include "backends/cpu_acc/kernels/vec_fold.h"

KERNEL_INLINE size_t element_size(bool halves) { return halves ? 2 : sizeof(float); }

/* `n` elements from element `at` on, and then zeros. */
KERNEL_INLINE vf load_some(const void *line, ptrdiff_t at, size_t n, bool halves) {
  const char *x = (const char *)line + at * (ptrdiff_t)element_size(halves);
  if (n == LANES) return halves ? vf_load_f16(x) : vf_load(x);
  vb few = load_few(x, n * element_size(halves));
  return halves ? vf_load_f16(&few) : (vf)few;
}

/* ---- Dot ---- */

#define DOT_ROWS ((size_t)(VEC_REGISTERS > 16 ? 4 : 3))
#define DOT_SUMS ((size_t)16)

/* A tile takes enough lines for its sums to fill a vector. */
KERNEL_INLINE size_t dot_lines(size_t rows) { return rows > 2 ? 4 : MAX(LANES / rows, 4); }

KERNEL_INLINE void add_products(vf *sums, float_block in, size_t rows, const char *line,
                                matrix_lines m, size_t count, size_t at, size_t n) {
  vf factors[DOT_ROWS];
  UNROLLED for (size_t r = 0; r < rows; r++) factors[r] =
      load_some(in.data + r * in.stride, (ptrdiff_t)at, n, false);
  UNROLLED for (size_t i = 0; i < dot_lines(rows); i++, line += m.stride) {
    if (i >= count) continue;
    vf x = vf_pin(load_some(line, (ptrdiff_t)at, n, m.has_halves));
    UNROLLED for (size_t r = 0; r < rows; r++) sums[r * dot_lines(rows) + i] =
        vf_fma(factors[r], x, sums[r * dot_lines(rows) + i]);
  }
}

KERNEL_INLINE void dot_tile(float_block in, size_t rows, const char *line, matrix_lines m,
                            size_t count, float *y, size_t stride) {
  vf sums[DOT_SUMS] = {0};
  size_t at = 0, width = dot_lines(rows), together = CACHE_LINE / element_size(m.has_halves);
  for (; at + together <= in.columns; at += together) {
    UNROLLED for (size_t i = 0; i < width; i++)
        __builtin_prefetch(line + i * m.stride + at * element_size(m.has_halves) + m.ahead, 0, 2);
    UNROLLED for (size_t i = 0; i < together; i += LANES)
        add_products(sums, in, rows, line, m, count, at + i, LANES);
  }
  for (; at < in.columns; at += LANES)
    add_products(sums, in, rows, line, m, count, at, MIN(in.columns - at, LANES));
  float totals[DOT_SUMS];
  UNROLLED for (size_t i = 0; i < rows * width; i += LANES)
      vf_store(totals + i, vf_totals(sums + i, LANES));
  UNROLLED for (size_t r = 0; r < rows; r++)
      memcpy(y + r * stride, totals + r * width, count * sizeof *y);
}

KERNEL_INLINE void dot_rows(float_block in, size_t rows, matrix_lines m, float_block out) {
  size_t column = 0, width = dot_lines(rows);
  for (; column + width <= out.columns; column += width)
    dot_tile(in, rows, m.data + column * m.stride, m, width, out.data + column, out.stride);
  if (column < out.columns)
    dot_tile(in, rows, m.data + column * m.stride, m, out.columns % width, out.data + column,
             out.stride);
}

/* ---- Mix ---- */

#define MIX_ROWS ((size_t)(VEC_REGISTERS > 16 ? 4 : 3))
#define MIX_VECTORS 4

/* Fills `rows` rows of the output with `vectors` vectors of `n` lanes. The last one starts at
 * `last`, and may overlap the one before. */
KERNEL_INLINE void mix_tile(float_block in, matrix_lines m, float_block out, size_t rows,
                            size_t vectors, size_t n, ptrdiff_t last) {
  vf sums[MIX_ROWS][MIX_VECTORS] = {0};
  ptrdiff_t starts[MIX_VECTORS];
  UNROLLED for (size_t v = 0; v < vectors; v++) starts[v] =
      v + 1 < vectors ? (ptrdiff_t)(v * LANES) : last;
  const char *line = m.data;
  for (size_t step = 0; step < in.columns; step++, line += m.stride) {
    UNROLLED for (size_t v = 0; v < vectors; v++) {
      size_t offset = v * LANES * element_size(m.has_halves);
      if (offset % CACHE_LINE == 0) __builtin_prefetch(line + offset + m.ahead, 0, 2);
      vf values = vf_pin(load_some(line, starts[v], n, m.has_halves));
      UNROLLED for (size_t r = 0; r < MIX_ROWS; r++) {
        if (r < rows)
          sums[r][v] = vf_fma(vf_splat(in.data[r * in.stride + step]), values, sums[r][v]);
      }
    }
  }
  UNROLLED for (size_t r = 0; r < MIX_ROWS; r++) {
    UNROLLED for (size_t v = 0; v < vectors; v++) {
      if (r < rows) vf_store_part(out.data + r * out.stride + starts[v], sums[r][v], n);
    }
  }
}

KERNEL_INLINE void mix_rows(float_block in, size_t rows, matrix_lines m, float_block out) {
  if (out.columns < LANES) {
    mix_tile(in, m, out, rows, 1, out.columns, 0);
    return;
  }
  for (size_t left = out.columns, width; left; left -= width, out.data += width) {
    width = MIN(left, MIX_VECTORS * LANES);
    UNROLLED for (size_t vectors = 1; vectors <= MIX_VECTORS; vectors++) {
      if (vectors == divide_up(width, LANES))
        mix_tile(in, m, out, rows, vectors, LANES, (ptrdiff_t)width - (ptrdiff_t)LANES);
    }
    m.data += width * element_size(m.has_halves);
  }
}

/* ---- Both ---- */

KERNEL_INLINE void multiply(bool mixes, bool halves, float_block in, matrix_lines m,
                            float_block out) {
  const size_t most = (const size_t[]){DOT_ROWS, MIX_ROWS}[mixes];
  m.has_halves = halves;
  for (size_t left = in.rows, rows; left; left -= rows) {
    rows = divide_up(left, divide_up(left, most));
    UNROLLED for (size_t known = 1; known <= most; known++) {
      if (rows == known && mixes) mix_rows(in, known, m, out);
      if (rows == known && !mixes) dot_rows(in, known, m, out);
    }
    in.data += rows * in.stride;
    out.data += rows * out.stride;
  }
}

static void dot(const float_block *input, const matrix_lines *matrix, const float_block *output) {
  if (matrix->has_halves) multiply(false, true, *input, *matrix, *output);
  else multiply(false, false, *input, *matrix, *output);
}

static void mix(const float_block *input, const matrix_lines *matrix, const float_block *output) {
  if (matrix->has_halves) multiply(true, true, *input, *matrix, *output);
  else multiply(true, false, *input, *matrix, *output);
}

/* ---- Rotation ---- */

static void turn(const float *from, size_t depth, const turning *by, float scale, float *to) {
  size_t pairs = by->pairs, i = 0;
  for (; !by->interleaved && i + LANES <= pairs; i += LANES) {
    vf real = vf_load(from + i), imaginary = vf_load(from + pairs + i);
    vf cosine = vf_load(by->cosines + i), sine = vf_load(by->sines + i);
    vf_store(to + i, (real * cosine - imaginary * sine) * scale);
    vf_store(to + pairs + i, (real * sine + imaginary * cosine) * scale);
  }
  for (; i < pairs; i++) {
    size_t real = by->interleaved ? 2 * i : i, imaginary = real + (by->interleaved ? 1 : pairs);
    to[real] = (from[real] * by->cosines[i] - from[imaginary] * by->sines[i]) * scale;
    to[imaginary] = (from[real] * by->sines[i] + from[imaginary] * by->cosines[i]) * scale;
  }
  for (i = 2 * pairs; i + LANES <= depth; i += LANES) vf_store(to + i, vf_load(from + i) * scale);
  for (; i < depth; i++) to[i] = from[i] * scale;
}

const head_kernels PER_ISA(head_kernels) = {dot, mix, turn};
