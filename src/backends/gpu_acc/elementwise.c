/* Elementwise layers as a chain's instructions. */
#include "layers/elementwise.h"
#include "backends/gpu_acc/chain.h"
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/scaling.h"
#include "layers/reduction.h"

static const gpu_op integer_ops[] = {
    [BINARY_ADD] = OP_ADD_INT,     [BINARY_SUB] = OP_SUB_INT,     [BINARY_MUL] = OP_MUL_INT,
    [BINARY_MINIMUM] = OP_MIN_INT, [BINARY_MAXIMUM] = OP_MAX_INT, [BINARY_AND] = OP_AND,
    [BINARY_OR] = OP_OR,           [BINARY_XOR] = OP_XOR};

static bool is_integer_or_bool(const tensor *t) {
  return !holds_reals(t) && t->type != ULNA_COMPLEX64;
}

static int real_constant(chain_builder *c, float x) {
  return chain_integer(c, (int32_t)float_bits(x));
}

static int linear(chain_builder *c, int x, float times, float plus) {
  return CHAIN(c, OP_LINEAR, x, .k = {float_bits(times), float_bits(plus)});
}

static int clamp(chain_builder *c, int x, float low, float high) {
  return CHAIN(c, OP_CLAMP, x, .k = {float_bits(low), float_bits(high)});
}

static int clamp_integer(chain_builder *c, int x, int_range range) {
  x = CHAIN(c, OP_MAX_INT, x, chain_integer(c, range.min));
  return CHAIN(c, OP_MIN_INT, x, chain_integer(c, range.max));
}

static int wrap(chain_builder *c, const tensor *t, int x) {
  c->is_wide = true;
  if (t->type == ULNA_BOOL || type_size(t->type) == 8) return x;
  return CHAIN(c, OP_WRAP, x, .k = {(unsigned)ulna_type_bits(t->type), type_min(t->type) < 0});
}

/* ---- Unary ---- */

/* The reference computes the table, so it has the reference's bits. */
static int look_up(chain_builder *c, const layer_call *call, int x) {
  gpu_planner *p = c->planner;
  tensor operands[] = {*input_of(call, 0), *output_of(call, 0)};
  size_t count = (size_t)1 << ulna_type_bits(operands[0].type);
  for (size_t i = 0; i < COUNT_OF(operands); i++) {
    operands[i].shape = (ulna_shape){1, {(int64_t)count}};
    if (!(operands[i].data = gpu_array(p, count, type_size(operands[i].type)))) return x;
  }
  for (size_t i = 0; i < count; i++) store_int(&operands[0], i, (int64_t)i);
  layer alone = *call->layer;
  alone.inputs = (ulna_id[]){0};
  alone.outputs = (ulna_id[]){1};
  gpu_fail(p, layer_run_reference(
                  &(layer_call){.layer = &alone, .params = &alone.params, .tensors = operands}));
  unsigned table = gpu_table(p, operands[1].data, ulna_tensor_size(&operands[1]));
  unsigned form = gpu_own_storage(&operands[1]) | GPU_TABLES << GPU_SPACE_SHIFT;
  return CHAIN(c, OP_LOOK_UP, x, .k = {form, table, (unsigned)count - 1});
}

