/* The vector types that kernels are written over.
 *
 * They are the compiler's own, so arithmetic, bitwise operators, comparisons (which give lanes of 0
 * or -1) and casts between them work as they stand. Products are never fused unless vf_fma says so.
 * One header for each instruction set adds:
 *
 *   vb_load_n, vb_store_n        the first n bytes, touching no others; the rest load as 0
 *   vf_load_n, vf_store_n        the same for the first n lanes
 *   vf_max, vf_min               NaN if either is
 *   vf_fma(a, b, c)              a * b + c, fused where the CPU can: not for integer layers
 *   vf_above(x, low), vf_below   max and min that keep a NaN in x
 *   vf_sqrt, vf_round, vf_floor  vf_round takes halves to even
 *   vi_round                     vf_round as integers, for x below 2^31; INT32_MIN below -2^31
 *   vi_min, vi_max, vb_min, vb_max
 *   vi_load_u8, vi_load_s8       LANES narrow values, widened; so do vi_load_s16 and vf_load_f16
 *   vf_store_f16                 LANES values, narrowed
 *   vi_narrow                    each lane's low byte, in the first LANES bytes
 *   vs_pack, vb_pack             two vectors narrowed with saturation, in turn by 128-bit blocks
 *   vb_unshuffle                 puts in order what vb_pack made of two vs_pack
 *   vs_add_saturating */
#pragma once

#include <assert.h>
#include <string.h>

#include "backends/cpu_acc/simd/byte_output.h"
#include "backends/cpu_acc/simd/dispatch.h"

/* With checks or emulated instructions in every unrolled copy, compiling takes minutes. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || defined(KERNEL_EMULATED)
#define KERNEL_INLINE static inline
#define UNROLLED
#elif defined(__clang__)
#define KERNEL_INLINE static inline __attribute__((always_inline))
/* Given a count, it unrolls before inlining has made the bounds constant. */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define KERNEL_INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#endif

/* KERNEL_NEON is AArch64's Neon, and KERNEL_NEON32 ARMv7's. */
#if defined(KERNEL_NEON) || defined(KERNEL_NEON32)
#define ANY_NEON
#endif

#if defined(KERNEL_AVX512)
#define VEC_BYTES 64
#define VEC_REGISTERS 32
#elif defined(KERNEL_AVX2)
#define VEC_BYTES 32
#define VEC_REGISTERS 16
#elif defined(KERNEL_NEON)
#define VEC_BYTES 16
#define VEC_REGISTERS 32
#else
#define VEC_BYTES 16
#define VEC_REGISTERS 16
#endif
#define LANES ((size_t)VEC_BYTES / 4)
/* The width of a panel of packed weights. */
#define PANEL_VECTORS (VEC_REGISTERS / 8)

typedef float vf __attribute__((vector_size(VEC_BYTES)));
typedef int32_t vi __attribute__((vector_size(VEC_BYTES)));
typedef uint32_t vu __attribute__((vector_size(VEC_BYTES)));
typedef int16_t vs __attribute__((vector_size(VEC_BYTES)));
typedef uint16_t vus __attribute__((vector_size(VEC_BYTES)));
typedef uint8_t vb __attribute__((vector_size(VEC_BYTES)));
typedef int64_t vl __attribute__((vector_size(VEC_BYTES)));
typedef uint64_t vul __attribute__((vector_size(VEC_BYTES)));
typedef double vd __attribute__((vector_size(VEC_BYTES)));
/* LANES doubles, which take two vectors. */
typedef double vd_wide __attribute__((vector_size(2 * VEC_BYTES)));
#define WIDENED(x) __builtin_convertvector(x, vd_wide)

/* Loads and stores need no alignment. */
KERNEL_INLINE vb vb_load(const void *p) {
  vb v;
  memcpy(&v, p, sizeof v);
  return v;
}
KERNEL_INLINE void vb_store(void *p, vb v) { memcpy(p, &v, sizeof v); }
KERNEL_INLINE vf vf_load(const void *p) { return (vf)vb_load(p); }
KERNEL_INLINE vi vi_load(const void *p) { return (vi)vb_load(p); }
KERNEL_INLINE void vf_store(void *p, vf v) { vb_store(p, (vb)v); }
KERNEL_INLINE void vi_store(void *p, vi v) { vb_store(p, (vb)v); }

