/* Attention's kernels for the rows of a head: its products for a few queries, and rotation. */
#pragma once

#include "backends/cpu_acc/kernels/scores.h"

/* With no more queries than this, packing a matrix costs more than the faster product saves. */
#define MOST_DOTTED_QUERIES 8
#define MOST_MIXED_QUERIES 16

/* A matrix that is read where it lies. */
typedef struct matrix_lines {
  const char *data;
  size_t stride;   /* in bytes */
  bool has_halves; /* it is float16 */
  ptrdiff_t ahead; /* what lies so many bytes from each line will be wanted soon */
} matrix_lines;

typedef void direct_product(const float_block *input, const matrix_lines *matrix,
                            const float_block *output);

/* The angles of one position. */
typedef struct turning {
  const float *cosines, *sines;
  size_t pairs;     /* may be 0 */
  bool interleaved; /* a pair is two neighbours, not one value from each half */
} turning;

typedef struct head_kernels {
  direct_product *dot; /* each line gives one column of the output */
  direct_product *mix; /* each line is weighed by one column of the input */
  /* Turns the pairs of a row, and multiplies all of it by `scale`. */
  void (*turn)(const float *from, size_t depth, const turning *by, float scale, float *to);
} head_kernels;

KERNEL_TABLE(head_kernels)
