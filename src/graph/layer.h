/* A layer: its kind, operands and parameters, all derived from the table in table.def. */
#pragma once

#include <math.h>

#include "graph/tensor.h"
#include "ulna/network.h"

#define MAX_SPATIAL_RANK 3

typedef enum window_padding {
  PADDING_EXPLICIT,   /* "explicit": `pad_before` and `pad_after` */
  PADDING_SAME,       /* "same": the output is the input over the stride, any odd cell after */
  PADDING_SAME_LOWER, /* "same_lower": any odd cell before */
} window_padding;

/* The WINDOW group of parameters: how a window slides along each spatial axis, outermost first. */
typedef struct window {
  int32_t strides[MAX_SPATIAL_RANK], dilations[MAX_SPATIAL_RANK];
  int32_t pad_before[MAX_SPATIAL_RANK], pad_after[MAX_SPATIAL_RANK];
  window_padding padding;
} window;

/* The OUTPUT_RANGE group, `min` and `max`: a fused clamp, in real values. */
typedef struct output_range {
  float min, max;
} output_range;

#define WHOLE_RANGE ((output_range){-INFINITY, INFINITY})

static inline bool is_whole_range(output_range range) {
  return range.min == -INFINITY && range.max == INFINITY;
}

/* A TEXT parameter. The network owns the bytes, which a NUL follows. */
typedef struct text {
  const char *bytes;
  size_t size;
} text;

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define VALUE(constant, name) constant,
#define ENUM(name, values) typedef enum name { values } name;
#define INT(name, initial) int32_t name;
#define FLAG(name) bool name;
#define FLOAT(name, initial) float name;
#define INTS(name, length, initial) int32_t name[length];
#define CHOICE(name, type) type name;
#define TEXT(name) text name;
#define BODY(name) int32_t name; /* an index into the module's networks */
#define WINDOW window window;
#define OUTPUT_RANGE output_range range;
#define LAYER(kind, prefix, name, traits, inputs, outputs, params) \
  typedef struct prefix##_params { params char never_empty; } prefix##_params;
#include "graph/table.def"
#undef VALUE
#undef ENUM
#undef INT
#undef FLAG
#undef FLOAT
#undef INTS
#undef CHOICE
#undef TEXT
#undef BODY
#undef WINDOW
#undef OUTPUT_RANGE
#undef LAYER

#define ENUM(...)
#define LAYER(kind, ...) LAYER_##kind,
typedef enum layer_kind {
#include "graph/table.def"
  LAYER_KIND_COUNT
} layer_kind;
#undef LAYER

#define LAYER(kind, prefix, ...) prefix##_params prefix;
typedef union layer_params {
#include "graph/table.def"
} layer_params;
#undef LAYER
#undef ENUM
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

typedef struct layer {
  layer_kind kind;
  const char *name;
  ulna_id *inputs, *outputs; /* ULNA_NONE where an optional one is left out */
  int input_count, output_count;
  layer_params params;
  const char *backend, *fallback; /* set by backend assignment */
} layer;

/* A layer with the tensors that its ids refer to: a network's own, or a plan's. */
typedef struct layer_call {
  const layer *layer;
  const layer_params *params;
  const ulna_network *network;
  tensor *tensors;
  size_t scratch_size; /* set by `shape`, if `reference` needs working memory */
  void *scratch;       /* that memory, uninitialised and aligned */
  /* If not 0, the data of CachedAttention's caches are tables of pages with so many rows each. */
  size_t page_rows;
} layer_call;

/* NULL for an optional operand that is left out. */
static inline const tensor *input_of(const layer_call *call, int index) {
  const layer *l = call->layer;
  return index < l->input_count && l->inputs[index] != ULNA_NONE ? &call->tensors[l->inputs[index]]
                                                                 : NULL;
}

static inline tensor *output_of(const layer_call *call, int index) {
  const layer *l = call->layer;
  return index < l->output_count && l->outputs[index] != ULNA_NONE
             ? &call->tensors[l->outputs[index]]
             : NULL;
}

