/* Reading tensors: their types, shapes, quantisation and data. */
#include "formats/tflite/reader.h"

enum {
  TENSOR_SHAPE,
  TENSOR_TYPE,
  TENSOR_BUFFER,
  TENSOR_NAME,
  TENSOR_QUANTIZATION,
  TENSOR_IS_VARIABLE,
  TENSOR_SPARSITY,
  TENSOR_SHAPE_SIGNATURE,
  TENSOR_EXTERNAL_BUFFER = 10,
};
enum { BUFFER_DATA, BUFFER_OFFSET, BUFFER_SIZE };
enum { QUANT_SCALES = 2, QUANT_ZERO_POINTS, QUANT_DETAILS_TAG, QUANT_DETAILS, QUANT_AXIS };
enum { BLOCKS_SCALES, BLOCKS_ZERO_POINTS, BLOCKS_SIZE, BLOCKS_SHAPE };
enum { DETAILS_NONE, DETAILS_CUSTOM, DETAILS_BLOCKS };
enum { TYPE_RESOURCE = 13, TYPE_INT2 = 19 };

/* By the schema's numbers. A handle to a variable is carried as a number that means nothing. */
static const struct {
  ulna_type type;
  const char *refused;
} types[] = {
    {ULNA_FLOAT32},        {ULNA_FLOAT16},        {ULNA_INT32},
    {ULNA_UINT8},          {ULNA_INT64},          {.refused = "strings"},
    {ULNA_BOOL},           {ULNA_INT16},          {ULNA_COMPLEX64},
    {ULNA_INT8},           {ULNA_FLOAT64},        {.refused = "complex128"},
    {ULNA_UINT64},         {ULNA_INT32},          {.refused = "variants"},
    {ULNA_UINT32},         {ULNA_UINT16},         {ULNA_INT4},
    {ULNA_BFLOAT16},       {ULNA_INT4},           {ULNA_UINT4},
    {.refused = "float8"}, {.refused = "float8"},
};

ulna_status tflite_read_buffer(tflite_reader *r, int64_t index, flat_vector *bytes) {
  *bytes = (flat_vector){&r->file, r->file.bytes};
  REQUIRE(index == 0 || (uint64_t)index < r->buffers.count, "buffer %" PRId64 " does not exist",
          index);
  flat_table buffer = flat_table_at(r->buffers, (size_t)index);
  *bytes = flat_bytes(buffer, BUFFER_DATA);
  /* A large model keeps its data after the FlatBuffer. Writers use 1 as a placeholder. */
  uint64_t offset = (uint64_t)flat_int(buffer, BUFFER_OFFSET, 8, 0);
  uint64_t size = (uint64_t)flat_int(buffer, BUFFER_SIZE, 8, 0);
  const uint8_t *outside = offset > 1 ? flat_range(&r->file, offset, size) : NULL;
  if (outside) *bytes = (flat_vector){&r->file, outside, (size_t)size};
  return flat_check(&r->file);
}

static ulna_status read_type_and_shape(flat_table table, tensor *t) {
  size_t code = (uint8_t)flat_int8(table, TENSOR_TYPE);
  if (code >= COUNT_OF(types)) return unsupported("element type %zu is unknown", code);
  if (types[code].refused) return unsupported("it holds %s, which Ulna lacks", types[code].refused);
  t->type = types[code].type;
  flat_vector dims = flat_items(table, TENSOR_SHAPE, 4);
  if (dims.count > ULNA_MAX_RANK)
    return over_limit("rank %zu is over the limit of %d", dims.count, ULNA_MAX_RANK);
  t->shape.rank = code == TYPE_RESOURCE ? 0 : (int)dims.count;
  for (int i = 0; i < t->shape.rank; i++) t->shape.dims[i] = flat_int32_at(dims, (size_t)i);
  return shape_check(&t->shape);
}

