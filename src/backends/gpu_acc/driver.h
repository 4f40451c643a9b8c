/* OpenCL's functions, from a library that is loaded while running. So the plug-in builds and loads
 * on a machine that has no driver. */
#pragma once

#include <CL/cl.h>

#include "base/status.h"

#define GPU_DRIVER_FUNCTIONS(X)                                                                    \
  X(BuildProgram)                                                                                  \
  X(CreateBuffer)                                                                                  \
  X(CreateCommandQueue)                                                                            \
  X(CreateContext)                                                                                 \
  X(CreateImage)                                                                                   \
  X(CreateKernel)                                                                                  \
  X(CreateProgramWithBinary)                                                                       \
  X(CreateProgramWithSource)                                                                       \
  X(EnqueueCopyBuffer)                                                                             \
  X(EnqueueMapBuffer)                                                                              \
  X(EnqueueMarkerWithWaitList)                                                                     \
  X(EnqueueNDRangeKernel)                                                                          \
  X(EnqueueReadBuffer)                                                                             \
  X(EnqueueUnmapMemObject)                                                                         \
  X(EnqueueWriteBuffer)                                                                            \
  X(Finish)                                                                                        \
  X(Flush)                                                                                         \
  X(GetDeviceIDs)                                                                                  \
  X(GetDeviceInfo)                                                                                 \
  X(GetEventProfilingInfo)                                                                         \
  X(GetExtensionFunctionAddressForPlatform)                                                        \
  X(GetKernelWorkGroupInfo)                                                                        \
  X(GetMemObjectInfo)                                                                              \
  X(GetPlatformIDs)                                                                                \
  X(GetProgramBuildInfo)                                                                           \
  X(GetProgramInfo)                                                                                \
  X(ReleaseCommandQueue)                                                                           \
  X(ReleaseContext)                                                                                \
  X(ReleaseEvent)                                                                                  \
  X(ReleaseKernel)                                                                                 \
  X(ReleaseMemObject)                                                                              \
  X(ReleaseProgram)                                                                                \
  X(RetainMemObject)                                                                               \
  X(SetKernelArg)

typedef struct gpu_driver {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define GPU_DRIVER_FIELD(name) __typeof__(cl##name) *name;
  GPU_DRIVER_FUNCTIONS(GPU_DRIVER_FIELD)
} gpu_driver;

/* `library` is as library_open takes it, or NULL for the system's loader. */
ULNA_MUST_CHECK ulna_status gpu_driver_load(const char *library, gpu_driver *cl);

/* The callback of a context, which passes on what the driver says to gpu_check. */
void CL_CALLBACK gpu_take_notice(const char *said, const void *detail, size_t size, void *user);
/* The error for an OpenCL result, with what the driver has said; NULL for success. */
ULNA_MUST_CHECK ulna_status gpu_check(cl_int result, const char *doing);
