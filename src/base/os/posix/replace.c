/* Writing a file that has no name until it is whole, so that a kill leaves nothing behind. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/os/native_file.h"
#include "base/status.h"

#define CANNOT_WRITE "cannot write the file"

#ifdef __APPLE__
#define FOLDER_ACCESS O_RDONLY
#else
#define FOLDER_ACCESS O_PATH /* which needs no permission to list it */
#endif

typedef struct replacement {
  file_contents *contents;
  void *source;
  struct stat old; /* zeros if there is no file yet */
  int folder, file;
  char draft[48]; /* the file's name in the folder before it takes the old one's, or "" */
} replacement;

static ulna_status write_all(void *user, const void *bytes, size_t size) {
  const replacement *r = user;
  for (size_t done = 0; done < size;) {
    ssize_t written = write(r->file, (const char *)bytes + done, MIN(size - done, MOST_AT_ONCE));
    if (written >= 0) done += (size_t)written;
    else if (errno != EINTR) return system_error(CANNOT_WRITE);
  }
  return NULL;
}

static ulna_status fill(replacement *r) {
  if (r->old.st_mode) { /* not every user or file system may keep these */
    (void)!fchown(r->file, r->old.st_uid, r->old.st_gid);
    (void)fchmod(r->file, r->old.st_mode & 0777);
  }
  TRY(r->contents(r->source, write_all, r));
#ifdef __APPLE__ /* whose fsync leaves the data in the drive's cache */
  (void)fcntl(r->file, F_FULLFSYNC);
#endif
  return fsync(r->file) == 0 ? NULL : system_error(CANNOT_WRITE);
}

static int create(const replacement *r, const char *name, int flags) {
  return openat(r->folder, name, flags | O_WRONLY | O_CLOEXEC, r->old.st_mode ? 0600 : 0666);
}

/* Gives the open file a hidden name that nothing has, or creates a file under such a name. */
static bool name_draft(replacement *r) {
  char link[32];
  (void)snprintf(link, sizeof link, "/proc/self/fd/%d", r->file);
  for (unsigned attempt = 0;; attempt++) {
    (void)snprintf(r->draft, sizeof r->draft, ".ulna-%ld-%u", (long)getpid(), attempt);
    if (r->file >= 0 ? linkat(AT_FDCWD, link, r->folder, r->draft, AT_SYMLINK_FOLLOW) == 0
                     : (r->file = create(r, r->draft, O_CREAT | O_EXCL)) >= 0)
      return true;
    if (errno != EEXIST) break;
  }
  r->draft[0] = '\0';
  return false;
}

static ulna_status write_draft(replacement *r) {
#ifdef O_TMPFILE
  if ((r->file = create(r, ".", O_TMPFILE)) >= 0) {
    TRY(fill(r));
    if (name_draft(r)) return NULL;
    (void)close(r->file);
    r->file = -1;
  }
#endif
  /* macOS, NFS and FAT have no nameless files, and Android lets no app link one. */
  return name_draft(r) ? fill(r) : system_error(CANNOT_WRITE);
}

static ulna_status replace_in_folder(replacement *r, const char *path) {
  char target[PATH_BYTES];
  if (!path_resolve(path, target) && snprintf(target, sizeof target, "%s", path) >= PATH_BYTES)
    return bad_argument("the path is too long");
  char *slash = strrchr(target, '/');
  const char *name = slash ? slash + 1 : target;
  if (slash) *slash = '\0';
  r->folder = open(!slash ? "." : *target ? target : "/", FOLDER_ACCESS | O_DIRECTORY | O_CLOEXEC);
  if (r->folder < 0) return system_error("cannot open the folder");
  ulna_status status = write_draft(r);
  if (!status && renameat(r->folder, r->draft, r->folder, name) != 0)
    status = system_error(CANNOT_WRITE);
  if (status && *r->draft) (void)unlinkat(r->folder, r->draft, 0);
  (void)close(r->folder);
  return status;
}

ulna_status file_replace(const char *path, file_contents *contents, void *source) {
  replacement r = {.contents = contents, .source = source, .file = -1};
  if (stat(path, &r.old) != 0) r.old = (struct stat){0};
  ulna_status status;
  if (!r.old.st_mode || S_ISREG(r.old.st_mode)) status = replace_in_folder(&r, path);
  else if ((r.file = open(path, O_WRONLY | O_CLOEXEC)) >= 0)
    status = contents(source, write_all, &r);
  else status = system_error(CANNOT_WRITE);
  if (r.file >= 0) (void)close(r.file);
  return status;
}
