/* The messages of onnx.proto, parsed into a region. Tensors stay as bytes in the file. */
#pragma once

#include "formats/names.h"
#include "formats/protobuf.h"
#include "graph/shape.h"

/* AttributeProto.AttributeType. */
typedef enum attribute_kind {
  ATTRIBUTE_FLOAT = 1,
  ATTRIBUTE_INT,
  ATTRIBUTE_STRING,
  ATTRIBUTE_TENSOR,
  ATTRIBUTE_GRAPH,
  ATTRIBUTE_FLOATS,
  ATTRIBUTE_INTS,
  ATTRIBUTE_STRINGS,
  ATTRIBUTE_SPARSE_TENSOR = 11,
} attribute_kind;

/* Names, or other texts. An optional input or output that is left out has the name "". */
typedef struct text_list {
  const char **items;
  int count;
} text_list;

typedef struct onnx_attribute {
  const char *name;
  const char *reference; /* in a function, the caller's attribute that it stands for; or NULL */
  attribute_kind kind;
  int count; /* of a list's entries; a single value is a list of one */
  union {
    int64_t *ints;
    float *floats;
    const char **texts;
  };
  proto_span tensor;
  struct graph_message *graph;
} onnx_attribute;

typedef struct attribute_list {
  onnx_attribute *items;
  int count;
} attribute_list;

typedef struct node_message {
  const char *name;
  const char *type; /* outside the default domain, as "domain.Type" or "domain.Type:overload" */
  text_list inputs, outputs;
  attribute_list attributes;
  proto_span bytes;
} node_message;

/* A ValueInfoProto. */
typedef struct port_message {
  const char *name;
  const char *container; /* "sequence", "map" and so on; NULL for a tensor */
  int64_t element_type;  /* a TensorProto.DataType, or 0 */
  ulna_shape shape;
  dimension_names dimensions;
} port_message;

/* Fields of a GraphProto. */
enum { GRAPH_INITIALIZER = 5, GRAPH_SPARSE_INITIALIZER = 15 };

typedef struct graph_message {
  LIST(node_message) nodes;       /* in an order in which they can run */
  LIST(const char *) outer_names; /* that it or its subgraphs use, and it does not define */
  LIST(port_message) inputs, outputs;
  proto_span bytes; /* for its initialisers */
} graph_message;

typedef struct function_message {
  graph_message body;
  attribute_list defaults;
  int opset;
} function_message;

typedef struct model_message {
  graph_message *graph;
  uint64_t ir_version;
  int opset;            /* of the default domain; 0 if it is not imported */
  name_table functions; /* by the `type` of the nodes that call them */
} model_message;

ULNA_MUST_CHECK ulna_status parse_model(region *r, proto_span bytes, model_message *model);

/* The error for a reader that met damage in the named message, or NULL. */
ULNA_MUST_CHECK ulna_status proto_status(const proto_reader *reader, const char *message);
ULNA_MUST_CHECK ulna_status parse_text(region *r, proto_span bytes, const char **copy);

/* Moves each node after those that it depends on, and lists the graph's outer names. Its subgraphs
 * must have been through this. Nodes that are in order stay as they are, and a cycle is an error.
 */
ULNA_MUST_CHECK ulna_status order_graph(region *r, graph_message *graph);
