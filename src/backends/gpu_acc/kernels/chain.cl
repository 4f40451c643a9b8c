/* Runs a chain's instructions on a quad. For a SPECIALIZED build the host defines INSTRUCTIONS,
 * with an INSTRUCTION for each, and the compiler leaves only their arithmetic; otherwise this
 * interprets them. */

INLINE float4 logistic(float4 x) { return 1 / (1 + exp(-x)); }

/* The normal distribution's share below x, within 2e-7. The series is a fit to the logarithm of its
 * tail, which is 0 in floats at 16. With erfc, a GELU takes as long as the product before it. */
INLINE float4 normal_share(float4 x) {
  const float series[] = {-3.15482107e-09F,
                          1.69897746e-07F,
                          -3.53921041e-06F,
                          3.52382849e-05F,
                          -0.000150713808F,
                          -0.000234296123F,
                          0.00719070528F,
                          -0.052577842F,
                          -0.459185064F,
                          -1.15110731F,
                          -1};
  float4 size = fmin(fabs(x), 16), power = series[0];
  UNROLL for (uint i = 1; i < 11; i++) power = mad(power, size, series[i]);
  return x < 0 ? exp2(power) : 1 - exp2(power);
}

INLINE word4 compare(uint wanted, word4 less, word4 equal, word4 greater) {
  word4 relation =
      choose(less, GPU_LESS, choose(equal, GPU_EQUAL, choose(greater, GPU_GREATER, GPU_UNORDERED)));
  return -((relation & (word)wanted) != 0);
}

#ifdef WIDE
INLINE long4 compare_doubles(uint wanted, long4 a, long4 b) {
  long4 x = a & LONG_MAX, y = b & LONG_MAX, ordered = max(x, y) <= 0x7ff0000000000000;
  x = a < 0 ? -x : x;
  y = b < 0 ? -y : y;
  return compare(wanted, ordered & (x < y), ordered & (x == y), ordered);
}

/* Divides the magnitudes, so that nothing overflows. */
INLINE long4 divide(memory m, long4 a, long4 b, uint flags, uint report) {
  if (any(b == 0)) report_fault(m, report);
  long4 whole = as_long4(abs(a) / max(abs(b), (ulong4)1)), opposed = (a ^ b) < 0;
  whole = opposed ? -whole : whole;
  if (flags & GPU_DIVIDE_DOWN) whole += opposed & (whole * b != a);
  return flags & GPU_DIVIDE_REST ? a - whole * b : whole;
}

/* NumPy's: the quotient is exact even where x / y rounds to a whole number. */
INLINE float4 divide_reals(float4 x, float4 y, uint flags) {
  float4 rest = fmod(x, y);
  if (!(flags & GPU_DIVIDE_DOWN)) return rest;
  int4 opposed = rest != 0 && (rest < 0) != (y < 0);
  if (flags & GPU_DIVIDE_REST) return rest == 0 ? copysign(0, y) : opposed ? rest + y : rest;
  /* x - rest rounds too, which a large quotient shows. */
  float4 whole = rint(divide_exactly(x - rest, y));
  float4 missed = rint(divide_exactly(fma(-whole, y, x) - rest, y));
  return y == 0 ? x / y : whole + ((isfinite(missed) ? missed : 0) + convert_float4(opposed));
}

/* PoCL 3.1's sin, cos and tan of a vector are wrong for small angles if any lane is huge. */
#define EACH_LANE(f, v) (float4)(f((v).x), f((v).y), f((v).z), f((v).w))

INLINE long4 apply_wide(memory m, uint op, const uint *k, long4 a, long4 b) {
  float4 x = real(a), y = real(b);
  switch (op) {
  case OP_SIGN: return bits(x > 0 ? (float4)1 : x < 0 ? (float4)-1 : fabs(x));
  case OP_CBRT: return bits(cbrt(x));
  case OP_LOG: return bits(log(x));
  case OP_ERF: return bits(erf(x));
  case OP_SIN: return bits(EACH_LANE(sin, x));
  case OP_COS: return bits(EACH_LANE(cos, x));
  case OP_TAN: return bits(EACH_LANE(tan, x));
  case OP_ASIN: return bits(asin(x));
  case OP_ACOS: return bits(acos(x));
  case OP_ATAN: return bits(atan(x));
  case OP_SINH: return bits(sinh(x));
  case OP_COSH: return bits(cosh(x));
  case OP_ASINH: return bits(asinh(x));
  case OP_ACOSH: return bits(acosh(x));
  case OP_ATANH: return bits(atanh(x));
  case OP_FLOOR: return bits(floor(x));
  case OP_CEIL: return bits(ceil(x));
  case OP_RINT: return bits(rint(x));
  case OP_SOFTPLUS: return bits(fmax(x, 0) + log1p(exp(-fabs(x))));
  case OP_POW: return bits(pow(x, y));
  case OP_ATAN2: return bits(atan2(x, y));
  case OP_DIVIDE_WHOLE: return bits(divide_reals(x, y, k[0]));
  case OP_TRUNCATE: {
    long4 whole = convert_long4(clamp(isnan(x) ? (float4)0 : x, -0x1p63F, 0x1.fffffep62F));
    return choose(convert_long4(x >= 0x1p63F), LONG_MAX, whole);
  }
  case OP_WRAP: {
    long4 top = a << (long)(64 - k[0]);
    return k[1] ? top >> (long)(64 - k[0]) : as_long4(as_ulong4(top) >> (ulong)(64 - k[0]));
  }
  case OP_SUB_INT: return a - b;
  case OP_DIVIDE_INT: return divide(m, a, b, k[0], k[1]);
  case OP_COMPARE_INT: return compare(k[0], (a < b), a == b, (a > b));
  case OP_COMPARE_DOUBLE: return compare_doubles(k[0], a, b);
  case OP_AND: return a & b;
  case OP_OR: return a | b;
  default: return a ^ b;
  }
}
#endif

