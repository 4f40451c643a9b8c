/* Reading a candidate's weights as one row of `taps` * `depth` values for each output. */
#pragma once

#include "quantizer/quantizer.h"

static inline bool is_table(const candidate *c) { return c->layer->kind == LAYER_GATHER; }
static inline const tensor *weights_of(const candidate *c) {
  return tensor_at(c->net, c->layer->inputs[!is_table(c)]);
}

static inline const tensor *bias_of(const candidate *c) {
  layer_call call = network_call(c->net, c->layer);
  return is_table(c) ? NULL : input_of(&call, 2);
}

static inline bool is_depthwise(const candidate *c) { return c->groups > 1 && c->depth == 1; }
static inline size_t row_size(const candidate *c) { return c->taps * c->depth; }

/* Which of the input's channels weight `k` of an output's row meets. */
static inline size_t channel_of(const candidate *c, size_t output, size_t k) {
  return output / (c->outputs / c->groups) * c->depth + k % c->depth;
}

/* True for the [K, N] weights of a MatMul. All others have a row for each output. */
static inline bool is_by_columns(const candidate *c) {
  return c->layer->kind == LAYER_MAT_MUL && !c->layer->params.mat_mul.transpose_b;
}

/* The element of the layer's weights that is weight `k` of an output's row. */
static inline size_t weight_index(const candidate *c, size_t output, size_t k) {
  return is_by_columns(c) ? k * c->outputs + output : output * row_size(c) + k;
}

/* The statistics of the input's channels, or NULL. */
static inline const tensor_study *input_channels(const quantizer *q, const candidate *c) {
  const tensor_study *s = study_of(q, c->net, c->layer->inputs[0]);
  return !is_table(c) && !s->is_unbounded && s->channel_count == c->groups * c->depth ? s : NULL;
}
