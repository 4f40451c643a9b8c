/* Reading what any system says of an AArch64 CPU. */
#pragma once

#include "base/cpu.h"

/* Those of the extensions that the kernels can use, since each level builds on the last. */
static inline cpu_features aarch64_features(cpu_features extensions) {
  if (!(extensions & CPU_NEON_DOT)) extensions &= ~(cpu_features)CPU_NEON_I8MM;
  if (!(extensions & CPU_NEON_I8MM && extensions & CPU_NEON_FLOAT16))
    extensions &= ~(cpu_features)CPU_SME2;
#if !defined(ULNA_ASSEMBLES_SME)
  extensions &= ~(cpu_features)CPU_SME2;
#endif
  return CPU_NEON | extensions;
}

static inline uint32_t core_id_of_midr(uint64_t midr) {
  return CORE_ID(midr >> 24 & 0xff, (uint32_t)midr >> 4 & 0xfff);
}
