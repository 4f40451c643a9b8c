/* Decoding TensorProto: raw bytes, lists of numbers, external files and sparse tensors. */
#include "formats/onnx/tensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "graph/element.h"
#include "graph/sources.h"

/* The fields of TensorProto. */
enum {
  DIMS = 1,
  DATA_TYPE = 2,
  FLOAT_DATA = 4,
  INT32_DATA = 5,
  INT64_DATA = 7,
  NAME = 8,
  RAW_DATA = 9,
  DOUBLE_DATA = 10,
  UINT64_DATA = 11,
  EXTERNAL_DATA = 13,
  DATA_LOCATION = 14,
};

/* Enough for weights of which one in a thousand is stored, or a body nested as deep as may be. */
enum { CHARGES_PER_BYTE = 512, SPARE_CHARGES = 64 << 20 };

ulna_status onnx_charge(tensor_reader *reader, size_t bytes) {
  size_t stored = size_add(reader->source->size, reader->external_bytes);
  reader->charged_bytes = size_add(reader->charged_bytes, bytes);
  if (reader->charged_bytes <= size_add(size_multiply(stored, CHARGES_PER_BYTE), SPARE_CHARGES))
    return NULL;
  return over_limit("the ONNX file describes far more than its %zu bytes hold", stored);
}

static const struct element_type {
  ulna_type type;
  uint32_t list; /* the field that holds the elements when they are not raw */
  const char *refused;
} element_types[] = {
    [1] = {ULNA_FLOAT32, FLOAT_DATA},
    {ULNA_UINT8, INT32_DATA},
    {ULNA_INT8, INT32_DATA},
    {ULNA_UINT16, INT32_DATA},
    {ULNA_INT16, INT32_DATA},
    {ULNA_INT32, INT32_DATA},
    {ULNA_INT64, INT64_DATA},
    {.refused = "string"},
    {ULNA_BOOL, INT32_DATA},
    {ULNA_FLOAT16, INT32_DATA},
    {ULNA_FLOAT64, DOUBLE_DATA},
    {ULNA_UINT32, UINT64_DATA},
    {ULNA_UINT64, UINT64_DATA},
    {ULNA_COMPLEX64, FLOAT_DATA},
    {.refused = "complex128"},
    {ULNA_BFLOAT16, INT32_DATA},
    {.refused = "float8e4m3fn"},
    {.refused = "float8e4m3fnuz"},
    {.refused = "float8e5m2"},
    {.refused = "float8e5m2fnuz"},
    {ULNA_UINT4, INT32_DATA},
    {ULNA_INT4, INT32_DATA},
    {.refused = "float4e2m1"},
    {.refused = "float8e8m0"},
    {.refused = "uint2"},
    {.refused = "int2"},
    {.refused = "float6e2m3"},
    {.refused = "float6e3m2"},
};

ulna_status onnx_element_type(int64_t code, ulna_type *type) {
  *type = ULNA_TYPE_UNSET;
  REQUIRE(code > 0, "it has no element type");
  if (code >= (int64_t)COUNT_OF(element_types))
    return unsupported("element type %" PRId64 " is not supported", code);
  *type = element_types[code].type;
  return *type ? NULL : unsupported("type %s is not supported", element_types[code].refused);
}

static ulna_status read_dims(proto_span message, uint32_t number, ulna_shape *shape) {
  proto_numbers dims = {.message = {message}, .number = number, .wire = WIRE_VARINT};
  shape->rank = 0;
  for (uint64_t size; proto_next_number(&dims, &size);) {
    if (shape->rank == ULNA_MAX_RANK)
      return over_limit("its rank is over the limit of %d", ULNA_MAX_RANK);
    REQUIRE(size <= INT64_MAX, "it has a negative dimension");
    shape->dims[shape->rank++] = (int64_t)size;
  }
  TRY(proto_status(&dims.message, "tensor's shape"));
  return shape_check(shape);
}

