/* Reading an ONNX file: recognising it, and its inputs and outputs. */
#include <string.h>

#include "formats/onnx/scope.h"

/* Protobuf has no magic number, but every writer starts with the IR version, and what follows is
 * another of ModelProto's fields. The rest is not looked at, so that a file that was cut short is
 * reported as that. */
bool onnx_recognizes(const uint8_t *bytes, size_t size) {
  static const uint8_t second_tags[] = {0x12, 0x1a, 0x22, 0x28, 0x32, 0x3a, 0x42};
  return size >= 4 && bytes[0] == 0x08 && bytes[1] >= 3 && bytes[1] < 64 &&
         memchr(second_tags, bytes[2], sizeof second_tags);
}

static ulna_status port_type(const port_message *port, ulna_type *type) {
  if (port->container) return unsupported("type %s is not supported", port->container);
  return onnx_element_type(port->element_type, type);
}

/* Keeps the names of a port's dimensions, and its declared shape where inference could not tell as
 * much. */
static ulna_status note_port(module *m, ulna_id id, const port_message *port) {
  const ulna_shape *declared = &port->shape;
  port_note note = {
      .id = id, .has_shape = true, .shape = tensor_at(m->networks.items[0], id)->shape};
  if (shape_is_known(&note.shape) || declared->rank == ULNA_OPEN) return NULL;
  if (note.shape.rank == ULNA_OPEN) note.shape = *declared;
  for (int i = 0; i < note.shape.rank && note.shape.rank == declared->rank; i++) {
    const char *name = port->dimensions.axes[i];
    if (note.shape.dims[i] == ULNA_OPEN) note.shape.dims[i] = declared->dims[i];
    if (name && !(note.dimensions.axes[i] = region_text(&m->region, name, strlen(name))))
      return out_of_memory();
  }
  TRY(shape_check(&note.shape));
  return LIST_APPEND(&m->region, &m->signatures.items[0].notes, note);
}

static bool is_overridden(const model_source *source, const char *name) {
  for (const char *const *listed = source->overridden; listed && *listed; listed++)
    if (strcmp(*listed, name) == 0) return true;
  return false;
}

/* An input that has an initialiser is a constant, unless the user overrides it. */
static void read_input(onnx_scope *s, const port_message *port) {
  emitter *e = s->e;
  if (name_find(&s->values, port->name) && !is_overridden(s->importer->tensors.source, port->name))
    return;
  tensor t = {.name = port->name, .shape = port->shape};
  emit_fail(e, status_prefix(port_type(port, &t.type), "input '%s'", port->name));
  ulna_id id = emit_input(e, &t);
  scope_define_tensor(s, port->name, id);
  if (!e->status) emit_fail(e, note_port(e->net->module, id, port));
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
  emit_output(e, id);
  if (!e->status) emit_fail(e, note_port(e->net->module, id, port));
}

static ulna_status read_model(onnx_importer *importer, const model_source *source, module *m) {
  model_message *model = &importer->model;
  TRY(parse_model(&importer->scratch, (proto_span){source->bytes, source->size}, model));
  TRY(onnx_find_operators(importer));
  const graph_message *graph = model->graph;
  REQUIRE(graph->outputs.count, "the graph has no outputs");
  TRY(onnx_read_metadata((proto_span){source->bytes, source->size}, graph, m));

  emitter e = {.net = m->networks.items[0], .name = "", .fold_limit = ONNX_FOLD_LIMIT};
  onnx_scope s = {.importer = importer,
                  .e = &e,
                  .values = {&importer->scratch},
                  .opset = model->opset ? model->opset : ONNX_NEWEST_OPSET};
  scope_read_initializers(&s, graph);
  if (!e.status) emit_fail(&e, onnx_note_overridable(&s, graph));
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
  importer.tensors =
      (tensor_reader){.source = source, .module = m, .scratch = scratch, .files = {scratch}};
  importer.operators = (name_table){scratch};
  ulna_status status = read_model(&importer, source, m);
  region_clear(scratch);
  return status;
}
