/* Walking a graph: looking up names, calling lowerings and inlining functions. */
#include "formats/onnx/scope.h"

#include <string.h>

#include "formats/onnx/node.h"

/* Functions that call functions can make a small file stand for any number of nodes. */
static size_t work_allowed(const onnx_importer *importer) {
  return MIN(size_multiply(importer->tensors.source->size, 64), (size_t)8 * MAX_LAYERS) + 100000;
}

/* ---- Names ---- */

onnx_scope scope_within(const onnx_node *n, emitter *e) {
  onnx_scope s = *n->scope;
  s.e = e;
  s.values = (name_table){&s.importer->scratch};
  if (++s.depth > MAX_NESTING)
    emit_fail(e, over_limit("graphs and functions are nested more than %d deep", MAX_NESTING));
  return s;
}

void scope_define(onnx_scope *s, const char *name, onnx_value value) {
  if (s->e->status) return;
  const onnx_value *kept = region_copy(&s->importer->scratch, &value, sizeof value);
  emit_fail(s->e, kept ? name_put(&s->values, name, kept) : out_of_memory());
}

void scope_define_tensor(onnx_scope *s, const char *name, ulna_id id) {
  scope_define(s, name, onnx_value_of(id, emitted(s->e, id).type));
}

onnx_value *scope_find(onnx_scope *s, const char *name) {
  onnx_value *value = name_find(&s->values, name);
  if (!value) emit_fail(s->e, bad_model("no input, initialiser or node gives '%s'", name));
  return value;
}

void scope_forward(onnx_scope *inner, const char *name, onnx_node *n, int index) {
  const onnx_value *value = onnx_wants_output(n, index) ? scope_find(inner, name) : NULL;
  if (value) n->outputs[index] = *value;
}

void scope_read_initializers(onnx_scope *s, const graph_message *graph) {
  proto_reader reader = {graph->bytes};
  for (proto_field f; !s->e->status && proto_next(&reader, &f);) {
    if (f.number != GRAPH_INITIALIZER && f.number != GRAPH_SPARSE_INITIALIZER) continue;
    tensor t = {0};
    tensor_reader *tensors = &s->importer->tensors;
    emit_fail(s->e, f.number == GRAPH_INITIALIZER ? onnx_read_tensor(tensors, f.span, &t)
                                                  : onnx_read_sparse_tensor(tensors, f.span, &t));
    scope_define_tensor(s, t.name, emit_tensor(s->e, &t));
  }
}

/* ---- Functions and custom operators ---- */

static void inline_function(onnx_node *n, const function_message *function) {
  const graph_message *body = &function->body;
  if ((size_t)n->input_count > body->inputs.count || (size_t)n->output_count > body->outputs.count)
    onnx_malformed(n, "it has more inputs or outputs than its function");
  onnx_scope s = scope_within(n, n->e);
  s.caller = n;
  s.function = function;
  if (function->opset) s.opset = function->opset;
  s.importer->work += body->inputs.count;
  for (size_t i = 0; i < body->inputs.count; i++)
    scope_define(&s, body->inputs.items[i].name,
                 onnx_has_input(n, (int)i) ? *n->inputs[i] : (onnx_value){ULNA_NONE});
  scope_read_nodes(&s, body);
  for (int i = 0; i < n->output_count && !n->e->status; i++)
    scope_forward(&s, body->outputs.items[i].name, n, i);
}

/* A custom operator's options are its NodeProto. */
static void call_custom(onnx_node *n) {
  ulna_id *ids = onnx_scratch(n, (size_t)n->input_count + (size_t)n->output_count, sizeof *ids);
  if (!ids) return;
  ulna_id *outputs = ids + n->input_count;
  for (int i = 0; i < n->input_count; i++) ids[i] = onnx_exact_input(n, i);
  for (int i = 0; i < n->output_count; i++) outputs[i] = NEW;
  proto_span options = n->message->bytes;
  layer_params p = {
      .custom = {{n->type, strlen(n->type)}, {(const char *)options.bytes, options.size}}};
  emit_many(n->e, LAYER_CUSTOM, &p, ids, n->input_count, outputs, n->output_count);
  n->float_type = ULNA_FLOAT32;
  for (int i = 0; i < n->output_count; i++) onnx_set_output(n, i, outputs[i]);
}

/* ---- Nodes ---- */

static void bind_inputs(onnx_node *n) {
  n->inputs = onnx_scratch(n, (size_t)n->input_count, sizeof(onnx_value *));
  for (int i = 0; i < n->input_count && !n->e->status; i++) {
    const char *name = n->message->inputs.items[i];
    onnx_value *value = *name ? scope_find(n->scope, name) : NULL;
    if (!value || !onnx_value_exists(value)) continue;
    n->inputs[i] = value;
    if (!n->float_type && type_is_float(value->type)) n->float_type = value->type;
  }
}

