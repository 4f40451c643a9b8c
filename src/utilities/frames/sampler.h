/* The tables with which a frame is scaled. */
#pragma once

#include "backends/cpu_acc/kernels/frame.h"
#include "base/memory.h"
#include "utilities/frames/layout.h"

/* For each output cell along an axis, its first cell in the frame and `taps` weights. */
typedef struct axis_filter {
  size_t cells, taps;
  size_t *first;
  float *weights;
} axis_filter;

/* Scales the `length` cells from `start` to `cells`, in reverse order if it `flips`. */
ULNA_MUST_CHECK ulna_status axis_filter_create(int start, int length, size_t cells, bool flips,
                                               bool antialias, region *r, axis_filter *filter);

ULNA_MUST_CHECK ulna_status sampler_create(const frame_layout *frame, ulna_colour_space colours,
                                           const axis_filter *columns, size_t lanes, region *r,
                                           frame_sampler *s);
