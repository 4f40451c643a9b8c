/* The geometry of indexing layers, shared by their references and by backends. */
#pragma once

#include "layers/movement.h"

/* How Gather, GatherNd and ScatterNd see their operands: a table of [batches, outer, rows, inner],
 * indices of [batches, count, depth], and picked rows of [batches, outer, count, inner]. */
typedef struct lookup {
  size_t batches, outer, rows, count, inner;
  int depth;
  int64_t lengths[ULNA_MAX_RANK]; /* what each of a row's `depth` coordinates runs over */
} lookup;

/* For a layer whose shapes are known and have been checked. */
lookup lookup_of(const layer_call *call);
/* The row that a tuple of indices names. */
ULNA_MUST_CHECK ulna_status lookup_row(const lookup *l, const tensor *indices, size_t tuple,
                                       size_t *row);

/* Reads an index into `length` cells, and counts a negative one from the end. */
ULNA_MUST_CHECK ulna_status index_read(const tensor *indices, size_t at, int64_t length,
                                       int64_t *index);

/* Where a block starts in `whole`, with `starts` clamped so that it fits. */
int64_t block_position(const ulna_shape *whole, const ulna_shape *block, const tensor *starts);

/* True for a ScatterElements whose one list of indices serves every line along the last axis. */
bool scatters_lines(const layer_call *call);

/* The bytes that an empty segment holds. */
uint64_t identity_element(scatter_op op, const tensor *like);

/* ---- For gather.c and scatter.c ---- */

/* The shape that GatherNd gives. Its rank is open if the length of the tuples is. */
ULNA_MUST_CHECK ulna_status picked_shape(const ulna_shape *table, const ulna_shape *indices,
                                         int batch_dims, ulna_shape *picked);
/* Checks the shapes of GatherElements' and ScatterElements' input and indices. */
ULNA_MUST_CHECK ulna_status check_element_indices(const layer_call *call, int32_t axis);
/* The position in the input that the index at `at`, with these coordinates, names. */
ULNA_MUST_CHECK ulna_status element_position(const layer_call *call, int32_t axis, size_t at,
                                             const int64_t *coordinates, size_t *position);
ULNA_MUST_CHECK ulna_status check_block_fits(const ulna_shape *whole, const ulna_shape *block,
                                             const tensor *starts);
