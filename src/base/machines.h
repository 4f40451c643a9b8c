/* The table of machines: all that the cost models know about each kind of core. */
#pragma once

#include "base/os/cores.h"

typedef uint32_t cpu_features; /* see cpu.h */

/* Times in nanoseconds. bench/rates.c measures them. */
typedef struct core_rates {
  double vector_op, scalar_op; /* in a stream of independent ones */
  /* To fetch a byte from the core's second-level cache, from beyond it, and from another core. */
  double near_byte, far_byte, remote_byte;
  double handoff; /* to give a task to another core and hear that it is done */
} core_rates;

/* The implementer and part number of Arm's MIDR, or CPUID's vendor and family. An implementer is
 * one byte, so the vendors' numbers lie above that. */
#define CORE_ID(maker, part) ((uint32_t)(maker) << 16 | (part))
enum { MAKER_ARM = 0x41, MAKER_APPLE = 0x61, MAKER_AMD = 0x100, MAKER_INTEL = 0x101 };

typedef struct machine {
  const char *name;
  uint32_t id;        /* a part of 0 stands for the maker's other cores, and an id of 0 for any */
  core_caches caches; /* for such rows, only if the operating system does not know */
  core_rates rates;
  cpu_features traits;
} machine;

extern const machine machines[];
extern const size_t machine_count;

/* The first row that fits a core. The last fits any. */
const machine *machine_of(uint32_t id);
