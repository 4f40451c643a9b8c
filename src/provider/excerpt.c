/* Writes nodes out as an ONNX model, so that the ONNX reader lowers them as it would a file's. The
 * weights are not copied: the model names them as external data. */
#include "provider/excerpt.h"

#include <stdio.h>
#include <string.h>

#include "base/cpu.h"
#include "formats/onnx/tensors.h"
#include "provider/encoder.h"

/* The fields of onnx.proto that are written. */
enum { MODEL_GRAPH = 7, MODEL_OPSET, OPSET_DOMAIN = 1, OPSET_VERSION };
enum { GRAPH_NODE = 1, GRAPH_INPUT = 11, GRAPH_OUTPUT };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_TYPE, NODE_ATTRIBUTE, NODE_DOMAIN = 7 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_TENSOR_VALUE = 5, ATTRIBUTE_GRAPH_VALUE, ATTRIBUTE_KIND = 20 };
enum { TENSOR_DIMS = 1, TENSOR_TYPE, TENSOR_NAME = 8, TENSOR_PLACE = 13, TENSOR_IS_EXTERNAL };
enum { ENTRY_KEY = 1, ENTRY_VALUE, VALUE_NAME = 1, VALUE_TYPE };
enum { TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE, SHAPE_DIMENSION = 1, DIMENSION_SIZE = 1 };

typedef struct writer {
  const OrtApi *api;
  region *scratch;
  encoder e;
  LIST(file_view) weights;
  value_list inputs;
  bool folds_defaults;
  int depth;
} writer;

static ulna_status write_subgraph(writer *w, const OrtGraph *graph);

/* ---- Tensors and values ---- */

static ulna_status write_tensor(writer *w, uint32_t field, const char *name,
                                const OrtValue *value) {
  ONNXTensorElementDataType code;
  const int64_t *dims;
  size_t rank;
  HOST(w->api, GetTensorElementTypeAndShapeDataReference, value, &code, &dims, &rank);
  TRY(onnx_element_type(code, &(ulna_type){0}));
  file_view data;
  TRY(host_tensor_data(w->api, value, &data));
  char location[sizeof "18446744073709551615"];
  (void)snprintf(location, sizeof location, "%zu", w->weights.count);
  size_t tensor_begun = encode_begin(&w->e, field);
  encode_text(&w->e, TENSOR_NAME, name);
  encode_number(&w->e, TENSOR_TYPE, code);
  for (size_t i = 0; i < rank; i++) encode_number(&w->e, TENSOR_DIMS, (uint64_t)dims[i]);
  encode_number(&w->e, TENSOR_IS_EXTERNAL, 1);
  size_t place_begun = encode_begin(&w->e, TENSOR_PLACE);
  encode_text(&w->e, ENTRY_KEY, "location");
  encode_text(&w->e, ENTRY_VALUE, location);
  encode_end(&w->e, place_begun);
  encode_end(&w->e, tensor_begun);
  return LIST_APPEND(w->scratch, &w->weights, data);
}

static ulna_status write_shape(writer *w, const OrtTensorTypeAndShapeInfo *info) {
  size_t rank;
  HOST(w->api, GetDimensionsCount, info, &rank);
  int64_t *dims = REGION_NEW(w->scratch, int64_t, rank);
  if (!dims) return out_of_memory();
  HOST(w->api, GetDimensions, info, dims, rank);
  size_t shape_begun = encode_begin(&w->e, TYPE_SHAPE);
  for (size_t i = 0; i < rank; i++) {
    size_t dimension_begun = encode_begin(&w->e, SHAPE_DIMENSION);
    encode_number(&w->e, DIMENSION_SIZE, (uint64_t)dims[i]);
    encode_end(&w->e, dimension_begun);
  }
  encode_end(&w->e, shape_begun);
  return NULL;
}

