/* Finding and loading shared objects. */
#include "base/os/plugin.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/status.h"

#ifdef __ANDROID__
/* An app's libraries usually stay in its APK, where the loader names them as
 * "/data/app/.../base.apk!/lib/arm64-v8a/libulna.so". /proc/self/maps would give only the APK. */
bool plugin_home(char folder[PATH_MAX]) {
  Dl_info info;
  if (!dladdr((void *)plugin_home, &info) || info.dli_fname[0] != '/') return false;
  const char *path = info.dli_fname;
  (void)snprintf(folder, PATH_MAX, "%.*s", (int)(strrchr(path, '/') - path), path);
  return true;
}

/* Only the loader sees into an APK. Where it lacks a library that the plug-in needs, it names that
 * one as not found, and the plug-in exists. */
bool plugin_exists(const char *path) {
  if (dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) return true;
  const char *named = strstr(dlerror(), path), absent[] = "\" not found";
  return !named || strncmp(named + strlen(path), absent, sizeof absent - 1) != 0;
}
#else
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

bool plugin_exists(const char *path) { return access(path, F_OK) == 0; }
#endif

ulna_status library_open(const char *name, void **library) {
  *library = dlopen(*name ? name : NULL, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  return *library ? NULL : ulna_status_create(ULNA_ERROR_SYSTEM, "%s", dlerror());
}

void *library_symbol(void *library, const char *name) { return dlsym(library, name); }

ulna_status plugin_symbol(const char *path, const char *name, void **symbol) {
  if (path[0] != '/')
    return bad_argument("a plug-in's path must be absolute, and '%s' is not", path);
  void *object;
  TRY(library_open(path, &object));
  *symbol = library_symbol(object, name);
  (void)dlclose(object);
  return *symbol ? NULL : bad_argument("%s is not a plug-in: it does not define %s", path, name);
}

static int holds_both(struct dl_phdr_info *object, size_t size, void *pair) {
  (void)size;
  const uintptr_t *addresses = pair;
  for (size_t i = 0; i < object->dlpi_phnum; i++) {
    uintptr_t start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
    uintptr_t length = object->dlpi_phdr[i].p_memsz;
    if (object->dlpi_phdr[i].p_type == PT_LOAD && addresses[0] - start < length &&
        addresses[1] - start < length)
      return true;
  }
  return false;
}

bool is_code_beside(uintptr_t function, uintptr_t address) {
  return dl_iterate_phdr(holds_both, (uintptr_t[]){function, address});
}