KERNEL_INLINE vf vf_splat(float x) { return x - (vf){0}; }
KERNEL_INLINE vi vi_splat(int32_t x) { return x + (vi){0}; }
KERNEL_INLINE vs vs_splat(int16_t x) { return x + (vs){0}; }
KERNEL_INLINE vb vb_splat(uint8_t x) { return x + (vb){0}; }

KERNEL_INLINE vf vf_from_int(vi x) { return __builtin_convertvector(x, vf); }
/* `mask` is the result of a comparison. */
KERNEL_INLINE vi vi_select(vi mask, vi a, vi b) { return (mask & a) | (~mask & b); }
KERNEL_INLINE vf vf_select(vi mask, vf a, vf b) { return (vf)vi_select(mask, (vi)a, (vi)b); }
KERNEL_INLINE vf vf_abs(vf x) { return (vf)((vi)x & INT32_MAX); }

/* The intrinsic of this name for the width being compiled. */
#if defined(KERNEL_AVX512)
#define X86(name) _mm512_##name
#define x86_vector __m512i
#elif defined(KERNEL_AVX2)
#define X86(name) _mm256_##name
#define x86_vector __m256i
#elif defined(__SSE2__)
#include <emmintrin.h>
#define X86(name) _mm_##name
#define x86_vector __m128i
#endif

#if defined(KERNEL_AVX512) || defined(KERNEL_AVX2)
#include "backends/cpu_acc/simd/vec_x86.h"
#elif defined(ANY_NEON)
#include "backends/cpu_acc/simd/vec_neon.h"
#else
#include "backends/cpu_acc/simd/vec_portable.h"
#endif

KERNEL_INLINE vf vf_clamp(vf x, vf low, vf high) { return vf_below(vf_above(x, low), high); }

/* Keeps a value that is used several times in a register, where GCC would load it again each time.
 */
KERNEL_INLINE vf vf_pin(vf x) {
#if (defined(KERNEL_AVX512) || defined(KERNEL_AVX2)) && !defined(KERNEL_EMULATED)
  __asm__("" : "+v"(x));
#endif
  return x;
}

/* An element of 1, 2, 4 or 8 bytes, over the whole vector. */
KERNEL_INLINE vb vb_repeat(const void *element, size_t size) {
  uint64_t bits = 0;
  memcpy(&bits, element, size);
  if (size == 1) return vb_splat((uint8_t)bits);
  if (size == 2) return (vb)vs_splat((int16_t)bits);
  return size == 4 ? (vb)vi_splat((int32_t)bits) : (vb)(bits + (vul){0});
}

KERNEL_INLINE vf vf_zero_nan(vf x) {
  return (vf)((vi)x & (x == x)); /* NOLINT(misc-redundant-expression) */
}

/* Stores the low half of each of the first `n` lanes. */
KERNEL_INLINE void vi_store_s16(void *p, vi x, size_t n) {
  typedef int16_t halves __attribute__((vector_size(VEC_BYTES / 2)));
  halves narrow = __builtin_convertvector(x, halves);
  vb bytes = {0};
  memcpy(n == LANES ? p : &bytes, &narrow, sizeof narrow);
  if (n < LANES) vb_store_n(p, bytes, 2 * n);
}

KERNEL_INLINE vf vf_load_bfloat16(const void *p) {
#if defined(ANY_NEON)
  return (vf)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(p)), 16);
#else
  return (vf)((vu)vi_load_s16(p) << 16);
#endif
}

/* Each lane's nearest bfloat16, in its low half. */
KERNEL_INLINE vi vf_to_bfloat16(vf x) {
  vu bits = (vu)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
  return vi_select(vf_abs(x) >= 0, (vi)rounded, (vi)bits | 0x400000) >> 16;
}
