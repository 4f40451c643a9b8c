/* Loading the OpenCL library, and wording its errors. */
#include "backends/gpu_acc/driver.h"

#include <stdio.h>

#include "base/os/plugin.h"

ulna_status gpu_driver_load(const char *library, gpu_driver *cl) {
  void *opened;
  TRY(status_prefix(library_open(library ? library : OPENCL_LIBRARY, &opened),
                    "it needs the GPU's OpenCL driver, and cannot load that"));
#define LOAD(name)                                                                                 \
  if (!(cl->name = library_symbol(opened, "cl" #name)))                                            \
    return unsupported("the OpenCL library has no cl" #name ", so it is older than version 1.2");
  GPU_DRIVER_FUNCTIONS(LOAD)
  return NULL;
}

/* What the driver last said, during a call of this thread's that failed. */
static _Thread_local char notice[256];

void CL_CALLBACK gpu_take_notice(const char *said, const void *detail, size_t size, void *user) {
  (void)detail, (void)size, (void)user;
  (void)snprintf(notice, sizeof notice, ": %s", said);
}

ulna_status gpu_check(cl_int result, const char *doing) {
  if (result == CL_SUCCESS) return NULL;
  bool is_memory = result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY;
  ulna_status status = ulna_status_create(
      is_memory ? ULNA_ERROR_MEMORY : ULNA_ERROR_SYSTEM, "%s while %s (OpenCL error %d)%s",
      is_memory ? "out of memory" : "the driver failed", doing, result, notice);
  notice[0] = '\0';
  return status;
}
