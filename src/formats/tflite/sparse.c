/* Making sparse constants dense.
 *
 * The values are stored in the order of a walk through nested levels: one for each axis, counted in
 * blocks, and then one for each axis of a block. A level has every index, or lists those it has. */
#include "formats/tflite/reader.h"

enum { SPARSITY_ORDER, SPARSITY_BLOCK_AXES, SPARSITY_LEVELS };
enum {
  LEVEL_IS_LISTED,
  LEVEL_SIZE,
  LEVEL_SEGMENTS_TAG,
  LEVEL_SEGMENTS,
  LEVEL_INDICES_TAG,
  LEVEL_INDICES
};
/* Zeros take no room in the file, so this many bytes of them count as reading one. */
enum { ZEROS_PER_BYTE = 64 };

typedef struct level {
  bool is_listed;
  int64_t size, stride;
  option_list segments, indices;
} level;

typedef struct walk {
  level levels[2 * ULNA_MAX_RANK];
  int level_count;
  flat_vector values; /* those that are left, in bytes */
  size_t item_size;
  char *dense;
} walk;

static option_list read_list(flat_table table, int tag_slot, int slot) {
  static const ulna_type types[] = {ULNA_INT32, ULNA_INT32, ULNA_UINT16, ULNA_UINT8};
  ulna_type type = types[flat_int8(table, tag_slot) & 3];
  flat_vector v = flat_items(flat_child(table, slot), 0, type_size(type));
  return (option_list){v.items, v.count, type};
}

/* `extents` has the size and stride of each axis, and then of each axis of a block. */
static ulna_status measure_axes(flat_table sparsity, const ulna_shape *shape, int *positions,
                                level *extents) {
  flat_vector block_axes = flat_items(sparsity, SPARSITY_BLOCK_AXES, 4);
  flat_vector levels = flat_items(sparsity, SPARSITY_LEVELS, 4);
  int64_t strides[ULNA_MAX_RANK];
  shape_strides(shape, strides);
  for (int i = 0; i < shape->rank; i++) extents[i] = (level){false, shape->dims[i], strides[i]};
  for (size_t i = 0; i < block_axes.count; i++) {
    int32_t axis = flat_int32_at(block_axes, i);
    size_t inner = (size_t)shape->rank + i;
    int32_t size = flat_int32(flat_table_at(levels, (size_t)positions[inner]), LEVEL_SIZE);
    REQUIRE(axis >= 0 && axis < shape->rank && size > 0 && size <= extents[axis].size &&
                extents[axis].size % size == 0,
            "its sparse blocks do not fit shape %s", shape_text(shape).text);
    extents[inner] = (level){false, size, extents[axis].stride};
    extents[axis].size /= size;
    extents[axis].stride *= size;
  }
  return NULL;
}

static ulna_status read_levels(flat_table sparsity, const ulna_shape *shape, walk *w) {
  flat_vector order = flat_items(sparsity, SPARSITY_ORDER, 4);
  flat_vector levels = flat_items(sparsity, SPARSITY_LEVELS, 4);
  size_t count = (size_t)shape->rank + flat_items(sparsity, SPARSITY_BLOCK_AXES, 4).count;
  REQUIRE(order.count == count && levels.count == count && count <= COUNT_OF(w->levels),
          "its sparse levels do not fit shape %s", shape_text(shape).text);
  w->level_count = (int)count;
  int positions[COUNT_OF(w->levels)] = {0};
  for (size_t i = 0, seen = 0; i < count; i++) {
    uint32_t axis = (uint32_t)flat_int32_at(order, i);
    REQUIRE(axis < count && !(seen >> axis & 1), "its traversal order is no permutation");
    seen |= (size_t)1 << axis;
    positions[axis] = (int)i;
  }
  level extents[COUNT_OF(w->levels)] = {0};
  TRY(measure_axes(sparsity, shape, positions, extents));
  for (size_t axis = 0; axis < count; axis++) {
    flat_table table = flat_table_at(levels, (size_t)positions[axis]);
    level *l = &w->levels[positions[axis]];
    *l = extents[axis];
    l->is_listed = flat_int8(table, LEVEL_IS_LISTED) != 0;
    l->segments = read_list(table, LEVEL_SEGMENTS_TAG, LEVEL_SEGMENTS);
    l->indices = read_list(table, LEVEL_INDICES_TAG, LEVEL_INDICES);
  }
  return flat_check(sparsity.buffer);
}

/* `parent` numbers this node among those of its level. False if the description is malformed. */
static bool place(walk *w, int depth, int64_t parent, int64_t position) {
  if (!flat_charge(w->values.buffer, 1)) return false;
  if (depth == w->level_count) {
    if (w->values.count < w->item_size) return false;
    memcpy(w->dense + (size_t)position * w->item_size, w->values.items, w->item_size);
    w->values.items += w->item_size;
    w->values.count -= w->item_size;
    return true;
  }
  const level *l = &w->levels[depth];
  if (l->is_listed && (uint64_t)parent + 1 >= l->segments.count) return false;
  if (!l->is_listed && l->size && parent > MAX_ELEMENTS / l->size) return false;
  int64_t first = l->is_listed ? option_at(l->segments, (size_t)parent) : parent * l->size;
  int64_t end = l->is_listed ? option_at(l->segments, (size_t)parent + 1) : first + l->size;
  if (l->is_listed && (first < 0 || end > (int64_t)l->indices.count)) return false;
  for (int64_t child = first; child < end; child++) {
    int64_t index = l->is_listed ? option_at(l->indices, (size_t)child) : child - first;
    if (index < 0 || index >= l->size || !place(w, depth + 1, child, position + index * l->stride))
      return false;
  }
  return true;
}

ulna_status tflite_densify(module *m, flat_table sparsity, flat_vector values, tensor *t) {
  walk w = {.values = values, .item_size = type_size(t->type)};
  if (!w.item_size) return unsupported("a sparse tensor cannot be %s", ulna_type_name(t->type));
  size_t size = ulna_tensor_size(t);
  flat_charge(values.buffer, size / ZEROS_PER_BYTE);
  TRY(read_levels(sparsity, &t->shape, &w));
  if (!(t->data = module_allocate(m, size))) return out_of_memory();
  w.dense = memset(t->data, 0, size);
  REQUIRE(place(&w, 0, 0, 0), "its sparse indices do not fit its shape or its values");
  return NULL;
}
