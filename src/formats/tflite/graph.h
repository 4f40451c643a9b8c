/* A TFLite graph on its way into a network. A file and the LiteRT delegate both hand it their
 * tensors, in order, and then their operators. */
#pragma once

#include "formats/tflite/flatbuffer.h"
#include "formats/tflite/node.h"

/* Small enough to cost nothing, and enough for the arithmetic on shapes and axes. */
enum { TFLITE_FOLD_LIMIT = 256 };

typedef struct graph_tensor {
  ulna_id id;
  operand_note note;
  bool is_input, is_made;
  bool is_state;     /* kept in the module's variable that the note names */
  bool is_lent;      /* an input in which the caller keeps whatever state a node leaves there */
  bool is_rewritten; /* a node left state in it, and `id` is now that value */
} graph_tensor;

typedef struct tflite_graph {
  network *net;
  region *scratch;
  flat_buffer *budget; /* is charged for work that the stored bytes do not bound */
  graph_tensor *tensors;
  size_t tensor_count;
  ulna_id first_id; /* the tensors were added in order from here */
} tflite_graph;

/* ---- Tensors ---- */

/* The values of a sparse constant are stored in the order of a walk through nested levels: one for
 * each axis, counted in blocks, and then one for each axis of a block. */
typedef struct sparse_layout {
  option_list order, block_axes;
  size_t level_count; /* may be more than there is room for */
  struct sparse_level {
    bool is_listed; /* or it has every index */
    int32_t size;
    option_list segments, indices;
  } levels[2 * ULNA_MAX_RANK];
} sparse_layout;

/* A tensor as its source keeps it. */
typedef struct stored_tensor {
  int type;                    /* by the schema's numbers */
  option_list dims, signature; /* the second is negative where a dimension is open */
  option_list bytes;           /* empty unless it is a constant */
  const sparse_layout *sparsity;
  option_list scales, zero_points; /* one zero point may serve all scales */
  int axis, block;
} stored_tensor;

enum { TFLITE_RESOURCE = 13, TFLITE_INT2 = 19 };

/* storage.c: fills in all of `t` but its name. Dense data stays where it is. */
ULNA_MUST_CHECK ulna_status tflite_decode(const tflite_graph *g, const stored_tensor *stored,
                                          tensor *t, operand_note *note);

/* sparse.c: gives `t` the dense form of the stored values. */
ULNA_MUST_CHECK ulna_status tflite_densify(const tflite_graph *g, const stored_tensor *stored,
                                           tensor *t);

/* graph.c, from here on. */

/* Makes room for the entries, whose flags the source sets. */
ULNA_MUST_CHECK ulna_status tflite_start_graph(tflite_graph *g, size_t tensor_count);
/* Adds the next tensor to the network. Only a constant keeps its dimensions. */
ULNA_MUST_CHECK ulna_status tflite_add_tensor(tflite_graph *g, graph_tensor *entry, tensor t);
ULNA_MUST_CHECK ulna_status tflite_find_tensor(const tflite_graph *g, int64_t index,
                                               graph_tensor **found);
/* The tensor that holds the present value of `t`. */
ulna_id tflite_value_of(emitter *e, const graph_tensor *t);

/* ---- Operators ---- */

/* Indices of tensors, with -1 for one that is left out. */
typedef struct tflite_operands {
  option_list inputs, outputs, intermediates;
} tflite_operands;

/* Lowers a node that has everything but its operands. */
ULNA_MUST_CHECK ulna_status tflite_add_node(tflite_graph *g, tflite_node *n,
                                            const tflite_operands *operands);
