/* Shapes and positions. */
#include "graph/shape.h"

#include <inttypes.h>
#include <stdio.h>

bool shape_is_known(const ulna_shape *shape) {
  for (int i = 0; i < shape->rank; i++)
    if (shape->dims[i] < 0) return false;
  return shape->rank >= 0;
}

bool shape_equal(const ulna_shape *a, const ulna_shape *b) {
  if (a->rank != b->rank) return false;
  for (int i = 0; i < a->rank; i++)
    if (a->dims[i] != b->dims[i]) return false;
  return true;
}

ulna_shape shape_open(int rank) {
  ulna_shape shape = {.rank = rank};
  for (int i = 0; i < MIN(rank, ULNA_MAX_RANK); i++) shape.dims[i] = ULNA_OPEN;
  return shape;
}

ulna_status shape_check(const ulna_shape *shape) {
  if (shape->rank > ULNA_MAX_RANK)
    return over_limit("rank %d is over the limit of %d", shape->rank, ULNA_MAX_RANK);
  REQUIRE(shape->rank >= ULNA_OPEN, "rank %d is negative", shape->rank);
  int64_t count = 1;
  for (int i = 0; i < shape->rank; i++) {
    REQUIRE(shape->dims[i] >= ULNA_OPEN, "shape %s has a negative dimension",
            shape_text(shape).text);
    if (__builtin_mul_overflow(count, MAX(shape->dims[i], 1), &count) || count > MAX_ELEMENTS)
      return over_limit("shape %s is over the limit of %" PRId64 " elements",
                        shape_text(shape).text, MAX_ELEMENTS);
  }
  return NULL;
}

ulna_status shape_broadcast(const ulna_shape *a, const ulna_shape *b, ulna_shape *result) {
  ulna_shape shape = {.rank = a->rank < 0 || b->rank < 0 ? ULNA_OPEN : MAX(a->rank, b->rank)};
  for (int back = 1; back <= shape.rank; back++) {
    int64_t x = back <= a->rank ? a->dims[a->rank - back] : 1;
    int64_t y = back <= b->rank ? b->dims[b->rank - back] : 1;
    REQUIRE(x == 1 || y == 1 || dims_agree(x, y), "shapes %s and %s do not broadcast",
            shape_text(a).text, shape_text(b).text);
    shape.dims[shape.rank - back] = x == 1 || (x == ULNA_OPEN && y != 1) ? y : x;
  }
  *result = shape;
  return NULL;
}

ulna_shape either_shape(const ulna_shape *a, const ulna_shape *b) {
  ulna_shape shape = shape_open(a->rank == b->rank ? a->rank : ULNA_OPEN);
  for (int i = 0; i < shape.rank; i++)
    if (a->dims[i] == b->dims[i]) shape.dims[i] = a->dims[i];
  return shape;
}

ulna_status shape_insert(ulna_shape *shape, int axis, int64_t dim) {
  if (shape->rank == ULNA_MAX_RANK)
    return over_limit("the output's rank is over the limit of %d", ULNA_MAX_RANK);
  for (int i = shape->rank++; i > axis; i--) shape->dims[i] = shape->dims[i - 1];
  shape->dims[axis] = dim;
  return NULL;
}

void shape_remove(ulna_shape *shape, int axis) {
  shape->rank--;
  for (int i = axis; i < shape->rank; i++) shape->dims[i] = shape->dims[i + 1];
}

void shape_strides(const ulna_shape *shape, int64_t strides[ULNA_MAX_RANK]) {
  int64_t stride = 1;
  for (int i = shape->rank - 1; i >= 0; i--) {
    strides[i] = stride;
    stride *= shape->dims[i];
  }
}

void shape_broadcast_strides(const ulna_shape *shape, int rank, int64_t strides[ULNA_MAX_RANK]) {
  int64_t stride = 1;
  for (int back = 1; back <= rank; back++) {
    int64_t dim = back <= shape->rank ? shape->dims[shape->rank - back] : 1;
    strides[rank - back] = dim == 1 ? 0 : stride;
    stride *= dim;
  }
}

bool shape_next_index(const ulna_shape *shape, int64_t index[ULNA_MAX_RANK]) {
  for (int i = shape->rank - 1; i >= 0; i--) {
    if (++index[i] < shape->dims[i]) return true;
    index[i] = 0;
  }
  return false;
}

size_t shape_position(const ulna_shape *shape, const int64_t *coordinates) {
  int64_t position = 0;
  for (int i = 0; i < shape->rank; i++) position = position * shape->dims[i] + coordinates[i];
  return (size_t)position;
}

size_t shape_broadcast_position(const ulna_shape *shape, const ulna_shape *whole, size_t position) {
  size_t found = 0, stride = 1;
  for (int i = shape->rank - 1, j = whole->rank - 1; i >= 0; i--, j--) {
    if (shape->dims[i] != 1) found += position % (size_t)whole->dims[j] * stride;
    position /= (size_t)whole->dims[j];
    stride *= (size_t)shape->dims[i];
  }
  return found;
}

bool shape_keeps_order(const ulna_shape *shape, const int64_t *axes) {
  int last = 0;
  for (int i = 0; i < shape->rank; i++) {
    int axis = axis_from_front(axes[i], shape->rank);
    if (shape->dims[axis] == 1) continue;
    if (axis < last) return false;
    last = axis;
  }
  return true;
}

ulna_status axis_resolve(int64_t axis, int rank, int *resolved) {
  *resolved = 0;
  REQUIRE(axis >= -rank && axis < rank, "axis %" PRId64 " is outside rank %d", axis, rank);
  *resolved = axis_from_front(axis, rank);
  return NULL;
}

shape_string shape_text(const ulna_shape *shape) {
  if (shape->rank < 0) return (shape_string){"[...]"};
  shape_string s = {"["};
  size_t length = 1;
  for (int i = 0; i < MIN(shape->rank, ULNA_MAX_RANK); i++) {
    const char *comma = i ? ", " : "";
    char *end = s.text + length;
    length +=
        (size_t)(shape->dims[i] == ULNA_OPEN
                     ? snprintf(end, sizeof s.text - length, "%s?", comma)
                     : snprintf(end, sizeof s.text - length, "%s%" PRId64, comma, shape->dims[i]));
  }
  s.text[length] = ']';
  return s;
}
