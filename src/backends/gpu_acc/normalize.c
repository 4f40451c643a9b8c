/* Softmax and Normalize, which rescale each line of their input. */
#include <string.h>

#include "backends/gpu_acc/chain.h"
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/lines.h"
#include "backends/gpu_acc/view.h"
#include "layers/reduction.h"

/* Describes the lines of a layer whose output has its input's shape, and starts its chain. */
static chain_builder start_on_lines(gpu_planner *p, const layer_call *call, gpu_launch *l,
                                    gpu_lines *lines, int first, int last, size_t group) {
  const tensor *input = input_of(call, 0);
  unsigned mask = gpu_axes_between(call, first, last);
  gpu_view v = gpu_view_of(p, call->layer->inputs[0]);
  if (group > 1) {
    axis_split s;
    gpu_fail(p, reduction_split(call, &s));
    v = gpu_dense(p, &v, v.storage);
    (void)view_reshape(&v, &(ulna_shape){4,
                                         {(int64_t)s.outer, (int64_t)s.length,
                                          (int64_t)(s.inner / group), (int64_t)group}});
    gpu_set_lines(p, l, lines, &v, 1U << 1 | 1U << 3);
    lines->is_grouped = s.inner > group;
    lines->across = lines->is_grouped && group % 4; /* one element at a time */
  } else {
    v = gpu_walkable(p, &v, mask);
    gpu_set_lines(p, l, lines, &v, mask);
  }
  lines->zero_point = zero_point_of(input, 0);
  lines->scale = scale_of(input, 0);
  return chain_start(p, ulna_tensor_count(input), gpu_lines_row(lines));
}

static const char *declines_reals(const layer_call *call) {
  if (!gpu_is_float(input_of(call, 0)) && !gpu_is_steps(input_of(call, 0)))
    return "its input is neither float nor has at most 16 bits";
  return gpu_declines_storing(output_of(call, 0));
}

/* ---- Softmax ---- */

static ulna_status plan_softmax(gpu_planner *p, const layer_call *call) {
  const softmax_params *params = &call->params->softmax;
  gpu_launch *l = gpu_launch_start(p, KERNEL_SOFTMAX);
  gpu_softmax_args *a = &l->args.softmax;
  chain_builder c = start_on_lines(p, call, l, &a->lines, params->axis, params->axis, 1);
  a->beta = params->beta;
  a->log = params->log;
  GPU_PIN(l, a->log);
  const tensor *output = output_of(call, 0);
  if (!works_in_steps(call)) {
    chain_finish(&c, call, chain_from_real(&c, output, CHAIN_RESULT, WHOLE_RANGE), l, &a->chain);
    return NULL;
  }
  c.may_widen = c.is_wide = true;
  a->rate = softmax_rate(call);
  a->unit = steps_in_one(call);
  a->least_exponent = SOFTMAX_LEAST_EXPONENT;
  a->point = SOFTMAX_POINT;
  a->half_bits = SOFTMAX_HALF_BITS;
  _Static_assert(sizeof a->series == sizeof softmax_series, "the kernel has the whole series");
  memcpy(a->series, softmax_series, sizeof a->series);
  chain_finish(&c, call, chain_from_steps(&c, output, CHAIN_RESULT, 1, WHOLE_RANGE), l, &a->chain);
  return NULL;
}

static const char *softmax_declines(const layer_call *call) {
  if (works_in_steps(call) && call->params->softmax.log)
    return "an integer logarithm needs float64";
  return declines_reals(call);
}

const gpu_layer gpu_softmax = {softmax_declines, plan_softmax};

/* ---- Normalize ---- */

static ulna_status plan_normalize(gpu_planner *p, const layer_call *call) {
  const normalize_params *params = &call->params->normalize;
  gpu_launch *l = gpu_launch_start(p, KERNEL_NORMALIZE);
  gpu_normalize_args *a = &l->args.normalize;
  chain_builder c = start_on_lines(p, call, l, &a->lines, params->first_axis, params->last_axis,
                                   normalize_group(params));
  a->centres = params->op == NORMALIZE_STANDARD;
  a->l2 = params->op == NORMALIZE_L2;
  a->epsilon = params->epsilon;
  GPU_PIN(l, a->lines.split_bits);
  GPU_PIN(l, a->centres);
  GPU_PIN(l, a->l2);
  int x = CHAIN_RESULT;
  for (int i = 1; i <= 2; i++) {
    if (!input_of(call, i)) continue;
    int term = chain_read(&c, call->layer->inputs[i], &input_of(call, 0)->shape);
    x = CHAIN(&c, i == 1 ? OP_MUL : OP_ADD, x, chain_real(&c, input_of(call, i), term));
  }
  chain_finish(&c, call, chain_from_real(&c, output_of(call, 0), x, WHOLE_RANGE), l, &a->chain);
  return NULL;
}

static const char *normalize_declines(const layer_call *call) {
  if (works_in_steps(call)) return "an integer norm needs float64";
  for (int i = 1; i <= 2; i++)
    if (input_of(call, i) && !gpu_is_float(input_of(call, i)) && !gpu_is_steps(input_of(call, i)))
      return "its scale or bias is neither float nor has one scale and at most 16 bits";
  return declines_reals(call);
}

const gpu_layer gpu_normalize = {normalize_declines, plan_normalize};
