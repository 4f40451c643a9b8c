/* Elementwise layers as map kernels. Reals are computed in float32, and integers in 32 or 64 bits.
 */
#include "backends/cpu_acc/lower.h"

#include "base/half.h"
#include "layers/elementwise.h"

#define WHOLE_RANGE ((output_range){-INFINITY, INFINITY})
#define LARGEST_MULTIPLIED_POWER 8
/* The product of two bytes and a smaller factor fits in an int32. */
#define LARGEST_BYTE_FACTOR 0x1p14F
/* For so many elements, a table of all 16-bit values repays its making within 32 runs. */
#define FEWEST_TABULATED 2048
#define ELEMENTARY_NS 0.15F
#define WIDE_TABLE_NS 0.3F
#define EXACT_NS 20.0F

/* ---- Loading and storing ---- */

static size_t size_of(const draft *d, value_id x) { return d->values[x].size; }

static value_id costing(draft *d, value_id x, float nanoseconds) {
  d->values[x].nanoseconds = nanoseconds;
  return x;
}

/* Describes an integer input of 8 or 16 bits. */
static void describe_steps(map_constants *k, int operand, const tensor *t, int32_t zero_point) {
  k->flips[operand] = (uint16_t)-type_min(t->type);
  k->zero_points[operand] = zero_point + k->flips[operand];
}

/* An integer's steps from its zero point, times `scale`. */
static value_id scaled_steps(draft *d, value_id x, const tensor *t, float scale) {
  const map_convert_kernels *c = d->convert;
  map_kernel *const kernels[] = {[1] = c->decode8, [2] = c->decode16, [4] = c->decode32};
  map_constants k = {.alpha = scale};
  if (size_of(d, x) < 4) describe_steps(&k, 0, t, zero_point_of(t, 0));
  return DRAFT_APPLY(d, kernels[size_of(d, x)], &k, 4, x);
}

static value_id to_real(draft *d, value_id x, const tensor *t) {
  if (!type_is_float(t->type)) return scaled_steps(d, x, t, scale_of(t, 0));
  return t->type == ULNA_FLOAT32 ? x : DRAFT_APPLY(d, d->convert->to_float32[t->type], NULL, 4, x);
}

static value_id float_binary(draft *d, binary_op op, value_id x, value_id y, output_range range) {
  return DRAFT_APPLY(d, d->binary->floats[op], (&(map_constants){op, .range = range}), 4, x, y);
}

static value_id with_float(draft *d, binary_op op, value_id x, float y) {
  return float_binary(d, op, x, draft_constant(d, float_bits(y), 4), WHOLE_RANGE);
}

static bool clamps(output_range range) { return range.min > -INFINITY || range.max < INFINITY; }

/* The instruction that computes `x`, if it runs this kernel and does not clamp. */
static const map_instruction *computed_by(const draft *d, value_id x, map_kernel *kernel,
                                          bool may_clamp) {
  const map_instruction *made = &d->values[x].instruction;
  return made->kernel == kernel && !(may_clamp && clamps(made->constants.range)) ? made : NULL;
}

/* Rounds steps into bytes. Quantising by a scale that is not constant, as round(x / scale) + zero,
 * becomes one kernel. */
static value_id rounded_bytes(draft *d, value_id x, const map_constants *k) {
  map_kernel *const *floats = d->binary->floats;
  const map_instruction *sum = computed_by(d, x, floats[BINARY_ADD], true);
  const map_instruction *whole =
      sum ? computed_by(d, sum->in[0], d->unary->floats[UNARY_ROUND], false) : NULL;
  const map_instruction *quotient =
      whole ? computed_by(d, whole->in[0], floats[BINARY_DIV], true) : NULL;
  if (!quotient) return DRAFT_APPLY(d, d->convert->round8, k, 1, x);
  return DRAFT_APPLY(d, d->convert->quantize8, &(map_constants){.output = k->output}, 1,
                     quotient->in[0], quotient->in[1], sum->in[1]);
}

