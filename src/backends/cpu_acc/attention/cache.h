/* Bringing CachedAttention's cache up to date, before its queries read it. */
#pragma once

#include "backends/backend.h"
#include "backends/cpu_acc/kernels/heads.h"
#include "layers/cached_attention.h"

typedef struct working_cache {
  const layer_call *call;
  const cpu_info *cpu;
  attention_sizes sizes;
  attention_rows rows;
  /* Every key and value that a query may see, with an entry's `past_base` in row 0. They lie in the
   * present, where they were given, or else staged in scratch memory. */
  head_rows sides[CACHE_SIDES];
  bool is_given, is_staged;
} working_cache;

/* The scratch memory that a layer of these shapes may need to stage its keys and values. */
size_t cache_staging_size(const layer_call *call, const attention_sizes *s);
working_cache cache_open(const layer_call *call, const attention_sizes *s, const cpu_info *cpu,
                         char *staging);
/* Copies the past unless it is in place, adds the new rows, and writes the present. Each thread has
 * `stride` bytes of scratch, which hold at least one row of floats. */
void cache_fill(const working_cache *c, thread_pool *pool, char *scratch, size_t stride);

/* The angles for a new step at this position. */
turning turning_at(const working_cache *c, size_t entry, size_t token, int64_t position);
