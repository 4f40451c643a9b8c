/* Choosing how a product's work-groups cut it up. */
#pragma once

#include "backends/gpu_acc/planner.h"

/* All that a choice depends on. It has no padding, since its bytes name a tuning result. */
typedef struct gpu_problem {
  uint32_t matrices, rows, columns, depth;
  uint32_t element_size, is_tensor, axes, pieces, row_sums;
  uint32_t taps, pictures; /* of a filter that follows in the same launch, or 0 */
  struct gpu_filter_axis {
    uint32_t input, output, stride, span;
  } filter[2];
} gpu_problem;

typedef struct gpu_tile {
  uint8_t shape; /* a gpu_item */
  uint8_t column_bits, split_bits;
  double nanoseconds; /* by a model of the family */
} gpu_tile;

enum { GPU_MOST_TILES = 768 };

/* Lists the tiles that fit the device, the likely fastest first. A product alone always has one. */
size_t gpu_tiles_for(const gpu_device *d, const gpu_problem *problem,
                     gpu_tile tiles[GPU_MOST_TILES]);
/* Sets the launch's sizes, macros and arguments for one of them. */
void gpu_tile_apply(const gpu_device *d, gpu_launch *l, gpu_tile tile);
/* True if a product and the filter after it are likely to be faster as one launch. */
bool gpu_fusing_pays(const gpu_device *d, const gpu_problem *fused);

/* The tile that was tuned, now or earlier, or else the model's. The launch's places are final. */
ULNA_MUST_CHECK ulna_status gpu_tile_choose(gpu_planner *p, const gpu_launch *l, cl_mem tables,
                                            gpu_tile *chosen);
