/* Reading an ONNX file: recognising it, checking that its operators are known, and its ports. */
#include <string.h>

#include "formats/onnx/scope.h"

enum { NEWEST_OPSET = 29, MOST_LISTED = 40 };

static const onnx_operator *const operator_tables[] = {
    onnx_attention_operators,        onnx_control_operators,       onnx_convolution_operators,
    onnx_einsum_operators,           onnx_elementwise_operators,   onnx_indexing_operators,
    onnx_linear_attention_operators, onnx_loss_operators,          onnx_microsoft_operators,
    onnx_movement_operators,         onnx_normalization_operators, onnx_packing_operators,
    onnx_pooling_operators,          onnx_transformer_operators,   onnx_product_operators,
    onnx_qlinear_operators,          onnx_quantization_operators,  onnx_recurrent_operators,
    onnx_reduction_operators,        onnx_resize_operators,        onnx_signal_operators,
    onnx_source_operators,           onnx_vision_operators,        onnx_fused_operators,
};

/* Protobuf has no magic number, but every writer starts with the IR version, and what follows is
 * another of ModelProto's fields. The rest is not looked at, so that a file that was cut short is
 * reported as that. */
bool onnx_recognizes(const uint8_t *bytes, size_t size) {
  static const uint8_t second_tags[] = {0x12, 0x1a, 0x22, 0x28, 0x32, 0x3a, 0x42};
  return size >= 4 && bytes[0] == 0x08 && bytes[1] >= 3 && bytes[1] < 64 &&
         memchr(second_tags, bytes[2], sizeof second_tags);
}

/* ---- Unknown operators ---- */

typedef struct survey {
  onnx_importer *importer;
  name_table seen;
  const char *list;
  int count;
} survey;

static const char *why_out_of_scope(const char *type) {
  static const struct {
    const char *part, *reason;
  } families[] = {
      {"ai.onnx.ml.", " (classical machine learning is out of scope)"},
      {"training.", " (training is out of scope)"},
      {"Sequence", " (sequences are out of scope)"},
      {"Optional", " (optional values are out of scope)"},
      {"String", " (strings are out of scope)"},
      {"Regex", " (strings are out of scope)"},
      {"TfIdf", " (strings are out of scope)"},
  };
  for (size_t i = 0; i < COUNT_OF(families); i++)
    if (strstr(type, families[i].part)) return families[i].reason;
  return "";
}

static ulna_status check_opset(int opset) {
  if (opset <= NEWEST_OPSET) return NULL;
  return unsupported("the model has opset %d, and Ulna reads up to %d; onnx.version_converter can "
                     "change it",
                     opset, NEWEST_OPSET);
}

static ulna_status survey_graph(survey *s, const graph_message *graph, int depth);

static ulna_status survey_type(survey *s, const char *type, int depth) {
  onnx_importer *importer = s->importer;
  if (name_find(&importer->operators, type) || name_find(&s->seen, type)) return NULL;
  TRY(name_put(&s->seen, type, type));
  const function_message *function = name_find(&importer->model.functions, type);
  if (function) {
    TRY(check_opset(function->opset));
    return survey_graph(s, &function->body, depth + 1);
  }
  const model_source *source = importer->tensors.source;
  if (source->has_custom_operator &&
      source->has_custom_operator(importer->tensors.module->runtime, type))
    return NULL;
  if (s->count++ < MOST_LISTED)
    s->list = region_format(&importer->scratch, "%s%s%.100s%s", s->list, *s->list ? ", " : "", type,
                            why_out_of_scope(type));
  return s->list ? NULL : out_of_memory();
}

static ulna_status survey_graph(survey *s, const graph_message *graph, int depth) {
  if (depth > MAX_NESTING)
    return over_limit("graphs and functions are nested more than %d deep", MAX_NESTING);
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const node_message *node = &graph->nodes.items[i];
    TRY(survey_type(s, node->type, depth));
    for (int j = 0; j < node->attributes.count; j++)
      if (node->attributes.items[j].graph)
        TRY(survey_graph(s, node->attributes.items[j].graph, depth + 1));
  }
  return NULL;
}