static int unary_of_real(chain_builder *c, const unary_params *p, int x) {
  static const gpu_op direct[] = {[UNARY_ABS] = OP_ABS,
                                  [UNARY_SIGN] = OP_SIGN,
                                  [UNARY_SQRT] = OP_SQRT,
                                  [UNARY_RSQRT] = OP_RSQRT,
                                  [UNARY_CBRT] = OP_CBRT,
                                  [UNARY_EXP] = OP_EXP,
                                  [UNARY_LOG] = OP_LOG,
                                  [UNARY_ERF] = OP_ERF,
                                  [UNARY_SIN] = OP_SIN,
                                  [UNARY_COS] = OP_COS,
                                  [UNARY_TAN] = OP_TAN,
                                  [UNARY_ASIN] = OP_ASIN,
                                  [UNARY_ACOS] = OP_ACOS,
                                  [UNARY_ATAN] = OP_ATAN,
                                  [UNARY_SINH] = OP_SINH,
                                  [UNARY_COSH] = OP_COSH,
                                  [UNARY_TANH] = OP_TANH,
                                  [UNARY_ASINH] = OP_ASINH,
                                  [UNARY_ACOSH] = OP_ACOSH,
                                  [UNARY_ATANH] = OP_ATANH,
                                  [UNARY_FLOOR] = OP_FLOOR,
                                  [UNARY_CEIL] = OP_CEIL,
                                  [UNARY_ROUND] = OP_RINT,
                                  [UNARY_SIGMOID] = OP_SIGMOID,
                                  [UNARY_SOFTPLUS] = OP_SOFTPLUS,
                                  [UNARY_GELU] = OP_GELU,
                                  [UNARY_GELU_TANH] = OP_GELU_TANH,
                                  [UNARY_HARD_SWISH] = OP_HARD_SWISH};
  switch (p->op) {
  case UNARY_CLAMP: return clamp(c, x, p->alpha, p->beta);
  case UNARY_LINEAR: return linear(c, x, p->alpha, p->beta);
  case UNARY_NEG: return linear(c, x, -1, -0.0F);
  case UNARY_SQUARE: return CHAIN(c, OP_MUL, x, x);
  case UNARY_RECIPROCAL: return CHAIN(c, OP_DIV, real_constant(c, 1), x);
  case UNARY_SCALED_TANH:
    return linear(c, CHAIN(c, OP_TANH, linear(c, x, p->beta, 0)), p->alpha, 0);
  case UNARY_LEAKY_RELU: return CHAIN(c, OP_PRELU, x, real_constant(c, p->alpha));
  case UNARY_ELU: return CHAIN(c, OP_ELU, x, .k = {float_bits(p->alpha)});
  case UNARY_HARD_SIGMOID: return clamp(c, linear(c, x, p->alpha, p->beta), 0, 1);
  case UNARY_SWISH: return CHAIN(c, OP_MUL, x, CHAIN(c, OP_SIGMOID, x));
  case UNARY_MISH: return CHAIN(c, OP_MUL, x, CHAIN(c, OP_TANH, CHAIN(c, OP_SOFTPLUS, x)));
  case UNARY_SOFTSIGN: return CHAIN(c, OP_DIV, x, linear(c, CHAIN(c, OP_ABS, x), 1, 1));
  case UNARY_IS_NAN: return CHAIN(c, OP_COMPARE, x, x, {GPU_UNORDERED});
  case UNARY_IS_INF:
    x = CHAIN(c, OP_ABS, x);
    return CHAIN(c, OP_COMPARE, x, real_constant(c, INFINITY), {GPU_EQUAL});
  case UNARY_THRESHOLDED_RELU: {
    int above = CHAIN(c, OP_COMPARE, x, real_constant(c, p->alpha), {GPU_GREATER});
    return CHAIN(c, OP_SELECT, x, real_constant(c, 0), .c = above);
  }
  case UNARY_REAL: return x;
  case UNARY_IMAG: return real_constant(c, 0);
  default: return CHAIN(c, direct[p->op], x);
  }
}

static int unary_of_integer(chain_builder *c, const tensor *t, const unary_params *p, int x) {
  if (p->op == UNARY_CLAMP) return clamp_integer(c, x, quantized_range(t, p->alpha, p->beta));
  if (p->op == UNARY_IS_NAN || p->op == UNARY_IS_INF) return chain_integer(c, 0);
  integer_formula f = integer_formula_of(p->op, t->type);
  int y = x;
  for (int i = 0; i < f.count; i++)
    y = CHAIN(c, integer_ops[f.terms[i].op], y,
              f.terms[i].constant ? chain_integer(c, f.terms[i].constant) : x);
  return y;
}

static int lower_unary(chain_builder *c, const layer_call *call, int x) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  const unary_params *p = &call->params->unary;
  if (gpu_is_steps(input)) return look_up(c, call, x);
  if (is_integer_or_bool(input)) return wrap(c, output, unary_of_integer(c, input, p, x));
  x = unary_of_real(c, p, x);
  return output->type == ULNA_BOOL ? x : chain_from_real(c, output, x, WHOLE_RANGE);
}

