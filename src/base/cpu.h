/* The CPU that the library runs on: its features, its kind of core, and its floating-point mode. */
#pragma once

#include "base/machines.h"
#include "ulna/ulna.h"

enum {
  CPU_AVX2 = 1 << 0,     /* with FMA, F16C and BMI2 */
  CPU_AVX_VNNI = 1 << 1, /* 256-bit dot products */
  CPU_AVX512 = 1 << 2,   /* F, BW, DQ, VL and VNNI */
  CPU_AVX512_VBMI = 1 << 3,
  CPU_AMX = 1 << 4,  /* for bytes and bfloat16, with the operating system's leave */
  CPU_NEON = 1 << 8, /* on 32-bit Arm, with VFPv4 */
  CPU_NEON_FLOAT16 = 1 << 9,
  CPU_NEON_DOT = 1 << 10,
  CPU_NEON_I8MM = 1 << 11,
  CPU_SME2 = 1 << 12, /* with all of Neon's above */
  /* A trait of the core, which the table of machines gives: float additions have units of their
   * own, beside the multipliers. */
  CPU_SPARE_ADDERS = 1 << 16,
};

typedef struct cpu_info {
  cpu_features features;
  const char *level; /* the name that users know for those features */
  machine core;
} cpu_info;

/* The environment variable ULNA_MAX_ISA takes away the features above a level, and ULNA_CORE names
 * the row of the table of machines to use. */
ULNA_MUST_CHECK ulna_status cpu_detect(cpu_info *cpu);
/* The levels of this architecture, from the lowest. NULL past the last. */
const char *cpu_level_name(size_t index);

static inline bool cpu_has(const cpu_info *cpu, cpu_features features) {
  return (cpu->features & features) == features;
}

/* The 32-bit lanes of its widest vectors. */
static inline size_t cpu_lanes(const cpu_info *cpu) {
  return cpu_has(cpu, CPU_AVX512) ? 16 : cpu_has(cpu, CPU_AVX2) ? 8 : 4;
}

/* One core's share of the second-level cache. */
static inline size_t cpu_cache_share(const cpu_info *cpu) {
  return cpu->core.caches.level2 / cpu->core.caches.level2_sharers;
}

/* Work, counted in terms that hold on any CPU. */
typedef struct workload {
  double vector_ops; /* each as long as a vector multiply */
  double lane_ops;   /* the same, for each 32-bit lane */
  double scalar_ops;
  double copied_bytes; /* from one tensor to another */
} workload;

/* About how many nanoseconds one core takes. */
static inline double cpu_time(const cpu_info *cpu, workload w) {
  const core_rates *rates = &cpu->core.rates;
  /* A copy fetches both sides, and later writes one back, which it half hides. */
  return (w.vector_ops + w.lane_ops / (double)cpu_lanes(cpu)) * rates->vector_op +
         w.scalar_ops * rates->scalar_op + 2.5 * w.copied_bytes * rates->far_byte;
}
#define CPU_TIME(cpu, ...) cpu_time(cpu, (workload){__VA_ARGS__})

/* Makes this thread flush denormals to zero, and returns the mode to restore. */
uint64_t float_mode_flush(void);
void float_mode_restore(uint64_t mode);
