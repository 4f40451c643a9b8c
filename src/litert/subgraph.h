/* A subgraph that a program can invoke, with its inputs and outputs as LiteRT's tensors. */
#pragma once

#include "base/memory.h"
#include "formats/tflite/flatbuffer.h"
#include "litert/api.h"

typedef struct port {
  litert_tensor tensor; /* in LiteRT's layout, since programs read its fields */
  ulna_type type;
  void *memory; /* its own, or NULL */
  size_t capacity;
} port;

typedef struct port_list {
  port *items;
  int *indices; /* of their tensors in the file */
  int count;
} port_list;

typedef struct subgraph {
  ulna_context *context;
  size_t signature; /* the model's */
  port_list inputs, outputs;
  bool has_variables, is_allocated;
} subgraph;

/* `table` is the file's subgraph, which a model has been read from. The region frees everything. */
ULNA_MUST_CHECK ulna_status subgraph_create(const ulna_model *model, size_t signature,
                                            ulna_context *context, flat_table table, region *r,
                                            subgraph **created);

/* The first port that is this tensor of the file, or NULL. */
port *port_find(const port_list *ports, int index);

/* If `strict`, only the dimensions that the converter left open may change. */
ULNA_MUST_CHECK ulna_status subgraph_resize(subgraph *g, port *input, const int *dims, int rank,
                                            bool strict);
ULNA_MUST_CHECK ulna_status subgraph_allocate(subgraph *g);
ULNA_MUST_CHECK ulna_status subgraph_invoke(subgraph *g);
void subgraph_reset(const subgraph *g);