/* Rounds x / scale into an integer tensor of 8 or 16 bits. */
static value_id rounded_steps(draft *d, value_id x, const tensor *t, float scale,
                              output_range range) {
  map_constants k = {.output = byte_output_of(t, range.min, range.max), .step = step_of(scale)};
  size_t size = type_size(t->type);
  const map_convert_kernels *c = d->convert;
  if (scale != 1 && k.step.inverse > 0)
    return DRAFT_APPLY(d, size == 1 ? c->encode8 : c->encode16, &k, size, x);
  if (scale != 1) x = with_float(d, BINARY_DIV, x, scale);
  return size == 1 ? rounded_bytes(d, x, &k) : DRAFT_APPLY(d, c->round16, &k, size, x);
}

static value_id float_unary(draft *d, unary_op op, float alpha, float beta, value_id x) {
  map_constants k = {op, alpha, beta};
  if (!d->unary->floats[op]) return costing(d, DRAFT_APPLY(d, d->unary->exact, &k, 4, x), EXACT_NS);
  return DRAFT_APPLY(d, d->unary->floats[op], &k, 4, x);
}

static value_id from_real(draft *d, value_id x, const tensor *t, output_range range) {
  if (!type_is_float(t->type)) return rounded_steps(d, x, t, scale_of(t, 0), range);
  if (clamps(range)) x = float_unary(d, UNARY_CLAMP, range.min, range.max, x);
  if (t->type == ULNA_FLOAT32) return x;
  return DRAFT_APPLY(d, d->convert->from_float32[t->type], NULL, type_size(t->type), x);
}

static value_id converted(draft *d, value_id x, const tensor *from, const tensor *to) {
  return same_encoding(from, to) ? x : from_real(d, to_real(d, x, from), to, WHOLE_RANGE);
}

static value_id integer_binary(draft *d, binary_op op, value_id x, value_id y) {
  size_t size = size_of(d, x);
  return DRAFT_APPLY(d, (size == 4 ? d->binary->int32 : d->binary->int64)[op], NULL, size, x, y);
}

static value_id with_integer(draft *d, binary_op op, value_id x, int64_t y) {
  return integer_binary(d, op, x, draft_constant(d, (uint64_t)y, size_of(d, x)));
}

/* Changes an int32's or int64's size. Narrowing wraps. */
static value_id resized(draft *d, value_id x, size_t size) {
  const map_convert_kernels *c = d->convert;
  if (size_of(d, x) == size) return x;
  if (size == 8) return DRAFT_APPLY(d, c->widen32, NULL, 8, x);
  if (size_of(d, x) == 8) x = DRAFT_APPLY(d, c->narrow32, NULL, 4, x);
  return size == 4 ? x : DRAFT_APPLY(d, size == 1 ? c->narrow8 : c->narrow16, NULL, size, x);
}

/* The stored integer, as an int32 if that holds it and else as an int64. */
static value_id to_integer(draft *d, value_id x, ulna_type type) {
  if (type == ULNA_UINT32) return with_integer(d, BINARY_AND, resized(d, x, 8), UINT32_MAX);
  if (size_of(d, x) >= 4) return x;
  map_constants k = {0};
  describe_steps(&k, 0, &(tensor){.type = type}, 0);
  return DRAFT_APPLY(d, size_of(d, x) == 1 ? d->convert->widen8 : d->convert->widen16, &k, 4, x);
}

static value_id integer_clamp(draft *d, value_id x, int_range range) {
  return with_integer(d, BINARY_MINIMUM, with_integer(d, BINARY_MAXIMUM, x, range.min), range.max);
}

static value_id from_integer(draft *d, value_id x, const tensor *t, output_range range) {
  size_t size = type_size(t->type);
  if (t->type == ULNA_BOOL) x = with_integer(d, BINARY_NOT_EQUAL, x, 0);
  x = resized(d, x, size);
  if (!clamps(range)) return x;
  x = integer_clamp(d, to_integer(d, x, t->type), quantized_range(t, range.min, range.max));
  return resized(d, x, size);
}

/* ---- Unary ---- */

/* How near a function's float kernel comes to the reference. */
typedef enum closeness { ROUGH, SAME_BITS, CLOSE, CLOSE_BUT_CANCELS } closeness;

