/* Kernel tables, one for each instruction set.
 *
 * Each source file in this folder is compiled once for each vector width, and each in dot/ once
 * more for each dot-product extension. A file defines its table as `const TYPE PER_ISA(TYPE)`. */
#pragma once

#include "base/cpu.h"

#define PASTE_NAMES(a, b) a##_##b
#define JOIN_NAMES(a, b) PASTE_NAMES(a, b)
#define PER_ISA(name) JOIN_NAMES(name, KERNEL_ISA)

/* KERNEL_TABLE(x_kernels) declares the tables and `x_kernels_for(level)`, which picks one. */
/* clang-format off */
#if defined(__x86_64__)
#define KERNEL_TABLE(type) \
  extern const type type##_portable, type##_avx2, type##_avx512; \
  static inline const type *type##_for(isa level) { \
    return level >= ISA_AVX512 ? &type##_avx512 : level >= ISA_AVX2 ? &type##_avx2 : &type##_portable; \
  }
#define DOT_KERNEL_TABLE(type) \
  extern const type type##_portable, type##_avx2, type##_avxvnni, type##_avx512; \
  static inline const type *type##_for(isa level) { \
    const type *const tables[] = {&type##_portable, &type##_avx2, &type##_avxvnni, &type##_avx512}; \
    return tables[level < ISA_AVX512 ? level : ISA_AVX512]; \
  }
#elif defined(__aarch64__)
#define KERNEL_TABLE(type) \
  extern const type type##_portable, type##_neon; \
  static inline const type *type##_for(isa level) { return level >= ISA_NEON ? &type##_neon : &type##_portable; }
#define DOT_KERNEL_TABLE(type) \
  extern const type type##_portable, type##_neon, type##_dotprod, type##_i8mm; \
  static inline const type *type##_for(isa level) { \
    const type *const tables[] = {&type##_portable, &type##_neon, &type##_dotprod, &type##_i8mm}; \
    return tables[level]; \
  }
#else
#define KERNEL_TABLE(type) \
  extern const type type##_portable; \
  static inline const type *type##_for(isa level) { (void)level; return &type##_portable; }
#define DOT_KERNEL_TABLE KERNEL_TABLE
#endif
/* clang-format on */
