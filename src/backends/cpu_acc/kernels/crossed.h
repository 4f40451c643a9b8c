/* Crossed products: float matrix products that give some of the multipliers' work to the adders.
 *
 * By Winograd's identity of 1968,
 *
 *     a0 w0 + a1 w1 = (a0 + w1) (a1 + w0) - a0 a1 - w0 w1
 *
 * and the last two terms belong to a pixel or a column alone. So two additions replace one of two
 * multiplications, which pays on a core whose adders are units of their own. Three pixels in five
 * are crossed, to keep both kinds busy.
 *
 * The additions lose the smaller operand's bits, so everything is first brought to one size, by
 * powers of two: each row and column of the weights when packing, and each pixel when running.
 * A result is then as if each weight were off by a few roundings of those around it.
 *
 * That is within a small factor of the sum's own terms unless the large inputs meet only faint
 * weights. So a pixel is crossed only if its spread, (sum |a|)^2 / sum a^2, which counts the inputs
 * that matter, is at least twice the number of faint weights in any column. A panel with a zero is
 * multiplied plainly, and so is a pixel that is not finite, or too small or large to square. */
#pragma once

#include "backends/cpu_acc/kernels/gemm.h"

#define CROSSED_TILE_ROWS 5

/* What balancing leaves of a panel's part, besides its weights. */
typedef struct crossed_terms {
  float start[64]; /* of each column's sum */
  float factor[64];
  float least_spread; /* of a pixel that may be crossed */
} __attribute__((aligned(CACHE_LINE))) crossed_terms;

typedef struct crossed_pixel {
  ptrdiff_t output;    /* from the call's first */
  float start, factor; /* as a column's */
  float spread;        /* 0 if it must not be crossed */
} crossed_pixel;

/* Some pixels' words for one part of K, scaled. */
typedef struct crossed_block {
  size_t first_pixel, count, first_k, k_words;
  char *words; /* aligned. They may take the place of an input of one run */
  size_t stride;
  crossed_pixel *pixels;
} crossed_block;

/* A stride with room for the zeros after a pixel. An odd count of cache lines keeps pixels out of
 * each other's way. */
static inline size_t crossed_stride(size_t k_words) {
  return round_up(k_words * sizeof(float) + CACHE_LINE, CACHE_LINE) | CACHE_LINE;
}

typedef struct crossed_kernels {
  /* Chooses, by one panel's part, what each input is multiplied and its row of weights divided
   * by.
   */
  void (*weigh_inputs)(const char *rows, size_t columns, size_t k_words, float *factors);
  /* Scales a panel's part in place. */
  void (*balance)(char *rows, size_t columns, size_t k_words, const float *factors,
                  crossed_terms *terms);
  /* Fills a block from the call's input. `factors` starts at the block's `first_k`. */
  void (*prepare)(const gemm_call *call, const float *factors, const crossed_block *block);
  /* Multiplies by the call's `panels`, which is one part of one, and fetches as much at `next`. */
  void (*multiply)(const gemm_call *call, const crossed_block *block, const crossed_terms *terms,
                   const char *next);
} crossed_kernels;
KERNEL_TABLE(crossed_kernels) /* empty but for AVX-512: the tile needs its 32 registers */
