/* Asking Linux about the CPU. */
#include "base/os/processor.h"

#include "base/os/aarch64.h"

#if defined(__x86_64__)
#include <sys/syscall.h>
#include <unistd.h>

/* Linux grants the tiles to a whole process, unless one of its signal stacks is too small for
 * them. */
bool system_grants_amx(void) {
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

/* Linux's HWCAP_ASIMDHP, HWCAP_CPUID, HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not
 * name. */
enum { FLOAT16_BIT = 1 << 10, MIDR_BIT = 1 << 11, DOTPROD_BIT = 1 << 20, I8MM_BIT = 1 << 13 };
#define SME2_BIT (1UL << 37) /* HWCAP2_SME2 */

cpu_features find_features(void) {
  unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  return aarch64_features(
      (first & FLOAT16_BIT ? CPU_NEON_FLOAT16 : 0) | (first & DOTPROD_BIT ? CPU_NEON_DOT : 0) |
      (second & I8MM_BIT ? CPU_NEON_I8MM : 0) | (second & SME2_BIT ? CPU_SME2 : 0));
}

/* Among big and little cores, that of the calling thread. */
uint32_t find_core_id(void) {
  uint64_t midr = 0;
  if (getauxval(AT_HWCAP) & MIDR_BIT) __asm__ volatile("mrs %0, midr_el1" : "=r"(midr));
  return core_id_of_midr(midr);
}

#elif defined(__ARM_FP)
#include <sys/auxv.h>

/* Linux's HWCAP_NEON and HWCAP_VFPv4, which brings fused multiply-adds and float16 conversions. */
enum { NEON_BITS = 1 << 12 | 1 << 16 };

cpu_features find_features(void) {
  return (getauxval(AT_HWCAP) & NEON_BITS) == NEON_BITS ? CPU_NEON : 0;
}

/* A 32-bit program may not read MIDR. */
uint32_t find_core_id(void) { return 0; }

#else
cpu_features find_features(void) { return 0; }
uint32_t find_core_id(void) { return 0; }
#endif