static const closeness unary_closeness[UNARY_OP_COUNT] = {[UNARY_CLAMP] = SAME_BITS,
                                                          [UNARY_ABS] = SAME_BITS,
                                                          [UNARY_NEG] = SAME_BITS,
                                                          [UNARY_SIGN] = SAME_BITS,
                                                          [UNARY_SQUARE] = SAME_BITS,
                                                          [UNARY_SQRT] = SAME_BITS,
                                                          [UNARY_RECIPROCAL] = SAME_BITS,
                                                          [UNARY_FLOOR] = SAME_BITS,
                                                          [UNARY_CEIL] = SAME_BITS,
                                                          [UNARY_ROUND] = SAME_BITS,
                                                          [UNARY_LEAKY_RELU] = SAME_BITS,
                                                          [UNARY_THRESHOLDED_RELU] = SAME_BITS,
                                                          [UNARY_RSQRT] = CLOSE,
                                                          [UNARY_EXP] = CLOSE,
                                                          [UNARY_LOG] = CLOSE,
                                                          [UNARY_ERF] = CLOSE,
                                                          [UNARY_TANH] = CLOSE,
                                                          [UNARY_SIGMOID] = CLOSE,
                                                          [UNARY_SCALED_TANH] = CLOSE,
                                                          [UNARY_ELU] = CLOSE,
                                                          [UNARY_SWISH] = CLOSE,
                                                          [UNARY_SOFTPLUS] = CLOSE,
                                                          [UNARY_SOFTSIGN] = CLOSE,
                                                          [UNARY_SIN] = CLOSE_BUT_CANCELS,
                                                          [UNARY_COS] = CLOSE_BUT_CANCELS,
                                                          [UNARY_HARD_SWISH] = CLOSE_BUT_CANCELS,
                                                          [UNARY_GELU] = CLOSE_BUT_CANCELS,
                                                          [UNARY_GELU_TANH] = CLOSE_BUT_CANCELS};

/* A float that rounds into `output` as the reference's does. Most lanes keep the fast result. */
static value_id reproducible_unary(draft *d, const unary_params *p, value_id x,
                                   const tensor *output) {
  closeness kind = unary_closeness[p->op];
  map_constants k = {p->op, p->alpha, p->beta, {kind == CLOSE ? 0 : 4, scale_of(output, 0)}};
  if (kind == ROUGH) return costing(d, DRAFT_APPLY(d, d->unary->exact, &k, 4, x), EXACT_NS);
  value_id y = float_unary(d, p->op, p->alpha, p->beta, x);
  return kind == SAME_BITS ? y : costing(d, DRAFT_APPLY(d, d->unary->mend, &k, 4, y, x), 1);
}

static value_id quantized_unary(draft *d, const layer_call *call, value_id x) {
  const tensor *output = output_of(call, 0);
  value_id real = to_real(d, x, input_of(call, 0));
  return from_real(d, reproducible_unary(d, &call->params->unary, real, output), output,
                   WHOLE_RANGE);
}

/* Between 16-bit steps many results lie near a tie, so that looking them up is much faster. */
ulna_status lower_pack_unary(const compile_request *request, const layer_call *call,
                             void **packed) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  bool is_small = shape_is_known(&output->shape) && ulna_tensor_count(output) < FEWEST_TABULATED;
  if (is_small || !is_quantized(output) || type_size(input->type) != 2 ||
      type_size(output->type) != 2 || unary_closeness[call->params->unary.op] == SAME_BITS)
    return NULL;
  uint16_t *table = *packed = region_data(request->region, (UINT16_MAX + 1) * sizeof *table);
  if (!table) return out_of_memory();
  for (size_t i = 0; i <= UINT16_MAX; i++) table[i] = (uint16_t)i;
  draft d;
  draft_start(&d, request->isa);
  value_id x = draft_read(&d, &(tensor){.type = input->type}, 0);
  draft_evaluate(&d, x, quantized_unary(&d, call, x), table, UINT16_MAX + 1);
  return NULL;
}

static value_id looked_up(draft *d, const uint16_t *table, value_id x) {
  map_constants k = {.wide_table = table};
  return costing(d, DRAFT_APPLY(d, d->convert->look_up16, &k, 2, x), WIDE_TABLE_NS);
}

static value_id integer_unary(draft *d, unary_op op, value_id x, ulna_type type) {
  switch (op) {
  case UNARY_ABS: return with_integer(d, BINARY_PRELU, x, -1);
  case UNARY_NEG: return with_integer(d, BINARY_MUL, x, -1);
  case UNARY_SIGN: return integer_clamp(d, x, (int_range){-1, 1});
  case UNARY_SQUARE: return integer_binary(d, BINARY_MUL, x, x);
  case UNARY_NOT: return with_integer(d, BINARY_XOR, x, type == ULNA_BOOL ? 1 : -1);
  default: return x;
  }
}

