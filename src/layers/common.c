/* Checks and readers that layer families share. */
#include "layers/common.h"

ulna_status wrong_type(const tensor *t, const char *wanted) {
  return unsupported("tensor '%s' is %s%s, but must be %s", t->name,
                     is_quantized(t) ? "quantised " : "", ulna_type_name(t->type), wanted);
}

ulna_status require_indices(const tensor *t) {
  bool fits = !t || (type_is_integer(t->type) && type_size(t->type) && !is_quantized(t));
  return fits ? NULL : wrong_type(t, "a plain integer type");
}

ulna_status require_float(const tensor *t) {
  return !t || type_is_float(t->type) ? NULL : wrong_type(t, "a float type");
}

ulna_status require_reals(const tensor *t) {
  return !t || holds_reals(t) ? NULL : wrong_type(t, "float or quantised");
}

ulna_status require_not_complex(const tensor *t) {
  return t && t->type == ULNA_COMPLEX64 ? wrong_type(t, "real") : NULL;
}

ulna_status require_one_scale(const tensor *t) {
  if (!t || t->quantization.count <= 1) return NULL;
  return unsupported("tensor '%s' has %zu scales, but must have one", t->name,
                     t->quantization.count);
}

ulna_status require_one_element(const tensor *t) {
  REQUIRE(!t || dims_agree(shape_count(&t->shape), 1),
          "tensor '%s' has shape %s, but must have one element", t->name,
          shape_text(&t->shape).text);
  return NULL;
}

ulna_status require_same_encoding(const tensor *t, const tensor *like) {
  if (!t) return NULL;
  if (t->type != like->type) return wrong_type(t, ulna_type_name(like->type));
  REQUIRE(same_encoding(t, like), "tensors '%s' and '%s' must have the same quantisation", t->name,
          like->name);
  return NULL;
}

ulna_status require_can_index(const tensor *t, int64_t cells) {
  REQUIRE(!t || cells - 1 <= type_max(t->type), "%s cannot index %" PRId64 " cells",
          ulna_type_name(t->type), cells);
  return NULL;
}

ulna_status require_range(output_range range) {
  REQUIRE(range.min <= range.max, "min %g is above max %g", (double)range.min, (double)range.max);
  return NULL;
}

ulna_status same_shape(layer_call *call) {
  output_of(call, 0)->shape = input_of(call, 0)->shape;
  return NULL;
}

void output_default(tensor *output, const tensor *like) {
  if (!output || output->type != ULNA_TYPE_UNSET) return;
  output->type = like->type;
  output->quantization = like->quantization;
}

ulna_status output_match(tensor *output, const tensor *like) {
  output_default(output, like);
  return require_same_encoding(output, like);
}

ulna_status output_type(tensor *output, ulna_type type) {
  output_default(output, &(tensor){.type = type});
  return !output || output->type == type ? NULL : wrong_type(output, ulna_type_name(type));
}

ulna_status output_indices(tensor *output) {
  output_default(output, &(tensor){.type = ULNA_INT64});
  return require_indices(output);
}

ulna_status int_list_read(const tensor *t, int limit, int_list *list) {
  list->count = 0;
  list->known = !t;
  if (!t) return NULL;
  int64_t count = shape_count(&t->shape);
  if (count > MIN(limit, (int)COUNT_OF(list->values)))
    return bad_model("tensor '%s' has %" PRId64 " values, but may have at most %d", t->name, count,
                     limit);
  list->count = (int)count;
  list->known = t->data || count == 0;
  for (int i = 0; t->data && i < list->count; i++) list->values[i] = load_int(t, (size_t)i);
  return NULL;
}

ulna_status shape_read(const tensor *t, ulna_shape *shape) {
  int_list sizes;
  TRY(int_list_read(t, ULNA_MAX_RANK, &sizes));
  *shape = shape_open(sizes.count);
  for (int i = 0; sizes.known && i < sizes.count; i++) {
    REQUIRE(sizes.values[i] >= 0, "size %" PRId64 " in '%s' is negative", sizes.values[i], t->name);
    shape->dims[i] = sizes.values[i];
  }
  return shape_check(shape);
}

ulna_status axes_mask(const int_list *axes, int rank, bool may_repeat, unsigned *mask) {
  *mask = 0;
  for (int i = 0; i < axes->count; i++) {
    int axis;
    TRY(axis_resolve(axes->values[i], rank, &axis));
    REQUIRE(may_repeat || !(*mask >> axis & 1), "axis %d is given twice", axis);
    *mask |= 1U << axis;
  }
  return NULL;
}

axis_split split_around(const ulna_shape *shape, int first, int last) {
  return (axis_split){(size_t)shape_product(shape, 0, first),
                      (size_t)shape_product(shape, first, last + 1),
                      (size_t)shape_product(shape, last + 1, shape->rank)};
}
