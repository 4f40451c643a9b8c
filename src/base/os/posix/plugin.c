/* Loading shared libraries, with POSIX calls. */
#include "base/os/plugin.h"

#include <dlfcn.h>

ulna_status library_open(const char *name, void **library) {
  *library = dlopen(*name ? name : NULL, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  return *library ? NULL : ulna_status_create(ULNA_ERROR_SYSTEM, "%s", dlerror());
}

void *library_symbol(void *library, const char *name) { return dlsym(library, name); }
