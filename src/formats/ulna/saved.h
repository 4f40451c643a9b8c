/* The two parts of a .ulna file. Each describes a module, and they share their constants. */
#pragma once

#include "formats/ulna/container.h"
#include "graph/network.h"

/* What the precompiled part holds besides its module. */
typedef struct precompiled {
  const char *target; /* the build, CPU and options that it is for; NULL if there is no such part */
  uint64_t layout;    /* a checksum of how its packed weights are arranged */
  size_t buffer_count; /* of packed weights, which are the file's last blocks */
} precompiled;

/* Reads what the precompiled part is for. */
ULNA_MUST_CHECK ulna_status saved_read_target(container *c, precompiled *part);
/* Fills a fresh module from that part, as warily as from any file. A constant that packed weights
 * replace gets junk of its size for data. */
ULNA_MUST_CHECK ulna_status saved_read_precompiled(container *c, module *m);

/* Fills an empty container, to which the caller then adds the packed weights. Both modules are
 * pruned. `optimized` is NULL for a file with no precompiled part; a tensor of its that has no data
 * and that nothing makes is a constant that packed weights replace. */
ULNA_MUST_CHECK ulna_status saved_describe(container *c, const module *portable,
                                           const module *optimized, const precompiled *part);