static ulna_status write_type(writer *w, const OrtTensorTypeAndShapeInfo *info) {
  ONNXTensorElementDataType code;
  HOST(w->api, GetTensorElementType, info, &code);
  size_t type_begun = encode_begin(&w->e, VALUE_TYPE);
  size_t tensor_begun = encode_begin(&w->e, TYPE_TENSOR);
  encode_number(&w->e, TYPE_ELEMENT, code);
  if (w->api->TensorTypeAndShape_HasShape(info)) TRY(write_shape(w, info));
  encode_end(&w->e, tensor_begun);
  encode_end(&w->e, type_begun);
  return NULL;
}

/* What is not a tensor is left with no type, which the reader refuses where it needs one. */
static ulna_status write_port(writer *w, uint32_t field, const OrtValueInfo *value) {
  const char *name;
  const OrtTypeInfo *type;
  const OrtTensorTypeAndShapeInfo *info = NULL;
  HOST(w->api, GetValueInfoName, value, &name);
  HOST(w->api, GetValueInfoTypeInfo, value, &type);
  if (type) HOST(w->api, CastTypeInfoToTensorInfo, type, &info);
  size_t begun = encode_begin(&w->e, field);
  encode_text(&w->e, VALUE_NAME, name);
  if (info) TRY(write_type(w, info));
  encode_end(&w->e, begun);
  return NULL;
}

static ulna_status write_ports(writer *w, uint32_t field, const value_list *values) {
  for (size_t i = 0; i < values->count; i++)
    if (values->items[i]) TRY(write_port(w, field, values->items[i]));
  return NULL;
}

/* ---- Attributes ---- */

typedef struct owned_value {
  const OrtApi *api;
  OrtValue *value;
} owned_value;

static void release_value(void *object) {
  const owned_value *owned = object;
  owned->api->ReleaseValue(owned->value);
}

static ulna_status write_tensor_attribute(writer *w, const OrtOpAttr *attribute) {
  owned_value *owned = REGION_NEW(w->scratch, owned_value, 1);
  if (!owned) return out_of_memory();
  owned->api = w->api;
  HOST(w->api, OpAttr_GetTensorAttributeAsOrtValue, attribute, &owned->value);
  if (!region_own(w->scratch, release_value, owned)) return out_of_memory();
  encode_number(&w->e, ATTRIBUTE_KIND, ATTRIBUTE_TENSOR);
  return write_tensor(w, ATTRIBUTE_TENSOR_VALUE, "", owned->value);
}

static ulna_status write_plain_attribute(writer *w, const OrtOpAttr *attribute,
                                         OrtOpAttrType type) {
  static const struct {
    attribute_kind kind;
    uint32_t field;
  } forms[] = {
      [ORT_OP_ATTR_INT] = {ATTRIBUTE_INT, 3},       [ORT_OP_ATTR_INTS] = {ATTRIBUTE_INTS, 8},
      [ORT_OP_ATTR_FLOAT] = {ATTRIBUTE_FLOAT, 2},   [ORT_OP_ATTR_FLOATS] = {ATTRIBUTE_FLOATS, 7},
      [ORT_OP_ATTR_STRING] = {ATTRIBUTE_STRING, 4}, [ORT_OP_ATTR_STRINGS] = {ATTRIBUTE_STRINGS, 9}};
  if (type >= COUNT_OF(forms) || !forms[type].kind)
    return unsupported("an attribute of type %d is not supported", type);
  size_t size = 0; /* which a call with no room tells, as it fails */
  w->api->ReleaseStatus(w->api->ReadOpAttr(attribute, type, NULL, 0, &size));
  char *data = region_array(w->scratch, size + 1, 1);
  if (!data) return out_of_memory();
  HOST(w->api, ReadOpAttr, attribute, type, data, size, &size);
  uint32_t field = forms[type].field;
  encode_number(&w->e, ATTRIBUTE_KIND, forms[type].kind);
  if (type == ORT_OP_ATTR_INT || type == ORT_OP_ATTR_INTS)
    for (size_t i = 0; i < size / sizeof(uint64_t); i++)
      encode_number(&w->e, field, ((uint64_t *)data)[i]);
  else if (type == ORT_OP_ATTR_STRINGS)
    for (const char *next = data; next < data + size; next += strlen(next) + 1)
      encode_text(&w->e, field, next);
  else encode_bytes(&w->e, field, data, size);
  return NULL;
}

