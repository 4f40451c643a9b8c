/* Reading a graph's nodes into a network, with the names that they see. */
#pragma once

#include "formats/onnx/node.h"
#include "formats/onnx/tensors.h"

/* Constant arithmetic up to this many bytes, such as on shapes, is done while reading. */
enum { ONNX_FOLD_LIMIT = 4096 };
enum { ONNX_NEWEST_OPSET = 29 };

typedef struct onnx_importer {
  region scratch;
  model_message model;
  tensor_reader tensors;
  name_table operators;
  size_t work; /* operands met so far, which functions can multiply */
} onnx_importer;

/* Fills in `operators`. One error names all that are missing, so that the user learns of them at
 * once. */
ULNA_MUST_CHECK ulna_status onnx_find_operators(onnx_importer *importer);

/* One reading of a graph or function. It sees no outer name but those that were defined in it. */
typedef struct onnx_scope {
  onnx_importer *importer;
  emitter *e;
  name_table values;
  int opset, depth;
  const onnx_node *caller; /* within a function: whose attributes are referred to */
  const function_message *function;
  const graph_message *graph; /* whose nodes are being read */
} onnx_scope;

/* An empty scope for a graph within a node, whose layers go to `e`. */
onnx_scope scope_within(const onnx_node *n, emitter *e);

/* Errors stick in the scope's emitter. */
void scope_define(onnx_scope *s, const char *name, onnx_value value);
/* Defines a name for a tensor that has exactly its ONNX type. */
void scope_define_tensor(onnx_scope *s, const char *name, ulna_id id);
/* Fails, and gives NULL, if nothing has this name. */
onnx_value *scope_find(onnx_scope *s, const char *name);

void scope_read_initializers(onnx_scope *s, const graph_message *graph);
void scope_read_nodes(onnx_scope *s, const graph_message *graph);

/* Sets a node's output to what a graph read in place gave. */
void scope_forward(onnx_scope *inner, const char *name, onnx_node *n, int index);

/* metadata.c: for a model that has been parsed. */
ULNA_MUST_CHECK ulna_status onnx_read_metadata(proto_span model, const graph_message *graph,
                                               module *m);
/* For a scope that has the main graph's initialisers, and nothing else yet. */
ULNA_MUST_CHECK ulna_status onnx_note_overridable(onnx_scope *s, const graph_message *graph);
