/* Parsing a ModelProto. The numbers in the switches are the field numbers of onnx.proto. */
#include "formats/onnx/messages.h"

#include <string.h>

#include "base/half.h"
#include "graph/network.h"

/* No list in a node is longer, so counts fit an int. */
enum { MAX_LIST = 1 << 26, MAX_ATTRIBUTES = 256 };

static ulna_status parse_graph(region *r, proto_span bytes, int depth, graph_message **graph);

ulna_status proto_status(const proto_reader *reader, const char *message) {
  REQUIRE(!reader->damaged, "the ONNX file is damaged or cut short (in a %s)", message);
  return NULL;
}

ulna_status parse_text(region *r, proto_span bytes, const char **copy) {
  *copy = region_text(r, (const char *)bytes.bytes, bytes.size);
  return *copy ? NULL : out_of_memory();
}

static ulna_status parse_texts(region *r, proto_span message, uint32_t number, text_list *list) {
  size_t count = proto_count_fields(message, number);
  if (count > MAX_LIST) return over_limit("a node has a list of %zu texts", count);
  if (!(list->items = REGION_NEW(r, const char *, count))) return out_of_memory();
  proto_reader reader = {message};
  for (proto_field f; proto_next(&reader, &f);)
    if (f.number == number) TRY(parse_text(r, f.span, &list->items[list->count++]));
  return NULL;
}

/* ---- Attributes ---- */

static ulna_status parse_numbers(region *r, proto_span bytes, uint32_t number, proto_wire wire,
                                 onnx_attribute *a) {
  proto_numbers list = {.message = {bytes}, .number = number, .wire = wire};
  size_t count = proto_count_numbers(list);
  if (count > MAX_LIST) return over_limit("attribute '%s' has %zu values", a->name, count);
  /* A writer may leave out a single value that is 0. */
  a->count = a->kind == ATTRIBUTE_FLOAT || a->kind == ATTRIBUTE_INT ? 1 : (int)count;
  if (!(a->ints = REGION_NEW(r, int64_t, count + 1))) return out_of_memory();
  uint64_t value;
  for (size_t i = 0; proto_next_number(&list, &value); i++) {
    if (list.wire == WIRE_VARINT) a->ints[i] = (int64_t)value;
    else a->floats[i] = float_from_bits((uint32_t)value);
  }
  return proto_status(&list.message, "list of numbers");
}

static ulna_status parse_attribute_texts(region *r, proto_span bytes, onnx_attribute *a) {
  static const char *nothing[] = {""};
  bool single = a->kind == ATTRIBUTE_STRING;
  text_list list = {0};
  TRY(parse_texts(r, bytes, single ? 4 : 9, &list));
  a->texts = list.count ? list.items : nothing;
  a->count = single ? 1 : list.count;
  return NULL;
}

static ulna_status parse_attribute(region *r, proto_span bytes, int depth, onnx_attribute *a) {
  proto_span graph = {0};
  proto_reader reader = {bytes};
  a->name = "";
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number == 1) TRY(parse_text(r, f.span, &a->name));
    if (f.number == 5 || f.number == 22) a->tensor = f.span;
    if (f.number == 6) graph = f.span;
    if (f.number == 20) a->kind = (attribute_kind)MIN(f.value, UINT8_MAX);
    if (f.number == 21 && f.span.size) TRY(parse_text(r, f.span, &a->reference));
  }
  TRY(proto_status(&reader, "node's attribute"));
  if (a->reference) return NULL;
  switch (a->kind) {
  case ATTRIBUTE_FLOAT: return parse_numbers(r, bytes, 2, WIRE_FIXED32, a);
  case ATTRIBUTE_INT: return parse_numbers(r, bytes, 3, WIRE_VARINT, a);
  case ATTRIBUTE_FLOATS: return parse_numbers(r, bytes, 7, WIRE_FIXED32, a);
  case ATTRIBUTE_INTS: return parse_numbers(r, bytes, 8, WIRE_VARINT, a);
  case ATTRIBUTE_STRING:
  case ATTRIBUTE_STRINGS: return parse_attribute_texts(r, bytes, a);
  case ATTRIBUTE_GRAPH: return parse_graph(r, graph, depth + 1, &a->graph);
  default: return NULL;
  }
}

