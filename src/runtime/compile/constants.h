/* Keeps count of who still reads each constant while backends pack them, so that a weight's source
 * goes away as soon as it is packed and loading needs little more memory than the model keeps. */
#pragma once

#include "runtime/compile/routine.h"

/* One tensor with data. Entries are sorted by it, and the first of equals counts for them all. */
typedef struct constant {
  const char *data;
  tensor *tensor;
  size_t reads, size;
  bool is_owned;                /* it starts one of the module's blocks */
  const void *memo[MEMO_SLOTS]; /* see compile_request */
} constant;

typedef struct constant_table {
  module *module;
  constant *entries;
  size_t count;
  size_t unneeded; /* bytes that module_collect may free */
} constant_table;

/* Lists the constants of a module and of its routines' segments. `routines` may be NULL. */
ULNA_MUST_CHECK ulna_status constants_list(module *m, const routine *routines, region *scratch,
                                           constant_table *table);
/* The first entry with this data, or NULL. */
constant *constants_find(const constant_table *table, const void *data);
/* Takes away one read. After the last, the tensors with this data lose it. */
void constants_consume(constant_table *table, const void *data);
/* Moves what is still read to aligned memory of the module's own, and unmaps its files. */
ULNA_MUST_CHECK ulna_status constants_settle(constant_table *table);
