/* Finding the parts of a tensor in a file. */
#include "formats/tflite/reader.h"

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

option_list tflite_read_indices(flat_table level, int tag_slot, int slot) {
  static const ulna_type types[] = {ULNA_INT32, ULNA_INT32, ULNA_UINT16, ULNA_UINT8};
  return file_list(flat_child(level, slot), 0, types[flat_int8(level, tag_slot) & 3]);
}

static ulna_status read_sparsity(tflite_reader *r, flat_table table, stored_tensor *stored) {
  sparse_layout *layout = REGION_NEW(&r->scratch, sparse_layout, 1);
  if (!layout) return out_of_memory();
  flat_charge(&r->file, sizeof *layout);
  flat_vector levels = flat_items(table, SPARSITY_LEVELS, 4);
  layout->order = file_list(table, SPARSITY_ORDER, ULNA_INT32);
  layout->block_axes = file_list(table, SPARSITY_BLOCK_AXES, ULNA_INT32);
  layout->level_count = levels.count;
  for (size_t i = 0; i < MIN(levels.count, COUNT_OF(layout->levels)); i++) {
    flat_table level = flat_table_at(levels, i);
    layout->levels[i] = (struct sparse_level){
        .is_listed = flat_int8(level, LEVEL_IS_LISTED) != 0,
        .size = flat_int32(level, LEVEL_SIZE),
        .segments = tflite_read_indices(level, LEVEL_SEGMENTS_TAG, LEVEL_SEGMENTS),
        .indices = tflite_read_indices(level, LEVEL_INDICES_TAG, LEVEL_INDICES)};
  }
  stored->sparsity = layout;
  return flat_check(&r->file);
}

static stored_tensor read_type_and_shape(flat_table table) {
  return (stored_tensor){.type = (uint8_t)flat_int8(table, TENSOR_TYPE),
                         .dims = file_list(table, TENSOR_SHAPE, ULNA_INT32),
                         .signature = file_list(table, TENSOR_SHAPE_SIGNATURE, ULNA_INT32)};
}

static ulna_status read_data(tflite_reader *r, flat_table table, stored_tensor *stored) {
  if (flat_int32(table, TENSOR_EXTERNAL_BUFFER))
    return unsupported("its data is in another file; convert the model with its weights inside");
  flat_vector bytes;
  TRY(tflite_read_buffer(r, (uint32_t)flat_int32(table, TENSOR_BUFFER), &bytes));
  stored->bytes = (option_list){bytes.items, bytes.count, ULNA_UINT8};
  flat_table sparsity = flat_child(table, TENSOR_SPARSITY);
  return flat_exists(sparsity) ? read_sparsity(r, sparsity, stored) : NULL;
}

static ulna_status read_block_array(const file_subgraph *g, int32_t index, option_list *list) {
  flat_table table = flat_table_at(g->tensor_tables, (size_t)index);
  stored_tensor stored = read_type_and_shape(table);
  tensor t = {0};
  TRY(read_data(g->reader, table, &stored));
  TRY(tflite_decode(&g->graph, &stored, &t, &(operand_note){0}));
  REQUIRE(flat_exists(table) && t.data, "tensor %d must be a constant that describes its blocks",
          (int)index);
  *list = (option_list){t.data, ulna_tensor_count(&t), t.type};
  flat_charge(table.buffer, list->count);
  return flat_check(table.buffer);
}

/* Blocks run along the last axis unless their shape names another. */
static ulna_status read_blocks(const file_subgraph *g, flat_table blocks, stored_tensor *stored) {
  stored->axis = (int)MIN(stored->dims.count, ULNA_MAX_RANK) - 1;
  stored->block = flat_int32(blocks, BLOCKS_SIZE);
  flat_vector shape = flat_items(blocks, BLOCKS_SHAPE, 4);
  for (size_t i = 0, long_axes = 0; i < shape.count; i++) {
    if (flat_int32_at(shape, i) == 1) continue;
    if (long_axes++) return unsupported("its blocks of scales span more than one axis");
    stored->axis = (int)i;
    stored->block = flat_int32_at(shape, i);
  }
  REQUIRE(stored->block > 0, "block size %d is not positive", stored->block);
  TRY(read_block_array(g, flat_int32(blocks, BLOCKS_SCALES), &stored->scales));
  int32_t zeros_index = flat_int32(blocks, BLOCKS_ZERO_POINTS);
  return zeros_index >= 0 ? read_block_array(g, zeros_index, &stored->zero_points) : NULL;
}

static ulna_status read_quantization(const file_subgraph *g, flat_table table,
                                     stored_tensor *stored) {
  int details = flat_int8(table, QUANT_DETAILS_TAG);
  if (details == DETAILS_BLOCKS) return read_blocks(g, flat_child(table, QUANT_DETAILS), stored);
  if (details != DETAILS_NONE) return unsupported("quantisation scheme %d is unknown", details);
  stored->scales = file_list(table, QUANT_SCALES, ULNA_FLOAT32);
  stored->zero_points = file_list(table, QUANT_ZERO_POINTS, ULNA_INT64);
  stored->axis = flat_int32(table, QUANT_AXIS);
  return NULL;
}

static ulna_status describe(const file_subgraph *g, flat_table table, graph_tensor *entry,
                            tensor *t) {
  stored_tensor stored = read_type_and_shape(table);
  TRY(read_quantization(g, flat_child(table, TENSOR_QUANTIZATION), &stored));
  if (!entry->is_input) TRY(read_data(g->reader, table, &stored));
  TRY(tflite_decode(&g->graph, &stored, t, &entry->note));
  entry->is_state = !entry->is_input && flat_int8(table, TENSOR_IS_VARIABLE);
  if (!entry->is_state) return NULL;
  TRY(module_add_variable(g->reader->module, t, &entry->note.variable));
  t->data = NULL;
  return NULL;
}

ulna_status tflite_read_tensor(file_subgraph *g, size_t index) {
  flat_table table = flat_table_at(g->tensor_tables, index);
  graph_tensor *entry = &g->graph.tensors[index];
  tensor t = {.name = flat_text(&g->reader->scratch, flat_items(table, TENSOR_NAME, 1))};
  if (!t.name) return out_of_memory();
  TRY(flat_check(table.buffer));
  TRY(status_prefix(describe(g, table, entry, &t), "tensor %zu '%s'", index, t.name));
  return tflite_add_tensor(&g->graph, entry, t);
}
