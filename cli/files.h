/* Files and folders. */
#pragma once

#include "base/os/path.h"
#include "common.h"

typedef struct bytes {
  uint8_t *data; /* followed by a NUL */
  size_t size;
} bytes;

/* The error for the current errno. */
ULNA_MUST_CHECK ulna_status file_error(const char *path) __attribute__((returns_nonnull));

/* Reads a file or a pipe to its end. */
ULNA_MUST_CHECK ulna_status read_file(const char *path, bytes *contents);

/* The first bytes of a kind of file, in which '?' stands for any byte. */
typedef struct magic {
  const char *pattern;
  size_t size;
} magic;
#define MAGIC(pattern)                                                                             \
  { pattern, sizeof(pattern) - 1 }
bool has_magic(bytes contents, magic m);
/* Whether the path is a regular file with one of these beginnings. A pipe is left unread. */
bool file_has_magic(const char *path, const magic *magics, size_t count);

bool is_folder(const char *path);
bool are_one_file(const char *path, const char *other);
/* The path of a name in a folder, or NULL if the folder is. */
char *within(const char *folder, const char *name);
/* Makes the folder, and those above it that are missing. */
ULNA_MUST_CHECK ulna_status make_folders(const char *path);
/* Gives the paths of the visible files, in the order of their names and of the numbers in those. */
ULNA_MUST_CHECK ulna_status list_files(const char *folder, const char ***paths, size_t *count);