static const char *unary_declines(const layer_call *call) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  const unary_params *p = &call->params->unary;
  if (output->type == ULNA_BOOL || is_integer_or_bool(input))
    return p->op == UNARY_CLAMP && (type_size(input->type) == 8 || p->alpha > p->beta)
               ? "it clamps 64-bit integers, or to an empty range"
           : is_quantized(input) && !gpu_is_steps(input) ? "its input has over 16 bits"
                                                         : NULL;
  if (gpu_is_steps(input))
    return gpu_is_steps(output) || gpu_is_float(output) ? NULL : "its output has over 16 bits";
  if (!gpu_is_float(input)) return "its input has over 16 bits";
  if (is_quantized(output) && p->op != UNARY_CLAMP) return "it quantises a function of floats";
  return gpu_declines_storing(output);
}

/* ---- Binary ---- */

static unsigned relations_of(binary_op op) {
  switch (op) {
  case BINARY_EQUAL: return GPU_EQUAL;
  case BINARY_NOT_EQUAL: return GPU_LESS | GPU_GREATER | GPU_UNORDERED;
  case BINARY_LESS: return GPU_LESS;
  case BINARY_LESS_EQUAL: return GPU_LESS | GPU_EQUAL;
  case BINARY_GREATER: return GPU_GREATER;
  default: return GPU_GREATER | GPU_EQUAL;
  }
}

static unsigned division_flags(binary_op op) {
  return (op == BINARY_FLOOR_DIV || op == BINARY_FLOOR_MOD ? GPU_DIVIDE_DOWN : 0) |
         (op == BINARY_FLOOR_MOD || op == BINARY_REMAINDER ? GPU_DIVIDE_REST : 0);
}

static int binary_of_reals(chain_builder *c, binary_op op, int a, int b) {
  static const gpu_op direct[] = {
      [BINARY_ADD] = OP_ADD, [BINARY_SUB] = OP_SUB,     [BINARY_MUL] = OP_MUL,
      [BINARY_DIV] = OP_DIV, [BINARY_MINIMUM] = OP_MIN, [BINARY_MAXIMUM] = OP_MAX,
      [BINARY_POW] = OP_POW, [BINARY_PRELU] = OP_PRELU, [BINARY_ATAN2] = OP_ATAN2};
  if (binary_compares(op)) return CHAIN(c, OP_COMPARE, a, b, {relations_of(op)});
  if (division_flags(op)) return CHAIN(c, OP_DIVIDE_WHOLE, a, b, {division_flags(op)});
  if (op != BINARY_SQUARED_DIFFERENCE) return CHAIN(c, direct[op], a, b);
  int difference = CHAIN(c, OP_SUB, a, b);
  return CHAIN(c, OP_MUL, difference, difference);
}

static bool only_orders(binary_op op) {
  return op == BINARY_MINIMUM || op == BINARY_MAXIMUM || binary_compares(op);
}

/* For the 8-byte types that kernels can only put in order. */
static int order_wide(chain_builder *c, binary_op op, ulna_type type, int a, int b) {
  gpu_op compare = type == ULNA_FLOAT64 ? OP_COMPARE_DOUBLE : OP_COMPARE_INT;
  int x = a, y = b;
  if (type == ULNA_UINT64) {
    int top = chain_integer(c, INT64_MIN);
    x = CHAIN(c, OP_XOR, a, top);
    y = CHAIN(c, OP_XOR, b, top);
  }
  if (binary_compares(op)) return CHAIN(c, compare, x, y, {relations_of(op)});
  int wins = CHAIN(c, compare, y, x, {op == BINARY_MINIMUM ? GPU_LESS : GPU_GREATER});
  wins = CHAIN(c, OP_OR, wins, CHAIN(c, compare, y, y, {GPU_UNORDERED}));
  return CHAIN(c, OP_SELECT, b, a, .c = wins);
}

