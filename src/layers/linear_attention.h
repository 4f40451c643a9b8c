/* The operands and sizes of LinearAttention. */
#pragma once

#include "layers/common.h"

enum {
  LINEAR_QUERY,
  LINEAR_KEY,
  LINEAR_VALUE,
  LINEAR_STATE,
  LINEAR_DECAY,
  LINEAR_RATE,
  LINEAR_INPUTS
};
enum { LINEAR_OUTPUT, LINEAR_LAST_STATE, LINEAR_ALL_STATES };

typedef struct linear_sizes {
  size_t batch, steps, heads, queries, depth, width;
  size_t decays, rates; /* for each head of a step, and for each step; 0 if there are none */
} linear_sizes;

/* For a layer whose shapes are known. */
linear_sizes linear_sizes_of(const layer_call *call);