static ulna_status widen_int2(tflite_reader *r, flat_vector bytes, tensor *t) {
  size_t count = ulna_tensor_count(t);
  if (!flat_charge(&r->file, bytes.count)) return flat_check(&r->file);
  if (!(t->data = module_allocate(r->module, ulna_tensor_size(t)))) return out_of_memory();
  memset(t->data, 0, ulna_tensor_size(t));
  for (size_t i = 0; i < count; i++)
    store_int(t, i, ((bytes.items[i / 4] >> i % 4 * 2 & 3) ^ 2) - 2);
  return NULL;
}

/* Leaves a tensor that has no stored values without data. */
static ulna_status read_data(tflite_reader *r, flat_table table, tensor *t) {
  if (flat_int32(table, TENSOR_EXTERNAL_BUFFER))
    return unsupported("its data is in another file; convert the model with its weights inside");
  flat_vector bytes;
  TRY(tflite_read_buffer(r, (uint32_t)flat_int32(table, TENSOR_BUFFER), &bytes));
  flat_table sparsity = flat_child(table, TENSOR_SPARSITY);
  if (!bytes.count && !flat_exists(sparsity)) return NULL;
  REQUIRE(shape_is_known(&t->shape), "a constant cannot have shape %s", shape_text(&t->shape).text);
  if (flat_exists(sparsity)) return tflite_densify(r->module, sparsity, bytes, t);
  bool is_int2 = flat_int8(table, TENSOR_TYPE) == TYPE_INT2;
  size_t size = is_int2 ? divide_up(ulna_tensor_count(t), 4) : ulna_tensor_size(t);
  REQUIRE(bytes.count >= size, "%s %s needs %zu bytes, but its buffer has %zu",
          ulna_type_name(t->type), shape_text(&t->shape).text, size, bytes.count);
  if (is_int2) return widen_int2(r, bytes, t);
  t->data = (void *)bytes.items;
  return NULL;
}

/* Takes the scales and zero points from two arrays. One zero point may serve all scales. */
static ulna_status set_scales(tflite_reader *r, const tensor *scales, const tensor *zeros,
                              ulna_quantization *q) {
  size_t count = ulna_tensor_count(scales), zero_count = ulna_tensor_count(zeros);
  REQUIRE(zero_count <= 1 || zero_count == count, "it has %zu scales, but %zu zero points", count,
          zero_count);
  float *values = REGION_NEW(&r->scratch, float, count);
  int32_t *zero_points = REGION_NEW(&r->scratch, int32_t, count);
  if (!values || !zero_points) return out_of_memory();
  for (size_t i = 0; i < count; i++) {
    values[i] = (float)load_real(scales, i);
    int64_t zero_point = zero_count ? load_int(zeros, zero_count > 1 ? i : 0) : 0;
    zero_points[i] = (int32_t)CLAMP(zero_point, INT32_MIN, INT32_MAX);
    if (zero_point) q->zero_points = zero_points;
  }
  q->count = count;
  q->scales = values;
  return NULL;
}

static ulna_status read_block_array(const file_subgraph *g, int32_t index, tensor *t) {
  flat_table table = flat_table_at(g->tensor_tables, (size_t)index);
  TRY(read_type_and_shape(table, t));
  TRY(read_data(g->reader, table, t));
  REQUIRE(flat_exists(table) && t->data, "tensor %d must be a constant that describes its blocks",
          (int)index);
  flat_charge(table.buffer, ulna_tensor_count(t));
  return flat_check(table.buffer);
}

