/* Reduce, ArgMax, Softmax and Normalize. */
#include "backends/gpu_acc/lines.h"

#include "backends/gpu_acc/chain.h"
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/view.h"
#include "layers/reduction.h"

enum {
  QUADS_ACROSS = 8,    /* neighbours that read together, where quads lie across lines */
  LONGEST_SHARE = 16,  /* of a line, for one work-item, before a reduction is cut into slices */
  ITEMS_A_UNIT = 1024, /* that keep a compute unit busy */
};

static gpu_view axes_of(const gpu_view *v, unsigned mask) {
  gpu_view part = *v;
  part.shape.rank = 0;
  for (int i = 0; i < v->shape.rank; i++) {
    if (!(mask >> i & 1)) continue;
    part.strides[part.shape.rank] = v->strides[i];
    part.shape.dims[part.shape.rank++] = v->shape.dims[i];
  }
  return part;
}

gpu_view gpu_walkable(gpu_planner *p, const gpu_view *v, unsigned mask) {
  gpu_view along = axes_of(v, mask), starts = axes_of(v, ~mask);
  return view_fits_walk(&along) && view_fits_walk(&starts) ? *v : gpu_dense(p, v, v->storage);
}

static bool keeps_alignment(const gpu_view *v) {
  for (int i = 0; i < v->shape.rank; i++)
    if (v->shape.dims[i] > 1 && v->strides[i] % 4) return false;
  return true;
}

void gpu_set_lines(gpu_planner *p, gpu_launch *l, gpu_lines *lines, const gpu_view *v,
                   unsigned mask) {
  gpu_view along = axes_of(v, mask), starts = axes_of(v, ~mask);
  size_t count = view_count(&starts), length = view_count(&along), inner = 1;
  for (int i = v->shape.rank - 1; i >= 0 && !(mask >> i & 1); i--)
    inner *= (size_t)v->shape.dims[i];
  bool across = inner > 1;
  *lines = (gpu_lines){
      .quads = gpu_quads_of(count / inner, inner), .length = (unsigned)length, .across = across};
  size_t quads = lines->quads.count, loads = across ? length : divide_up(length, 4), splits = 1;
  size_t most = across ? l->group / MIN(quads, QUADS_ACROSS) : l->group;
  while (2 * splits <= most && splits < loads &&
         (quads * splits < p->device->units * ITEMS_A_UNIT || (!across && splits < 32))) {
    splits *= 2;
    lines->split_bits++;
  }
  l->groups = divide_up(quads * splits, l->group);
  bool has_quads = across ? inner % 4 == 0 && view_has_runs(&starts, 4) && keeps_alignment(&along)
                          : view_has_runs(&along, 4) && keeps_alignment(&starts);
  gpu_set_place(p, l, &lines->starts.place, v, has_quads);
  gpu_set_walk(l, &lines->starts.walk, &starts);
  gpu_set_walk(l, &lines->along, &along);
  GPU_PIN(l, lines->across);
  GPU_PIN(l, lines->is_grouped);
}

size_t gpu_lines_row(const gpu_lines *lines) {
  return lines->across ? lines->quads.length : lines->length;
}

static unsigned axes_around(const layer_call *call, int first, int last) {
  int rank = input_of(call, 0)->shape.rank;
  first += first < 0 ? rank : 0;
  last += last < 0 ? rank : 0;
  return (2U << last) - (1U << first);
}

