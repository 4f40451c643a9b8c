/* Kernels that turn a camera frame's rows into a tensor's. A level is a channel's value from 0 to
 * 255. Lines of levels are padded to whole vectors of bytes. */
#pragma once

#include <stddef.h>

#include "backends/cpu_acc/simd/dispatch.h"

#define WINDOW_BYTES 16 /* that one load takes from a row */
#define WINDOW_CELLS 4  /* outputs that share it */
#define MOST_WINDOWS 12 /* for one tap of those outputs, if no two of their bytes share one */

/* Resamples a row along its length. For each tap, an output cell gets a word of its source pixel's
 * three bytes, which are picked out of windows of the row's planes. */
typedef struct frame_sampler {
  size_t cells, taps, windows;  /* `cells` is padded as lines are */
  uint8_t planes[MOST_WINDOWS]; /* that each window lies in */
  /* Both are by vector of cells, tap and window. */
  const uint32_t *starts; /* for each WINDOW_CELLS cells, the window's offset in its row */
  const int8_t *picks;    /* for each byte of the words, its place in the window, or -1 */
  const float *weights;   /* by vector of cells and tap */
  enum { AS_GREY, AS_RGB, AS_YUV } source;
  bool gives_grey;
  /* R = luma * Y + red_v * V + offsets[0], and so on. */
  float luma, red_v, green_u, green_v, blue_u, offsets[3];
} frame_sampler;

/* (level - mean) * factor, where both repeat every three elements. */
typedef struct level_scaling {
  float means[3 * 16], factors[3 * 16];
} level_scaling;

typedef struct frame_kernels {
  size_t lanes;
  /* Writes `cells` floats for each channel. Rows have at least WINDOW_BYTES. */
  void (*sample)(const frame_sampler *s, const uint8_t *const rows[3], float *line);
  /* line * weight, plus `sums` unless that is NULL. One gives floats, and one rounded levels. */
  void (*add)(const float *line, float weight, const float *sums, size_t count, float *out);
  void (*finish)(const float *line, float weight, const float *sums, size_t count, uint8_t *out);
  /* These two write `count` pixels or elements, and no more. */
  void (*interleave)(uint8_t *const channels[3], size_t count, uint8_t *out);
  void (*scale)(const level_scaling *s, const uint8_t *levels, size_t count, void *out);
} frame_kernels;

KERNEL_TABLE(frame_kernels)
