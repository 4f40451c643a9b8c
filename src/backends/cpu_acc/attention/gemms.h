/* What both forms of attention need to multiply by keys or values as the weights of a GEMM. */
#pragma once

#include <string.h>

#include "backends/cpu_acc/gemm/calls.h"
#include "backends/cpu_acc/gemm/pack.h"
#include "backends/cpu_acc/kernels/scores.h"

static inline grid grid_of(const float_block *b) {
  return (grid){(char *)b->data, (ptrdiff_t)(b->stride * sizeof(float))};
}

/* The `read_column` of float weights that are their own `owner`. It serves any strides. */
static inline void read_strided_column(const void *owner, size_t column, char *to) {
  const gemm_weights *w = owner;
  for (size_t i = 0; i < w->k; i++)
    memcpy(to + i * sizeof(float), w->data + i * w->k_stride + column * w->n_stride, sizeof(float));
}

/* Uses the matrix unit, which may be NULL, where that pays while so many threads share it. */
static inline void multiply_on_either(const gemm_microkernel *gemm, const gemm_microkernel *unit,
                                      size_t threads, const gemm_call *g) {
  const gemm_microkernel *kernel = gemm_repays_unit(unit, g, threads) ? unit : gemm;
  kernel->multiply(g);
}
