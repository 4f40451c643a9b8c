/* Conversions for the 16-bit floating-point storage types. They round to nearest even. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint32_t float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline float float16_to_float(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
  if (rest >= 0x7c00) return float_from_bits(sign | 0x7f800000 | rest << 13);
  if (rest >= 0x0400) return float_from_bits(sign | ((rest << 13) + (112U << 23)));
  return float_from_bits(sign | float_bits((float)rest * 0x1p-24F));
}

static inline uint16_t float16_from_float(float value) {
  uint32_t bits = float_bits(value), sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;
  if (rest > 0x7f800000) return (uint16_t)(sign | 0x7e00 | (rest >> 13 & 0x3ff));
  if (rest >= 0x477ff000) return (uint16_t)(sign | 0x7c00);
  /* Adding 0.5 leaves a subnormal half's ten bits, rounded, at the bottom of the mantissa. */
  if (rest < 0x38800000)
    return (uint16_t)(sign | (float_bits(float_from_bits(rest) + 0.5F) & 0x7ff));
  return (uint16_t)(sign | (rest - (112U << 23) + 0xfff + (rest >> 13 & 1)) >> 13);
}

static inline float bfloat16_to_float(uint16_t half) {
  return float_from_bits((uint32_t)half << 16);
}

static inline uint16_t bfloat16_from_float(float value) {
  uint32_t bits = float_bits(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