static ulna_status parse_attributes(region *r, proto_span message, uint32_t number, int depth,
                                    attribute_list *list) {
  size_t count = proto_count_fields(message, number);
  if (count > MAX_ATTRIBUTES) return over_limit("a node has %zu attributes", count);
  if (!(list->items = REGION_NEW(r, onnx_attribute, count))) return out_of_memory();
  proto_reader reader = {message};
  for (proto_field f; proto_next(&reader, &f);)
    if (f.number == number) TRY(parse_attribute(r, f.span, depth, &list->items[list->count++]));
  return NULL;
}

/* ---- Nodes ---- */

static bool is_default_domain(const char *domain) {
  return !*domain || strcmp(domain, "ai.onnx") == 0;
}

/* The field numbers of the three parts of an operator's identity. */
typedef struct identity_fields {
  uint32_t type, domain, overload;
} identity_fields;

static ulna_status parse_identity(region *r, proto_span message, identity_fields fields,
                                  const char **identity) {
  const char *type = "", *domain = "", *overload = "";
  proto_reader reader = {message};
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number == fields.type) TRY(parse_text(r, f.span, &type));
    if (f.number == fields.domain) TRY(parse_text(r, f.span, &domain));
    if (f.number == fields.overload) TRY(parse_text(r, f.span, &overload));
  }
  if (!is_default_domain(domain)) type = region_format(r, "%s.%s", domain, type);
  if (type && *overload) type = region_format(r, "%s:%s", type, overload);
  *identity = type;
  return type ? NULL : out_of_memory();
}

static ulna_status parse_node(region *r, proto_span bytes, int depth, graph_message *graph) {
  node_message *node = LIST_PUSH(r, &graph->nodes);
  if (!node) return out_of_memory();
  *node = (node_message){.name = "", .bytes = bytes};
  proto_reader reader = {bytes};
  for (proto_field f; proto_next(&reader, &f);)
    if (f.number == 3) TRY(parse_text(r, f.span, &node->name));
  TRY(proto_status(&reader, "node"));
  TRY(parse_identity(r, bytes, (identity_fields){4, 7, 8}, &node->type));
  TRY(parse_texts(r, bytes, 1, &node->inputs));
  TRY(parse_texts(r, bytes, 2, &node->outputs));
  if (!*node->name && node->outputs.count) node->name = node->outputs.items[0];
  return parse_attributes(r, bytes, 5, depth, &node->attributes);
}

/* ---- Inputs and outputs ---- */

/* A dimension with a name, with no value or with a negative one is open. */
static ulna_status parse_shape(region *r, proto_span bytes, port_message *port) {
  ulna_shape *shape = &port->shape;
  shape->rank = 0;
  proto_reader reader = {bytes};
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number != 1) continue;
    if (shape->rank == ULNA_MAX_RANK)
      return over_limit("its rank is over the limit of %d", ULNA_MAX_RANK);
    proto_numbers size = {.message = {f.span}, .number = 1, .wire = WIRE_VARINT};
    uint64_t value;
    bool fixed = proto_next_number(&size, &value) && value <= INT64_MAX;
    proto_reader dimension = {f.span};
    for (proto_field name; !fixed && proto_next(&dimension, &name);)
      if (name.number == 2 && name.span.size)
        TRY(parse_text(r, name.span, &port->dimensions.axes[shape->rank]));
    shape->dims[shape->rank++] = fixed ? (int64_t)value : ULNA_OPEN;
    TRY(proto_status(&size.message, "dimension"));
  }
  return proto_status(&reader, "shape");
}

static ulna_status parse_tensor_type(region *r, proto_span bytes, port_message *port) {
  proto_reader reader = {bytes};
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number == 1) port->element_type = (int64_t)f.value;
    if (f.number == 2) TRY(parse_shape(r, f.span, port));
  }
  return proto_status(&reader, "tensor type");
}

