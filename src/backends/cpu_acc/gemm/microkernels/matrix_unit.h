/* The loops of the microkernels for SME2's matrix unit, which read Neon's panels.
 *
 * The unit is shared by several cores, and slow at ordinary vector work. So it only multiplies: the
 * core packs the input before, and runs Neon's epilogues after. Passing memory between the two is
 * slow, and so is a change of mode, so they take turns on large blocks. */
#pragma once

#include "backends/cpu_acc/gemm/microkernels/outer_products.h"
#include "backends/cpu_acc/gemm/microkernels/stored_sums.h"
#include "backends/cpu_acc/simd/vec_transpose.h"

/* The rows in a panel of packed input, and the largest square's side. */
#define PANEL_M MOST_STREAMING_LANES
#define SQUARE_M (2 * PANEL_M)
/* A batch's packed input should stay in the second-level cache, and a block's sums in the first. */
#define MOST_INPUT_BYTES ((size_t)256 << 10)
#define MOST_SUM_BYTES ((size_t)64 << 10)
#define FEWEST_BATCH_M (2 * SQUARE_M)
#define MOST_BATCH_M (BATCH_M / SQUARE_M * SQUARE_M)
#define MOST_SQUARES 32

static size_t sums_size(size_t m, size_t n) {
  return MIN(round_up(m, SQUARE_M) * round_up(n, PANEL_N) * 4, MOST_SUM_BYTES);
}

static size_t batch_m(size_t words) {
  return CLAMP(MOST_INPUT_BYTES / 4 / words / SQUARE_M * SQUARE_M, FEWEST_BATCH_M, MOST_BATCH_M);
}

static size_t work_size(const gemm_problem *p) {
  size_t words = p->runs * p->k_words;
  return sums_size(p->m, p->n) + MIN(round_up(p->m, SQUARE_M), batch_m(words)) * 4 * words;
}

/* ---- Packing the input: a panel for each PANEL_M rows, with a row for each word of K ---- */

/* Takes up to a vector from each of LANES rows, and fills a last word with zeros. */
KERNEL_INLINE void pack_words(const char *from, const ptrdiff_t *rows, size_t size, char *to) {
  vi square[LANES];
  UNROLLED for (size_t r = 0; r < LANES; r++) square[r] = (vi)vb_load_n(from + rows[r], size);
  transpose_words(square);
  UNROLLED for (size_t i = 0; i < LANES; i++) {
    if (4 * i < size) vi_store(to + i * INPUT_ROW, square[i]);
  }
}

/* It finishes a cache line of each row at once, since rows may all fall in one set of the cache. */
static void pack_run(const char *from, const ptrdiff_t *rows, size_t size, char *to) {
  size_t at = 0;
  for (; at + CACHE_LINE <= size; at += CACHE_LINE) {
    for (size_t r = 0; r < PANEL_M; r += LANES) {
      UNROLLED for (size_t i = 0; i < CACHE_LINE; i += VEC_BYTES)
          pack_words(from + at + i, rows + r, VEC_BYTES, to + (at + i) * PANEL_M + 4 * r);
    }
  }
  for (; at + VEC_BYTES <= size; at += VEC_BYTES)
    for (size_t r = 0; r < PANEL_M; r += LANES)
      pack_words(from + at, rows + r, VEC_BYTES, to + at * PANEL_M + 4 * r);
  for (size_t r = 0; at < size && r < PANEL_M; r += LANES)
    pack_words(from + at, rows + r, size % VEC_BYTES, to + at * PANEL_M + 4 * r);
}

/* The last row is repeated to fill its panel, as the epilogues expect. */
static void pack_input(const gemm_call *g, const batch *b, char *to) {
  size_t size = 4 * g->k_words - (g->odd_runs ? 2 : 0);
  for (size_t first = 0; first < b->count; first += PANEL_M) {
    ptrdiff_t rows[PANEL_M];
    for (size_t r = 0; r < PANEL_M; r++) rows[r] = b->inputs[MIN(first + r, b->count - 1)];
    for (size_t run = 0; run < g->runs; run++, to += g->k_words * INPUT_ROW)
      pack_run(g->input.data + g->offsets[run], rows, size, to);
  }
}

