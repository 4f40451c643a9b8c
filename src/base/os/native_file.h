/* The calls on an open file that each system supplies to file.c. One that gives false, NULL or a
 * negative number sets errno. */
#pragma once

#include <stddef.h>

#include "base/os/path.h"

#ifdef _WIN32
typedef void *native_file; /* a HANDLE */
#else
typedef int native_file;
#endif

/* The most bytes to read or write in one call. macOS refuses 2 GiB, and Windows 4. */
enum { MOST_AT_ONCE = 1 << 30 };

/* Opens it for reading, without waiting for a pipe's writer. */
bool native_open(const char *path, native_file *file, file_stamp *stamp);
void native_close(native_file file);
/* Gives how many bytes were read, which is 0 only at the end. */
ptrdiff_t native_read(native_file file, void *bytes, size_t most);

/* A mapping outlives the open file. */
const void *native_map(native_file file, size_t size);
void native_unmap(const void *mapping, size_t size);
/* Lets the system take back the pages from the one at `first` to the last that ends by `end`. */
void native_drop_pages(const uint8_t *mapping, size_t first, size_t end);