/* What a reference in a function stands for, or NULL if it has no value. */
static const onnx_attribute *referred_to(const onnx_scope *s, const char *name) {
  if (!s->caller) return NULL;
  for (int i = 0; i < s->caller->attribute_count; i++)
    if (strcmp(s->caller->attributes[i]->name, name) == 0) return s->caller->attributes[i];
  const attribute_list *defaults = &s->function->defaults;
  for (int i = 0; i < defaults->count; i++)
    if (strcmp(defaults->items[i].name, name) == 0 && !defaults->items[i].reference)
      return &defaults->items[i];
  return NULL;
}

static void bind_attributes(onnx_node *n) {
  const attribute_list *list = &n->message->attributes;
  n->attributes = onnx_scratch(n, (size_t)list->count, sizeof(onnx_attribute *));
  n->attribute_was_read = onnx_scratch(n, (size_t)list->count, sizeof(bool));
  for (int i = 0; i < list->count && !n->e->status; i++) {
    const onnx_attribute *a = &list->items[i];
    if (a->reference) {
      const onnx_attribute *actual = referred_to(n->scope, a->reference);
      onnx_attribute *renamed = actual ? onnx_scratch(n, 1, sizeof *renamed) : NULL;
      if (!renamed) continue;
      emit_fail(n->e, onnx_charge(&n->importer->tensors, (size_t)actual->count * sizeof(int64_t)));
      *renamed = *actual;
      renamed->name = a->name;
      a = renamed;
    }
    n->attributes[n->attribute_count++] = a;
  }
}

static void call_operator(onnx_node *n, const onnx_operator *op) {
  for (int i = 0; i < op->required_inputs; i++)
    if (!onnx_has_input(n, i)) onnx_malformed(n, "input %d is missing", i);
  while (n->input_count > op->most_inputs && !onnx_has_input(n, n->input_count - 1))
    n->input_count--;
  if (n->input_count > op->most_inputs)
    onnx_malformed(n, "it has %d inputs, and takes at most %d", n->input_count, op->most_inputs);
  if (n->e->status) return;
  /* Before opset 7, these attributes gave hints or asked for what is now the only behaviour. */
  static const char *const retired[] = {"broadcast", "consumed_inputs", "is_test"};
  for (size_t i = 0; n->opset < 7 && i < COUNT_OF(retired); i++) onnx_ignore(n, retired[i]);
  onnx_lower_for_any_rank(n, op);
  for (int i = 0; i < n->attribute_count; i++)
    if (!n->attribute_was_read[i])
      onnx_refuse(n, "attribute '%s' is not supported", n->attributes[i]->name);
}

/* Tensors from `first_new` on were made for this node, and take the names of its outputs. */
static void define_outputs(onnx_node *n, ulna_id first_new) {
  for (int i = 0; i < n->output_count && !n->e->status; i++) {
    const char *name = n->message->outputs.items[i];
    if (!*name) continue;
    ulna_id id = n->outputs[i].id;
    if (!onnx_value_exists(&n->outputs[i])) onnx_refuse(n, "output %d is not supported", i);
    scope_define(n->scope, name, n->outputs[i]);
    if (id < first_new) continue;
    const char *copy = region_text(&n->e->net->module->region, name, strlen(name));
    if (copy) tensor_at(n->e->net, id)->name = copy;
    else emit_fail(n->e, out_of_memory());
  }
}

static void read_node(onnx_scope *s, const node_message *message) {
  onnx_importer *importer = s->importer;
  importer->work += 1 + (size_t)message->inputs.count + (size_t)message->outputs.count +
                    (size_t)message->attributes.count;
  /* It outlives this call, as the producer of its outputs. */
  onnx_node *n = REGION_NEW(&importer->scratch, onnx_node, 1);
  if (!n || importer->work > work_allowed(importer)) {
    emit_fail(s->e, n ? over_limit("the model has too many nodes") : out_of_memory());
    return;
  }
  *n = (onnx_node){.e = s->e,
                   .type = message->type,
                   .opset = s->opset,
                   .input_count = message->inputs.count,
                   .output_count = message->outputs.count,
                   .message = message,
                   .importer = importer,
                   .scope = s};
  s->e->name = message->name;
  emit_fail(s->e, onnx_charge(&importer->tensors, message->bytes.size));
  bind_inputs(n);
  bind_attributes(n);
  n->outputs = onnx_scratch(n, (size_t)n->output_count, sizeof *n->outputs);
  if (s->e->status) return;
  for (int i = 0; i < n->output_count; i++) n->outputs[i].id = ULNA_NONE;

  ulna_id first_new = (ulna_id)s->e->net->tensors.count;
  const onnx_operator *op = name_find(&importer->operators, n->type);
  const function_message *function = name_find(&importer->model.functions, n->type);
  if (op) call_operator(n, op);
  else if (function) inline_function(n, function);
  else call_custom(n);
  define_outputs(n, first_new);
}

void scope_read_nodes(onnx_scope *s, const graph_message *graph) {
  s->graph = graph;
  for (size_t i = 0; i < graph->nodes.count && !s->e->status; i++) {
    const node_message *message = &graph->nodes.items[i];
    read_node(s, message);
    s->e->status = status_prefix(s->e->status, "%s node '%s'", message->type, message->name);
  }
}
