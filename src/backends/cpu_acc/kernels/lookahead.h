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
    size_t size, pitch;        /* of its pixels if they have gaps between them; else 0 */
  } stretches[MOST_STRETCHES]; /* the last is fetched first */
} lookahead;

/* `ahead` may be NULL. */
static inline __attribute__((always_inline)) void lookahead_advance(lookahead *ahead) {
  if (!ahead || !ahead->count) return;
  struct stretch *s = &ahead->stretches[ahead->count - 1];
  if (__builtin_expect(s->pitch, 0)) {
    for (size_t lines = 0; lines < LOOKAHEAD_LINES; s->next += s->pitch)
      for (size_t at = 0; at < s->size; at += CACHE_LINE, lines++)
        __builtin_prefetch(s->next + at, 0, 2);
  } else {
    _Pragma("GCC unroll 16") for (size_t i = 0; i < LOOKAHEAD_LINES; i++)
        __builtin_prefetch(s->next + i * CACHE_LINE, 0, 2);
    s->next += LOOKAHEAD_LINES * CACHE_LINE;
  }
  ahead->count -= s->next >= s->end;
}