/* ---- Multiplying ---- */

/* Makes panels of sums, with `height` rows each. At an edge, a square's second vector repeats its
 * first. */
KERNEL_INLINE void multiply_block(gemm_type type, const gemm_call *g, const char *input, size_t m,
                                  char *sums, size_t height) {
  size_t lanes = streaming_lanes(), words = g->runs * g->k_words, n = round_up(g->n, REAL_LANES),
         count = 0;
  za_square squares[MOST_SQUARES];
  for (size_t left = 0; left < n; left += 2 * lanes) {
    for (size_t upper = 0; upper < m; upper += 2 * lanes) {
      za_square *s = &squares[count++];
      for (size_t i = 0; i < 2; i++) {
        size_t row = upper + lanes < m ? upper + i * lanes : upper,
               column = left + lanes < n ? left + i * lanes : left, within = column % PANEL_N,
               first = column - within;
        s->inputs[i] = input + 4 * ((row - row % PANEL_M) * words + row % PANEL_M);
        s->weights[i] = g->panels + 4 * first * words + WEIGHT_PITCH * within;
        s->weight_strides[i] = 4 * MIN(n - first, PANEL_N);
        s->weight_sizes[i] = 4 * MIN(n - column, lanes);
        s->sums[i] = sums + 4 * (first * height + within) + upper * PANEL_ROW;
      }
      if (count == MOST_SQUARES || (left + 2 * lanes >= n && upper + 2 * lanes >= m)) {
        multiply_squares(type, squares, count, words, lanes);
        count = 0;
      }
    }
  }
}

KERNEL_INLINE void drive_matrix_unit(const gemm_microkernel *kernel, gemm_type type,
                                     const gemm_call *g) {
  if (za_is_taken()) {
    kernel->unit.partner->multiply(g);
    return;
  }
  size_t words = g->runs * g->k_words;
  char *sums = g->work, *input = sums + sums_size(g->m, g->n);
  batch b;
  for (size_t first = 0; first < g->m; first += b.count) {
    size_t left = g->m - first, share = divide_up(left, divide_up(left, batch_m(words)));
    locate_rows(g, first, MIN(round_up(share, SQUARE_M), left), &b);
    pack_input(g, &b, input);
    size_t height = round_up(b.count, SQUARE_M),
           width = MOST_SUM_BYTES / 4 / height / SQUARE_M * SQUARE_M;
    for (size_t column = 0; column < g->n; column += width) {
      gemm_call block = gemm_panel_at(g, column, width);
      block.panels += 4 * column * words;
      multiply_block(type, &block, input, b.count, sums, height);
      finish_stored_sums(type, block, &b, sums, height);
    }
  }
}

/* The costs are estimates. An outer product of 512 bits makes 256 sums, and is taken to last as
 * long as 8 of Neon's multiplies. Published rates give 4 to 8 for an Apple M4, and 5 to 24 beside
 * Arm's C1 cores. */
#define MATRIX_UNIT_MICROKERNEL(file, operand_type, partner_name)                                  \
  extern const gemm_microkernel PER_ISA(file), partner_name;                                       \
  static void multiply(const gemm_call *g) { drive_matrix_unit(&PER_ISA(file), operand_type, g); } \
  MICROKERNEL(file, .type = (operand_type), .tile = {SQUARE_M, PANEL_N, 1},                        \
              .cost = {0.5 / REAL_SIZE, 32.0 / REAL_SIZE}, .multiply = multiply,                   \
              .work_size = work_size,                                                              \
              .unit = {.partner = &(partner_name),                                                 \
                       .mark = ".sme2",                                                            \
                       .sharers = 4,                                                               \
                       .packing = 1.5,                                                             \
                       .call = 8000})
