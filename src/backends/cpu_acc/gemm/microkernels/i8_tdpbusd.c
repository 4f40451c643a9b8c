/* Bytes by AMX's tdpbusd, which reads VNNI's panels as they are. The input is packed into rows. */
#include "backends/cpu_acc/gemm/microkernels/stored_sums.h"
#include "backends/cpu_acc/simd/amx.h"

/* A panel's sums stay in the first cache. */
#define MOST_BATCH_M (3 * AMX_SQUARE)
#define SUMS_SIZE (MOST_BATCH_M * PANEL_N * 4)

extern const gemm_microkernel i8_vnni_avx512;

static size_t row_stride(size_t words) { return round_up(4 * words, CACHE_LINE) | CACHE_LINE; }

static size_t work_size(const gemm_problem *p) {
  return SUMS_SIZE +
         MIN(round_up(p->m, AMX_SQUARE), MOST_BATCH_M) * row_stride(p->runs * p->k_words);
}

static void pack_row(const gemm_call *g, const char *pixel, char *row) {
  size_t size = 4 * g->k_words, whole = size / VEC_BYTES * VEC_BYTES;
  for (size_t run = 0; run < g->runs; run++) {
    const char *from = pixel + g->offsets[run];
    char *to = row + run * size;
    for (size_t at = 0; at < whole; at += VEC_BYTES) vb_store(to + at, vb_load(from + at));
    if (whole < size) vb_store_n(to + whole, vb_load_n(from + whole, size - whole), size - whole);
  }
  amx_finish_row(row, g->runs * g->k_words);
}

static void multiply(const gemm_call *g) {
  size_t words = g->runs * g->k_words, stride = row_stride(words);
  if (words < AMX_ROWS) {
    i8_vnni_avx512.multiply(g);
    return;
  }
  char *sums = g->work, *input = sums + SUMS_SIZE;
  batch b;
  amx_start();
  for (size_t first = 0; first < g->m; first += b.count) {
    locate_rows(g, first, MIN(g->m - first, MOST_BATCH_M), &b);
    /* The last row is repeated to fill a tile, as the epilogues expect. */
    for (size_t r = 0; r < round_up(b.count, 4); r++)
      pack_row(g, g->input.data + b.inputs[r], input + r * stride);
    for (size_t column = 0; column < g->n; column += PANEL_N) {
      gemm_call panel = gemm_panel_at(g, column, PANEL_N);
      amx_multiply(false, &(amx_call){.input = input,
                                      .panel = g->panels + 4 * column * words,
                                      .sums = sums,
                                      .input_stride = stride,
                                      .m = b.count,
                                      .vectors = divide_up(panel.n, LANES),
                                      .k_words = words});
      finish_stored_sums(GEMM_I8, panel, &b, sums, MOST_BATCH_M);
    }
  }
  amx_end();
}

/* The costs are estimates. A product of two tiles takes 16 cycles, an eighth of VNNI's time, and as
 * long again is allowed for loading them from the second cache. */
MICROKERNEL(
    i8_tdpbusd, .type = GEMM_I8, .tile = {AMX_SQUARE, PANEL_N, AMX_ROWS}, .unsigned_input = true,
    .cost = {0.25, 8}, .multiply = multiply, .work_size = work_size,
    .unit = {
        .partner = &i8_vnni_avx512, .mark = ".amx", .sharers = 1, .packing = 0.5, .call = 800});
