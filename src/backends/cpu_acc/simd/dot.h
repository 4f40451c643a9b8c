/* The integer inner products, where instruction sets really differ. */
#pragma once

#include "backends/cpu_acc/simd/vec.h"

/* Sums wrap. */
KERNEL_INLINE vi vi_add(vi a, vi b) { return (vi)((vu)a + (vu)b); }

KERNEL_INLINE vi vi_load_splat(const void *p) {
  int32_t word;
  memcpy(&word, p, sizeof word);
  return vi_splat(word);
}

/* Adds to each lane the two products of its int16 halves. `a` is the same in every lane, and
 * `weights` went through pairs_arrange. */
KERNEL_INLINE vi dot_pairs(vi sum, vi a, vi weights) {
#if defined(X86) && defined(KERNEL_DOT)
  return (vi)X86(dpwssd_epi32)((x86_vector)sum, (x86_vector)a, (x86_vector)weights);
#elif defined(X86)
  return vi_add(sum, (vi)X86(madd_epi16)((x86_vector)a, (x86_vector)weights));
#elif defined(ANY_NEON)
  sum = vmlal_lane_s16(sum, vget_low_s16((vs)weights), vget_low_s16((vs)a), 0);
  return vmlal_lane_s16(sum, vget_high_s16((vs)weights), vget_low_s16((vs)a), 1);
#else
  vi low = ((vi)((vu)a << 16) >> 16) * ((vi)((vu)weights << 16) >> 16);
  return vi_add(vi_add(sum, low), (a >> 16) * (weights >> 16));
#endif
}

KERNEL_INLINE vi pairs_arrange(vi pairs) {
#if defined(ANY_NEON)
  return (vi)__builtin_shufflevector((vs)pairs, (vs)pairs, 0, 2, 4, 6, 1, 3, 5, 7);
#else
  return pairs;
#endif
}

#if defined(KERNEL_DOT) || defined(KERNEL_AVX2) || defined(ANY_NEON)
#define KERNEL_MULTIPLIES_BYTES
#endif

#if defined(KERNEL_AVX2)
/* As dot_quads, where each pair of products sums to an int16. */
KERNEL_INLINE vi dot_small_quads(vi sum, vi a, vi weights) {
  __m256i quads =
      _mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)a, (__m256i)weights), (__m256i)vs_splat(1));
  __asm__("vpaddd %1, %0, %0"
          : "+x"(sum)
          : "x"(quads)); /* GCC would add elsewhere, and copy back */
  return sum;
}
#endif

#if defined(KERNEL_DOT)
/* Adds to each lane the four products of its bytes. */
KERNEL_INLINE vi dot_quads(vi sum, vi a, vi weights) {
#if defined(X86)
  return (vi)X86(dpbusd_epi32)((x86_vector)sum, (x86_vector)a, (x86_vector)weights);
#else
  /* This keeps its place among the loads, which GCC would hoist until it had to spill them. */
  __asm__ volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(weights), "w"(a) : "memory");
  return sum;
#endif
}

/* Makes a word of the four bytes at each position, in the order that vb_round_bounded undoes. */
KERNEL_INLINE void gather_quads(vb a, vb b, vb c, vb d, vi quads[4]) {
#if defined(X86)
  x86_vector ab[] = {X86(unpacklo_epi8)((x86_vector)a, (x86_vector)b),
                     X86(unpackhi_epi8)((x86_vector)a, (x86_vector)b)};
  x86_vector cd[] = {X86(unpacklo_epi8)((x86_vector)c, (x86_vector)d),
                     X86(unpackhi_epi8)((x86_vector)c, (x86_vector)d)};
  UNROLLED for (size_t i = 0; i < 2; i++) {
    quads[2 * i] = (vi)X86(unpacklo_epi16)(ab[i], cd[i]);
    quads[2 * i + 1] = (vi)X86(unpackhi_epi16)(ab[i], cd[i]);
  }
#else
  vs ab[] = {(vs)vzip1q_u8(a, b), (vs)vzip2q_u8(a, b)},
     cd[] = {(vs)vzip1q_u8(c, d), (vs)vzip2q_u8(c, d)};
  UNROLLED for (size_t i = 0; i < 2; i++) {
    quads[2 * i] = (vi)vzip1q_s16(ab[i], cd[i]);
    quads[2 * i + 1] = (vi)vzip2q_s16(ab[i], cd[i]);
  }
#endif
}
#endif
