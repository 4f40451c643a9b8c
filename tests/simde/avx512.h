/* AVX-512 on an AVX2 CPU: SIMDe, and the intrinsics that its version 0.7.4 lacks or gets wrong. */
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE
#include <math.h>
#include <simde/x86/avx512.h>
#include <string.h>

/* A function that asks for more instructions gets none. */
#define target(features) target("avx2")

#define EMULATION static __attribute__((noinline, unused))

typedef union both_halves {
  __m512i integers;
  __m512 floats;
  __m256i integer_halves[2];
  __m256 float_halves[2];
  __m128i quarters[4];
} both_halves;
#define HALF_OF(v, index) ((both_halves){.floats = (v)}.float_halves[index])

/* ---- Masked moves, which must not touch the other bytes ---- */

EMULATION void *move_masked(void *to, uint64_t mask, const void *from) {
  for (size_t i = 0; mask; i++, mask >>= 1)
    if (mask & 1) ((char *)to)[i] = ((const char *)from)[i];
  return to;
}

#define _mm512_maskz_loadu_epi8(mask, p) (*(__m512i *)move_masked((__m512i[1]){0}, mask, p))
#define _mm512_mask_storeu_epi8(p, mask, v) move_masked(p, mask, (__m512i[]){v})
#define _mm256_mask_storeu_epi8(p, mask, v) move_masked(p, mask, (__m256i[]){v})
#define _mm_mask_storeu_epi8(p, mask, v) move_masked(p, mask, (__m128i[]){v})

/* ---- Conversions ---- */

#define SIXTEEN(type) __typeof__(type __attribute__((vector_size(16 * sizeof(type)))))
#define CONVERT_LANES(v, from, to) __builtin_convertvector((SIXTEEN(from))(v), SIXTEEN(to))

#define _mm512_cvtepu8_epi32(v) ((__m512i)CONVERT_LANES(v, uint8_t, int32_t))
#define _mm512_cvtepi8_epi32(v) ((__m512i)CONVERT_LANES(v, int8_t, int32_t))
#define _mm512_cvtepi16_epi32(v) ((__m512i)CONVERT_LANES(v, int16_t, int32_t))
#define _mm512_cvtepi32_epi8(v) ((__m128i)CONVERT_LANES(v, int32_t, int8_t))
#define _mm512_zextsi128_si512(v) ((both_halves){.quarters = {v}}.integers)

EMULATION __m512i round_to_integers(__m512 v) {
  both_halves x = {.floats = v};
  for (size_t i = 0; i < 2; i++) x.integer_halves[i] = _mm256_cvtps_epi32(x.float_halves[i]);
  return x.integers;
}
#define _mm512_cvtps_epi32 round_to_integers

EMULATION __m512 widen_float16(__m256i v) {
  both_halves x = {.integer_halves = {v}}, wide;
  for (size_t i = 0; i < 2; i++) wide.float_halves[i] = _mm256_cvtph_ps(x.quarters[i]);
  return wide.floats;
}
#define _mm512_cvtph_ps widen_float16

#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(v, rounding)                                                               \
  _mm256_set_m128i(_mm256_cvtps_ph(HALF_OF(v, 1), rounding),                                       \
                   _mm256_cvtps_ph(HALF_OF(v, 0), rounding))

/* ---- Arithmetic ---- */

/* No closer than the instruction's 14 bits, so that what refines it is tested. */
EMULATION __m512 estimate_inverse_root(__m512 v) {
  SIXTEEN(int32_t) bits = (SIXTEEN(int32_t))(1.0F / _mm512_sqrt_ps(v));
  return (__m512)(bits & ~0x1ff);
}
#define _mm512_rsqrt14_ps estimate_inverse_root

/* SIMDe's makes the power of two first, which may overflow where the result does not. */
EMULATION __m512 scale_by_power(__m512 v, __m512 power) {
  for (size_t i = 0; i < 16; i++) v[i] = (float)(v[i] * exp2(floor((double)power[i])));
  return v;
}
#undef _mm512_scalef_ps
#define _mm512_scalef_ps scale_by_power

/* SIMDe's rounds wrongly. The kernels ask only for whole numbers, as AVX gives them. */
#undef _mm512_roundscale_ps
#define _mm512_roundscale_ps(v, rounding)                                                          \
  ((both_halves){.float_halves = {_mm256_round_ps(HALF_OF(v, 0), rounding),                        \
                                  _mm256_round_ps(HALF_OF(v, 1), rounding)}}                       \
       .floats)

#define _mm512_cmplt_epu16_mask(a, b) ((__mmask32)~_mm512_cmpge_epu16_mask(a, b))
