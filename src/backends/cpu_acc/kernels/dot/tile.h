/* The sums that a matrix product keeps in registers. */
#pragma once

#include "backends/cpu_acc/kernels/product.h"
#include "backends/cpu_acc/kernels/vec.h"

/* A full tile's sums, one row of weights and one input word fill the registers. Narrower panels
 * take more rows, up to what the general registers can address. */
#define FULL_ROWS 6
#define MOST_ROWS 8
#if defined(KERNEL_I8MM)
#define FEWEST_ROWS 2
#else
#define FEWEST_ROWS 1
#endif
#if defined(KERNEL_NEON) /* where each row keeps its input in a vector register */
#define NARROW_VECTORS 1
#else
#define NARROW_VECTORS (PANEL_VECTORS - 1)
#endif

typedef struct tile {
  word_format format;
  size_t rows, vectors;
  size_t at; /* its first pixel in the batch */
} tile;

/* Float sums keep their own type, since casts in the loop make GCC copy registers. Float16
 * sums are held as the bits of `integer`. */
typedef struct tile_sums {
  vf real[MOST_ROWS][PANEL_VECTORS];
  vi integer[MOST_ROWS][PANEL_VECTORS];
} tile_sums;