static value_id complex_unary(draft *d, unary_op op, value_id x) {
  value_id real = resized(d, x, 4);
  value_id imaginary = DRAFT_APPLY(d, d->convert->narrow32, &(map_constants){32}, 4, x);
  if (op == UNARY_ABS) return DRAFT_APPLY(d, d->binary->length, NULL, 4, real, imaginary);
  return op == UNARY_REAL ? real : imaginary;
}

static value_id lower_unary(draft *d, const layer_call *call, value_id x) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  const unary_params *p = &call->params->unary;
  if (input->type == ULNA_COMPLEX64) return complex_unary(d, p->op, x);
  if (p->op == UNARY_IS_NAN || p->op == UNARY_IS_INF) {
    if (!holds_reals(input)) return draft_constant(d, 0, 1);
    return resized(d, float_unary(d, p->op, 0, 0, to_real(d, x, input)), 1);
  }
  if (!holds_reals(input)) {
    output_range range = p->op == UNARY_CLAMP ? (output_range){p->alpha, p->beta} : WHOLE_RANGE;
    x = integer_unary(d, p->op, to_integer(d, x, input->type), input->type);
    return from_integer(d, x, output, range);
  }
  if (is_quantized(output)) return quantized_unary(d, call, x);
  x = float_unary(d, p->op, p->alpha, p->beta, to_real(d, x, input));
  if (unary_closeness[p->op] >= CLOSE) costing(d, x, ELEMENTARY_NS);
  return from_real(d, x, output, WHOLE_RANGE);
}

/* ---- Binary ---- */

/* The exponent of a power that a few multiplications give, or 0. */
static int small_exponent(const layer_call *call) {
  const tensor *b = input_of(call, 1);
  if (call->params->binary.op != BINARY_POW || !b->data || ulna_tensor_count(b) != 1) return 0;
  double exponent = load_real(b, 0);
  bool small = exponent >= 1 && exponent <= LARGEST_MULTIPLIED_POWER && exponent == rint(exponent);
  return small ? (int)exponent : 0;
}

static value_id multiplied(draft *d, map_kernel *multiply, value_id x, int exponent) {
  map_constants k = {.range = WHOLE_RANGE};
  value_id power = x;
  for (int bit = 30 - __builtin_clz((unsigned)exponent); bit >= 0; bit--) {
    power = DRAFT_APPLY(d, multiply, &k, size_of(d, x), power, power);
    if (exponent >> bit & 1) power = DRAFT_APPLY(d, multiply, &k, size_of(d, x), power, x);
  }
  return power;
}

static value_id byte_binary(draft *d, const layer_call *call, map_kernel *kernel,
                            step_factors factors, const value_id *x) {
  const tensor *output = output_of(call, 0);
  output_range range = call->params->binary.range;
  map_constants k = {.alpha = factors.a,
                     .beta = factors.b,
                     .output = byte_output_of(output, range.min, range.max),
                     .step = step_of(scale_of(output, 0))};
  for (int i = 0; i < 2; i++)
    describe_steps(&k, i, input_of(call, i), zero_point_of(input_of(call, i), 0));
  return draft_apply(d, kernel, &k, 1, x, 2);
}

static bool has_quantized_bytes(const layer_call *call) {
  const tensor *all[] = {input_of(call, 0), input_of(call, 1), output_of(call, 0)};
  for (size_t i = 0; i < COUNT_OF(all); i++)
    if (!type_is_byte(all[i]->type) || !is_quantized(all[i])) return false;
  return true;
}

static bool squares_in_bytes(const layer_call *call) {
  if (call->params->binary.op != BINARY_SQUARED_DIFFERENCE || !has_quantized_bytes(call))
    return false;
  float sum = scale_of(input_of(call, 0), 0) + scale_of(input_of(call, 1), 0);
  float inverse = step_of(scale_of(output_of(call, 0), 0)).inverse;
  return inverse > 0 && sum * sum * inverse < LARGEST_BYTE_FACTOR;
}