static int binary_of_integers(chain_builder *c, const layer_call *call, int a, int b) {
  binary_op op = call->params->binary.op;
  if (op == BINARY_ADD && input_of(call, 0)->type == ULNA_BOOL) op = BINARY_OR;
  if (binary_compares(op)) return CHAIN(c, OP_COMPARE_INT, a, b, {relations_of(op)});
  if (op == BINARY_DIV || division_flags(op))
    return CHAIN(c, OP_DIVIDE_INT, a, b,
                 {division_flags(op), gpu_fault_report(c->planner, call->layer)});
  if (op != BINARY_SQUARED_DIFFERENCE) return CHAIN(c, integer_ops[op], a, b);
  int difference = CHAIN(c, OP_SUB_INT, a, b);
  return CHAIN(c, OP_MUL_INT, difference, difference);
}

static int steps_times(chain_builder *c, const tensor *t, int stored, float factor) {
  return CHAIN(c, OP_STEPS, stored, .k = {(unsigned)zero_point_of(t, 0), float_bits(factor)});
}

static int lower_binary(chain_builder *c, const layer_call *call, int a, int b) {
  const tensor *first = input_of(call, 0), *second = input_of(call, 1),
               *output = output_of(call, 0);
  const binary_params *p = &call->params->binary;
  step_factors factors;
  if (binary_step_factors(call, &factors)) {
    bool multiplies = p->op == BINARY_MUL;
    a = steps_times(c, first, a, multiplies ? 1 : factors.a);
    b = steps_times(c, second, b, multiplies ? 1 : factors.b);
    int steps = CHAIN(c, multiplies ? OP_MUL : OP_ADD, a, b);
    return chain_from_steps(c, output, steps, multiplies ? factors.a : 1, p->range);
  }
  if (first->type == ULNA_FLOAT64 || first->type == ULNA_UINT64)
    return order_wide(c, p->op, first->type, a, b);
  if (is_integer_or_bool(first)) {
    int x = wrap(c, output, binary_of_integers(c, call, a, b));
    return !is_whole_range(p->range)
               ? clamp_integer(c, x, quantized_range(output, p->range.min, p->range.max))
               : x;
  }
  a = chain_real(c, first, a);
  int x = binary_of_reals(c, p->op, a, chain_real(c, second, b));
  return binary_compares(p->op) ? x : chain_from_real(c, output, x, p->range);
}

static const char *binary_declines(const layer_call *call) {
  const tensor *a = input_of(call, 0), *output = output_of(call, 0);
  const binary_params *p = &call->params->binary;
  if (type_size(a->type) == 8 && !is_whole_range(p->range)) return "it clamps 64-bit values";
  if (a->type == ULNA_FLOAT64 || a->type == ULNA_UINT64)
    return only_orders(p->op) && (output->type == a->type || binary_compares(p->op))
               ? NULL
               : "float64 and uint64 can only be compared";
  if (is_integer_or_bool(a))
    return p->op == BINARY_POW || p->op == BINARY_PRELU || p->op == BINARY_SHIFT_LEFT ||
                   p->op == BINARY_SHIFT_RIGHT
               ? "integers do not have this operation there"
               : NULL;
  if (binary_compares(p->op) || binary_step_factors(call, &(step_factors){0})) return NULL;
  bool is_exact = !division_flags(p->op) && p->op != BINARY_POW && p->op != BINARY_ATAN2;
  if (is_quantized(output) && !is_exact)
    return "this operation would not give the reference's bits";
  return gpu_declines_storing(output);
}

/* ---- The rest ---- */

static int lower_select(chain_builder *c, const layer_call *call, const int *values) {
  const tensor *a = input_of(call, 1), *b = input_of(call, 2), *output = output_of(call, 0);
  if (same_encoding(a, output) && same_encoding(b, output))
    return CHAIN(c, OP_SELECT, values[1], values[2], .c = values[0]);
  int x = chain_real(c, a, values[1]);
  x = CHAIN(c, OP_SELECT, x, chain_real(c, b, values[2]), .c = values[0]);
  return chain_from_real(c, output, x, WHOLE_RANGE);
}

static bool converts_by_table(const layer_call *call) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  return call->layer->kind == LAYER_CONVERT && gpu_is_steps(input) && is_quantized(output) &&
         (type_is_byte(input->type) || !gpu_is_steps(output));
}

