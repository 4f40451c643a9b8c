/* The clocks of POSIX. */
#include "base/os/clock.h"

#include <time.h>

#ifdef __APPLE__ /* whose CLOCK_MONOTONIC counts whole microseconds */
#define FINE_CLOCK CLOCK_UPTIME_RAW
#define COARSE_CLOCK CLOCK_UPTIME_RAW_APPROX
#else
#define FINE_CLOCK CLOCK_MONOTONIC
#define COARSE_CLOCK CLOCK_MONOTONIC_COARSE
#endif

static uint64_t read_clock(clockid_t clock) {
  struct timespec now;
  (void)clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t clock_nanoseconds(void) { return read_clock(FINE_CLOCK); }

uint64_t clock_coarse_milliseconds(void) { return read_clock(COARSE_CLOCK) / 1000000; }