/* Rounding keeps the order of values, so each side can take the output's encoding first. */
static value_id byte_extreme(draft *d, const layer_call *call, bool least, const value_id *x) {
  const tensor *output = output_of(call, 0);
  output_range range = call->params->binary.range;
  map_constants k = {.output = byte_output_of(output, range.min, range.max)};
  value_id sides[2];
  for (int i = 0; i < 2; i++) {
    describe_steps(&k, i, output, 0);
    sides[i] = converted(d, x[i], input_of(call, i), output);
  }
  return draft_apply(d, least ? d->bytes->minimum : d->bytes->maximum, &k, 1, sides, 2);
}

static value_id step_binary(draft *d, const layer_call *call, step_factors factors,
                            const value_id *x) {
  const tensor *a = input_of(call, 0), *b = input_of(call, 1), *output = output_of(call, 0);
  bool multiplies = call->params->binary.op == BINARY_MUL;
  float largest = multiplies ? factors.a : factors.a + fabsf(factors.b);
  if (has_quantized_bytes(call) && largest < LARGEST_BYTE_FACTOR)
    return byte_binary(d, call, multiplies ? d->bytes->mul : d->bytes->add, factors, x);
  value_id left = scaled_steps(d, x[0], a, multiplies ? 1 : factors.a);
  value_id right = scaled_steps(d, x[1], b, multiplies ? 1 : factors.b);
  value_id steps = float_binary(d, multiplies ? BINARY_MUL : BINARY_ADD, left, right, WHOLE_RANGE);
  if (multiplies) steps = with_float(d, BINARY_MUL, steps, factors.a);
  return rounded_steps(d, steps, output, 1, call->params->binary.range);
}

static value_id lower_comparison(draft *d, const layer_call *call, const value_id *x) {
  binary_op op = call->params->binary.op;
  bool reals = holds_reals(input_of(call, 0)), exchanged = op >= BINARY_GREATER;
  if (exchanged) op = op == BINARY_GREATER ? BINARY_LESS : BINARY_LESS_EQUAL;
  value_id sides[2];
  for (int i = 0; i < 2; i++) {
    const tensor *t = input_of(call, i);
    sides[i ^ exchanged] = reals ? to_real(d, x[i], t) : to_integer(d, x[i], t->type);
  }
  return resized(d,
                 reals ? float_binary(d, op, sides[0], sides[1], WHOLE_RANGE)
                       : integer_binary(d, op, sides[0], sides[1]),
                 1);
}

static value_id real_binary(draft *d, const layer_call *call, const value_id *x) {
  const tensor *output = output_of(call, 0);
  const binary_params *p = &call->params->binary;
  value_id a = to_real(d, x[0], input_of(call, 0)), b = to_real(d, x[1], input_of(call, 1)), y;
  bool inexact = p->op == BINARY_POW || p->op == BINARY_ATAN2;
  if (p->op <= BINARY_DIV && type_is_float(output->type))
    return from_real(d, float_binary(d, p->op, a, b, p->range), output, WHOLE_RANGE);
  if (inexact && is_quantized(input_of(call, 0)))
    y = costing(d, DRAFT_APPLY(d, d->binary->exact, &(map_constants){p->op}, 4, a, b), EXACT_NS);
  else if (small_exponent(call))
    y = multiplied(d, d->binary->floats[BINARY_MUL], a, small_exponent(call));
  else y = float_binary(d, p->op, a, b, WHOLE_RANGE);
  return from_real(d, y, output, p->range);
}

static value_id lower_binary(draft *d, const layer_call *call, const value_id *x) {
  const tensor *a = input_of(call, 0), *output = output_of(call, 0);
  binary_op op = call->params->binary.op;
  step_factors factors = {0};
  if (binary_compares(op)) return lower_comparison(d, call, x);
  if (binary_step_factors(call, &factors)) return step_binary(d, call, factors, x);
  bool least = op == BINARY_MINIMUM, greatest = op == BINARY_MAXIMUM;
  bool same_bytes =
      type_size(a->type) == 1 && same_encoding(a, output) && same_encoding(a, input_of(call, 1));
  if (same_bytes && op >= BINARY_AND && op <= BINARY_XOR && !clamps(call->params->binary.range))
    return draft_apply(d, d->bytes->bitwise[op - BINARY_AND], NULL, 1, x, 2);
  if ((least || greatest) && (same_bytes || has_quantized_bytes(call)))
    return byte_extreme(d, call, least, x);
  if (squares_in_bytes(call))
    return byte_binary(d, call, d->bytes->squared_sum,
                       (step_factors){scale_of(a, 0), -scale_of(input_of(call, 1), 0)}, x);
  if (holds_reals(a)) return real_binary(d, call, x);
  value_id y = to_integer(d, x[0], a->type);
  if (op != BINARY_POW) y = integer_binary(d, op, y, to_integer(d, x[1], a->type));
  else
    y = multiplied(d, (size_of(d, y) == 4 ? d->binary->int32 : d->binary->int64)[BINARY_MUL], y,
                   small_exponent(call));
  return from_integer(d, y, output, call->params->binary.range);
}

