/* Blending float32 pixels, for GridSample and RegionPool. */
#pragma once

#include "backends/cpu_acc/kernels/dispatch.h"
#include "layers/sampling.h"

typedef struct blend_kernels {
  /* A blender's `blend`. It reads up to a vector past the input. */
  void (*blend)(const blender *b, size_t pixel, tap_list rows, tap_list columns);
} blend_kernels;

KERNEL_TABLE(blend_kernels)
