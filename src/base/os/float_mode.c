/* The CPU's floating-point control register. */
#include "base/cpu.h"

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x40, ROUNDING = 0x6000 };

uint64_t float_mode_flush(void) {
  unsigned mode = _mm_getcsr();
  _mm_setcsr((mode & ~(unsigned)ROUNDING) | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
  return mode;
}

void float_mode_restore(uint64_t mode) { _mm_setcsr((unsigned)mode); }

#elif defined(__ARM_FP)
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

#else
uint64_t float_mode_flush(void) { return 0; }
void float_mode_restore(uint64_t mode) { (void)mode; }
#endif
