/* The softmax within attention. The division is put off until the weights have met the values,
 * which leaves far fewer numbers to divide. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "backends/cpu_acc/simd/dispatch.h"

/* Rows of `columns` floats that start `stride` floats apart. */
typedef struct float_block {
  float *data;
  size_t rows, columns, stride;
} float_block;

/* Strides in floats; `column` is 1 or 0. */
typedef struct score_mask {
  const float *data;
  size_t row, column;
  float hiding; /* entries up to this replace their scores */
} score_mask;

/* The columns of a chunk that one query sees. */
typedef struct chunk_row {
  size_t first, end;
  const float *mask; /* at `first`, or NULL */
  size_t mask_pitch; /* 1 or 0 */
} chunk_row;

/* For each query: its largest score so far, and the sum of its weights beside that. */
typedef struct running_softmax {
  float *tops, *totals;
} running_softmax;

typedef struct score_kernels {
  /* Turns each score into exp(score * scale + mask - the row's largest), and gives each row's
   * total. The stride is a whole number of vectors, and the rest of it is overwritten. */
  void (*weigh)(const float_block *scores, float scale, const score_mask *mask, float *totals);
  /* Returns false only if no result is NaN. */
  bool (*divide)(const float_block *results, const float *totals);
  /* One past the last of `count` mask entries that leaves its key visible; or 0. */
  size_t (*visible_end)(const float *mask, size_t count);
  /* The same as `weigh` for one more chunk of keys, whose scores are scaled already. It gives the
   * factor by which each query's earlier weights shrink. A row has a vector of room past its end.
   */
  void (*weigh_chunk)(const float_block *scores, const chunk_row *rows, float cap,
                      const running_softmax *state, float *factors);
  /* results = results * factor + chunk. Both have one stride, which is a whole number of vectors.
   */
  void (*add_chunk)(const float_block *results, const float *factors, const float *chunk);
} score_kernels;

KERNEL_TABLE(score_kernels)
