/* Paths and folders. A path is UTF-8 on every system. A call that gives false or NULL sets errno.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* The longest path, with its NUL. */
enum { PATH_BYTES = 4096 };

#ifdef _WIN32
#define PATH_SEPARATORS "/\\"
#else
#define PATH_SEPARATORS "/"
#endif

/* Which file it is, and how it stands. All zeros for no file. */
typedef struct file_stamp {
  bool exists, is_folder, is_regular; /* a pipe or a device is neither of the last two */
  uint64_t device, inode, size;
  uint64_t written_ns; /* which programs can set back */
  uint64_t touched_ns; /* which they cannot, but which renaming and permissions move too */
} file_stamp;

file_stamp file_stamp_of(const char *path);

static inline bool is_same_file(file_stamp a, file_stamp b) {
  return a.exists && b.exists && a.device == b.device && a.inode == b.inode;
}

/* What follows the last separator. */
const char *path_name(const char *path);
bool path_is_absolute(const char *path);
/* The same path from the root, with its links left in it. */
void path_absolute(const char *path, char absolute[PATH_BYTES]);
/* The same path from the root, with no links, and with "/" between its parts. It must exist. */
bool path_resolve(const char *path, char resolved[PATH_BYTES]);
/* Opens a file or a pipe for reading bytes. */
FILE *path_open(const char *path);

/* Makes one folder, which succeeds if it is there already. */
bool folder_make(const char *path, bool for_this_user_alone);
/* Makes the folder, and those above it that are missing. */
bool folder_make_all(const char *path, bool for_this_user_alone);
/* Calls `visit` with the name of each entry, in any order. "." and ".." may be among them. Those
 * that Windows marks as hidden are not. */
bool folder_list(const char *path, void (*visit)(void *user, const char *name), void *user);
/* The folder under which this user's programs keep their caches. */
bool folder_of_caches(char folder[PATH_BYTES]);
