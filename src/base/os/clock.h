/* A monotonic clock. */
#pragma once

#include <stdint.h>

uint64_t clock_nanoseconds(void);
/* Cheaper to read, and up to 16 ms behind. */
uint64_t clock_coarse_milliseconds(void);

static inline double seconds_since(uint64_t start) {
  return (double)(clock_nanoseconds() - start) * 1e-9;
}
