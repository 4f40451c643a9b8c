/* Strided copies: the one primitive behind every layer that moves elements. */
#pragma once

#include "graph/tensor.h"

/* Two loops for each axis of a tensor, and one for an element's bytes. */
#define MAX_COPY_RANK (2 * ULNA_MAX_RANK + 1)

/* One loop of a copy: its length, and its strides in the source and the destination. */
typedef struct copy_axis {
  int64_t count, from, to;
} copy_axis;

/* A nest of loops that copies one element in each pass. Strides and offsets count elements. Source
 * strides may be negative or 0; destination strides are positive, and no cell is written twice. */
typedef struct strided_copy {
  int rank;
  int64_t from, to; /* the first element's offsets */
  copy_axis axes[MAX_COPY_RANK];
} strided_copy;

static inline void copy_add_axis(strided_copy *c, int64_t count, int64_t from, int64_t to) {
  c->axes[c->rank++] = (copy_axis){count, from, to};
}

/* The copy into a dense tensor whose dimension i is dimension permutation[i] of `shape`. */
strided_copy copy_transposing(const ulna_shape *shape, const int *permutation);
/* The copy of a `block` between the corners of two dense tensors of its rank. */
strided_copy copy_of_block(const ulna_shape *block, const ulna_shape *from, const ulna_shape *to);

/* Rewrites a copy with the fewest axes, in the destination's order. False if it copies nothing. */
bool copy_simplify(strided_copy *c);

/* True if a simplified copy moves neighbours to neighbours. */
static inline bool copy_is_span(const strided_copy *c) {
  return c->rank == 0 || (c->rank == 1 && c->axes[0].from == 1 && c->axes[0].to == 1);
}
/* How many elements it copies. */
size_t copy_count(const strided_copy *c);

/* Runs a copy plainly between two tensors of one type, which may be misaligned. */
void copy_elements(const tensor *to, const tensor *from, strided_copy copy);
/* The same for `count` neighbours. */
void copy_span(const tensor *to, size_t to_index, const tensor *from, size_t from_index,
               size_t count);
