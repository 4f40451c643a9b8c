/* The memory planner: gives offsets in one arena to buffers, from their sizes and lifetimes. */
#pragma once

#include "base/memory.h"

typedef struct lifetime {
  size_t size;
  size_t first, last; /* the steps between which it is in use, inclusive */
  size_t offset;      /* the result: a multiple of CACHE_LINE */
} lifetime;

/* Places buffers, which are in order of `first`, so that no two in use at one step overlap.
 * `*total` saturates at SIZE_MAX. Takes linear time. */
ULNA_MUST_CHECK ulna_status place_buffers(lifetime *buffers, size_t count, size_t step_count,
                                          region *scratch, size_t *total);
