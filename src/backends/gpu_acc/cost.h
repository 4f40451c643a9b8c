/* A tile as it is laid out for a product, and models of its time. */
#pragma once

#include "backends/gpu_acc/tiles.h"

/* What one work-item sums, how many words it loads at once, and its group's size. With tensor
 * instructions, rows and columns count eights, and a warp sums them. */
typedef struct item_shape {
  bool is_tensor;
  uint16_t rows, columns, at_once, group;
  bool is_staged, is_direct; /* as sum.cl and direct.cl have them */
} item_shape;

typedef struct layout {
  const item_shape *shape;
  size_t group, splits, row_lanes, rows, columns;
  size_t pitch, plane, local_size;
  size_t row_tiles, column_tiles;
  gpu_patch_axis patch[2];
} layout;

/* How many times a work-item, or a warp, loads along K. */
static inline size_t runs_of(const gpu_problem *q) {
  return divide_up((size_t)q->depth * q->element_size,
                   (size_t)GPU_WORD_SIZE * (q->is_tensor ? GPU_TENSOR_RUN : 1));
}

double gpu_tile_nanoseconds(const gpu_device *d, const gpu_problem *q, const layout *t);
/* Of a problem's filter, as a launch of its own. */
double gpu_filter_nanoseconds(const gpu_device *d, const gpu_problem *q);
