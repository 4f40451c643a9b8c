/* The kernels, and their sources. */
#pragma once

#include <stddef.h>

typedef enum gpu_kernel {
  KERNEL_APPEND,
  KERNEL_ATTENTION,
  KERNEL_BLOCK_GATHER,
  KERNEL_BLOCK_PRODUCT,
  KERNEL_BLOCK_ROUND,
  KERNEL_COPY,
  KERNEL_DETECTION,
  KERNEL_DIRECT_PRODUCT,
  KERNEL_FILTER,
  KERNEL_GATHER,
  KERNEL_MAP,
  KERNEL_NORMALIZE,
  KERNEL_PACK,
  KERNEL_PROBE,
  KERNEL_PRODUCT,
  KERNEL_REDUCE,
  KERNEL_RESIZE,
  KERNEL_ROUND,
  KERNEL_SOFTMAX,
  KERNEL_WARP_ATTENTION,
} gpu_kernel;

const char *gpu_kernel_name(gpu_kernel kernel);
size_t gpu_kernel_args_size(gpu_kernel kernel);

enum { GPU_MOST_SOURCES = 10 };
/* Lists the kernel's files in order, and returns how many there are. */
size_t gpu_kernel_sources(gpu_kernel kernel, const char *sources[GPU_MOST_SOURCES]);
