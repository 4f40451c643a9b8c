/* Choosing how a GEMM is tiled among work-groups. */
#pragma once

#include "backends/gpu_acc/planner.h"

/* Everything that the choice depends on; rows, columns and depth are M, N and K. It has no padding,
 * since its bytes are the key of a tuning result. */
typedef struct gpu_problem {
  uint32_t matrices, rows, columns, depth;
  uint32_t element_size, is_tensor, axes, pieces, row_sums;
  uint32_t taps, pictures; /* of a filter that follows in the same launch, or 0 */
  struct gpu_filter_axis {
    uint32_t input, output, stride, span;
  } filter[2];
} gpu_problem;

typedef struct gpu_tile {
  uint8_t shape;                   /* a gpu_item */
  uint8_t column_bits, split_bits; /* log2 of the work-items, or warps, along N and along K */
  double nanoseconds;              /* as the family's cost model predicts */
} gpu_tile;

enum { GPU_MOST_TILES = 768 };

/* Lists the tiles that fit the device, the likely fastest first. The list can be empty only for a
 * problem with a fused filter. */
size_t gpu_tiles_for(const gpu_device *d, const gpu_problem *problem,
                     gpu_tile tiles[GPU_MOST_TILES]);
/* Sets the launch's sizes, macros and arguments for one of them. */
void gpu_tile_apply(const gpu_device *d, gpu_launch *l, gpu_tile tile);
/* True if a product and the filter after it are likely to be faster as one launch. */
bool gpu_fusing_pays(const gpu_device *d, const gpu_problem *fused);

/* Gives the tile that tuning found, now or earlier, or else the cost model's best. Tuning runs the
 * launch, so its buffers must have been placed. */
ULNA_MUST_CHECK ulna_status gpu_tile_choose(gpu_planner *p, const gpu_launch *l, cl_mem tables,
                                            gpu_tile *chosen);
