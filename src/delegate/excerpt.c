/* Handing LiteRT's tensors and operators to the TFLite mapping. */
#include "delegate/excerpt.h"

ulna_status translation_start(translation *t, const litert_context *context, const excerpt *from,
                              ulna_runtime *runtime) {
  /* LiteRT has read the file, and so bounded the work. */
  *t = (translation){.context = context,
                     .excerpt = from,
                     .scratch = {.allocator = default_allocator()},
                     .budget = {.budget = SIZE_MAX}};
  t->graph = (tflite_graph){.net = NULL, .scratch = &t->scratch, .budget = &t->budget};
  TRY(ulna_network_create(runtime, &t->graph.net));
  return tflite_start_graph(&t->graph, from->tensors.count);
}

void translation_end(translation *t) {
  ulna_network_destroy(t->graph.net);
  region_clear(&t->scratch);
}

/* ---- Tensors ---- */

static stored_tensor dense_view(const litert_tensor *from) {
  stored_tensor stored = {.type = litert_schema_type(from->type),
                          .dims = litert_list(from->dims),
                          .signature = litert_list(from->signature)};
  if (litert_is_constant(from)) stored.bytes = (option_list){from->data, from->bytes, ULNA_UINT8};
  return stored;
}

static void view_sparsity(const litert_sparsity *from, sparse_layout *layout) {
  *layout = (sparse_layout){.order = litert_list(from->order),
                            .block_axes = litert_list(from->block_axes),
                            .level_count = (size_t)from->level_count};
  for (size_t i = 0; i < MIN(layout->level_count, COUNT_OF(layout->levels)); i++) {
    const struct litert_level *l = &from->levels[i];
    layout->levels[i] = (struct sparse_level){.is_listed = l->is_listed,
                                              .size = l->size,
                                              .segments = litert_list(l->segments),
                                              .indices = litert_list(l->indices)};
  }
}

static ulna_status view_block_array(const translation *t, int32_t index, tensor *array) {
  REQUIRE((size_t)index < t->context->tensor_count, "tensor %d does not exist", (int)index);
  stored_tensor stored = dense_view(&t->context->tensors[index]);
  TRY(tflite_decode(&t->graph, &stored, array, &(operand_note){0}));
  REQUIRE(array->data, "tensor %d must be a constant that describes its blocks", (int)index);
  return NULL;
}

static ulna_status view_blocks(const translation *t, const litert_blocks *blocks,
                               stored_tensor *stored) {
  tensor scales = {0}, zeros = {0};
  TRY(view_block_array(t, blocks->scales, &scales));
  stored->scales = (option_list){scales.data, ulna_tensor_count(&scales), scales.type};
  if (blocks->zero_points >= 0) {
    TRY(view_block_array(t, blocks->zero_points, &zeros));
    stored->zero_points = (option_list){zeros.data, ulna_tensor_count(&zeros), zeros.type};
  }
  stored->axis = (int)stored->dims.count - 1;
  stored->block = blocks->size;
  /* Only some versions of LiteRT have the field that names another axis, but the scales show it. */
  bool is_along_last =
      stored->block > 0 && stored->axis >= 0 &&
      (scales.shape.rank < 2 ||
       (size_t)shape_last(&scales.shape) ==
           divide_up((size_t)option_at(stored->dims, (size_t)stored->axis), (size_t)stored->block));
  return is_along_last ? NULL : unsupported("its blocks of scales are not along the last axis");
}

static ulna_status view_quantization(const translation *t, const litert_tensor *from,
                                     stored_tensor *stored) {
  if (from->scheme == LITERT_PLAIN) return NULL;
  if (from->scheme == LITERT_BLOCKS) return view_blocks(t, from->quantization, stored);
  if (from->scheme != LITERT_AFFINE)
    return unsupported("quantisation scheme %d is unknown", from->scheme);
  const litert_affine *q = from->quantization;
  if (!q || !q->scales) return NULL;
  stored->scales = (option_list){q->scales->items, (size_t)q->scales->count, ULNA_FLOAT32};
  stored->zero_points = litert_list(q->zero_points);
  stored->axis = q->axis;
  return NULL;
}

