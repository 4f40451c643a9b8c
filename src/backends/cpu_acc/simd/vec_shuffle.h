/* Rearranging the lanes of vec.h's vectors. A quad is 16 bytes, and a vector holds QUADS of them.
 *
 *   vb_load_quads(p, stride)   quads that lie `stride` bytes apart
 *   vb_load_each(quads)        on x86, quads that lie anywhere
 *   vb_zip(a, b, size, high)   in each quad, the low or high elements of a and b in turn
 *   vi_bits(mask)              a bit for each lane of a comparison's result
 *   quad_pick(into, x, index)  sets byte i to x[index[i]] where that is not negative; `into` is 0
 *                              there. Only if CAN_PICK_BYTES
 *   vi_pick(into, x, index)    the same for a whole vector of words. Only if CAN_PICK_WORDS */
#pragma once

#include <stddef.h>

#include "backends/cpu_acc/simd/vec.h"

#define QUAD_BYTES 16
#define QUADS (VEC_BYTES / QUAD_BYTES)

typedef uint8_t quad __attribute__((vector_size(QUAD_BYTES)));

KERNEL_INLINE quad quad_load(const void *p) {
  quad q;
  memcpy(&q, p, sizeof q);
  return q;
}

#if defined(KERNEL_AVX512) || defined(KERNEL_AVX2)

#define CAN_PICK_BYTES 1
#define CAN_PICK_WORDS 1

KERNEL_INLINE quad quad_pick(quad into, quad x, quad index) {
  return into | (quad)_mm_shuffle_epi8((__m128i)x, (__m128i)index);
}

#if defined(KERNEL_AVX512)
KERNEL_INLINE vb vb_load_each(const char *const quads[QUADS]) {
  __m512i v = _mm512_castsi128_si512((__m128i)quad_load(quads[0]));
  v = _mm512_mask_broadcast_i32x4(v, 0x00f0, (__m128i)quad_load(quads[1]));
  v = _mm512_mask_broadcast_i32x4(v, 0x0f00, (__m128i)quad_load(quads[2]));
  return (vb)_mm512_mask_broadcast_i32x4(v, 0xf000, (__m128i)quad_load(quads[3]));
}
KERNEL_INLINE unsigned vi_bits(vi mask) { return _mm512_movepi32_mask((__m512i)mask); }
KERNEL_INLINE vi vi_pick(vi into, vi x, vi index) {
  return (vi)_mm512_mask_permutexvar_epi32((__m512i)into, (__mmask16)vi_bits(~index),
                                           (__m512i)index, (__m512i)x);
}
#else
KERNEL_INLINE vb vb_load_each(const char *const quads[QUADS]) {
  return (vb)_mm256_set_m128i((__m128i)quad_load(quads[1]), (__m128i)quad_load(quads[0]));
}
KERNEL_INLINE unsigned vi_bits(vi mask) { return (unsigned)_mm256_movemask_ps((vf)mask); }
KERNEL_INLINE vi vi_pick(vi into, vi x, vi index) {
  return (vi)_mm256_blendv_ps(_mm256_permutevar8x32_ps((vf)x, (__m256i)index), (vf)into, (vf)index);
}
#endif

KERNEL_INLINE vb vb_load_quads(const char *p, ptrdiff_t stride) {
  const char *quads[QUADS];
  UNROLLED for (ptrdiff_t i = 0; i < QUADS; i++) quads[i] = p + i * stride;
  return vb_load_each(quads);
}

#define UNPACK(half, bits) (vb) X86(unpack##half##_epi##bits)((x86_vector)a, (x86_vector)b)
KERNEL_INLINE vb vb_zip(vb a, vb b, size_t size, bool high) {
  switch (size) {
  case 1: return high ? UNPACK(hi, 8) : UNPACK(lo, 8);
  case 2: return high ? UNPACK(hi, 16) : UNPACK(lo, 16);
  case 4: return high ? UNPACK(hi, 32) : UNPACK(lo, 32);
  default: return high ? UNPACK(hi, 64) : UNPACK(lo, 64);
  }
}
#undef UNPACK

#else

#if defined(ANY_NEON)
#define CAN_PICK_BYTES 1
KERNEL_INLINE quad quad_pick(quad into, quad x, quad index) { return vqtbx1q_u8(into, x, index); }
#endif

KERNEL_INLINE vb vb_load_quads(const char *p, ptrdiff_t stride) {
  (void)stride;
  return vb_load(p);
}

KERNEL_INLINE unsigned vi_bits(vi mask) {
  vi bits = mask & (vi){1, 2, 4, 8};
  bits |= __builtin_shufflevector(bits, bits, 2, 3, 0, 1);
  return (unsigned)(bits[0] | bits[1]);
}

#define PAIR(i, lanes) (i), (i) + (lanes)
#define PAIRS_2(i, lanes) PAIR(i, lanes), PAIR((i) + 1, lanes)
#define PAIRS_4(i, lanes) PAIRS_2(i, lanes), PAIRS_2((i) + 2, lanes)
#define PAIRS_8(i, lanes) PAIRS_4(i, lanes), PAIRS_4((i) + 4, lanes)
#define ZIP(type, pairs, lanes)                                                                    \
  (high ? (vb)__builtin_shufflevector((type)a, (type)b, pairs((lanes) / 2, lanes))                 \
        : (vb)__builtin_shufflevector((type)a, (type)b, pairs(0, lanes)))

KERNEL_INLINE vb vb_zip(vb a, vb b, size_t size, bool high) {
  typedef int64_t halves __attribute__((vector_size(QUAD_BYTES)));
  switch (size) {
  case 1: return ZIP(vb, PAIRS_8, 16);
  case 2: return ZIP(vs, PAIRS_4, 8);
  case 4: return ZIP(vi, PAIRS_2, 4);
  default: return ZIP(halves, PAIR, 2);
  }
}

#endif