/* ---- The others ---- */

static value_id lower_select(draft *d, const layer_call *call, const value_id *x) {
  const tensor *output = output_of(call, 0);
  size_t size = type_size(output->type);
  value_id a = converted(d, x[1], input_of(call, 1), output);
  value_id b = converted(d, x[2], input_of(call, 2), output);
  if (size == 1) return DRAFT_APPLY(d, d->binary->select8, NULL, 1, x[0], a, b);
  value_id condition = to_integer(d, x[0], ULNA_BOOL);
  if (size == 8)
    return DRAFT_APPLY(d, d->binary->select64, NULL, 8, resized(d, condition, 8), a, b);
  a = to_integer(d, a, ULNA_INT16);
  b = to_integer(d, b, ULNA_INT16);
  return resized(d, DRAFT_APPLY(d, d->binary->select32, NULL, 4, condition, a, b), size);
}

static value_id cast_float(draft *d, value_id x, const tensor *from, const tensor *to) {
  const map_convert_kernels *c = d->convert;
  if (type_is_float(to->type)) return converted(d, x, from, to);
  x = to_real(d, x, from);
  if (to->type == ULNA_BOOL) return resized(d, with_float(d, BINARY_NOT_EQUAL, x, 0), 1);
  int_range range = {type_min(to->type), type_max(to->type)};
  if (range.max <= INT32_MAX) x = DRAFT_APPLY(d, c->truncate32, NULL, 4, x);
  else
    x = DRAFT_APPLY(d, c->truncate64, NULL, 8,
                    DRAFT_APPLY(d, c->from_float32[ULNA_FLOAT64], NULL, 8, x));
  if (to->type != ULNA_INT32 && to->type != ULNA_INT64) x = integer_clamp(d, x, range);
  return resized(d, x, type_size(to->type));
}

static value_id lower_cast(draft *d, const layer_call *call, value_id x) {
  tensor from = {.type = input_of(call, 0)->type}, to = {.type = output_of(call, 0)->type};
  if (type_is_float(from.type)) return cast_float(d, x, &from, &to);
  if (!type_is_float(to.type))
    return from_integer(d, to_integer(d, x, from.type), &to, WHOLE_RANGE);
  if (type_max(from.type) <= INT32_MAX && to.type != ULNA_FLOAT64)
    return converted(d, x, &from, &to);
  x = resized(d, to_integer(d, x, from.type), 8);
  x = DRAFT_APPLY(d, d->convert->int64_to_float64, NULL, 8, x);
  return converted(d, x, &(tensor){.type = ULNA_FLOAT64}, &to);
}

static value_id lower_fake_quantize(draft *d, const layer_call *call, value_id x) {
  fake_grid grid = fake_grid_of(&call->params->fake_quantize);
  x = float_unary(d, UNARY_CLAMP, grid.low, grid.high, to_real(d, x, input_of(call, 0)));
  x = with_float(d, BINARY_MUL, with_float(d, BINARY_SUB, x, grid.low), 1 / grid.step);
  x = float_unary(d, UNARY_FLOOR, 0, 0, with_float(d, BINARY_ADD, x, 0.5F));
  x = with_float(d, BINARY_ADD, with_float(d, BINARY_MUL, x, grid.step), grid.low);
  return from_real(d, x, output_of(call, 0), WHOLE_RANGE);
}

/* Some speech models requantise their scores to int32. */
static bool widens_steps(const layer_call *call) {
  const tensor *output = output_of(call, 0);
  return call->layer->kind == LAYER_CONVERT && type_size(input_of(call, 0)->type) <= 2 &&
         output->type == ULNA_INT32 && is_quantized(output);
}

