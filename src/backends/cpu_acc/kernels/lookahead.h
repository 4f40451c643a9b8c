/* Memory that a later band will want, which the product kernels fetch a little at a time. Left to
 * the CPU, it would be fetched only once it is wanted, with the multipliers standing idle. */
#pragma once

#include "base/sizes.h"

#define MOST_STRETCHES 48
#define LOOKAHEAD_LINES 12 /* for each tile */

typedef struct lookahead {
  size_t count;
  struct stretch {
    const char *next, *end;
  } stretches[MOST_STRETCHES]; /* the last is fetched first */
} lookahead;

/* `ahead` may be NULL. */
static inline __attribute__((always_inline)) void lookahead_advance(lookahead *ahead) {
  if (!ahead || !ahead->count) return;
  struct stretch *s = &ahead->stretches[ahead->count - 1];
  _Pragma("GCC unroll 16") for (size_t i = 0; i < LOOKAHEAD_LINES; i++)
      __builtin_prefetch(s->next + i * CACHE_LINE, 0, 2);
  s->next += LOOKAHEAD_LINES * CACHE_LINE;
  ahead->count -= s->next >= s->end;
}
