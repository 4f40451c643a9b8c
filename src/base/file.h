/* Read-only mapped files. */
#pragma once

#include "ulna/ulna.h"

typedef struct mapped_file {
  const uint8_t *bytes; /* NULL for an empty file */
  size_t size;
} mapped_file;

ULNA_MUST_CHECK ulna_status file_map(const char *path, mapped_file *file);
void file_unmap(mapped_file *file);

/* If the range lies in the file, gives its pages back to the system. They stay readable. */
void file_drop_pages(const mapped_file *file, const void *start, size_t size);