/* Describes the lines of a layer whose output has its input's shape, and starts its chain. */
static chain_builder start_on_lines(gpu_planner *p, const layer_call *call, gpu_launch *l,
                                    gpu_lines *lines, int first, int last, size_t group) {
  const tensor *input = input_of(call, 0);
  unsigned mask = axes_around(call, first, last);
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

static const char *declines_reals(const gpu_device *d, const layer_call *call) {
  if (!gpu_is_float(input_of(call, 0)) && !gpu_is_steps(input_of(call, 0)))
    return "its input is neither float nor has at most 16 bits";
  return gpu_declines_storing(d, output_of(call, 0));
}

/* ---- Reduce and ArgMax ---- */

static gpu_launch *start_reduction(gpu_planner *p, const gpu_view *v, unsigned mask, gpu_op op,
                                   int64_t identity) {
  gpu_launch *l = gpu_launch_start(p, KERNEL_REDUCE);
  gpu_reduce_args *a = &l->args.reduce;
  gpu_set_lines(p, l, &a->lines, v, mask);
  a->groups = gpu_divisor_of(l->groups);
  a->chunk = a->lines.length;
  a->op = op;
  a->identity[0] = (unsigned)identity;
  a->identity[1] = (unsigned)(identity >> 32);
  GPU_PIN(l, a->op);
  GPU_PIN(l, a->ranking);
  return l;
}

static chain_builder start_results(gpu_planner *p, const gpu_launch *l, size_t count) {
  chain_builder c = chain_start(p, count, l->args.reduce.lines.quads.length);
  c.may_widen = true;
  c.is_wide = l->args.reduce.op >= OP_ADD_INT;
  return c;
}

/* Where a few lines are long, their slices are reduced first. Returns the launch that finishes. */
static gpu_launch *slice_reduction(gpu_planner *p, gpu_launch *l, size_t results,
                                   int64_t identity) {
  gpu_reduce_args *a = &l->args.reduce;
  size_t at_once = (size_t)(a->lines.across ? 1 : 4) << a->lines.split_bits;
  size_t wanted = p->device->units * ITEMS_A_UNIT / (l->groups * l->group);
  size_t slices = MIN(wanted, a->lines.length / (at_once * LONGEST_SHARE / 4));
  if (a->lines.length <= at_once * LONGEST_SHARE || slices < 2) return l;
  a->chunk = (unsigned)round_up(divide_up(a->lines.length, slices), at_once);
  a->results = (unsigned)results;
  slices = divide_up(a->lines.length, a->chunk);
  l->groups *= slices;
  chain_builder c = start_results(p, l, slices * results);
  gpu_view partial = gpu_temporary(p, c.is_wide ? GPU_I64 : GPU_F32,
                                   &(ulna_shape){2, {(int64_t)slices, (int64_t)results}});
  chain_store(&c, &partial, CHAIN_RESULT);
  chain_end(&c, l, &a->chain);
  return start_reduction(p, &partial, 1, a->op, identity);
}

static int finish_integers(chain_builder *c, const layer_call *call, reduce_op op, int64_t count,
                           output_range range) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  int x = CHAIN_RESULT;
  if (!is_quantized(input)) {
    if (op == REDUCE_MEAN) x = CHAIN(c, OP_DIVIDE_INT, x, chain_integer(c, MAX(count, 1)));
    if (input->type == ULNA_BOOL) return CHAIN(c, OP_MIN_INT, x, chain_integer(c, 1));
    return CHAIN(c, OP_WRAP, x,
                 .k = {(unsigned)ulna_type_bits(input->type), type_min(input->type) < 0});
  }
  int64_t zero = zero_point_of(input, 0) * (op == REDUCE_MIN || op == REDUCE_MAX ? 1 : count);
  x = CHAIN(c, OP_STEPS, CHAIN(c, OP_SUB_INT, x, chain_integer(c, zero)), .k = {0, float_bits(1)});
  return chain_from_steps(c, output, x, steps_factor(call, op == REDUCE_MEAN ? (double)count : 1),
                          range);
}

