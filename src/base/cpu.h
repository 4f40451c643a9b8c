/* Which instruction sets this CPU offers, and its floating-point mode. */
#pragma once

#include <stdint.h>

#include "ulna/ulna.h"

/* Each level implies those before it, except that AVX-512 does not imply AVX-VNNI. */
typedef enum isa {
  ISA_PORTABLE,
#if defined(__x86_64__)
  ISA_AVX2,       /* with FMA and F16C */
  ISA_AVXVNNI,    /* AVX2 and 256-bit dot products */
  ISA_AVX512,     /* F, BW, DQ, VL and VNNI */
  ISA_AVX512VBMI, /* and byte permutes */
  ISA_ZEN4,       /* on a core with spare adders */
#elif defined(__aarch64__)
  ISA_NEON,
  ISA_DOTPROD,
  ISA_I8MM,
#endif
  ISA_COUNT
} isa;

const char *isa_name(isa level);
bool isa_available(isa level);
/* Whether this CPU, at this level, multiplies vectors of float16. No level implies it. */
bool isa_has_float16(isa level);
/* Whether float additions have units of their own, beside the multipliers. */
bool isa_has_spare_adders(isa level);

/* The best level available, capped by the environment variable ULNA_MAX_ISA. */
ULNA_MUST_CHECK ulna_status isa_choose(isa *level);

/* Makes this thread flush denormals to zero, and returns the mode to restore. */
uint64_t float_mode_flush(void);
void float_mode_restore(uint64_t mode);
