/* Shapes, any of whose dimensions may be open, and positions within them. */
#pragma once

#include "base/sizes.h"
#include "base/status.h"

/* The names that a file gives the dimensions of an input or output. Any may be NULL. */
typedef struct dimension_names {
  const char *axes[ULNA_MAX_RANK];
} dimension_names;

/* ---- Questions ---- */

/* True if the rank and every dimension are known. */
bool shape_is_known(const ulna_shape *shape);
bool shape_equal(const ulna_shape *a, const ulna_shape *b);

/* The product of dimensions `first` to `end` - 1, or ULNA_OPEN. */
static inline int64_t shape_product(const ulna_shape *shape, int first, int end) {
  if (shape->rank < 0) return ULNA_OPEN;
  int64_t product = 1;
  for (int i = first; i < end; i++)
    if (shape->dims[i] < 0 || __builtin_mul_overflow(product, shape->dims[i], &product))
      return ULNA_OPEN;
  return product;
}

/* The number of elements, or ULNA_OPEN. */
static inline int64_t shape_count(const ulna_shape *shape) {
  return shape_product(shape, 0, shape->rank);
}

static inline int64_t shape_last(const ulna_shape *shape) {
  return shape->rank > 0 ? shape->dims[shape->rank - 1] : 1;
}

/* False only if both are known and differ. */
static inline bool dims_agree(int64_t a, int64_t b) {
  return a == b || a == ULNA_OPEN || b == ULNA_OPEN;
}

/* True if `shape` has the rank and dimensions of `declared`, wherever both know them. */
static inline bool shape_fits(const ulna_shape *shape, const ulna_shape *declared) {
  if (shape->rank != declared->rank) return dims_agree(shape->rank, declared->rank);
  for (int i = 0; i < shape->rank; i++)
    if (!dims_agree(shape->dims[i], declared->dims[i])) return false;
  return true;
}

/* Refuses a rank over the limit, a dimension below ULNA_OPEN, or too many elements. */
ULNA_MUST_CHECK ulna_status shape_check(const ulna_shape *shape);

/* For messages: `"%s", shape_text(&shape).text` gives "[1, ?, 3]". */
typedef struct shape_string {
  char text[ULNA_MAX_RANK * 22 + 3];
} shape_string;
shape_string shape_text(const ulna_shape *shape);

/* ---- Axes ---- */

/* Counts a negative axis from the end. */
static inline int axis_from_front(int64_t axis, int rank) {
  return (int)(axis < 0 ? axis + rank : axis);
}

/* The same, and refuses one outside the rank. */
ULNA_MUST_CHECK ulna_status axis_resolve(int64_t axis, int rank, int *resolved);

/* ---- Making shapes ---- */

/* A shape of this rank with every dimension open. */
ulna_shape shape_open(int rank);
/* What two shapes have in common. */
ulna_shape either_shape(const ulna_shape *a, const ulna_shape *b);
/* NumPy's broadcasting. `result` may be `a` or `b`. */
ULNA_MUST_CHECK ulna_status shape_broadcast(const ulna_shape *a, const ulna_shape *b,
                                            ulna_shape *result);
/* These two take a known rank. */
ULNA_MUST_CHECK ulna_status shape_insert(ulna_shape *shape, int axis, int64_t dim);
void shape_remove(ulna_shape *shape, int axis);

/* ---- Positions, which are row-major, in shapes that are known ---- */

void shape_strides(const ulna_shape *shape, int64_t strides[ULNA_MAX_RANK]);
/* The strides that read `shape` broadcast to rank `rank`: 0 along dimensions of 1. */
void shape_broadcast_strides(const ulna_shape *shape, int rank, int64_t strides[ULNA_MAX_RANK]);
/* Steps `index` through the shape; false once it wraps to all zeros. */
bool shape_next_index(const ulna_shape *shape, int64_t index[ULNA_MAX_RANK]);
size_t shape_position(const ulna_shape *shape, const int64_t *coordinates);
/* The position in `shape` of the element that is broadcast to this position in `whole`. */
size_t shape_broadcast_position(const ulna_shape *shape, const ulna_shape *whole, size_t position);
/* True if taking the axes in this order leaves the elements in theirs. */
bool shape_keeps_order(const ulna_shape *shape, const int64_t *axes);