static ulna_status decode(translation *t, const litert_tensor *from, tensor *described,
                          operand_note *note) {
  stored_tensor stored = dense_view(from);
  if (stored.type == TFLITE_RESOURCE || (stored.type == TFLITE_INT2 && !litert_is_constant(from)))
    return unsupported("only LiteRT can read its type");
  sparse_layout layout;
  if (from->sparsity) {
    view_sparsity(from->sparsity, &layout);
    stored.sparsity = &layout;
  }
  TRY(view_quantization(t, from, &stored));
  return tflite_decode(&t->graph, &stored, described, note);
}

ulna_status translate_tensor(translation *t, size_t position, tensor *described) {
  const excerpt_tensor *listed = &t->excerpt->tensors.items[position];
  const litert_tensor *from = &t->context->tensors[listed->index];
  graph_tensor *entry = &t->graph.tensors[position];
  *described = (tensor){.name = from->name ? from->name : ""};
  entry->is_input = entry->is_lent = !listed->is_made && !litert_is_constant(from);
  return status_prefix(decode(t, from, described, &entry->note), "tensor %d '%s'", listed->index,
                       described->name);
}

/* ---- Operators ---- */

/* LiteRT does not tell a delegate in which order a subgraph takes its inputs. */
static int32_t refuse_body(tflite_node *n, int32_t subgraph, int first_input) {
  (void)subgraph, (void)first_input;
  return emit_fail(n->e, unsupported("it calls a subgraph"));
}

ulna_status translate_operator(translation *t, const excerpt_operator *op, size_t fold_limit) {
  static const tflite_scope scope = {.body = refuse_body};
  emitter e = {.net = t->graph.net, .name = "", .fold_limit = fold_limit};
  tflite_node n = {.e = &e,
                   .def = op->def,
                   .scope = &scope,
                   .custom_name = op->custom_name,
                   .custom_options = op->custom_options};
  int64_t first = op->operands.inputs.count ? option_at(op->operands.inputs, 0) : -1;
  TRY(params_read(op, first < 0 ? 0 : t->graph.tensors[first].note.shape.rank, &n.options));
  return tflite_add_node(&t->graph, &n, &op->operands);
}

/* ---- Whole excerpts ---- */

static ulna_status add_port(network *net, id_list *ids, ulna_id id, region *r, index_list *indices,
                            int index) {
  TRY(LIST_APPEND(r, indices, index));
  return network_push_id(net, ids, id);
}

/* Its present shape is the hint by which weights are packed. */
static ulna_status add_input(translation *t, size_t position, region *r, index_list *inputs) {
  network *net = t->graph.net;
  const graph_tensor *entry = &t->graph.tensors[position];
  TRY(LIST_APPEND(&net->module->region, &net->module->signatures.items[0].notes,
                  (port_note){.id = entry->id, .has_shape = true, .shape = entry->note.shape}));
  return add_port(net, &net->inputs, entry->id, r, inputs,
                  t->excerpt->tensors.items[position].index);
}

static ulna_status add_output(translation *t, size_t position, region *r, index_list *outputs) {
  emitter e = {.net = t->graph.net, .name = ""};
  ulna_id value = tflite_value_of(&e, &t->graph.tensors[position]);
  TRY(emit_finish(&e));
  return add_port(e.net, &e.net->outputs, value, r, outputs,
                  t->excerpt->tensors.items[position].index);
}

ulna_status translate_all(translation *t, region *r, port_map *ports) {
  const excerpt *from = t->excerpt;
  for (size_t i = 0; i < from->tensors.count; i++) {
    tensor described;
    TRY(translate_tensor(t, i, &described));
    TRY(tflite_add_tensor(&t->graph, &t->graph.tensors[i], described));
    if (t->graph.tensors[i].is_input) TRY(add_input(t, i, r, &ports->inputs));
  }
  for (size_t i = 0; i < from->operators.count; i++) {
    const excerpt_operator *op = &from->operators.items[i];
    TRY(status_prefix(translate_operator(t, op, TFLITE_FOLD_LIMIT), "node %d (%s)", op->node,
                      operator_name(op)));
  }
  for (size_t i = 0; i < from->tensors.count; i++)
    if (from->tensors.items[i].is_wanted) TRY(add_output(t, i, r, &ports->outputs));
  ports->result_count = ports->outputs.count;
  for (size_t i = 0; i < from->tensors.count; i++)
    if (t->graph.tensors[i].is_rewritten) TRY(add_output(t, i, r, &ports->outputs));
  return NULL;
}