/* Each entry of the list holds the bits of one element, one part of a complex number, or one pair
 * of 4-bit elements. */
static ulna_status read_list(module *m, proto_span bytes, uint32_t number, tensor *t) {
  proto_wire wire = number == FLOAT_DATA    ? WIRE_FIXED32
                    : number == DOUBLE_DATA ? WIRE_FIXED64
                                            : WIRE_VARINT;
  proto_numbers list = {.message = {bytes}, .number = number, .wire = wire};
  size_t width = wire == WIRE_FIXED32 ? 4 : MAX(type_size(t->type), 1), size = ulna_tensor_size(t);
  size_t count = proto_count_numbers(list);
  REQUIRE(count == size / width, "shape %s needs %zu values, and it has %zu",
          shape_text(&t->shape).text, size / width, count);
  uint8_t *next = t->data = module_allocate(m, size);
  if (!next) return out_of_memory();
  for (uint64_t bits; proto_next_number(&list, &bits); next += width) memcpy(next, &bits, width);
  return proto_status(&list.message, "tensor's values");
}

/* ---- External data ---- */

typedef struct external_place {
  const char *location, *offset, *length;
} external_place;

static ulna_status read_place_entry(region *r, proto_span bytes, external_place *place) {
  const char *key = "", *value = "";
  proto_reader reader = {bytes};
  for (proto_field f; proto_next(&reader, &f);)
    if (f.number <= 2) TRY(parse_text(r, f.span, f.number == 1 ? &key : &value));
  if (strcmp(key, "location") == 0) place->location = value;
  if (strcmp(key, "offset") == 0) place->offset = value;
  if (strcmp(key, "length") == 0) place->length = value;
  return proto_status(&reader, "reference to external data");
}

static ulna_status read_byte_count(const char *digits, uint64_t absent, uint64_t *count) {
  *count = absent;
  if (!digits) return NULL;
  REQUIRE(*digits && !digits[strspn(digits, "0123456789")], "'%s' is not a number of bytes",
          digits);
  *count = strtoull(digits, NULL, 10);
  return NULL;
}

static void count_external(tensor_reader *reader, const file_view *file) {
  reader->external_bytes = size_add(reader->external_bytes, file->size);
  module_allow_folding(reader->module, file->size);
}

/* If the source lends memory, as the ONNX Runtime provider does, `location` is an index into it. */
static ulna_status open_once(tensor_reader *reader, const char *location, file_view *file) {
  uint64_t index = strtoull(location, NULL, 10);
  if (index < reader->source->lent_count) {
    *file = reader->source->lent[index];
    count_external(reader, file);
    return NULL;
  }
  if (!reader->source->path)
    return bad_argument("a model with external data must be loaded from its file");
  char named[PATH_BYTES], path[PATH_BYTES];
  TRY(path_beside(reader->source->path, location, named, path));
  file_view *kept = name_find(&reader->files, path);
  if (!kept) {
    const char *key = region_text(reader->scratch, path, strlen(path));
    if (!key || !(kept = REGION_NEW(reader->scratch, file_view, 1))) return out_of_memory();
    TRY(module_open_file(reader->module, path, named, kept));
    TRY(name_put(&reader->files, key, kept));
    count_external(reader, kept);
  }
  *file = *kept;
  return NULL;
}

static ulna_status find_external(tensor_reader *reader, const external_place *place, size_t size,
                                 proto_span *data) {
  uint64_t offset, length;
  TRY(read_byte_count(place->offset, 0, &offset));
  TRY(read_byte_count(place->length, size, &length));
  file_view file = {0};
  TRY(open_once(reader, place->location, &file));
  REQUIRE(offset <= file.size && length <= file.size - offset,
          "%" PRIu64 " bytes at offset %" PRIu64 " lie past the end of its %zu", length, offset,
          file.size);
  *data = (proto_span){length ? file.bytes + offset : NULL, (size_t)length};
  return NULL;
}

