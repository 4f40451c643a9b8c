/* One TFLite operator as the mapping sees it, wherever it came from, and what lowerings share.
 *
 * A lowering emits layers that end in the node's own output tensors, which already have their type
 * and quantisation. Errors stick in the emitter. */
#pragma once

#include <inttypes.h>

#include "formats/tflite/flexbuffer.h"
#include "formats/tflite/options.h"
#include "layers/emit.h"

enum { TFLITE_CUSTOM = 32 };

typedef struct tflite_node tflite_node;

typedef struct tflite_operator {
  const char *name;
  int code;     /* or TFLITE_CUSTOM for an operator that goes by its name */
  int required; /* this many leading inputs must be present */
  void (*lower)(tflite_node *n);
  int variant; /* for a lowering that serves several operators */
  options_kind options;
} tflite_operator;

/* What the source knows of an operand beyond its tensor. */
typedef struct operand_note {
  /* The shape when the model was converted. Inputs may be resized, so use no more than its rank and
   * what the weights fix, such as a number of channels. */
  ulna_shape shape;
  ulna_shape open_shape; /* the same, with the dimensions that the converter left open */
  /* The module's variable that holds this state or that this handle names, or -1. */
  int32_t variable;
  ulna_id next_state; /* what the node left in a state that no variable holds */
  /* Its one scale is 0 or subnormal, which no tensor can carry: its real values are all 0. */
  bool scale_vanishes;
  int32_t zero_point; /* that goes with such a scale */
} operand_note;

/* The subgraphs and named variables around a node. Failures stick in the node's emitter. */
typedef struct tflite_scope {
  /* A subgraph as a network of the module, which takes the node's inputs from `first_input` on. */
  int32_t (*body)(tflite_node *n, int32_t subgraph, int first_input);
  /* Lowers a subgraph in the node's place. */
  void (*expand)(tflite_node *n, int32_t subgraph);
  /* The module's variable that the node's options name. It has no type until it is first used. */
  int32_t (*variable)(tflite_node *n);
  void *user;
} tflite_scope;

struct tflite_node {
  emitter *e;
  const tflite_operator *def;
  const tflite_scope *scope;
  /* An input that holds state has been read, and stands for the value before this node. */
  ulna_id *inputs, *outputs, *intermediates;
  int input_count, output_count, intermediate_count;
  operand_note *input_notes, *output_notes; /* a lowering marks the outputs that are handles */
  tflite_options options;
  const char *custom_name;
  option_list custom_options;
};

/* Each file's operators, up to a row with no name. */
extern const tflite_operator tflite_products[], tflite_elementwise[], tflite_reductions[],
    tflite_movement[], tflite_slices[], tflite_indexing[], tflite_control[], tflite_vision[],
    tflite_signal[], tflite_recurrent[], tflite_embeddings[], tflite_mediapipe[],
    tflite_stablehlo[], tflite_stablehlo_indexing[], tflite_tensorflow[];

void tflite_lower_composite(tflite_node *n);

/* NULL if there is no such operator. A row with no `lower` names one that Ulna cannot run. */
const tflite_operator *tflite_find_operator(int code, const char *custom_name);
/* Stands for any operator that the user registered. */
extern const tflite_operator tflite_user_operator;
ULNA_MUST_CHECK ulna_status tflite_lower(tflite_node *n);

/* ---- Operands ---- */

/* Leave a lowering with an error. */
#define NODE_FAIL_UNLESS(n, condition, status)                                                     \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      emit_fail((n)->e, status);                                                                   \
      return;                                                                                      \
    }                                                                                              \
  } while (0)
#define NODE_REQUIRE(n, condition, ...) NODE_FAIL_UNLESS(n, condition, bad_model(__VA_ARGS__))
#define NODE_SUPPORTS(n, condition, ...) NODE_FAIL_UNLESS(n, condition, unsupported(__VA_ARGS__))

/* ULNA_NONE for one that is left out. */
static inline ulna_id input_id(const tflite_node *n, int index) {
  return index < n->input_count ? n->inputs[index] : ULNA_NONE;
}
static inline ulna_id output_id(const tflite_node *n, int index) {
  return index < n->output_count ? n->outputs[index] : ULNA_NONE;
}
static inline tensor input_tensor(const tflite_node *n, int index) {
  return emitted(n->e, input_id(n, index));
}
static inline tensor output_tensor(const tflite_node *n, int index) {
  return emitted(n->e, output_id(n, index));
}

/* An input's rank, and one of its dimensions: inferred if possible, and else as declared. The same
 * caution holds as for operand_note. A dimension that the input lacks is 0. */
int tflite_rank(const tflite_node *n, int index);
int64_t tflite_dim(const tflite_node *n, int index, int axis);
/* The value of an input that must be a constant with one integer. */
int32_t tflite_constant_int(tflite_node *n, int index);
/* Stores the next value of the state that came in as input `index`. */
void tflite_write_state(tflite_node *n, int index, ulna_id value);

/* ---- Options ---- */

/* A list as a constant of rank 1. */
ulna_id tflite_list_constant(tflite_node *n, option_list list);
/* An entry of a custom operator's FlexBuffers map. */
flex_value tflite_custom_option(const tflite_node *n, const char *key);
/* The window that the options give for the last `rank` of depth, height and width. */
window tflite_window(tflite_node *n, int rank);
/* False if the activation is no clamp. */
bool tflite_activation_range(int32_t activation, output_range *range);
/* Emits a layer that has an output range, which is part of `params`, into the node's output, with
 * the fused activation that the options name. */
void tflite_emit_activated(tflite_node *n, layer_kind kind, layer_params *params,
                           output_range *range, const ulna_id *inputs, int input_count);
/* The fused activation as a layer of its own. */
ulna_id tflite_activate(tflite_node *n, ulna_id x, ulna_id out);

/* ---- Quantisation ---- */

/* LiteRT's movement operators copy bytes, whatever the scales. This gives `x`'s bytes with the
 * quantisation of `like`, or `x` itself if that is no change. */
ulna_id tflite_relabel(tflite_node *n, ulna_id x, ulna_id like);
/* The stored integers, without their quantisation. */
ulna_id tflite_stored(tflite_node *n, ulna_id x);
/* The weights of a layer whose input is `input`. Old converters wrote int8 weights for float
 * inputs as uint8, and this undoes that. */
ulna_id tflite_weights(tflite_node *n, ulna_id weights, ulna_id input);
/* The scales that go with these weights in BlockMatMul, or ULNA_NONE if it cannot take them. */
ulna_id tflite_block_scales(tflite_node *n, ulna_id weights);
/* How the options have a float input meet these weights. */
input_rounding tflite_rounding(const tflite_node *n, ulna_id weights, ulna_id input);

/* ---- Lowerings that several files use ---- */

/* The layer that `variant` names, with the node's operands in their order and default parameters.
 */
void tflite_lower_directly(tflite_node *n);
/* Emits a layer that moves the elements of inputs[0], which it relabels, into the node's output. */
void tflite_emit_move(tflite_node *n, layer_kind kind, const layer_params *params,
                      const ulna_id *inputs, int input_count);
