/* Shared libraries that are loaded while running. */
#pragma once

#include "base/os/path.h"
#include "ulna/ulna.h"

#if defined(_WIN32)
#define LIBRARY_SUFFIX ".dll"
#define OPENCL_LIBRARY "OpenCL.dll"
#elif defined(__APPLE__)
#define LIBRARY_SUFFIX ".dylib"
#define OPENCL_LIBRARY "/System/Library/Frameworks/OpenCL.framework/OpenCL"
#elif defined(__ANDROID__)
#define LIBRARY_SUFFIX ".so"
#define OPENCL_LIBRARY "libOpenCL.so"
#else
#define LIBRARY_SUFFIX ".so"
#define OPENCL_LIBRARY "libOpenCL.so.1"
#endif

/* The absolute path of the file that holds this library. False if it is not known. */
bool library_own_path(char path[PATH_BYTES]);

/* Whether there is a library at this path, which on Android may lead into an APK. */
bool library_exists(const char *path);

/* Loads a library for good, since drivers that it links to leave threads behind. An empty name
 * gives the program itself. */
ULNA_MUST_CHECK ulna_status library_open(const char *name, void **library);
/* NULL if it has none of that name. */
void *library_symbol(void *library, const char *name);

/* Whether the address lies in the same loaded segment of code as a known function. */
bool is_code_beside(const void *function, const void *address);
