/* CPU detection and the floating-point control register. */
#include "base/cpu.h"

#include <stdlib.h>
#include <string.h>

#include "base/status.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>

static const char *const names[ISA_COUNT] = {"portable", "avx2",       "avxvnni",
                                             "avx512",   "avx512vbmi", "zen4"};

/* Clang's __builtin_cpu_supports has no name for AVX-VNNI before version 19. */
static bool has_avx_vnni(void) {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI);
}

bool isa_available(isa level) {
  switch (level) {
  case ISA_AVX2:
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi2");
  case ISA_AVXVNNI: return isa_available(ISA_AVX2) && has_avx_vnni();
  case ISA_AVX512:
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  case ISA_AVX512VBMI: return isa_available(ISA_AVX512) && __builtin_cpu_supports("avx512vbmi");
  case ISA_ZEN4: return isa_available(ISA_AVX512VBMI) && __builtin_cpu_is("amd");
  default: return level == ISA_PORTABLE;
  }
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

static const char *const names[ISA_COUNT] = {"portable", "neon", "dotprod", "i8mm"};

/* Linux's HWCAP_ASIMDHP, HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not name. */
enum { FLOAT16_BIT = 1 << 10, DOTPROD_BIT = 1 << 20, I8MM_BIT = 1 << 13 };

bool isa_available(isa level) {
  if (level == ISA_I8MM && !(getauxval(AT_HWCAP2) & I8MM_BIT)) return false;
  return level <= ISA_NEON || (getauxval(AT_HWCAP) & DOTPROD_BIT);
}

#else
static const char *const names[ISA_COUNT] = {"portable"};

bool isa_available(isa level) { return level == ISA_PORTABLE; }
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

bool isa_has_float16(isa level) {
#if defined(__aarch64__)
  return level >= ISA_NEON && (getauxval(AT_HWCAP) & FLOAT16_BIT);
#else
  (void)level;
  return false;
#endif
}

const char *isa_name(isa level) { return names[level]; }

bool isa_has_spare_adders(isa level) {
#if defined(__x86_64__)
  return level >= ISA_ZEN4;
#else
  (void)level;
  return false;
#endif
}

ulna_status isa_choose(isa *level) {
  *level = ISA_COUNT - 1;
  const char *cap = getenv("ULNA_MAX_ISA");
  while (cap && *cap && strcmp(cap, names[*level]) != 0) {
    if (*level == ISA_PORTABLE)
      return bad_argument("ULNA_MAX_ISA is '%s', which is not a level from 'portable' to '%s'", cap,
                          names[ISA_COUNT - 1]);
    (*level)--;
  }
  while (!isa_available(*level)) (*level)--;
  return NULL;
}