static ulna_status parse_type(region *r, proto_span bytes, port_message *port) {
  static const char *const containers[] = {
      [4] = "sequence", [5] = "map", [7] = "opaque", [8] = "sparse tensor", [9] = "optional"};
  proto_reader reader = {bytes};
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number == 1) TRY(parse_tensor_type(r, f.span, port));
    if (f.number < COUNT_OF(containers) && containers[f.number])
      port->container = containers[f.number];
  }
  return proto_status(&reader, "type");
}

static ulna_status parse_port(region *r, proto_span bytes, port_message *port) {
  if (!port) return out_of_memory();
  *port = (port_message){.name = "", .shape.rank = ULNA_OPEN};
  proto_reader reader = {bytes};
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number == 1) TRY(parse_text(r, f.span, &port->name));
    if (f.number == 2) TRY(status_prefix(parse_type(r, f.span, port), "value '%s'", port->name));
  }
  return proto_status(&reader, "graph's input or output");
}

/* A function's inputs and outputs are bare names. */
static ulna_status parse_formal(region *r, proto_span name, port_message *port) {
  if (!port) return out_of_memory();
  port->shape.rank = ULNA_OPEN;
  return parse_text(r, name, &port->name);
}

/* ---- Graphs, functions and the model ---- */

static ulna_status parse_graph(region *r, proto_span bytes, int depth, graph_message **graph) {
  if (depth > MAX_NESTING) return over_limit("graphs are nested more than %d deep", MAX_NESTING);
  graph_message *g = *graph = REGION_NEW(r, graph_message, 1);
  if (!g) return out_of_memory();
  g->bytes = bytes;
  proto_reader reader = {bytes};
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number == 1) TRY(parse_node(r, f.span, depth, g));
    if (f.number == 11) TRY(parse_port(r, f.span, LIST_PUSH(r, &g->inputs)));
    if (f.number == 12) TRY(parse_port(r, f.span, LIST_PUSH(r, &g->outputs)));
  }
  TRY(proto_status(&reader, "graph"));
  return order_graph(r, g);
}

static ulna_status parse_opset(region *r, proto_span bytes, int *opset) {
  const char *domain = "";
  uint64_t version = 0;
  proto_reader reader = {bytes};
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number == 1) TRY(parse_text(r, f.span, &domain));
    if (f.number == 2) version = f.value;
  }
  if (is_default_domain(domain)) *opset = (int)MIN(version, INT32_MAX);
  return proto_status(&reader, "list of opsets");
}

static ulna_status parse_function(region *r, proto_span bytes, name_table *functions) {
  function_message *function = REGION_NEW(r, function_message, 1);
  if (!function) return out_of_memory();
  graph_message *body = &function->body;
  proto_reader reader = {bytes};
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number == 4) TRY(parse_formal(r, f.span, LIST_PUSH(r, &body->inputs)));
    if (f.number == 5) TRY(parse_formal(r, f.span, LIST_PUSH(r, &body->outputs)));
    if (f.number == 7) TRY(parse_node(r, f.span, 0, body));
    if (f.number == 9) TRY(parse_opset(r, f.span, &function->opset));
  }
  TRY(proto_status(&reader, "function"));
  TRY(order_graph(r, body));
  TRY(parse_attributes(r, bytes, 11, 0, &function->defaults));
  const char *identity;
  TRY(parse_identity(r, bytes, (identity_fields){1, 10, 13}, &identity));
  return name_put(functions, identity, function);
}

ulna_status parse_model(region *r, proto_span bytes, model_message *model) {
  *model = (model_message){.functions = {r}};
  proto_reader reader = {bytes};
  for (proto_field f; proto_next(&reader, &f);) {
    if (f.number == 1) model->ir_version = f.value;
    if (f.number == 7) TRY(parse_graph(r, f.span, 0, &model->graph));
    if (f.number == 8) TRY(parse_opset(r, f.span, &model->opset));
    if (f.number == 25) TRY(parse_function(r, f.span, &model->functions));
  }
  TRY(proto_status(&reader, "model"));
  REQUIRE(model->graph, "the ONNX file has no graph");
  REQUIRE(proto_count_fields(bytes, 8), "the ONNX file names no opset; it may be cut short");
  return NULL;
}
