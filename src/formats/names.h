/* A hash table from names to pointers. */
#pragma once

#include "base/memory.h"

/* Start with `name_table t = {region};`. The names are borrowed. */
typedef struct name_table {
  region *region;
  struct name_entry *entries;
  size_t count, capacity;
} name_table;

/* NULL if the name is not there. */
void *name_find(const name_table *table, const char *name);
/* Adds or replaces an entry. */
ULNA_MUST_CHECK ulna_status name_put(name_table *table, const char *name, const void *item);
