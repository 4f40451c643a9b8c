/* Weighted sums and maxima of pixels, with the channels across the lanes. */
#include "backends/cpu_acc/kernels/blend_kernels.h"
#include "backends/cpu_acc/kernels/vec.h"

#define WIDE 4

KERNEL_INLINE void blend_vectors(const float *input, tap_list rows, tap_list columns, bool largest,
                                 size_t count, vf results[WIDE]) {
  UNROLLED for (size_t i = 0; i < count; i++) results[i] =
      vf_splat(largest && rows.count && columns.count ? -INFINITY : 0);
  for (const tap *row = rows.taps; row < rows.taps + rows.count; row++)
    for (const tap *column = columns.taps; column < columns.taps + columns.count; column++) {
      const float *from = input + row->offset + column->offset;
      vf weight = vf_splat(row->weight * column->weight);
      UNROLLED for (size_t i = 0; i < count; i++) {
        vf value = vf_load(from + i * LANES);
        results[i] =
            largest ? vf_max(results[i], value * weight) : vf_fma(value, weight, results[i]);
      }
    }
}

KERNEL_INLINE void blend_channels(const blender *b, size_t pixel, tap_list rows, tap_list columns,
                                  bool largest) {
  const float *input = b->input->data;
  size_t at = 0, channels = b->channels;
  float *output = (float *)b->output->data + pixel * channels;
  vf results[WIDE];
  for (; at + WIDE * LANES <= channels; at += WIDE * LANES) {
    blend_vectors(input + at, rows, columns, largest, WIDE, results);
    UNROLLED for (size_t i = 0; i < WIDE; i++) vf_store(output + at + i * LANES, results[i]);
  }
  for (; at < channels; at += LANES) {
    blend_vectors(input + at, rows, columns, largest, 1, results);
    vf_store_n(output + at, results[0], MIN(channels - at, LANES));
  }
}

static void blend(const blender *b, size_t pixel, tap_list rows, tap_list columns) {
  if (b->largest) blend_channels(b, pixel, rows, columns, true);
  else blend_channels(b, pixel, rows, columns, false);
}

const blend_kernels PER_ISA(blend_kernels) = {blend};
