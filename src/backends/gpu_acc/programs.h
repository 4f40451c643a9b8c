/* The programs that are built from the kernels' sources. */
#pragma once

#include "backends/gpu_acc/device.h"
#include "backends/gpu_acc/sources.h"

/* A kernel, with the macros in `prelude` in front of its source. */
typedef struct gpu_program {
  gpu_kernel kernel;
  const char *prelude;
  cl_program handle;
} gpu_program;

/* Gives each its handle, which the device keeps. It comes from memory, else from the disk cache,
 * else from the compiler, which builds those that are missing side by side. */
ULNA_MUST_CHECK ulna_status gpu_programs_get(gpu_device *d, gpu_program *wanted, size_t count);
void gpu_programs_release(gpu_device *d);

/* What a product multiplies. The last are bytes that each work-item multiplies alone. */
typedef enum gpu_operands { OF_BYTES, OF_HALVES, OF_FLOATS, OF_OWN_BYTES } gpu_operands;

/* The macros that choose how multiply.cl multiplies: with the best instructions that the settings
 * allow and that compile here. */
ULNA_MUST_CHECK ulna_status gpu_multiply_options(gpu_device *d, gpu_operands operands,
                                                 const char **options);
/* True if those are a warp's matrix instructions. */
bool gpu_multiplies_tensors(const char *options);
