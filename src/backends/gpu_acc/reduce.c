/* Reduce and ArgMax. */
#include "backends/gpu_acc/chain.h"
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/lines.h"
#include "layers/reduction.h"

enum { LONGEST_SHARE = 16 }; /* of a line, for one work-item, before it is cut into slices */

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
  size_t wanted = p->device->units * GPU_ITEMS_A_UNIT / (l->groups * l->group);
  size_t slices = MIN(wanted, a->lines.length / (at_once * LONGEST_SHARE / 4));
  if (a->lines.length <= at_once * LONGEST_SHARE || slices < 2 || a->op == OP_MUL) return l;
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
  unsigned mask = gpu_axes_between(call, axis, axis), index_flip = params->last ? 0 : UINT32_MAX;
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

static const char *reduce_declines(const layer_call *call) {
  const tensor *input = input_of(call, 0);
  if (call->layer->kind == LAYER_ARG_MAX)
    return type_size(input->type) == 8 ? "its input has 64 bits" : NULL;
  if (input->type == ULNA_FLOAT64 || input->type == ULNA_UINT64) return "it is float64 or uint64";
  if (gpu_is_float(input)) return gpu_declines_storing(output_of(call, 0));
  if (!is_quantized(input)) return NULL;
  return works_in_steps(call) && call->params->reduce.op != REDUCE_PRODUCT
             ? NULL
             : "it needs the real values of a quantised input";
}

const gpu_layer gpu_reduce = {reduce_declines, plan_reduce};
