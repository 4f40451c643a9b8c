/* Products of two 16-bit operands. Their sums need more than 32 bits, and float64 holds them
 * exactly. */
#pragma once

#include "backends/cpu_acc/simd/dispatch.h"
#include "graph/element.h"

/* Rows of K int16 values. Strides count elements. */
typedef struct word_rows {
  const int16_t *data;
  size_t count, row_stride, k_stride;
  int32_t zero_point;
} word_rows;

typedef struct word_call {
  word_rows a, b; /* the rows of `b` are the output's columns */
  size_t k;
  int16_t *output; /* dense */
  float factor;    /* these three as for requantize_wide */
  int32_t zero_point;
  int_range range;
  double *work;
} word_call;

typedef struct word_kernels {
  size_t tile_m, tile_n; /* the work holds K doubles for each row and column, in whole tiles */
  void (*multiply)(const word_call *call);
} word_kernels;
KERNEL_TABLE(word_kernels)
