/* Shared objects that are loaded while running. */
#pragma once

#include <limits.h>

#include "ulna/ulna.h"

/* The absolute path of the folder of the file that holds this library. False if it is not known. */
bool plugin_home(char folder[PATH_MAX]);

/* Whether there is a shared object at this path, which on Android may lead into an APK. */
bool plugin_exists(const char *path);

/* Finds a symbol in the shared object at an absolute path. The object stays loaded for good, since
 * drivers that it links to leave threads behind. */
ULNA_MUST_CHECK ulna_status plugin_symbol(const char *path, const char *name, void **symbol);

/* Loads a library of the system's for good. An empty name gives the program itself. */
ULNA_MUST_CHECK ulna_status library_open(const char *name, void **library);
/* NULL if it has none of that name. */
void *library_symbol(void *library, const char *name);

/* Whether the address lies in the same loaded segment of code as a known function. */
bool is_code_beside(uintptr_t function, uintptr_t address);
