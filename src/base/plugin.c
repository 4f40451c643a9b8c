/* Finding and loading shared objects. */
#include "base/plugin.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/status.h"

/* Not dladdr, whose answer may be relative to the current directory. */
bool plugin_home(char folder[PATH_MAX]) {
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps) return false;
  char line[PATH_MAX];
  uintptr_t here = (uintptr_t)plugin_home;
  const char *path = NULL;
  while (!path && fgets(line, sizeof line, maps)) {
    char *rest;
    if (strtoumax(line, &rest, 16) <= here && here < strtoumax(rest + 1, NULL, 16))
      path = strchr(line, '/');
  }
  (void)fclose(maps);
  if (path) (void)snprintf(folder, PATH_MAX, "%.*s", (int)(strrchr(path, '/') - path), path);
  return path;
}

ulna_status plugin_symbol(const char *path, const char *name, void **symbol) {
  if (path[0] != '/')
    return bad_argument("a plug-in's path must be absolute, and '%s' is not", path);
  void *object = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!object) return ulna_status_create(ULNA_ERROR_SYSTEM, "%s", dlerror());
  *symbol = dlsym(object, name);
  (void)dlclose(object);
  return *symbol ? NULL : bad_argument("%s is not a plug-in: it does not define %s", path, name);
}
