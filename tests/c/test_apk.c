/* Finding plug-ins inside an APK, against a stand-in that answers as Android's loader does. */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "support.h"

#define FOLDER "/data/app/example/base.apk!/lib/arm64-v8a"

static char last_error[256];

static int android_dladdr(const void *address, Dl_info *info) {
  *info = (Dl_info){.dli_fname = FOLDER "/libulna.so"};
  return address != NULL;
}

static void *android_dlopen(const char *path, int flags) {
  (void)flags;
  if (strcmp(path, FOLDER "/libulna_clamp.so") == 0) return last_error;
  if (strcmp(path, FOLDER "/libulna_gpuacc.so") == 0)
    (void)snprintf(last_error, sizeof last_error,
                   "dlopen failed: library \"libOpenCL.so\" not found: needed by %s in namespace n",
                   path);
  else
    (void)snprintf(last_error, sizeof last_error, "dlopen failed: library \"%s\" not found", path);
  return NULL;
}

#define __ANDROID__ 1 /* NOLINT(bugprone-reserved-identifier) */
#define dladdr android_dladdr
#define dlopen android_dlopen
#define dlerror() last_error
#include "base/os/linux/plugin.c" /* NOLINT(bugprone-suspicious-include) */

TEST(the_library_is_inside_the_apk) {
  char path[PATH_BYTES];
  assert_true(library_own_path(path));
  assert_string_equal(path, FOLDER "/libulna.so");
}

TEST(a_plugin_exists_even_if_its_driver_does_not) {
  assert_true(library_exists(FOLDER "/libulna_clamp.so"));
  assert_true(library_exists(FOLDER "/libulna_gpuacc.so"));
  assert_false(library_exists(FOLDER "/libulna_other.so"));
}