INLINE word4 apply(memory m, uint op, const uint *k, word4 a, word4 b) {
  float4 x = real(a), y = real(b);
  float k0 = as_float(k[0]), k1 = as_float(k[1]);
#ifdef WIDE
  if (op >= OP_FIRST_WIDE) return apply_wide(m, op, k, a, b);
#endif
  switch (op) {
  case OP_CONSTANT: return (word4)(word)upsample(k[1], k[0]);
  case OP_LOOK_UP: return load(m, (gpu_place){k[0], k[1]}, convert_int4(a) & (int)k[2]);
  case OP_STEPS: return bits(convert_float4(a - (word)(int)k[0]) * k1);
  case OP_ROUND:
  case OP_QUANTIZE:
    x = op == OP_ROUND ? x * k0 : divide_exactly(x, k0);
    return convert_word4(round_steps(x, as_float(k[2]), as_float(k[3])) + (int)k[1]);
  case OP_CLAMP: return bits(clamp_real(x, k0, k1));
  case OP_LINEAR: return bits(mad(x, k0, k1));
  case OP_SUB: return bits(x - y);
  case OP_DIV: return bits(divide_exactly(x, y));
  case OP_PRELU: return bits(x < 0 ? x * y : x);
  case OP_COMPARE:
    return compare(k[0], convert_word4(x < y), convert_word4(x == y), convert_word4(x > y));
  case OP_ABS: return bits(fabs(x));
  case OP_SQRT: return bits(sqrt(x));
  case OP_RSQRT: return bits(rsqrt(x));
  case OP_EXP: return bits(exp(x));
  case OP_SIGMOID: return bits(logistic(x));
  case OP_TANH: return bits(tanh(x));
  case OP_ELU: return bits(x < 0 ? k0 * expm1(x) : x);
  case OP_HARD_SWISH: return bits(x * clamp_real(mad(x, 1 / 6.0F, 0.5F), 0, 1));
  case OP_GELU: return bits(x * normal_share(x));
  case OP_GELU_TANH:
    return bits(x * logistic(M_2_SQRTPI_F * M_SQRT2_F * (x + 0.044715F * x * x * x)));
  default: return combine(op, a, b);
  }
}

INLINE word4 run_instruction(memory m, const gpu_chain *c, uint form, const uint *k,
                             const word4 *values, quad q) {
  uint op = form & 255, a = form >> 8 & 255, b = form >> 16 & 255;
  if (op > OP_STORE && op != OP_SELECT) return apply(m, op, k, values[a], values[b]);
  if (op == OP_SELECT) return values[form >> 24] != 0 ? values[a] : values[b];
  const gpu_operand *o = &c->operands[op == OP_LOAD ? a : b];
  int4 at = positions(&o->walk, q.index, q.count);
  if (op == OP_LOAD) return load(m, o->place, at);
  store(m, o->place, at, q.count, values[a]);
  return values[a];
}

/* Runs the instructions from `first` to `end` on `x`, and returns the last value. */
GENERAL word4 run_part(memory m, const gpu_chain *c, uint first, uint end, word4 x, quad q) {
  word4 values[GPU_CHAIN_LENGTH + 1];
  values[0] = x;
#define INSTRUCTION(i, form)                                                                       \
  if (i >= first && i < end)                                                                       \
    x = values[i + 1] = run_instruction(m, c, form, c->code[i].k, values, q);
#ifdef SPECIALIZED
  INSTRUCTIONS
#else
  for (uint i = first; i < end; i++) INSTRUCTION(i, c->code[i].form)
#endif
  return x;
}

#if defined(SPECIALIZED) && defined(TENSOR)
#define PREFETCHES
INLINE void prefetch_operand(memory m, const gpu_operand *o, quad q) {
  uint storage = o->place.form & GPU_STORAGE_MASK;
  int size = storage == GPU_F32 ? 4 : storage == GPU_I8 || storage == GPU_U8 ? 1 : 2;
  if (o->place.form & GPU_QUADS && storage <= GPU_U16)
    __asm__ volatile("prefetch.global.L1 [%0];" ::"l"(address(m, o->place) +
                                                      (long)position(&o->walk, q.index) * size));
}

/* Starts fetching what the chain will load for a quad. */
INLINE void prefetch_chain(memory m, const gpu_chain *c, quad q) {
#undef INSTRUCTION
#define INSTRUCTION(i, form)                                                                       \
  if ((form & 255) == OP_LOAD) prefetch_operand(m, &c->operands[form >> 8 & 3], q);
  INSTRUCTIONS
}
#endif

INLINE void run_chain(memory m, const gpu_chain *c, word4 x, quad q) {
  run_part(m, c, 0, c->length, x, q);
}
