/* Attention of a tile of queries over keys that come a chunk at a time. Each query keeps a running
 * softmax, so no more than a chunk's scores exist at once, however long the cache is. */
#pragma once

#include "backends/cpu_acc/attention/gemms.h"
#include "backends/cpu_acc/kernels/heads.h"
#include "layers/cached_attention.h"

/* What all tiles of a layer share. */
typedef struct chunk_plan {
  const cpu_info *cpu;
  size_t depths[CACHE_SIDES];
  size_t tile_m, threads;
  float soft_cap;
  size_t mask_pitch;
  gemm_choice gemms[CACHE_SIDES]; /* zeros if the tiles are too small to repay packing */
} chunk_plan;

chunk_plan chunk_plan_for(const cpu_info *cpu, const attention_sizes *s, size_t tile_m,
                          size_t threads);
size_t chunk_work_size(const chunk_plan *p);
/* The floats from one row of results to the next. */
size_t result_stride(const chunk_plan *p);

typedef struct query_tile {
  size_t m;
  const float *queries;      /* dense, turned and scaled */
  const key_range *ranges;   /* the rows of the cache that each sees */
  const float *const *masks; /* each one's entry for row 0 of the cache, or NULL */
  running_softmax softmax;
  float *results; /* the weighed values, not yet divided */
} query_tile;

/* The keys and values of one head. */
typedef struct head_cache {
  const head_rows *sides;
  size_t entry, head;
} head_cache;

/* Adds the keys among `rows` to the tile's softmax and results. Values that a query does not see
 * may turn its results into NaN, unless it is alone in its tile and its mask hides none. */
void attend_chunks(const chunk_plan *p, const head_cache *cache, key_range rows,
                   const query_tile *tile, void *work);
