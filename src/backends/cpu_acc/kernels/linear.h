/* One step of LinearAttention, on a strip of the columns of a head's state. */
#pragma once

#include "backends/cpu_acc/simd/dispatch.h"

typedef struct linear_step {
  const float *queries, *key, *value;
  const float *decay, *rate; /* either may be NULL */
  size_t decay_pitch;        /* 1 or 0 */
  size_t query_count, depth, columns;
  float *state; /* dense rows of a whole strip */
  float *outputs;
  size_t output_stride;
} linear_step;

typedef struct linear_kernels {
  size_t strip; /* the most columns */
  void (*advance)(const linear_step *s);
} linear_kernels;
KERNEL_TABLE(linear_kernels)
