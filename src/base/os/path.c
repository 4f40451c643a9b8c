/* What paths have in common on every system. */
#include "base/os/path.h"

#include <errno.h>
#include <string.h>

const char *path_name(const char *path) {
  for (const char *separator; (separator = strpbrk(path, PATH_SEPARATORS));) path = separator + 1;
  return path;
}

bool folder_make_all(const char *path, bool for_this_user_alone) {
  char above[PATH_BYTES];
  size_t length = strlen(path);
  if (length >= sizeof above) {
    errno = ENAMETOOLONG;
    return false;
  }
  /* A network path's server cannot be made, so an error counts only if all below it fail too. */
  int first_error = 0;
  for (size_t end = 1; end < length; end++) {
    if (!strchr(PATH_SEPARATORS, path[end])) continue;
    (void)snprintf(above, sizeof above, "%.*s", (int)end, path);
    if (folder_make(above, for_this_user_alone)) first_error = 0;
    else if (!first_error) first_error = errno;
  }
  if (folder_make(path, for_this_user_alone)) return true;
  if (first_error) errno = first_error;
  return false;
}