static ulna_status write_attribute(writer *w, const OrtOpAttr *attribute) {
  const char *name;
  OrtOpAttrType type;
  HOST(w->api, OpAttr_GetName, attribute, &name);
  HOST(w->api, OpAttr_GetType, attribute, &type);
  if (type == ORT_OP_ATTR_GRAPH) return NULL; /* see write_subgraphs */
  size_t begun = encode_begin(&w->e, NODE_ATTRIBUTE);
  encode_text(&w->e, ATTRIBUTE_NAME, name);
  TRY(type == ORT_OP_ATTR_TENSOR ? write_tensor_attribute(w, attribute)
                                 : write_plain_attribute(w, attribute, type));
  encode_end(&w->e, begun);
  return NULL;
}

static ulna_status write_subgraphs(writer *w, const OrtNode *node) {
  size_t count;
  HOST(w->api, Node_GetNumSubgraphs, node, &count);
  const OrtGraph **graphs = REGION_NEW(w->scratch, const OrtGraph *, count);
  const char **names = REGION_NEW(w->scratch, const char *, count);
  if (!graphs || !names) return out_of_memory();
  HOST(w->api, Node_GetSubgraphs, node, graphs, count, names);
  for (size_t i = 0; i < count; i++) {
    size_t attribute_begun = encode_begin(&w->e, NODE_ATTRIBUTE);
    encode_text(&w->e, ATTRIBUTE_NAME, names[i]);
    encode_number(&w->e, ATTRIBUTE_KIND, ATTRIBUTE_GRAPH);
    size_t graph_begun = encode_begin(&w->e, ATTRIBUTE_GRAPH_VALUE);
    TRY(write_subgraph(w, graphs[i]));
    encode_end(&w->e, graph_begun);
    encode_end(&w->e, attribute_begun);
  }
  return NULL;
}

/* ---- Nodes and graphs ---- */

/* Adds the names to `defined`, unless that is NULL. */
static ulna_status write_names(writer *w, uint32_t field, const value_list *values,
                               name_table *defined) {
  for (size_t i = 0; i < values->count; i++) {
    const char *name = "";
    if (values->items[i]) HOST(w->api, GetValueInfoName, values->items[i], &name);
    encode_text(&w->e, field, name);
    if (defined) TRY(name_put(defined, name, name));
  }
  return NULL;
}

static ulna_status write_node(writer *w, const OrtNode *node, name_table *defined) {
  const char *name, *type, *domain;
  value_list inputs, outputs;
  LIST(const OrtOpAttr *) attributes;
  HOST(w->api, Node_GetName, node, &name);
  HOST(w->api, Node_GetOperatorType, node, &type);
  HOST(w->api, Node_GetDomain, node, &domain);
  HOST_LIST(w->api, w->scratch, Node, Inputs, node, &inputs);
  HOST_LIST(w->api, w->scratch, Node, Outputs, node, &outputs);
  HOST_LIST(w->api, w->scratch, Node, Attributes, node, &attributes);
  size_t begun = encode_begin(&w->e, GRAPH_NODE);
  encode_text(&w->e, NODE_NAME, name);
  encode_text(&w->e, NODE_TYPE, type);
  encode_text(&w->e, NODE_DOMAIN, domain);
  TRY(write_names(w, NODE_INPUT, &inputs, NULL));
  TRY(write_names(w, NODE_OUTPUT, &outputs, defined));
  for (size_t i = 0; i < attributes.count; i++) TRY(write_attribute(w, attributes.items[i]));
  TRY(write_subgraphs(w, node));
  encode_end(&w->e, begun);
  return NULL;
}

/* Declares each value that nothing has defined yet, as an initialiser or an input. A subgraph
 * leaves those from outside to the graph around it. */