/* Names every operator that is missing, so that the user learns of them all at once. */
static ulna_status check_operators(onnx_importer *importer) {
  for (size_t i = 0; i < COUNT_OF(operator_tables); i++)
    for (const onnx_operator *op = operator_tables[i]; op->type; op++)
      TRY(name_put(&importer->operators, op->type, op));
  survey s = {importer, {&importer->scratch}, ""};
  TRY(survey_graph(&s, importer->model.graph, 0));
  if (!s.count) return NULL;
  return unsupported("the model needs %d operator%s that Ulna lacks: %s%s", s.count,
                     s.count == 1 ? "" : "s", s.list, s.count > MOST_LISTED ? ", ..." : "");
}

/* ---- Inputs and outputs ---- */

static ulna_status port_type(const port_message *port, ulna_type *type) {
  if (port->container) return unsupported("type %s is not supported", port->container);
  return onnx_element_type(port->element_type, type);
}

/* An input that has an initialiser is a constant. */
static void read_input(onnx_scope *s, const port_message *port) {
  if (name_find(&s->values, port->name)) return;
  tensor t = {.name = port->name, .shape = port->shape};
  emit_fail(s->e, status_prefix(port_type(port, &t.type), "input '%s'", port->name));
  scope_define_tensor(s, port->name, onnx_add_input(s->e, &t));
}

/* Reports the declared shape of an output where inference could not tell as much. */
static ulna_status note_shape(module *m, ulna_id id, const ulna_shape *declared) {
  ulna_shape shape = tensor_at(m->networks.items[0], id)->shape;
  if (shape_is_known(&shape) || declared->rank == ULNA_OPEN) return NULL;
  if (shape.rank == ULNA_OPEN) shape = *declared;
  for (int i = 0; i < shape.rank && shape.rank == declared->rank; i++)
    if (shape.dims[i] == ULNA_OPEN) shape.dims[i] = declared->dims[i];
  TRY(shape_check(&shape));
  port_note *note = LIST_PUSH(&m->region, &m->signatures.items[0].notes);
  if (!note) return out_of_memory();
  *note = (port_note){.id = id, .has_shape = true, .shape = shape};
  return NULL;
}

static void read_output(onnx_scope *s, const port_message *port) {
  emitter *e = s->e;
  const onnx_value *value = scope_find(s, port->name);
  if (!value) return;
  e->name = port->name;
  ulna_id id = onnx_value_exact(e, value);
  /* A node that changes nothing leaves its input's tensor, which has another name. */
  if (strcmp(emitted(e, id).name, port->name) != 0)
    id = emit(e, LAYER_IDENTITY, NULL, IDS(id), NEW);
  onnx_add_output(e, id);
  if (!e->status) emit_fail(e, note_shape(e->net->module, id, &port->shape));
}

static ulna_status read_model(onnx_importer *importer, const model_source *source, module *m) {
  model_message *model = &importer->model;
  TRY(parse_model(&importer->scratch, (proto_span){source->bytes, source->size}, model));
  TRY(check_operators(importer));
  TRY(check_opset(model->opset));
  const graph_message *graph = model->graph;
  REQUIRE(graph->outputs.count, "the graph has no outputs");

  emitter e = {m->networks.items[0], "", ONNX_FOLD_LIMIT};
  onnx_scope s = {importer, &e, {&importer->scratch}, model->opset ? model->opset : NEWEST_OPSET};
  scope_read_initializers(&s, graph);
  for (size_t i = 0; i < graph->inputs.count && !e.status; i++)
    read_input(&s, &graph->inputs.items[i]);
  scope_read_nodes(&s, graph);
  for (size_t i = 0; i < graph->outputs.count && !e.status; i++)
    read_output(&s, &graph->outputs.items[i]);
  return emit_finish(&e);
}

ulna_status onnx_read(const model_source *source, module *m) {
  onnx_importer importer = {.scratch = {.allocator = m->region.allocator}};
  region *scratch = &importer.scratch;
  importer.tensors = (tensor_reader){source, m, scratch, {scratch}};
  importer.operators = (name_table){scratch};
  ulna_status status = read_model(&importer, source, m);
  region_clear(scratch);
  return status;
}
