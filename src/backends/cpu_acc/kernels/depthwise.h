/* Depthwise convolutions.
 *
 * An output line is `runs` runs of `length` elements: pixels and their channels or, where pixels
 * follow each other with no gap, one run for the whole line. Weights come in a block for each
 * vector of a run, and start again after `period` blocks. Kernels read whole vectors. */
#pragma once

#include "backends/cpu_acc/kernels/gemm.h"

/* The square windows put a line in each quad, so that it is shuffled once for all the rows that it
 * reaches. The fifth column takes two more quads: lines 0 to 3, and lines 1 to 4 for the last tap.
 */
typedef enum quad_order { QUADS_IN_TURN, QUADS_3X3, QUADS_5X5 } quad_order;

typedef struct depthwise_call {
  grid input, output; /* the input's line is that of the tensor, whatever the stride */
  size_t rows, runs, length;
  size_t stride; /* between the lines of two output rows */
  /* The window's taps, column by column, as offsets from its corner. */
  const ptrdiff_t *offsets;
  size_t taps;
  size_t height; /* of a column if its taps are on adjacent lines; else 0 */
  const char *blocks;
  size_t period;
  size_t planes; /* byte weights are the sum of this many int8 values */
  quad_order order;
  const epilogue *epilogue;
} depthwise_call;

/* From this height up, the float kernel loads each input once for several rows, at stride 1. */
#define LEAST_TALL_HEIGHT 4

/* A block is a vector of biases, and one for each tap, in the type of the input and output. */
typedef struct real_depthwise_kernels {
  void (*convolve)(const depthwise_call *call);
  bool pairs_runs; /* it is quickest where each pixel is a run */
} real_depthwise_kernels;
REAL_KERNEL_TABLE(real_depthwise_kernels)

/* For bytes as floats. A block is a header, and a vector of floats for each tap. */
typedef struct depthwise_kernels {
  void (*convolve)(const depthwise_call *call);
} depthwise_kernels;
KERNEL_TABLE(depthwise_kernels)

/* A block covers a vector of bytes, with four vectors for each of: the bias, the factor, and each
 * plane of each quad of taps. Lane l of vector v is channel l / 4 * 16 + v * 4 + l % 4. */
typedef struct quad_depthwise_kernels {
  void (*convolve)(const depthwise_call *call); /* NULL without dot products */
  bool unsigned_input;
} quad_depthwise_kernels;
DOT_KERNEL_TABLE(quad_depthwise_kernels)

/* Which byte of a block's quads holds tap (y, x) of a window of this height. */
static inline size_t quad_slot(quad_order order, size_t height, size_t y, size_t x) {
  if (order == QUADS_IN_TURN) return x * height + y;
  return x < 4 ? 4 * y + x : y < 4 ? 20 + y : 27;
}

/* Neon's kernel for bytes takes runs of one pixel. A block has a header for so many channels, 16
 * bytes that start with the zero points that their weights still carry, and their weights for each
 * tap. If the kernel takes quads and they carry none, it has their quads for each column instead.
 * QUADS_3X3 says that the window is 3 by 3, with one stride and no gaps. */
#define SLIDING_CHANNELS 8

static inline size_t sliding_block_size(size_t taps, quad_order order) {
  return round_up(SLIDING_CHANNELS *
                      (4 * header_rows(EPILOGUE_BYTES) + 2 + (order == QUADS_3X3 ? 12 : taps)),
                  16);
}

typedef struct sliding_kernels {
  void (*convolve)(const depthwise_call *call); /* NULL without Neon */
  bool takes_quads;                             /* and then only QUADS_3X3 */
} sliding_kernels;
DOT_KERNEL_TABLE(sliding_kernels)
