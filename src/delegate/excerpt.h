/* Operators of a LiteRT subgraph, kept for after LiteRT stops telling of them, and their way into a
 * network through the TFLite mapping. */
#pragma once

#include "delegate/litert.h"
#include "formats/tflite/graph.h"

typedef struct excerpt_operator {
  int node; /* LiteRT's index */
  int code, version;
  const char *custom_name;
  const tflite_operator *def; /* NULL if unknown */
  const void *params;         /* LiteRT's struct of options */
  option_list custom_options;
  tflite_operands operands; /* as positions in the excerpt's tensors */
} excerpt_operator;

typedef struct excerpt_tensor {
  int index;      /* LiteRT's */
  bool is_made;   /* by one of the operators */
  bool is_wanted; /* outside the excerpt */
} excerpt_tensor;

typedef struct excerpt {
  LIST(excerpt_operator) operators; /* in an order that they can run in */
  LIST(excerpt_tensor) tensors;
} excerpt;

typedef LIST(int) index_list;

/* A network in the making. */
typedef struct translation {
  const litert_context *context;
  const excerpt *excerpt;
  region scratch;
  flat_buffer budget;
  tflite_graph graph;
} translation;

static inline option_list litert_list(const litert_ints *ints) {
  return (option_list){ints ? ints->items : NULL, ints ? (size_t)ints->count : 0, ULNA_INT32};
}

static inline bool litert_is_constant(const litert_tensor *t) {
  return t->allocation == LITERT_CONSTANT && (t->data || !t->bytes);
}

/* For messages. */
static inline const char *operator_name(const excerpt_operator *op) {
  if (op->code == TFLITE_CUSTOM) return op->custom_name;
  return op->def ? op->def->name : "an unknown builtin";
}

/* Starts an empty network. End the translation even if this fails. */
ULNA_MUST_CHECK ulna_status translation_start(translation *t, const litert_context *context,
                                              const excerpt *from, ulna_runtime *runtime);
void translation_end(translation *t);

/* Gives the excerpt's tensor `position` as LiteRT now has it, and fills in its entry in the graph.
 * One that is neither made nor constant is an input. */
ULNA_MUST_CHECK ulna_status translate_tensor(translation *t, size_t position, tensor *described);
ULNA_MUST_CHECK ulna_status translate_operator(translation *t, const excerpt_operator *op,
                                               size_t fold_limit);

/* The LiteRT tensor behind each input and output of a network. The outputs after the results are
 * the next values of state that nodes keep in their inputs. */
typedef struct port_map {
  index_list inputs, outputs;
  size_t result_count;
} port_map;

ULNA_MUST_CHECK ulna_status translate_all(translation *t, region *r, port_map *ports);

/* params.c: reads the options for `op->def`. `rank` is that of the first input. */
ULNA_MUST_CHECK ulna_status params_read(const excerpt_operator *op, int rank,
                                        tflite_options *options);