static int lower_recoding(chain_builder *c, const layer_call *call, int x) {
  tensor input = *input_of(call, 0), output = *output_of(call, 0);
  bool casts = call->layer->kind == LAYER_CAST;
  if (casts) input.quantization.count = output.quantization.count = 0;
  if (converts_by_table(call)) return look_up(c, call, x);
  int_range whole = {type_min(output.type), type_max(output.type)};
  if (is_integer_or_bool(&input) && is_integer_or_bool(&output)) {
    if (output.type == ULNA_BOOL)
      return CHAIN(c, OP_COMPARE_INT, x, chain_integer(c, 0), {GPU_LESS | GPU_GREATER});
    return casts ? wrap(c, &output, x) : clamp_integer(c, x, whole);
  }
  x = chain_real(c, &input, x);
  if (holds_reals(&output)) return chain_from_real(c, &output, x, WHOLE_RANGE);
  if (output.type == ULNA_BOOL)
    return CHAIN(c, OP_COMPARE, x, real_constant(c, 0), {relations_of(BINARY_NOT_EQUAL)});
  return clamp_integer(c, CHAIN(c, OP_TRUNCATE, casts ? x : CHAIN(c, OP_RINT, x)), whole);
}

void chain_lower(chain_builder *c, const layer_call *call) {
  const layer *l = call->layer;
  int count = l->kind == LAYER_SELECT ? 3 : l->kind == LAYER_BINARY ? 2 : 1;
  int values[3] = {0}, result;
  for (int i = 0; i < count; i++)
    values[i] = chain_read(c, l->inputs[i], &output_of(call, 0)->shape);
  switch (l->kind) {
  case LAYER_UNARY: result = lower_unary(c, call, values[0]); break;
  case LAYER_BINARY: result = lower_binary(c, call, values[0], values[1]); break;
  case LAYER_SELECT: result = lower_select(c, call, values); break;
  default: result = lower_recoding(c, call, values[0]);
  }
  chain_hold(c, l->outputs[0], result);
}

static const char *declines(const layer_call *call) {
  const layer *l = call->layer;
  const tensor *output = output_of(call, 0);
  ASSUME(output);
  bool has_odd_type = false;
  for (int i = 0; i <= l->input_count; i++) {
    const tensor *t = i < l->input_count ? input_of(call, i) : output;
    if (!t || (t != output && layer_input_flags(l, i) & ULNA_OPERAND_SIZING)) continue;
    if (t->type == ULNA_COMPLEX64) return "it is complex";
    if (l->kind != LAYER_CAST && t->quantization.count > 1) return "a tensor has several scales";
    if (l->kind != LAYER_CAST && is_quantized(t) && type_size(t->type) == 8)
      return "a quantised tensor has 64 bits";
    has_odd_type |= t->type == ULNA_FLOAT64 || t->type == ULNA_UINT64;
  }
  if (l->kind == LAYER_BINARY) return binary_declines(call);
  if (l->kind == LAYER_SELECT && same_encoding(input_of(call, 1), output) &&
      same_encoding(input_of(call, 2), output))
    return NULL;
  if (has_odd_type) return "float64 and uint64 can only be compared";
  if (l->kind == LAYER_UNARY) return unary_declines(call);
  if (l->kind == LAYER_CAST || !is_quantized(output) || converts_by_table(call)) return NULL;
  return gpu_declines_storing(output);
}

static ulna_status plan(gpu_planner *p, const layer_call *call) {
  gpu_input_scaling scaling;
  if (gpu_find_scaling(p, call, &scaling)) {
    p->next = (p->layer = scaling.product) + 1;
    layer_call conv = gpu_call(p, &p->partition->layers[p->layer]);
    return gpu_plan_product(p, &conv, &scaling);
  }
  size_t count = ulna_tensor_count(output_of(call, 0));
  chain_builder c = chain_start(p, count, count);
  c.may_widen = true;
  chain_lower(&c, call);
  chain_absorb(&c);
  chain_end_alone(&c);
  return NULL;
}

const gpu_layer gpu_elementwise = {declines, plan};
