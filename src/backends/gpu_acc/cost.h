/* The layout of a work-group's tile of a GEMM, and the cost models that rank tiles. */
#pragma once

#include "backends/gpu_acc/tiles.h"

/* A work-item's register tile, how many steps along K it loads at once, and its work-group's size.
 * With tensor instructions the tile is a warp's, and `rows` and `columns` are in units of 8. */
typedef struct item_shape {
  bool is_tensor;
  uint16_t rows, columns, at_once, group;
  bool is_staged, is_direct; /* sum.cl and direct.cl describe these */
} item_shape;

typedef struct layout {
  const item_shape *shape;
  size_t group, splits, row_lanes, rows, columns;
  size_t pitch, plane, local_size;
  size_t row_tiles, column_tiles;
  gpu_patch_axis patch[2];
} layout;

/* The number of steps along K. A step is one word for a work-item, or four for a warp. */
static inline size_t runs_of(const gpu_problem *q) {
  return divide_up((size_t)q->depth * q->element_size,
                   (size_t)GPU_WORD_SIZE * (q->is_tensor ? GPU_TENSOR_RUN : 1));
}

double gpu_tile_nanoseconds(const gpu_device *d, const gpu_problem *q, const layout *t);
/* The time of the problem's depthwise convolution or pool if it is not fused. */
double gpu_filter_nanoseconds(const gpu_device *d, const gpu_problem *q);
