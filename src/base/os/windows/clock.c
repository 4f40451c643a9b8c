/* The clocks of Windows. */
#include "base/os/clock.h"

#include "base/os/windows/win32.h"

uint64_t clock_nanoseconds(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return (uint64_t)(ticks.QuadPart / rate.QuadPart * 1000000000 +
                    ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart);
}

uint64_t clock_coarse_milliseconds(void) { return GetTickCount64(); }
