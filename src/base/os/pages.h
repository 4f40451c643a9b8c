/* Memory from the system. */
#pragma once

#include "ulna/ulna.h"

/* The C library's heap. */
ulna_allocator default_allocator(void);

/* Zeroed memory that is zeros again in a forked child; NULL on failure. */
void *unshared_page_create(void);
void unshared_page_destroy(void *page);

/* Addresses that no memory has or will get; NULL on failure. */
void *addresses_reserve(size_t size);
void addresses_release(void *first, size_t size);
