/* What both forms of attention need to multiply by keys or values as the weights of a GEMM. */
#pragma once

#include "backends/cpu_acc/gemm/calls.h"
#include "backends/cpu_acc/kernels/scores.h"

static inline grid grid_of(const float_block *b) {
  return (grid){(char *)b->data, (ptrdiff_t)(b->stride * sizeof(float))};
}

/* The microkernels for one GEMM, which read the same panels. */
typedef struct gemm_choice {
  const gemm_microkernel *core;
  const gemm_microkernel *matrix_unit; /* for large calls, or NULL */
} gemm_choice;

gemm_choice choose_gemm(const cpu_info *cpu, gemm_problem problem);
/* The bytes of work memory that packing the weights needs, and after that either microkernel. */
size_t choice_work_size(const cpu_info *cpu, gemm_choice choice, gemm_problem problem);

/* K by N float weights where they lie. The strides are in bytes. */
typedef struct strided_weights {
  const char *data;
  size_t k, n, k_stride, n_stride;
} strided_weights;

void pack_strided(const cpu_info *cpu, gemm_choice choice, strided_weights from, float *panels,
                  char *work);

/* Uses the matrix unit if that is quicker while so many threads share it. */
static inline void multiply_on_either(gemm_choice choice, size_t threads, const gemm_call *g) {
  bool takes_unit = gemm_repays_unit(choice.matrix_unit, g, threads);
  (takes_unit ? choice.matrix_unit : choice.core)->multiply(g);
}