/* Blocks run along the last axis unless their shape names another. */
static ulna_status read_blocks(const file_subgraph *g, flat_table blocks, tensor *t) {
  ulna_quantization *q = &t->quantization;
  q->axis = t->shape.rank - 1;
  q->block = flat_int32(blocks, BLOCKS_SIZE);
  flat_vector shape = flat_items(blocks, BLOCKS_SHAPE, 4);
  for (size_t i = 0, long_axes = 0; i < shape.count; i++) {
    if (flat_int32_at(shape, i) == 1) continue;
    if (long_axes++) return unsupported("its blocks of scales span more than one axis");
    q->axis = (int)i;
    q->block = flat_int32_at(shape, i);
  }
  REQUIRE(q->block > 0, "block size %d is not positive", q->block);
  tensor scales = {0}, zeros = {.shape = {1, {0}}};
  TRY(read_block_array(g, flat_int32(blocks, BLOCKS_SCALES), &scales));
  int32_t zeros_index = flat_int32(blocks, BLOCKS_ZERO_POINTS);
  if (zeros_index >= 0) TRY(read_block_array(g, zeros_index, &zeros));
  REQUIRE(type_is_float(scales.type), "its scales are %s", ulna_type_name(scales.type));
  if (type_is_float(zeros.type)) return unsupported("its zero points are not integers");
  return set_scales(g->reader, &scales, &zeros, q);
}

static tensor array_in(flat_table table, int slot, ulna_type type) {
  flat_vector v = flat_items(table, slot, type_size(type));
  return (tensor){.type = type, .shape = {1, {(int64_t)v.count}}, .data = (void *)v.items};
}

static ulna_status read_quantization(const file_subgraph *g, flat_table table, tensor *t) {
  if (!type_is_integer(t->type)) return NULL;
  int details = flat_int8(table, QUANT_DETAILS_TAG);
  if (details == DETAILS_BLOCKS) return read_blocks(g, flat_child(table, QUANT_DETAILS), t);
  if (details != DETAILS_NONE) return unsupported("quantisation scheme %d is unknown", details);
  tensor scales = array_in(table, QUANT_SCALES, ULNA_FLOAT32);
  tensor zeros = array_in(table, QUANT_ZERO_POINTS, ULNA_INT64);
  /* A single scale of 0 is how plain integers are marked. */
  if (!scales.shape.dims[0] || (scales.shape.dims[0] == 1 && load_real(&scales, 0) == 0))
    return NULL;
  /* Some converters gave a bias the axis of its filter. */
  t->quantization.axis = t->shape.rank == 1 ? 0 : flat_int32(table, QUANT_AXIS);
  return set_scales(g->reader, &scales, &zeros, &t->quantization);
}

static ulna_status describe(const file_subgraph *g, flat_table table, file_tensor *entry,
                            tensor *t) {
  TRY(read_type_and_shape(table, t));
  TRY(read_quantization(g, flat_child(table, TENSOR_QUANTIZATION), t));
  entry->note = (operand_note){t->shape, t->shape, .variable = -1};
  flat_vector signature_dims = flat_items(table, TENSOR_SHAPE_SIGNATURE, 4);
  for (int i = 0; i < t->shape.rank; i++) {
    bool is_open = (size_t)i < signature_dims.count && flat_int32_at(signature_dims, (size_t)i) < 0;
    if (is_open) entry->note.open_shape.dims[i] = ULNA_OPEN;
    if (t->shape.dims[i] < 0) entry->note.shape.dims[i] = 1;
  }
  if (entry->is_input) return NULL;
  TRY(read_data(g->reader, table, t));
  entry->is_state = flat_int8(table, TENSOR_IS_VARIABLE) != 0;
  if (!entry->is_state) return NULL;
  TRY(module_add_variable(g->reader->module, t, &entry->note.variable));
  t->data = NULL;
  return NULL;
}

ulna_status tflite_read_tensor(file_subgraph *g, size_t index) {
  flat_table table = flat_table_at(g->tensor_tables, index);
  file_tensor *entry = &g->tensors[index];
  tensor t = {.name = reader_text(g->reader, flat_items(table, TENSOR_NAME, 1))};
  if (!t.name) return out_of_memory();
  TRY(flat_check(table.buffer));
  TRY(status_prefix(describe(g, table, entry, &t), "tensor %zu '%s'", index, t.name));
  entry->is_made = t.data || entry->is_input || entry->is_state;
  if (!t.data) t.shape = shape_open(t.shape.rank);
  return network_add_tensor(g->net, &t, &entry->id);
}
