/* A cell's constant matrix, packed for the product kernels with each gate padded to whole vectors.
 */
#pragma once

#include "backends/backend.h"
#include "backends/cpu_acc/kernels/product.h"

/* Some gates of a [gates * units, depth] tensor and of its bias, which may be NULL. */
typedef struct matrix_source {
  const tensor *weights, *bias;
  size_t first_gate, gates, units;
} matrix_source;

typedef struct cell_matrix {
  void (*multiply)(const gemm_call *call);
  finish finish;
  size_t columns, steps;
  char *panels, *header;
} cell_matrix;

/* WORD_FLOAT takes the real values and clamps the sums to `bound`. WORD_PAIR takes the steps. */
ULNA_MUST_CHECK ulna_status cell_matrix_pack(const compile_request *request, matrix_source source,
                                             word_format format, float bound, cell_matrix *m);

/* A product with rows in fixed places, prepared once for all steps. */
gemm_call cell_matrix_call(const cell_matrix *m, size_t rows, char *input, size_t input_stride,
                           char *sums, size_t sums_stride);