static value_id lower_convert(draft *d, const layer_call *call, value_id x) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  if (!widens_steps(call)) return converted(d, x, input, output);
  x = with_float(d, BINARY_DIV, to_real(d, x, input), scale_of(output, 0));
  x = float_unary(d, UNARY_CLAMP, -0x1p33F, 0x1p33F, float_unary(d, UNARY_ROUND, 0, 0, x));
  x = cast_float(d, x, &(tensor){.type = ULNA_FLOAT32}, &(tensor){.type = ULNA_INT64});
  x = with_integer(d, BINARY_ADD, x, zero_point_of(output, 0));
  return resized(d, integer_clamp(d, x, (int_range){INT32_MIN, INT32_MAX}), 4);
}

value_id lower_layer(draft *d, const layer_call *call, const void *packed,
                     const value_id *operands) {
  switch (call->layer->kind) {
  case LAYER_UNARY:
    return packed ? looked_up(d, packed, operands[0]) : lower_unary(d, call, operands[0]);
  case LAYER_BINARY: return lower_binary(d, call, operands);
  case LAYER_SELECT: return lower_select(d, call, operands);
  case LAYER_CAST: return lower_cast(d, call, operands[0]);
  case LAYER_FAKE_QUANTIZE: return lower_fake_quantize(d, call, operands[0]);
  default: return lower_convert(d, call, operands[0]);
  }
}

int lower_operand_count(const layer *l) {
  static const int counts[LAYER_KIND_COUNT] = {
      [LAYER_UNARY] = 1,   [LAYER_BINARY] = 2, [LAYER_SELECT] = 3,
      [LAYER_CONVERT] = 1, [LAYER_CAST] = 1,   [LAYER_FAKE_QUANTIZE] = 1};
  return counts[l->kind];
}

/* ---- What has no kernels ---- */

static const char *declines_tensor(const layer_call *call, const tensor *t, bool is_output) {
  layer_kind kind = call->layer->kind;
  size_t size = type_size(t->type);
  if (t->type == ULNA_COMPLEX64 && kind == LAYER_UNARY) return NULL;
  if (!size || t->type == ULNA_COMPLEX64 || t->type == ULNA_UINT64)
    return "it has no elementwise kernels for 4-bit, uint64 or complex tensors";
  /* Float64 is exact here only where it is chosen, cast to a float, or converted between floats. */
  bool changes_float =
      kind == LAYER_CAST || (kind == LAYER_CONVERT && type_is_float(input_of(call, 0)->type));
  if (t->type == ULNA_FLOAT64 && kind != LAYER_SELECT &&
      !(changes_float && type_is_float(output_of(call, 0)->type)))
    return "it does not compute in float64";
  if (kind == LAYER_CAST) return NULL;
  if (t->quantization.count > 1) return "its elementwise kernels take one scale for each tensor";
  if (is_output && !isnormal(scale_of(t, 0))) return "a run flushes its denormal scale to zero";
  bool as_real = is_quantized(t) || (kind == LAYER_CONVERT && !type_is_float(t->type));
  bool takes_int32 =
      is_output ? widens_steps(call) : t->type == ULNA_INT32 && zero_point_of(t, 0) == 0;
  if (as_real && (t->type == ULNA_BOOL || (size > 2 && !takes_int32)))
    return "it converts only integers of 8 or 16 bits";
  return NULL;
}

bool lower_may_divide_by_zero(const layer_call *call) {
  if (call->layer->kind != LAYER_BINARY || holds_reals(input_of(call, 0))) return false;
  binary_op op = call->params->binary.op;
  if (op < BINARY_DIV || op > BINARY_REMAINDER) return false;
  const tensor *b = input_of(call, 1);
  bool safe = b->data;
  for (size_t i = 0, count = ulna_tensor_count(b); safe && i < count; i++) safe = load_int(b, i);
  return !safe;
}

const char *lower_declines(const layer_call *call) {
  const layer *l = call->layer;
  const char *reason = declines_tensor(call, output_of(call, 0), true);
  for (int i = 0; !reason && i < lower_operand_count(l); i++)
    reason = declines_tensor(call, input_of(call, i), false);
  if (reason || l->kind != LAYER_BINARY || holds_reals(input_of(call, 0))) return reason;
  bool raises = call->params->binary.op == BINARY_POW && !small_exponent(call);
  return raises ? "it raises integers only to small constant powers" : NULL;
}
