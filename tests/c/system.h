/* What the tests ask of the operating system, beyond what the library does. Any error fails the
 * running test. */
#pragma once

#include <stddef.h>

#include "base/os/path.h"

/* An empty value, or NULL, removes the variable. */
void set_environment(const char *name, const char *value);

size_t page_size(void);
/* Whole pages, followed by one that cannot be touched. */
char *guarded_pages_allocate(size_t size);
void guarded_pages_release(char *pages, size_t size);

/* A new, empty folder whose name is not ASCII, and the path of a file "model.ulna" in it. */
typedef struct test_folder {
  char path[PATH_BYTES / 4], file[PATH_BYTES / 2];
} test_folder;
test_folder make_folder(void);
/* Removes that file and the folder. It fails if anything else was left there. */
void remove_folder(const test_folder *f);

void remove_file_or_folder(const char *path);
/* Cuts the file to nothing and writes the text into it, as `cp` does. */
void overwrite_file(const char *path, const char *text);
