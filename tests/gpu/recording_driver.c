/* An OpenCL library that passes everything on to the system's, and writes each program's source
 * into the current folder, for a compiler of another device. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checksum.h"
#include "ulna/ulna.h"

ULNA_EXPORT cl_program clCreateProgramWithSource(cl_context context, cl_uint count,
                                                 const char **strings, const size_t *lengths,
                                                 cl_int *errcode_ret) {
  uint64_t key = 0;
  for (cl_uint i = 0; i < count; i++) key = checksum(strings[i], strlen(strings[i]), key);
  char name[32];
  (void)snprintf(name, sizeof name, "%016" PRIx64 ".cl", key);
  FILE *file = fopen(name, "w");
  for (cl_uint i = 0; file && i < count; i++) (void)fputs(strings[i], file);
  if (!file || fclose(file)) {
    *errcode_ret = CL_OUT_OF_RESOURCES;
    return NULL;
  }
  __typeof__(clCreateProgramWithSource) *real = dlsym(RTLD_NEXT, "clCreateProgramWithSource");
  return real(context, count, strings, lengths, errcode_ret);
}
