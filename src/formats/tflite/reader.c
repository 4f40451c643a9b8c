/* Reading a TFLite file: its header and signatures. */
#include "formats/tflite/reader.h"

enum { SCHEMA_VERSION = 3 };

bool tflite_recognizes(const uint8_t *bytes, size_t size) {
  return size >= 8 && !memcmp(bytes + 4, "TFL3", 4);
}

static ulna_status keep_text(tflite_reader *r, flat_vector string, const char **kept) {
  *kept = flat_text(&r->module->region, string);
  return *kept ? NULL : out_of_memory();
}

static port_note describe_port(const graph_tensor *t, ulna_id id, bool is_output) {
  if (!is_output) return (port_note){id, .has_shape = true, .shape = t->note.shape};
  /* Converters write the shape of a scalar where they do not know an output's. */
  return (port_note){id, .has_shape = t->note.shape.rank > 0, .shape = t->note.open_shape};
}

/* Adds a note for each of the subgraph's inputs, or outputs, with the name that `def` gives it. */
static ulna_status add_notes(const file_subgraph *g, flat_table def, bool is_output, signature *s) {
  tflite_reader *r = g->reader;
  const char **aliases = REGION_NEW(&r->scratch, const char *, g->tensor_tables.count);
  if (!aliases) return out_of_memory();
  flat_vector named = flat_items(def, is_output ? SIGNATURE_OUTPUTS : SIGNATURE_INPUTS, 4);
  for (size_t i = 0; i < named.count; i++) {
    flat_table alias = flat_table_at(named, i);
    uint32_t index = (uint32_t)flat_int32(alias, ALIAS_TENSOR);
    REQUIRE(index < g->tensor_tables.count, "signature '%s' names a tensor that does not exist",
            s->name);
    TRY(keep_text(r, flat_items(alias, ALIAS_NAME, 1), &aliases[index]));
  }
  flat_vector ports = is_output ? g->outputs : g->inputs;
  const id_list *ids = is_output ? &g->graph.net->outputs : &g->graph.net->inputs;
  for (size_t i = 0; i < ports.count; i++) {
    int32_t index = flat_int32_at(ports, i);
    port_note note = describe_port(&g->graph.tensors[index], ids->items[i], is_output);
    note.alias = aliases[index];
    TRY(LIST_APPEND(&r->module->region, &s->notes, note));
  }
  return NULL;
}

/* `def` is absent for a first subgraph that no signature names. */
static ulna_status read_signature(tflite_reader *r, flat_table def, network *net, signature *s) {
  file_subgraph g;
  s->network = net->index;
  if (flat_exists(def)) TRY(keep_text(r, flat_items(def, SIGNATURE_KEY, 1), &s->name));
  TRY(tflite_read_subgraph(r, flat_int32(def, SIGNATURE_SUBGRAPH), net, &g));
  TRY(add_notes(&g, def, false, s));
  return add_notes(&g, def, true, s);
}

static ulna_status add_signature(module *m, network **net, signature **s) {
  TRY(module_add_network(m, net));
  if (!(*s = LIST_PUSH(&m->region, &m->signatures))) return out_of_memory();
  (*s)->name = "";
  return NULL;
}

static ulna_status read_signatures(tflite_reader *r) {
  module *m = r->module;
  flat_vector defs = flat_items(r->model, MODEL_SIGNATURES, 4);
  size_t first = 0;
  while (first < defs.count && flat_int32(flat_table_at(defs, first), SIGNATURE_SUBGRAPH)) first++;
  network *net = m->networks.items[0];
  signature *s = &m->signatures.items[0];
  if (r->is_further) TRY(add_signature(m, &net, &s));
  TRY(read_signature(r, flat_table_at(defs, first), net, s));
  flat_vector words = flat_items(r->model, MODEL_DESCRIPTION, 1);
  if (words.count && !r->is_further)
    TRY(module_add_metadata(m, (text){"description", sizeof "description" - 1},
                            (text){(const char *)words.items, words.count}, true));
  TRY(tflite_read_metadata(r, s->notes.items, net->inputs.count, net->outputs.count));
  for (size_t i = 0; i < defs.count && !r->file.fault; i++) {
    if (i == first) continue;
    TRY(add_signature(m, &net, &s));
    TRY(read_signature(r, flat_table_at(defs, i), net, s));
  }
  return NULL;
}

static ulna_status read_model(tflite_reader *r) {
  r->model = flat_root(&r->file);
  int32_t version = flat_int32(r->model, MODEL_VERSION);
  if (version != SCHEMA_VERSION)
    return unsupported("the TFLite schema version is %d, not %d", (int)version, SCHEMA_VERSION);
  r->subgraphs = flat_items(r->model, MODEL_SUBGRAPHS, 4);
  r->buffers = flat_items(r->model, MODEL_BUFFERS, 4);
  TRY(tflite_read_codes(r));
  TRY(read_signatures(r));
  /* Some variables are named and never used. */
  for (size_t i = 0; i < r->module->variables.count; i++) {
    tensor *variable = &r->module->variables.items[i];
    if (variable->type == ULNA_TYPE_UNSET) variable->type = ULNA_FLOAT32;
  }
  return NULL;
}

ulna_status tflite_read(const model_source *source, module *m) {
  return tflite_read_more(source, m, false);
}

ulna_status tflite_read_more(const model_source *source, module *m, bool is_further) {
  tflite_reader r = {.source = source,
                     .is_further = is_further,
                     .module = m,
                     .scratch = {m->region.allocator},
                     .file = flat_open(source->bytes, source->size)};
  r.variables = (name_table){&r.scratch};
  ulna_status status = read_model(&r);
  region_clear(&r.scratch);
  if (!r.file.fault) return status;
  /* Any other error follows from what could not be read. */
  ulna_status_free(status);
  return flat_check(&r.file);
}
