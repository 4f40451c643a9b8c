/* What an ONNX file says about its model in words. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "formats/onnx/scope.h"

/* Fields of a ModelProto, and of a StringStringEntryProto. */
enum { MODEL_VERSION = 5, MODEL_PROPERTY = 14, ENTRY_KEY = 1, ENTRY_VALUE };

static const char *const model_fields[] = {
    [2] = "producer_name", [3] = "producer_version", [4] = "domain", [6] = "description"};
static const char *const graph_fields[] = {[2] = "graph_name", [10] = "graph_description"};

static text text_of(proto_span span) { return (text){(const char *)span.bytes, span.size}; }

static ulna_status add_standard(module *m, const char *key, text value) {
  return key && value.size ? module_add_metadata(m, (text){key, strlen(key)}, value, true) : NULL;
}

static ulna_status add_property(module *m, proto_span bytes) {
  text key = {""}, value = {""};
  proto_reader reader = {bytes};
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number == ENTRY_KEY) key = text_of(f.span);
    if (f.number == ENTRY_VALUE) value = text_of(f.span);
  }
  TRY(proto_status(&reader, "metadata"));
  return module_add_metadata(m, key, value, false);
}

ulna_status onnx_read_metadata(proto_span model, const graph_message *graph, module *m) {
  proto_reader reader = {model};
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number < COUNT_OF(model_fields))
      TRY(add_standard(m, model_fields[f.number], text_of(f.span)));
    if (f.number == MODEL_PROPERTY) TRY(add_property(m, f.span));
    if (f.number != MODEL_VERSION) continue;
    char digits[sizeof "-9223372036854775808"];
    int size = snprintf(digits, sizeof digits, "%" PRId64, (int64_t)f.value);
    TRY(add_standard(m, "version", (text){digits, (size_t)size}));
  }
  reader = (proto_reader){graph->bytes};
  for (proto_field f; proto_next(&reader, &f);)
    if (f.number < COUNT_OF(graph_fields))
      TRY(add_standard(m, graph_fields[f.number], text_of(f.span)));
  return NULL;
}

ulna_status onnx_note_overridable(onnx_scope *s, const graph_message *graph) {
  if (s->importer->model.ir_version < 4) return NULL; /* every initialiser had to be an input */
  size_t size = 1;
  for (size_t i = 0; i < graph->inputs.count; i++) size += strlen(graph->inputs.items[i].name) + 1;
  char *lines = region_data(&s->importer->scratch, size), *end = lines;
  if (!lines) return out_of_memory();
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const char *name = graph->inputs.items[i].name;
    if (name_find(&s->values, name)) end += sprintf(end, end == lines ? "%s" : "\n%s", name);
  }
  return add_standard(s->e->net->module, "overridable_inputs",
                      (text){lines, (size_t)(end - lines)});
}
