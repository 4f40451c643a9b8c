/* Kernel tables, one for each instruction set.
 *
 * Each source file in kernels/ is compiled once for each vector width, and each in kernels/dot/
 * once more for each dot-product extension. Those in kernels/real/ are also compiled with float16
 * lanes. A file defines its table as `const TYPE PER_ISA(TYPE)`. */
#pragma once

#include "base/cpu.h"

#define PASTE_NAMES(a, b) a##_##b
#define JOIN_NAMES(a, b) PASTE_NAMES(a, b)
#define PER_ISA(name) JOIN_NAMES(name, KERNEL_ISA)
#define QUOTE_NAME(name) #name
#define EXPAND_NAME(name) QUOTE_NAME(name)
#define ISA_NAME EXPAND_NAME(KERNEL_ISA)

/* Every AArch64 CPU has Neon, so a build may leave the portable kernels out. */
#if defined(ULNA_WITHOUT_PORTABLE)
#define PORTABLE(type) type##_neon
#else
#define PORTABLE(type) type##_portable
#endif

/* KERNEL_TABLE(x_kernels) declares the tables and `x_kernels_for(cpu)`, which picks one. */
/* clang-format off */
#if defined(__x86_64__)
#define KERNEL_TABLE(type) \
  extern const type type##_portable, type##_avx2, type##_avx512; \
  static inline const type *type##_for(const cpu_info *cpu) { \
    return cpu_has(cpu, CPU_AVX512) ? &type##_avx512 \
           : cpu_has(cpu, CPU_AVX2) ? &type##_avx2 : &type##_portable; \
  }
#define DOT_KERNEL_TABLE(type) \
  extern const type type##_portable, type##_avx2, type##_avxvnni, type##_avx512; \
  static inline const type *type##_for(const cpu_info *cpu) { \
    return cpu_has(cpu, CPU_AVX512) ? &type##_avx512 \
           : cpu_has(cpu, CPU_AVX_VNNI) ? &type##_avxvnni \
           : cpu_has(cpu, CPU_AVX2) ? &type##_avx2 : &type##_portable; \
  }
#elif defined(__aarch64__)
#define KERNEL_TABLE(type) \
  extern const type PORTABLE(type), type##_neon; \
  static inline const type *type##_for(const cpu_info *cpu) { \
    return cpu_has(cpu, CPU_NEON) ? &type##_neon : &PORTABLE(type); \
  }
#define DOT_KERNEL_TABLE(type) \
  extern const type PORTABLE(type), type##_neon, type##_dotprod; \
  static inline const type *type##_for(const cpu_info *cpu) { \
    return cpu_has(cpu, CPU_NEON_DOT) ? &type##_dotprod \
           : cpu_has(cpu, CPU_NEON) ? &type##_neon : &PORTABLE(type); \
  }
#elif defined(__ARM_FP)
#define KERNEL_TABLE(type) \
  extern const type type##_portable, type##_neon32; \
  static inline const type *type##_for(const cpu_info *cpu) { \
    return cpu_has(cpu, CPU_NEON) ? &type##_neon32 : &type##_portable; \
  }
#define DOT_KERNEL_TABLE KERNEL_TABLE
#else
#define KERNEL_TABLE(type) \
  extern const type type##_portable; \
  static inline const type *type##_for(const cpu_info *cpu) { (void)cpu; return &type##_portable; }
#define DOT_KERNEL_TABLE KERNEL_TABLE
#endif

/* The same for a file that is also compiled for Arm's i8mm. */
#if defined(__aarch64__)
#define MATRIX_KERNEL_TABLE(type) \
  extern const type PORTABLE(type), type##_neon, type##_dotprod, type##_i8mm; \
  static inline const type *type##_for(const cpu_info *cpu) { \
    return cpu_has(cpu, CPU_NEON_I8MM) ? &type##_i8mm \
           : cpu_has(cpu, CPU_NEON_DOT) ? &type##_dotprod \
           : cpu_has(cpu, CPU_NEON) ? &type##_neon : &PORTABLE(type); \
  }
#else
#define MATRIX_KERNEL_TABLE DOT_KERNEL_TABLE
#endif

/* This adds `x_kernels_in(cpu, halves)`. Only a CPU with CPU_NEON_FLOAT16 may ask for halves. */
#if defined(__aarch64__)
#define REAL_KERNEL_TABLE(type) \
  KERNEL_TABLE(type) \
  extern const type type##_float16; \
  static inline const type *type##_in(const cpu_info *cpu, bool halves) { \
    return halves ? &type##_float16 : type##_for(cpu); \
  }
#else
#define REAL_KERNEL_TABLE(type) \
  KERNEL_TABLE(type) \
  static inline const type *type##_in(const cpu_info *cpu, bool halves) { \
    return (void)halves, type##_for(cpu); \
  }
#endif
/* clang-format on */
