/* Files and folders. */
#pragma once

#include "common.h"

typedef struct bytes {
  uint8_t *data; /* followed by a NUL */
  size_t size;
} bytes;

/* The error for the current errno. */
ULNA_MUST_CHECK ulna_status file_error(const char *path) __attribute__((returns_nonnull));

/* Reads a file or a pipe to its end. */
ULNA_MUST_CHECK ulna_status read_file(const char *path, bytes *contents);
bool starts_with(bytes contents, const char *prefix);

bool is_folder(const char *path);
/* The path of a name in a folder, or NULL if the folder is. */
char *within(const char *folder, const char *name);
/* Makes the folder, and those above it that are missing. */
ULNA_MUST_CHECK ulna_status make_folders(const char *path);
/* Gives the paths of the visible files, in the order of their names and of the numbers in those. */
ULNA_MUST_CHECK ulna_status list_files(const char *folder, const char ***paths, size_t *count);
