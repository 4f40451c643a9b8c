/* The 16-bit fixed-point arithmetic that defines QuantizedLstm, for scalars and vectors alike.
 *
 * A recurrence carries each rounding on, so only the very same roundings stay within a step of
 * LiteRT. Values lie in int32 lanes; Qn has n fraction bits. For vectors, the file that includes
 * this first defines:
 *
 *   fixed                     the vector type
 *   FIXED_FUNCTION            how to declare these functions
 *   fixed_clamp(x, min, max)
 *   fixed_product(x, m, n)    the low 32 bits of (x * m + 2^(n - 1)) >> n, computed in 64 */
#pragma once

#include "layers/recurrent.h"

#if !defined(FIXED_FUNCTION)
typedef int32_t fixed;
#define FIXED_FUNCTION static inline

FIXED_FUNCTION fixed fixed_clamp(fixed x, int32_t min, int32_t max) { return CLAMP(x, min, max); }
FIXED_FUNCTION fixed fixed_product(fixed x, fixed mantissa, fixed bits) {
  return (fixed)(((int64_t)x * mantissa + (INT64_C(1) << (bits - 1))) >> bits);
}
#endif

#define FIXED_GATE_BITS 12
#define FIXED_ONE INT16_MAX /* in Q15 */

FIXED_FUNCTION fixed fixed_of(int32_t value) { return value + (fixed){0}; }
FIXED_FUNCTION fixed fixed_saturate(fixed x) { return fixed_clamp(x, INT16_MIN, INT16_MAX); }
/* `a` where `test` is negative, and `b` elsewhere. */
FIXED_FUNCTION fixed fixed_choose(fixed test, fixed a, fixed b) {
  return ((test >> 31) & (a ^ b)) ^ b;
}
/* x * y / 2^15, with halves rounded up. */
FIXED_FUNCTION fixed fixed_times(fixed x, fixed y) { return (x * y + 0x4000) >> 15; }

/* x / 2^bits, with halves rounded away from zero. */
FIXED_FUNCTION fixed fixed_shift(fixed x, fixed bits) {
  fixed mask = (fixed_of(1) << bits) - 1;
  return (x >> bits) - (((mask >> 1) - (x >> 31) - (x & mask)) >> 31);
}

/* Applies a fixed_multiplier. The limit is past any sum with a 16-bit value that does not
 * saturate. */
FIXED_FUNCTION fixed fixed_rescale(fixed x, fixed mantissa, fixed first, fixed second) {
  return fixed_clamp(fixed_shift(fixed_product(x, mantissa, first), second), -0x10000, 0x10000);
}

FIXED_FUNCTION fixed fixed_multiply(fixed x, fixed_multiplier m) {
  return fixed_rescale(x, fixed_of(m.mantissa), fixed_of(m.first), fixed_of(m.second));
}

/* exp(x) in Q15, for a negative x with this many fraction bits. */
FIXED_FUNCTION fixed fixed_exp(fixed x, int bits) {
  /* exp(-1/4), exp(-1/2) and so on, each for one bit of the whole quarters. */
  static const int32_t factors[] = {25520, 19875, 12055, 4435, 600, 11, 0, 0, 0};
  int32_t quarter = 1 << (bits - 2);
  fixed rest = (x & (quarter - 1)) - quarter, quarters = rest - x;
  /* Taylor's series around -1/8. */
  fixed d = rest * (1 << (15 - bits)) + 0x1000, square = fixed_times(d, d);
  fixed high = fixed_shift(fixed_times(square, square), fixed_of(2)) + fixed_times(square, d);
  fixed tail = fixed_shift(fixed_times(high, fixed_of(10923)) + square, fixed_of(1));
  fixed y = fixed_saturate(28918 + fixed_times(fixed_of(28918), d + tail));
  for (int i = 0; bits - 2 + i < 15; i++)
    y = fixed_choose(-(quarters & (quarter << i)), fixed_times(y, fixed_of(factors[i])), y);
  return y;
}

/* 2 / (1 + x) in Q13 for a Q15 x from 0 to 1, by Newton's method. */
FIXED_FUNCTION fixed fixed_reciprocal(fixed x) {
  fixed half = (x + FIXED_ONE + 1) >> 1, y = 23130 + fixed_times(half, fixed_of(-15420));
  for (int i = 0; i < 3; i++) y += fixed_times(y, 0x2000 - fixed_times(half, y)) * 4;
  return y;
}

/* From Q12 to Q15. */
FIXED_FUNCTION fixed fixed_sigmoid(fixed x) {
  fixed y =
      fixed_saturate(fixed_reciprocal(fixed_exp(fixed_choose(x, x, -x), FIXED_GATE_BITS)) * 2);
  return fixed_choose(x, FIXED_ONE - y, fixed_choose(-x, y, fixed_of(0x4000)));
}

FIXED_FUNCTION fixed fixed_tanh(fixed x, int bits) {
  fixed y =
      fixed_saturate((fixed_reciprocal(fixed_exp(fixed_choose(x, x, -x), bits - 1)) - 0x2000) * 4);
  return fixed_choose(x, -y, fixed_choose(-x, y, fixed_of(0)));
}

/* (x - mean) / deviation * weight + bias. The sum may pass 32 bits, so it is made in two parts. */
FIXED_FUNCTION fixed fixed_normalize(const fixed_moments *m, fixed x, fixed weight, fixed bias) {
  int32_t one = 1 << FIXED_NORM_BITS;
  fixed scaled = fixed_multiply(x * one - m->mean, m->inverse_deviation);
  fixed low = (scaled & (one - 1)) * weight + (bias & (one - 1));
  fixed high =
      (scaled >> FIXED_NORM_BITS) * weight + (bias >> FIXED_NORM_BITS) + (low >> FIXED_NORM_BITS);
  return high + (((low & (one - 1)) + one / 2 + (high >> 31)) >> FIXED_NORM_BITS);
}

/* The gates are in Q15. */
FIXED_FUNCTION fixed fixed_next_cell(const fixed_cell *k, fixed state, fixed input, fixed forget,
                                     fixed candidate) {
  fixed kept = fixed_shift(forget * state, fixed_of(15));
  fixed taken = fixed_shift(input * candidate, fixed_of(30 - k->fraction_bits));
  return fixed_clamp(fixed_saturate(kept + taken), -k->clip, k->clip);
}

FIXED_FUNCTION fixed fixed_next_hidden(const fixed_cell *k, fixed state, fixed output) {
  fixed steps = fixed_multiply(output * fixed_tanh(state, k->fraction_bits), k->hidden);
  return fixed_clamp(steps + k->zero_point, k->min, k->max);
}
