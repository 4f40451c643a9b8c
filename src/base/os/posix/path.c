/* Paths and folders, with POSIX calls. */
#include "base/os/path.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/posix/stamp.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#define CACHES_IN_HOME "Library/Caches"
#else
#define CACHES_IN_HOME ".cache"
#endif

_Static_assert(PATH_BYTES >= PATH_MAX, "realpath writes up to PATH_MAX bytes");

static uint64_t nanoseconds_of(struct timespec time) {
  return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

file_stamp stamp_from(const struct stat *info) {
  return (file_stamp){.exists = true,
                      .is_folder = S_ISDIR(info->st_mode),
                      .is_regular = S_ISREG(info->st_mode),
                      .device = (uint64_t)info->st_dev,
                      .inode = info->st_ino,
                      .size = (uint64_t)info->st_size,
                      .written_ns = nanoseconds_of(info->st_mtim),
                      .touched_ns = nanoseconds_of(info->st_ctim)};
}

file_stamp file_stamp_of(const char *path) {
  struct stat info;
  return stat(path, &info) == 0 ? stamp_from(&info) : (file_stamp){0};
}

bool path_is_absolute(const char *path) { return *path == '/'; }

void path_absolute(const char *path, char absolute[PATH_BYTES]) {
  size_t length = *path != '/' && getcwd(absolute, PATH_BYTES) ? strlen(absolute) : 0;
  (void)snprintf(absolute + length, PATH_BYTES - length, "%s%s", length ? "/" : "", path);
}

bool path_resolve(const char *path, char resolved[PATH_BYTES]) { return realpath(path, resolved); }

FILE *path_open(const char *path) { return fopen(path, "rb"); }

bool folder_make(const char *path, bool for_this_user_alone) {
  return mkdir(path, for_this_user_alone ? 0700 : 0777) == 0 || errno == EEXIST;
}

bool folder_list(const char *path, void (*visit)(void *user, const char *name), void *user) {
  DIR *folder = opendir(path);
  if (!folder) return false;
  for (const struct dirent *entry; errno = 0, (entry = readdir(folder));)
    visit(user, entry->d_name);
  int error = errno;
  (void)closedir(folder);
  errno = error;
  return !error;
}

bool folder_of_caches(char folder[PATH_BYTES]) {
  const char *chosen = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  errno = ENOENT;
  if (chosen && *chosen == '/') return snprintf(folder, PATH_BYTES, "%s", chosen) < PATH_BYTES;
  return home && *home == '/' &&
         snprintf(folder, PATH_BYTES, "%s/" CACHES_IN_HOME, home) < PATH_BYTES;
}
