/* What every backend must agree on about reductions, normalisations and pooling. */
#pragma once

#include "layers/common.h"
#include "layers/window.h"

/* True if the layer is an integer layer: its input and output are both quantised, in 16 bits or
 * fewer. It then works on the input's steps, which are its values less the zero point. */
static inline bool works_in_steps(const layer_call *call) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  return is_quantized(input) && is_quantized(output) && type_size(input->type) <= 2 &&
         type_size(output->type) <= 2;
}

/* The factor that turns a sum of the input's steps, over `divisor`, into steps of the output. */
static inline float steps_factor(const layer_call *call, double divisor) {
  return rescale_factor(scale_of(input_of(call, 0), 0) / MAX(divisor, 1),
                        scale_of(output_of(call, 0), 0));
}

/* How many of the output's steps make 1. */
static inline float steps_in_one(const layer_call *call) {
  return rescale_factor(1, scale_of(output_of(call, 0), 0));
}

/* Checks the first input and output: both float or quantised or, if `plain`, both plain integers or
 * bool. */
ULNA_MUST_CHECK ulna_status reduction_check_types(layer_call *call, bool plain);

/* ---- Reduce, ArgMax and Cumulate ---- */

/* A bit for each axis that a Reduce reduces. Its `axes` must be known. */
ULNA_MUST_CHECK ulna_status reduce_axes(const layer_call *call, unsigned *mask);
/* The input of an ArgMax, Cumulate, Softmax or Normalize, split around its axes. */
ULNA_MUST_CHECK ulna_status reduction_split(const layer_call *call, axis_split *split);

/* The first element of one of the `outer * inner` lines that run along the axes. */
static inline size_t line_start(axis_split s, size_t line) {
  return line / s.inner * s.length * s.inner + line % s.inner;
}

/* A reduction under way, for references. */
typedef struct accumulator {
  const layer_call *call;
  reduce_op op;
  bool is_integer;
  int64_t integer;
  double real;
} accumulator;

accumulator accumulator_start(const layer_call *call, reduce_op op);
/* Takes in an element of the first input. */
void accumulator_add(accumulator *a, size_t index);
/* Stores the result in the first output. Only a mean uses `count`. */
void accumulator_store(const accumulator *a, size_t index, double count, output_range range);

/* Whether element `index` displaces `best` as the largest, or smallest. */
bool element_wins(const tensor *t, size_t index, size_t best, bool smallest);

/* ---- Softmax on integers ----
 *
 * An element d steps below the largest weighs softmax_weight(d * -rate), a fixed-point number. The
 * high and low halves of the weights are summed apart, so that no order of summation overflows or
 * rounds. The output is round_into(weight * (steps_in_one / total)). With `log` it is
 * round_into((d * -rate * (float)M_LN2 - log(total)) * steps_in_one), with the logarithm of
 * softmax_log_total in normalize.c. */

#define SOFTMAX_POINT 30
#define SOFTMAX_HALF_BITS 15
#define SOFTMAX_LEAST_EXPONENT (-40.0F)

/* The series for 2^x on [-0.5, 0.5], highest power first. */
static const float softmax_series[] = {1.3333558e-3F, 9.6181291e-3F, 5.5504109e-2F,
                                       0.24022651F,   0.69314718F,   1.0F};

static inline float softmax_rate(const layer_call *call) {
  return rescale_factor(fabs(call->params->softmax.beta * M_LOG2E) * scale_of(input_of(call, 0), 0),
                        1);
}

/* ---- Normalize ---- */

/* Normalising is (x - mean) * gain. An integer layer rounds both to float32, and so each step
 * after: the product with `scale`, the sum with `bias`, and the product with steps_in_one. */
typedef struct normalizer {
  double mean, gain;
} normalizer;

static inline size_t normalize_group(const normalize_params *p) { return (size_t)MAX(p->group, 1); }

/* From the sum and the sum of squares of `count` values, each of which stands for `unit`. */
static inline normalizer normalizer_of(const normalize_params *p, double sum, double squares,
                                       double count, double unit) {
  if (p->op == NORMALIZE_L2)
    return (normalizer){0, unit / clamp_real(sqrt(squares) * unit, p->epsilon, INFINITY)};
  double mean = p->op == NORMALIZE_STANDARD ? sum / count : 0;
  double variance = clamp_real(squares / count - mean * mean, 0, INFINITY);
  return (normalizer){mean, unit / sqrt(variance * unit * unit + p->epsilon)};
}

/* ---- Pooling ---- */

/* Of a Pool or an ArgMaxPool. */
ULNA_MUST_CHECK ulna_status pool_geometry(const layer_call *call, window_geometry *geometry);

/* The input cells under one window along one axis, `dilation` apart. */
typedef struct pool_span {
  int64_t first, count;
  int64_t divisor; /* of an average */
} pool_span;

pool_span pool_span_at(const window_axis *axis, int64_t output, bool count_padding);
