/* Gives a fuzz target's bytes to a reader that takes a path. */
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"

/* The file lies in memory, and holds these bytes until the next call. */
static inline const char *as_file(const uint8_t *data, size_t size) {
  static int descriptor;
  static char path[32];
  if (!*path) {
    descriptor = memfd_create("input", 0);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  }
  if (ftruncate(descriptor, 0) || pwrite(descriptor, data, size, 0) != (ssize_t)size) abort();
  return path;
}