static ulna_status write_sources(writer *w, const value_list *values, name_table *defined) {
  for (size_t i = 0; i < values->count; i++) {
    const OrtValueInfo *value = values->items[i];
    if (!value) continue;
    const char *name;
    bool is_constant, is_outer;
    HOST(w->api, GetValueInfoName, value, &name);
    HOST(w->api, ValueInfo_IsConstantInitializer, value, &is_constant);
    HOST(w->api, ValueInfo_IsFromOuterScope, value, &is_outer);
    if (name_find(defined, name) || (w->depth && (is_outer || !is_constant))) continue;
    TRY(name_put(defined, name, name));
    const OrtValue *constant = NULL;
    if (is_constant || w->folds_defaults)
      HOST(w->api, ValueInfo_GetInitializerValue, value, &constant);
    if (!constant) TRY(LIST_APPEND(w->scratch, &w->inputs, value));
    TRY(constant ? write_tensor(w, GRAPH_INITIALIZER, name, constant)
                 : write_port(w, GRAPH_INPUT, value));
  }
  return NULL;
}

static ulna_status write_graph(writer *w, const excerpt *part) {
  name_table defined = {w->scratch};
  for (size_t i = 0; i < part->nodes.count; i++) TRY(write_node(w, part->nodes.items[i], &defined));
  for (size_t i = 0; i < part->nodes.count; i++) {
    value_list read;
    TRY(host_values_read(w->api, w->scratch, part->nodes.items[i], &read));
    TRY(write_sources(w, &read, &defined));
  }
  TRY(write_sources(w, &part->outputs, &defined));
  return write_ports(w, GRAPH_OUTPUT, &part->outputs);
}

static ulna_status write_subgraph(writer *w, const OrtGraph *graph) {
  if (++w->depth > MAX_NESTING)
    return over_limit("graphs are nested more than %d deep", MAX_NESTING);
  excerpt whole = {graph};
  value_list inputs;
  HOST_LIST(w->api, w->scratch, Graph, Nodes, graph, &whole.nodes);
  HOST_LIST(w->api, w->scratch, Graph, Inputs, graph, &inputs);
  HOST_LIST(w->api, w->scratch, Graph, Outputs, graph, &whole.outputs);
  TRY(write_ports(w, GRAPH_INPUT, &inputs));
  TRY(write_graph(w, &whole));
  w->depth--;
  return NULL;
}

static ulna_status write_model(writer *w, const excerpt *part) {
  size_t count;
  HOST(w->api, Graph_GetNumOperatorSets, part->graph, &count);
  const char **domains = REGION_NEW(w->scratch, const char *, count);
  int64_t *versions = REGION_NEW(w->scratch, int64_t, count);
  if (!domains || !versions) return out_of_memory();
  HOST(w->api, Graph_GetOperatorSets, part->graph, domains, versions, count);
  for (size_t i = 0; i < count; i++) {
    size_t begun = encode_begin(&w->e, MODEL_OPSET);
    encode_text(&w->e, OPSET_DOMAIN, domains[i]);
    encode_number(&w->e, OPSET_VERSION, (uint64_t)versions[i]);
    encode_end(&w->e, begun);
  }
  size_t begun = encode_begin(&w->e, MODEL_GRAPH);
  TRY(write_graph(w, part));
  encode_end(&w->e, begun);
  return w->e.failed ? out_of_memory() : NULL;
}

static void destroy_network(void *net) { ulna_network_destroy(net); }

ulna_status excerpt_read(const OrtApi *api, const excerpt *part, ulna_runtime *runtime,
                         region *scratch, network **net, value_list *inputs) {
  writer w = {
      .api = api, .scratch = scratch, .e = {scratch}, .folds_defaults = part->folds_defaults};
  TRY(write_model(&w, part));
  *inputs = w.inputs;
  TRY(ulna_network_create(runtime, net));
  if (!region_own(scratch, destroy_network, *net)) return out_of_memory();
  model_source source = {
      .bytes = w.e.bytes, .size = w.e.size, .lent = w.weights.items, .lent_count = w.weights.count};
  module_allow_folding((*net)->module, source.size);
  uint64_t mode = float_mode_flush(); /* as when a file is read */
  ulna_status status = onnx_read(&source, (*net)->module);
  float_mode_restore(mode);
  return status;
}