/* ---- Tensors ---- */

static ulna_status decode(tensor_reader *reader, proto_span bytes, tensor *t) {
  int64_t code = 0;
  bool external = false;
  external_place place = {.location = ""};
  proto_span raw = {0};
  proto_reader fields = {bytes};
  for (proto_field f; proto_next(&fields, &f);) {
    if (f.number == DATA_TYPE) code = (int64_t)f.value;
    if (f.number == NAME) TRY(parse_text(reader->scratch, f.span, &t->name));
    if (f.number == RAW_DATA) raw = f.span;
    if (f.number == EXTERNAL_DATA) TRY(read_place_entry(reader->scratch, f.span, &place));
    if (f.number == DATA_LOCATION) external = f.value == 1;
  }
  TRY(proto_status(&fields, "tensor"));
  TRY(onnx_element_type(code, &t->type));
  TRY(read_dims(bytes, DIMS, &t->shape));
  size_t size = ulna_tensor_size(t);
  if (external)
    TRY(status_prefix(find_external(reader, &place, size, &raw), "external data '%s'",
                      place.location));
  if (!raw.size) TRY(read_list(reader->module, bytes, element_types[code].list, t));
  else if (raw.size == size) t->data = (void *)raw.bytes;
  else
    return bad_model("%s %s needs %zu bytes, and it has %zu", ulna_type_name(t->type),
                     shape_text(&t->shape).text, size, raw.size);
  TRY(onnx_charge(reader, size_add(bytes.size, size)));
  return format_check_bools(t);
}

ulna_status onnx_read_tensor(tensor_reader *reader, proto_span bytes, tensor *t) {
  *t = (tensor){.name = ""};
  ulna_status status = decode(reader, bytes, t);
  return status_prefix(status, "tensor '%s'", t->name);
}

/* `indices` holds either a row-major position or all the coordinates of each value. */
static ulna_status scatter_values(const tensor *values, const tensor *indices, const tensor *t) {
  size_t count = ulna_tensor_count(values), size = type_size(t->type);
  ulna_shape flat = {1, {(int64_t)ulna_tensor_count(t)}};
  const ulna_shape *space = indices->shape.rank == 1 ? &flat : &t->shape;
  REQUIRE(size && indices->type == ULNA_INT64 &&
              ulna_tensor_count(indices) == count * (size_t)space->rank,
          "its indices do not fit its values");
  for (size_t i = 0, next = 0; i < count; i++) {
    int64_t position = 0;
    for (int axis = 0; axis < space->rank; axis++) {
      int64_t index = load_int(indices, next++);
      REQUIRE(index >= 0 && index < space->dims[axis], "index %" PRId64 " is out of range", index);
      position = position * space->dims[axis] + index;
    }
    memcpy((char *)t->data + (size_t)position * size, (char *)values->data + i * size, size);
  }
  return NULL;
}

ulna_status onnx_read_sparse_tensor(tensor_reader *reader, proto_span bytes, tensor *t) {
  proto_span parts[2] = {0};
  proto_reader fields = {bytes};
  for (proto_field f; proto_next(&fields, &f);)
    if (f.number <= 2) parts[f.number - 1] = f.span;
  tensor values, indices;
  TRY(onnx_read_tensor(reader, parts[0], &values));
  TRY(onnx_read_tensor(reader, parts[1], &indices));
  *t = (tensor){.name = values.name, .type = values.type};
  TRY(status_prefix(read_dims(bytes, 3, &t->shape), "sparse tensor '%s'", t->name));
  size_t size = ulna_tensor_size(t);
  TRY(status_prefix(onnx_charge(reader, size), "sparse tensor '%s'", t->name));
  if (!(t->data = module_allocate(reader->module, size))) return out_of_memory();
  memset(t->data, 0, size);
  return status_prefix(scatter_values(&values, &indices, t), "sparse tensor '%s'", t->name);
}