void gpu_plan_reduction(gpu_planner *p, const layer_call *call, unsigned mask, reduce_op op,
                        output_range range) {
  static const gpu_op ops[] = {[REDUCE_SUM] = OP_ADD,
                               [REDUCE_MEAN] = OP_ADD,
                               [REDUCE_PRODUCT] = OP_MUL,
                               [REDUCE_MIN] = OP_MIN,
                               [REDUCE_MAX] = OP_MAX};
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  bool floats = type_is_float(input->type);
  accumulator start = accumulator_start(call, op);
  int64_t identity = floats ? (int32_t)float_bits((float)start.real) : start.integer;
  if (op == REDUCE_MIN || op == REDUCE_MAX) identity += zero_point_of(input, 0);
  gpu_view v = gpu_view_of(p, call->layer->inputs[0]);
  v = gpu_walkable(p, &v, mask);
  gpu_launch *l =
      start_reduction(p, &v, mask, ops[op] + (floats ? 0 : OP_ADD_INT - OP_ADD), identity);
  unsigned count = l->args.reduce.lines.length;
  l = slice_reduction(p, l, ulna_tensor_count(output), identity);
  chain_builder c = start_results(p, l, ulna_tensor_count(output));
  int x = floats ? CHAIN_RESULT : finish_integers(&c, call, op, count, range);
  if (floats && op == REDUCE_MEAN) x = CHAIN(&c, OP_LINEAR, x, .k = {float_bits(1 / (float)count)});
  chain_finish(&c, call, floats ? chain_from_real(&c, output, x, range) : x, l,
               &l->args.reduce.chain);
}

static ulna_status plan_arg_max(gpu_planner *p, const layer_call *call) {
  const arg_max_params *params = &call->params->arg_max;
  const tensor *output = output_of(call, 0);
  int axis = (int)load_int(input_of(call, 1), 0);
  unsigned mask = axes_around(call, axis, axis), index_flip = params->last ? 0 : UINT32_MAX;
  gpu_view v = gpu_view_of(p, call->layer->inputs[0]);
  v = gpu_walkable(p, &v, mask);
  gpu_launch *l = start_reduction(p, &v, mask, OP_MAX_INT, INT64_MIN);
  gpu_reduce_args *a = &l->args.reduce;
  a->ranking = type_is_float(input_of(call, 0)->type) ? RANK_FLOATS : RANK_INTEGERS;
  a->order_flip = (params->smallest ? UINT32_MAX : 0) ^ (v.storage == GPU_U32 ? 1U << 31 : 0);
  a->index_flip = index_flip;
  l = slice_reduction(p, l, ulna_tensor_count(output), INT64_MIN);
  chain_builder c = start_results(p, l, ulna_tensor_count(output));
  int x = CHAIN(&c, OP_XOR, CHAIN_RESULT, chain_integer(&c, index_flip));
  chain_finish(&c, call, CHAIN(&c, OP_WRAP, x, .k = {32}), l, &l->args.reduce.chain);
  return NULL;
}

static ulna_status plan_reduce(gpu_planner *p, const layer_call *call) {
  if (call->layer->kind == LAYER_ARG_MAX) return plan_arg_max(p, call);
  unsigned mask;
  TRY(reduce_axes(call, &mask));
  gpu_plan_reduction(p, call, mask, call->params->reduce.op, WHOLE_RANGE);
  return NULL;
}

static const char *reduce_declines(const gpu_device *d, const layer_call *call) {
  const tensor *input = input_of(call, 0);
  if (call->layer->kind == LAYER_ARG_MAX)
    return type_size(input->type) == 8 ? "its input has 64 bits" : NULL;
  if (input->type == ULNA_FLOAT64 || input->type == ULNA_UINT64) return "it is float64 or uint64";
  if (gpu_is_float(input)) return gpu_declines_storing(d, output_of(call, 0));
  if (!is_quantized(input)) return NULL;
  return works_in_steps(call) && call->params->reduce.op != REDUCE_PRODUCT
             ? NULL
             : "it needs the real values of a quantised input";
}

const gpu_layer gpu_reduce = {reduce_declines, plan_reduce};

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

static const char *softmax_declines(const gpu_device *d, const layer_call *call) {
  if (works_in_steps(call) && call->params->softmax.log)
    return "an integer logarithm needs float64";
  return declines_reals(d, call);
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

static const char *normalize_declines(const gpu_device *d, const layer_call *call) {
  if (works_in_steps(call)) return "an integer norm needs float64";
  for (int i = 1; i <= 2; i++)
    if (input_of(call, i) && !gpu_is_float(input_of(call, i)) && !gpu_is_steps(input_of(call, i)))
      return "its scale or bias is neither float nor has one scale and at most 16 bits";
  return declines_reals(d, call);
}

const gpu_layer gpu_normalize = {normalize_declines, plan_normalize};
