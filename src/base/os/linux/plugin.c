/* Finding shared libraries and their code on Linux and Android. */
#include "base/os/plugin.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#ifdef __ANDROID__
/* An app's libraries usually stay in its APK, where the loader names them as
 * "/data/app/.../base.apk!/lib/arm64-v8a/libulna.so". /proc/self/maps would give only the APK. */
bool library_own_path(char path[PATH_BYTES]) {
  Dl_info info;
  return dladdr((void *)library_own_path, &info) && path_is_absolute(info.dli_fname) &&
         snprintf(path, PATH_BYTES, "%s", info.dli_fname) < PATH_BYTES;
}

/* Only the loader sees into an APK. Where it lacks a library that the plug-in needs, it names that
 * one as not found, and the plug-in exists. */
bool library_exists(const char *path) {
  if (dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) return true;
  const char *named = strstr(dlerror(), path), absent[] = "\" not found";
  return !named || strncmp(named + strlen(path), absent, sizeof absent - 1) != 0;
}
#else
/* Not dladdr, whose answer may be relative to the current directory. */
bool library_own_path(char path[PATH_BYTES]) {
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps) return false;
  char line[PATH_BYTES];
  uintptr_t here = (uintptr_t)library_own_path;
  const char *found = NULL;
  while (!found && fgets(line, sizeof line, maps)) {
    char *rest;
    if (strtoumax(line, &rest, 16) <= here && here < strtoumax(rest + 1, NULL, 16))
      found = strchr(line, '/');
  }
  (void)fclose(maps);
  if (found) (void)snprintf(path, PATH_BYTES, "%.*s", (int)strcspn(found, "\n"), found);
  return found;
}

bool library_exists(const char *path) { return file_stamp_of(path).exists; }
#endif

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

bool is_code_beside(const void *function, const void *address) {
  return dl_iterate_phdr(holds_both, (uintptr_t[]){(uintptr_t)function, (uintptr_t)address});
}
