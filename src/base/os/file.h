/* Reading, mapping and replacing files. */
#pragma once

#include "base/memory.h"
#include "base/os/path.h"
#include "ulna/network.h"

typedef struct file_view {
  const uint8_t *bytes; /* NULL for an empty file */
  size_t size;
  file_stamp stamp; /* when it was opened */
} file_view;

/* Reads the file into the region or, if that is NULL, maps it. */
ULNA_MUST_CHECK ulna_status file_view_open(const char *path, region *copy_in, file_view *file);

static inline ULNA_MUST_CHECK ulna_status file_map(const char *path, file_view *file) {
  return file_view_open(path, NULL, file);
}

/* Leaves only the stamp. */
void file_unmap(file_view *file);

/* If the range lies in the mapped file, returns true and lets the system take back its pages. They
 * stay readable. */
bool file_drop_pages(const file_view *file, const void *start, size_t size);

/* Hands a file's bytes to `write`. It may be called again, and gives the same bytes. */
typedef ulna_status file_contents(void *source, ulna_writer *write, void *user);
/* The path holds the old file or all of the new one, whenever the process or the machine stops. The
 * old one's permissions are kept and a link to it is followed. A device or pipe is written to. */
ULNA_MUST_CHECK ulna_status file_replace(const char *path, file_contents *contents, void *source);

/* Joins `relative` to the folder of the file `anchor`, and gives that path as named and with its
 * links resolved. It must lead within that folder or, if `anchor` is itself a link, directly beside
 * its target: download caches keep a model's files side by side under their hashes. */
ULNA_MUST_CHECK ulna_status path_beside(const char *anchor, const char *relative,
                                        char named[PATH_BYTES], char resolved[PATH_BYTES]);
