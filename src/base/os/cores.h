/* How many cores this process may use, and how unequal they are. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The cores that affinity and the container's quota allow. On macOS, the performance cores. */
int available_cores(void);
/* With that many threads on the fastest cores: how much longer the slowest takes than the fastest,
 * as a multiple of the latter's time. 0 if they are alike. */
double slowest_core_lag(int threads);

typedef struct core_caches {
  size_t level1, level2; /* for data, in bytes */
  size_t level2_sharers; /* in cores */
} core_caches;

/* Changes what the operating system knows about the first core's caches, and leaves the rest. */
void find_caches(core_caches *caches);
