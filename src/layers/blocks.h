/* What the readers and backends must agree on about BlockMatMul and BlockGather. */
#pragma once

#include <float.h>

#include "layers/common.h"

enum { BLOCKS_INPUT, BLOCKS_CODES, BLOCKS_SCALES, BLOCKS_ZERO_POINTS, BLOCKS_BIAS, BLOCKS_PICKS };

/* So many neighbours of the input are rounded with one scale. A block is made of whole groups. */
#define GROUP_SIZE ((size_t)32)

/* A group is stored as round(x * (LARGEST_CODE / top)), where `top` is its largest magnitude, and
 * its scale is top / LARGEST_CODE. The scale is NaN if `top` is not finite. A group whose `top` is
 * below SMALLEST_TOP is stored as zeros. */
#define LARGEST_CODE 127.0F
#define SMALLEST_TOP (128 * FLT_MIN)

typedef struct block_geometry {
  size_t matrices, n, k, block;
} block_geometry;

/* For a layer whose weights have known shapes. */
block_geometry block_geometry_of(const layer_call *call);

/* The zero point that goes with scale `index`. */
static inline int32_t block_zero_point(const layer_call *call, size_t index) {
  const tensor *t = input_of(call, BLOCKS_ZERO_POINTS);
  return t ? (int32_t)load_int(t, ulna_tensor_count(t) > 1 ? index : 0) : 0;
}
