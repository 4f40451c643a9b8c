/* Asking an x86 CPU about itself. */
#include "base/cpu.h"
#include "base/os/processor.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* The system is asked first, since a hypervisor makes CPUID slow. */
static bool obtain_amx(void) {
  enum { BFLOAT16_AND_INT8 = 1 << 22 | 1 << 25 };
  unsigned a, b, c, d;
  return system_grants_amx() && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
         (d & BFLOAT16_AND_INT8) == BFLOAT16_AND_INT8;
}

cpu_features find_features(void) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return 0;
  cpu_features found = CPU_AVX2;
#if defined(__clang__) &&                                                                          \
    __clang_major__ < 19 /* which has no name for it; a hypervisor makes CPUID slow */
  unsigned a, b, c, d;
  if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI)) found |= CPU_AVX_VNNI;
#else
  if (__builtin_cpu_supports("avxvnni")) found |= CPU_AVX_VNNI;
#endif
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni"))
    found |= CPU_AVX512 | (__builtin_cpu_supports("avx512vbmi") ? CPU_AVX512_VBMI : 0);
  if (found & CPU_AVX512 && __builtin_cpu_supports("avx512bf16") && obtain_amx()) found |= CPU_AMX;
  return found;
}

uint32_t find_core_id(void) {
  unsigned a, b, c, d;
  __cpuid(1, a, b, c, d);
  return CORE_ID(__builtin_cpu_is("amd") ? MAKER_AMD : MAKER_INTEL,
                 (a >> 8 & 15) + (a >> 20 & 255));
}
#endif
