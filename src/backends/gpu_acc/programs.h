/* The kernels' sources, and the programs that are built from them. */
#pragma once

#include "backends/gpu_acc/device.h"

typedef enum gpu_kernel {
  KERNEL_ATTENTION,
  KERNEL_COPY,
  KERNEL_DETECTION,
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

/* A new instance of the kernel, with the macros in `prelude` in front of its source. Its program
 * comes from memory, else from the disk cache, else from the compiler. */
ULNA_MUST_CHECK ulna_status gpu_kernel_create(gpu_device *d, gpu_kernel kernel, const char *prelude,
                                              cl_kernel *created);

/* The macros that choose how multiply.cl multiplies bytes, halves or floats: the best instructions
 * that the settings allow and that compile here. */
ULNA_MUST_CHECK ulna_status gpu_multiply_options(gpu_device *d, size_t element_size,
                                                 const char **options);
/* True if those are a warp's matrix instructions. */
bool gpu_multiplies_tensors(const char *options);
