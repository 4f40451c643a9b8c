/* The sum of a group's 32 products of bytes, on each instruction set.
 *
 * A vector of sums covers SUM_M rows by SUM_N columns, and takes PIECE_SIZE bytes of K at once.
 * Inputs lie within 127 of 0. Narrow codes are below 16, so that a CPU with no dot product can sum
 * a whole group in 16 bits. */
#pragma once

#include "backends/cpu_acc/simd/dot.h"

#if defined(KERNEL_I8MM)
#define SUM_M ((size_t)2)
#define PIECE_SIZE ((size_t)8)
#elif defined(ANY_NEON) && !defined(KERNEL_DOT)
#define SUM_M ((size_t)1)
#define PIECE_SIZE ((size_t)2)
#else
#define SUM_M ((size_t)1)
#define PIECE_SIZE ((size_t)4)
#endif
#define SUM_N (LANES / SUM_M)

/* vpdpbusd takes its weights unsigned. */
#if defined(X86) && defined(KERNEL_DOT)
#define WIDE_ZERO 128
#else
#define WIDE_ZERO 0
#endif

/* Whether group_add sums in 16 bits, from 0. Otherwise it sums in 32, from any start. */
KERNEL_INLINE bool sums_in_halves(bool is_narrow) {
#if !defined(KERNEL_DOT) && (defined(KERNEL_AVX2) || defined(ANY_NEON))
  return is_narrow;
#else
  return (void)is_narrow, false;
#endif
}

/* Adds such sums to `start`. */
KERNEL_INLINE vi add_halves(vi start, vi halves) {
#if defined(ANY_NEON)
  return vpadalq_s16(start, (vs)halves);
#else
  return dot_pairs(start, (vi)vs_splat(1), halves);
#endif
}

/* What group_add takes as the input for one piece. The rows' pieces lie side by side. */
KERNEL_INLINE vi group_input(const int8_t *group, size_t piece) {
#if defined(ANY_NEON) && defined(KERNEL_DOT)
  return vi_load(group + piece * PIECE_SIZE * SUM_M / VEC_BYTES * VEC_BYTES);
#elif defined(ANY_NEON)
  vs pairs = (vs)vi_load(group + piece * PIECE_SIZE / VEC_BYTES * VEC_BYTES);
  __asm__("" : "+w"(pairs)); /* or GCC takes each pair through a general register */
  return (vi)vdupq_n_s16(pairs[piece % (VEC_BYTES / PIECE_SIZE)]);
#else
  return (vi)vb_repeat(group + piece * PIECE_SIZE, PIECE_SIZE);
#endif
}

/* Which of a piece's vectors of weights holds the columns of vector `v` of the sums. */
KERNEL_INLINE size_t weights_vector(size_t v) { return v * SUM_N * PIECE_SIZE / VEC_BYTES; }

/* Arm's forms are volatile assembly, which keeps GCC from reordering them until it has to spill. */
KERNEL_INLINE vi group_add(vi sum, vi x, vb w, size_t piece, size_t v, bool is_narrow) {
  (void)piece, (void)v, (void)is_narrow;
#if defined(KERNEL_I8MM)
  __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(w));
  return sum;
#elif defined(ANY_NEON) && defined(KERNEL_DOT)
#define BY_LANE(lane)                                                                              \
  if (piece % LANES == (lane))                                                                     \
  __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[" #lane "]" : "+w"(sum) : "w"(w), "w"(x))
  BY_LANE(0);
  BY_LANE(1);
  BY_LANE(2);
  BY_LANE(3);
#undef BY_LANE
  return sum;
#elif defined(KERNEL_NEON)
  vs pairs;
  if (is_narrow && v % 2)
    __asm__ volatile("smlal2 %0.8h, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(w));
  else if (is_narrow) __asm__ volatile("smlal %0.8h, %1.8b, %2.8b" : "+w"(sum) : "w"(x), "w"(w));
  else if (v % 2) __asm__ volatile("smull2 %0.8h, %1.16b, %2.16b" : "=w"(pairs) : "w"(x), "w"(w));
  else __asm__ volatile("smull %0.8h, %1.8b, %2.8b" : "=w"(pairs) : "w"(x), "w"(w));
  if (!is_narrow) __asm__ volatile("sadalp %0.4s, %1.8h" : "+w"(sum) : "w"(pairs));
  return sum;
#elif defined(ANY_NEON)
  int8x8_t a = v % 2 ? vget_high_s8((int8x16_t)x) : vget_low_s8((int8x16_t)x);
  int8x8_t b = v % 2 ? vget_high_s8((int8x16_t)w) : vget_low_s8((int8x16_t)w);
  if (is_narrow) return (vi)vmlal_s8((vs)sum, a, b);
  return vpadalq_s16(sum, vmull_s8(a, b));
#elif defined(KERNEL_DOT)
  return dot_quads(sum, (vi)w, x);
#elif defined(KERNEL_AVX2)
  /* No pair saturates: narrow codes are small, and 2 * 128 * 127 fits. */
  if (is_narrow)
    return (vi)vf_pin((vf)((vus)sum + (vus)_mm256_maddubs_epi16((__m256i)w, (__m256i)x)));
  __m256i signed_x = _mm256_sign_epi8((__m256i)x, (__m256i)w);
  return (vi)vf_pin(
      (vf)add_halves(sum, (vi)_mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)w), signed_x)));
#else
  sum = dot_pairs(sum, (vi)((vs)((vus)x << 8) >> 8), (vi)((vs)((vus)w << 8) >> 8));
  return dot_pairs(sum, (vi)((vs)x >> 8), (vi)((vs)w >> 8));
#endif
}
