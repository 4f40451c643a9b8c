/* Finding shared libraries and their code on macOS. */
#include "base/os/plugin.h"

#include <dlfcn.h>
#include <mach-o/getsect.h>

bool library_own_path(char path[PATH_BYTES]) {
  Dl_info info;
  return dladdr((void *)library_own_path, &info) && path_is_absolute(info.dli_fname) &&
         path_resolve(info.dli_fname, path);
}

bool library_exists(const char *path) { return file_stamp_of(path).exists; }

bool is_code_beside(const void *function, const void *address) {
  Dl_info info;
  unsigned long size = 0;
  if (!dladdr(function, &info)) return false;
  uintptr_t code = (uintptr_t)getsegmentdata(info.dli_fbase, "__TEXT", &size);
  return (uintptr_t)address - code < size;
}
