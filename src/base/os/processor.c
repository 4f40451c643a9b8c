/* Asking the CPU and the operating system about the CPU, and its floating-point control register.
 */
#include "base/os/processor.h"

#include "base/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

/* Linux grants the tiles to a whole process, unless one of its signal stacks is too small for them.
 * It is asked first, since a hypervisor makes CPUID slow. */
static bool obtain_amx(void) {
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18, BFLOAT16_AND_INT8 = 1 << 22 | 1 << 25 };
  unsigned a, b, c, d;
  return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 &&
         __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & BFLOAT16_AND_INT8) == BFLOAT16_AND_INT8;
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

enum { FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x40, ROUNDING = 0x6000 };

uint64_t float_mode_flush(void) {
  unsigned mode = _mm_getcsr();
  _mm_setcsr((mode & ~(unsigned)ROUNDING) | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
  return mode;
}

void float_mode_restore(uint64_t mode) { _mm_setcsr((unsigned)mode); }

#elif defined(__aarch64__)
#include <sys/auxv.h>

/* Linux's HWCAP_ASIMDHP, HWCAP_CPUID, HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not
 * name. */
enum { FLOAT16_BIT = 1 << 10, MIDR_BIT = 1 << 11, DOTPROD_BIT = 1 << 20, I8MM_BIT = 1 << 13 };
#if defined(ULNA_ASSEMBLES_SME)
#define SME2_BIT (1UL << 37) /* HWCAP2_SME2 */
#else
#define SME2_BIT 0 /* this build has no use for it */
#endif

cpu_features find_features(void) {
  unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  cpu_features found =
      CPU_NEON | (first & FLOAT16_BIT ? CPU_NEON_FLOAT16 : 0) |
      (first & DOTPROD_BIT ? CPU_NEON_DOT | (second & I8MM_BIT ? CPU_NEON_I8MM : 0) : 0);
  return found |
         (found & CPU_NEON_I8MM && found & CPU_NEON_FLOAT16 && second & SME2_BIT ? CPU_SME2 : 0);
}

/* Among big and little cores, that of the calling thread. */
uint32_t find_core_id(void) {
  uint64_t midr = 0;
  if (getauxval(AT_HWCAP) & MIDR_BIT) __asm__ volatile("mrs %0, midr_el1" : "=r"(midr));
  return CORE_ID(midr >> 24 & 0xff, (uint32_t)midr >> 4 & 0xfff);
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

#if defined(__ARM_FP)
enum { FLUSH_TO_ZERO = 1 << 24, ROUNDING = 3 << 22 };

#if defined(__aarch64__)
#define READ_MODE "mrs %0, fpcr"
#define WRITE_MODE "msr fpcr, %0"
#else
#define READ_MODE "vmrs %0, fpscr"
#define WRITE_MODE "vmsr fpscr, %0"
#endif

uint64_t float_mode_flush(void) {
  uintptr_t mode;
  __asm__ volatile(READ_MODE : "=r"(mode));
  float_mode_restore((mode & ~(uintptr_t)ROUNDING) | FLUSH_TO_ZERO);
  return mode;
}

void float_mode_restore(uint64_t mode) { __asm__ volatile(WRITE_MODE : : "r"((uintptr_t)mode)); }

#elif !defined(__x86_64__)
uint64_t float_mode_flush(void) { return 0; }
void float_mode_restore(uint64_t mode) { (void)mode; }
#endif