/* The three functions of every layer. Callers put the layer's name in front of their errors.
 *
 * prefix_check runs once, when the layer is added. It checks types and parameters. It gives a type
 * and quantisation to each output that has none, and checks those that have.
 *
 * prefix_shape checks the input shapes and sets the output shapes. It runs when the layer is added
 * and again for every plan, so it is quick and allocates nothing. The inputs' ranks are known. In a
 * plan so are their dimensions and the data of SIZING inputs; before that a dimension may be
 * ULNA_OPEN and data may be NULL, and it says what it can. Outputs start with an open rank.
 *
 * prefix_reference computes the outputs, plainly, for every case that the other two accept. It
 * allocates nothing and fails only on bad data. It is not called if all outputs are empty. */
typedef ulna_status layer_function(layer_call *call);
struct mover; /* see layers/movement.h */
typedef ulna_status move_function(const layer_call *call, struct mover *m);

/* Traits. Some give the layer a shared function in place of its own. */
enum {
  ELEMENTWISE = 1, /* an output element depends on the matching input elements alone */
  MOVES = 2,       /* the outputs hold copies of the first input's elements, or of all for Concat */
  VIEW = 4,        /* the output has the first input's bytes, and it needs no reference */
  SPATIAL = 8,     /* the first input and the outputs are channels-last */
  READS_SHAPE_ONLY = 16, /* it needs no data of its input */
  BY_RUNTIME = 32,       /* no backend runs it, it is never folded, and it has no reference */
  HAS_EFFECT = 64,       /* it counts even if nothing uses its outputs */
  STRIDED = 128,         /* prefix_moves gives it as strided copies, which are its reference too */
  PLAIN_MOVE = 256,  /* it takes data with at most one scale, then integers, and needs no check */
  KEEPS_SHAPE = 512, /* the output has the input's shape, and it needs no shape function */
  /* Its shapes change with every run, so it is a phase of its own, which a backend runs directly.
   */
  UNPLANNED = 1024,
};

typedef struct param_def {
  const char *name;
  ulna_param_kind kind;
  size_t offset; /* in layer_params */
  int length;    /* of INTS */
  double initial;
  const char *const *choices;
} param_def;

typedef struct layer_def {
  ulna_layer_type type;
  unsigned traits;
  const param_def *params;
  size_t param_count;
  layer_function *check, *shape, *reference;
  move_function *moves;
} layer_def;

const layer_def *layer_def_of(layer_kind kind);
static inline bool layer_has(const layer *l, unsigned traits) {
  return (layer_def_of(l->kind)->traits & traits) != 0;
}
/* True for a Conv, TransposedConv or MatMul. `l` may be NULL. */
static inline bool is_product(const layer *l) {
  return l &&
         (l->kind == LAYER_CONV || l->kind == LAYER_TRANSPOSED_CONV || l->kind == LAYER_MAT_MUL);
}
/* The ULNA_OPERAND_* flags of input `index`. */
unsigned layer_input_flags(const layer *l, int index);

#define MAX_BODIES 2
/* Gives the indices of the networks that a layer holds, and returns how many. */
int layer_bodies(const layer *l, int32_t bodies[MAX_BODIES]);

/* Parameters with every default filled in. Always start from these. */
layer_params layer_defaults(layer_kind kind);

/* Runs `shape` if the inputs' ranks are known, and checks the results against the limits. */
ULNA_MUST_CHECK ulna_status layer_infer_shapes(layer_call *call);
/* True if no output has an element, so that there is nothing to compute. */
bool layer_outputs_are_empty(const layer_call *call);
/* True if the layer has a reference, and all the shapes and data that it needs are known. */
bool layer_can_run_now(const layer_call *call);
/* Runs `reference` unless all outputs are empty. */
ULNA_MUST_CHECK ulna_status layer_run_reference(layer_call *call);
/* Puts the layer's type and name in front of an error. */
ULNA_MUST_CHECK ulna_status layer_blame(const layer *l, ulna_status status);
