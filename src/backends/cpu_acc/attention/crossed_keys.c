/* Balancing packed keys, and multiplying queries by them. */
#include "backends/cpu_acc/attention/crossed_keys.h"

#include "backends/cpu_acc/gemm/calls.h"
#include "backends/cpu_acc/kernels/scaled.h"

/* Fewer queries do not repay balancing the keys, nor fewer keys preparing the queries. */
#define FEWEST_LINES 256
#define LEAST_DEPTH 64
#define MOST_DEPTH 512

bool crossing_keys_pays(const cpu_info *cpu, size_t queries, size_t keys, size_t depth) {
  return scaled_kernels_for(cpu, SCALED_CROSSED) && MIN(queries, keys) >= FEWEST_LINES &&
         depth >= LEAST_DEPTH && depth <= MOST_DEPTH;
}

/* The memory holds each panel's terms, the factors, and then the queries' words and their pixels.
 */
static size_t terms_floats(const gemm_microkernel *gemm, size_t keys) {
  return divide_up(keys, gemm->tile.n) * (sizeof(scaled_terms) / sizeof(float));
}

size_t crossed_keys_floats(const gemm_microkernel *gemm, size_t queries, size_t keys,
                           size_t depth) {
  size_t bytes = (queries + 1) * scaled_stride(4 * depth) + queries * sizeof(scaled_pixel);
  return terms_floats(gemm, keys) + bytes / sizeof(float);
}

void balance_keys(const cpu_info *cpu, const gemm_microkernel *gemm, const gemm_call *g,
                  float *memory) {
  const scaled_kernels *kernels = scaled_kernels_for(cpu, SCALED_CROSSED);
  scaled_terms *terms = (scaled_terms *)memory;
  float *factors = memory + terms_floats(gemm, g->n);
  kernels->weigh_inputs(g->panels, gemm->tile.n, g->k_words, factors);
  for (size_t first = 0; first < g->n; first += gemm->tile.n)
    kernels->balance((char *)g->panels + first * g->k_words * sizeof(float),
                     MIN(g->n - first, gemm->tile.n), g->k_words, factors, terms++, NULL);
}

void multiply_crossed_keys(const cpu_info *cpu, const gemm_microkernel *gemm, const gemm_call *g,
                           float *memory) {
  const scaled_kernels *kernels = scaled_kernels_for(cpu, SCALED_CROSSED);
  const scaled_terms *terms = (const scaled_terms *)memory;
  float *factors = memory + terms_floats(gemm, g->n);
  scaled_block b = {.count = g->m, .k_words = g->k_words, .stride = scaled_stride(4 * g->k_words)};
  b.words = (char *)factors + b.stride;
  b.pixels = (scaled_pixel *)(b.words + g->m * b.stride);
  kernels->prepare(g, factors, &b);
  for (size_t first = 0; first < g->n; first += gemm->tile.n) {
    gemm_call panel = gemm_panel_at(g, first, gemm->tile.n);
    panel.panels += first * g->k_words * sizeof(float);
    size_t next = first + gemm->tile.n < g->n ? gemm->tile.n * g->k_words * sizeof(float) : 0;
    kernels->multiply(&panel, &b, terms++, panel.panels + next);
  }
}
