/* Building, simplifying and plainly running strided copies. */
#include "layers/strided.h"

#include <string.h>

/* A transposing copy works on this many columns at a time, so that their lines stay in cache. */
#define STRIP 32

strided_copy copy_transposing(const ulna_shape *shape, const int *permutation) {
  int64_t from[ULNA_MAX_RANK], to = 1;
  shape_strides(shape, from);
  strided_copy c = {shape->rank};
  for (int i = shape->rank - 1; i >= 0; i--) {
    c.axes[i] = (copy_axis){shape->dims[permutation[i]], from[permutation[i]], to};
    to *= c.axes[i].count;
  }
  return c;
}

strided_copy copy_of_block(const ulna_shape *block, const ulna_shape *from, const ulna_shape *to) {
  int64_t from_strides[ULNA_MAX_RANK], to_strides[ULNA_MAX_RANK];
  shape_strides(from, from_strides);
  shape_strides(to, to_strides);
  strided_copy c = {0};
  for (int i = 0; i < block->rank; i++)
    copy_add_axis(&c, block->dims[i], from_strides[i], to_strides[i]);
  return c;
}

bool copy_simplify(strided_copy *c) {
  int sorted = 0;
  for (int i = 0; i < c->rank; i++) {
    copy_axis axis = c->axes[i];
    if (axis.count <= 0) return false;
    if (axis.count == 1) continue;
    int at = sorted++;
    for (; at > 0 && c->axes[at - 1].to < axis.to; at--) c->axes[at] = c->axes[at - 1];
    c->axes[at] = axis;
  }
  c->rank = 0;
  for (int i = 0; i < sorted; i++) {
    copy_axis axis = c->axes[i];
    if (c->rank && c->axes[c->rank - 1].from == axis.from * axis.count &&
        c->axes[c->rank - 1].to == axis.to * axis.count)
      axis.count *= c->axes[--c->rank].count;
    c->axes[c->rank++] = axis;
  }
  return true;
}

size_t copy_count(const strided_copy *c) {
  size_t count = 1;
  for (int i = 0; i < c->rank; i++) count *= (size_t)c->axes[i].count;
  return count;
}

static inline void copy_sized(uint8_t *to, const uint8_t *from, copy_axis row, int64_t size) {
  for (int64_t i = 0; i < row.count; i++)
    memcpy(to + i * row.to * size, from + i * row.from * size, (size_t)size);
}

static void copy_nibbles(uint8_t *to, int64_t to_index, const uint8_t *from, int64_t from_index,
                         copy_axis row) {
  for (int64_t i = 0; i < row.count; i++) {
    size_t source = (size_t)(from_index + i * row.from), target = (size_t)(to_index + i * row.to);
    unsigned value = from[source / 2] >> (source % 2 * 4) & 15, shift = target % 2 * 4;
    to[target / 2] = (uint8_t)((to[target / 2] & 0xf0 >> shift) | value << shift);
  }
}

static void copy_row(uint8_t *to, int64_t to_index, const uint8_t *from, int64_t from_index,
                     copy_axis row, int64_t size) {
  if (!size) {
    copy_nibbles(to, to_index, from, from_index, row);
    return;
  }
  to += to_index * size;
  from += from_index * size;
  if (row.from == 1 && row.to == 1) memcpy(to, from, (size_t)(row.count * size));
  else if (size == 1) copy_sized(to, from, row, 1);
  else if (size == 2) copy_sized(to, from, row, 2);
  else if (size == 4) copy_sized(to, from, row, 4);
  else copy_sized(to, from, row, 8);
}

static void copy_from_axis(const tensor *to, int64_t to_index, const tensor *from,
                           int64_t from_index, const copy_axis *axes, int rank) {
  if (rank > 2) {
    for (int64_t i = 0; i < axes->count; i++)
      copy_from_axis(to, to_index + i * axes->to, from, from_index + i * axes->from, axes + 1,
                     rank - 1);
    return;
  }
  const copy_axis once = {1, 1, 1}, rows = rank == 2 ? axes[0] : once;
  const copy_axis columns = rank ? axes[rank - 1] : once;
  int64_t strip = columns.from > MAX(rows.from, 1) ? STRIP : columns.count;
  int64_t size = (int64_t)type_size(to->type);
  for (int64_t first = 0; first < columns.count; first += strip) {
    copy_axis row = {MIN(strip, columns.count - first), columns.from, columns.to};
    for (int64_t i = 0; i < rows.count; i++)
      copy_row(to->data, to_index + i * rows.to + first * row.to, from->data,
               from_index + i * rows.from + first * row.from, row, size);
  }
}

void copy_elements(const tensor *to, const tensor *from, strided_copy copy) {
  if (!copy_simplify(&copy)) return;
  copy_from_axis(to, copy.to, from, copy.from, copy.axes, copy.rank);
}

void copy_span(const tensor *to, size_t to_index, const tensor *from, size_t from_index,
               size_t count) {
  if (!count) return;
  copy_row(to->data, (int64_t)to_index, from->data, (int64_t)from_index,
           (copy_axis){(int64_t)count, 1, 1}, (int64_t)type_size(to->type));
}
