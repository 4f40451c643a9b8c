/* GridSample and RegionPool as weighted cells along two axes, which references and backends
 * blend. */
#pragma once

#include "layers/common.h"

/* Coordinates are clamped to this, which is far outside any picture and still fits an integer. */
#define FAR 0x1p40F

/* An offset in the input, in elements, and what it counts for. */
typedef struct tap {
  size_t offset;
  float weight;
} tap;

typedef struct tap_list {
  tap *taps;
  size_t count;
} tap_list;

/* An output pixel is the sum or the largest, over each pair of a row and a column, of the input
 * pixel at their offsets' sum times both weights. With no pair it is 0. */
typedef struct blender {
  void (*blend)(const struct blender *self, size_t pixel, tap_list rows, tap_list columns);
  const tensor *input, *output;
  size_t channels;
  bool largest;
} blender;

/* One spatial axis of GridSample's input. Coordinate v lies at (v + shift) * scale + origin. */
typedef struct grid_axis {
  int64_t length;
  size_t stride;
  float low, high; /* the mirrors */
  float shift, scale, origin;
} grid_axis;

grid_axis grid_axis_of(sample_units units, int64_t length, size_t stride);

/* Blends the output's pixels from `first` to `end` - 1. */
void grid_sample_pixels(const grid_sample_params *p, const tensor *grid, const blender *b,
                        size_t first, size_t end);

/* The working memory that region_pool_bins needs. */
size_t region_pool_scratch(const region_pool_params *p, const ulna_shape *input);
/* Blends the bins of one region, which lies in a picture that exists. */
void region_pool_bins(const region_pool_params *p, const tensor *regions, size_t index,
                      size_t picture, const blender *b, void *scratch);
