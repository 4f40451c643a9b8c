/* Memory from the system. */
#pragma once

#include "ulna/ulna.h"

/* The C library's heap. */
ulna_allocator default_allocator(void);

/* Zeroed memory for flags that do not pass to a forked child; NULL on failure. A flag is set if it
 * equals unshared_flag(). Linux wipes the page in a child, and macOS gives the child another value.
 * Neither makes a system call for that. */
void *unshared_page_create(void);
void unshared_page_destroy(void *page);
int unshared_flag(void);

/* Addresses that no memory has or will get; NULL on failure. */
void *addresses_reserve(size_t size);
void addresses_release(void *first, size_t size);
