/* Build, edit and inspect a network, and turn it into a model.
 *
 * Layers and their parameters go by the names in docs/layers.md. */
#ifndef ULNA_NETWORK_H
#define ULNA_NETWORK_H

#include <stdio.h>

#include "ulna/ulna.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ulna_network ulna_network;

/* A tensor of one network. */
typedef int32_t ulna_id;
/* In place of an optional input that is left out. */
#define ULNA_NONE (-1)

/* ---- Parameters ---- */

typedef enum ulna_param_kind {
  ULNA_PARAM_INT,
  ULNA_PARAM_BOOL,
  ULNA_PARAM_INTS,
  ULNA_PARAM_FLOAT,
  ULNA_PARAM_CHOICE,
  ULNA_PARAM_TEXT,
  ULNA_PARAM_BODY,
} ulna_param_kind;

typedef struct ulna_param {
  const char *name;
  ulna_param_kind kind;
  int64_t ints[ULNA_MAX_RANK]; /* INT and BOOL use the first */
  size_t count;                /* of `ints` for INTS, of bytes for TEXT */
  float real;
  const char *text; /* CHOICE and TEXT */
  const ulna_network *body;
} ulna_param;

/* Initialisers, as in `ulna_param params[] = {ULNA_INTS("strides", 2, 2)};`. */
/* clang-format off */
#define ULNA_INT(key, value) {.name = (key), .kind = ULNA_PARAM_INT, .ints = {(value)}}
#define ULNA_FLAG(key, value) {.name = (key), .kind = ULNA_PARAM_BOOL, .ints = {(value)}}
#define ULNA_FLOAT(key, value) {.name = (key), .kind = ULNA_PARAM_FLOAT, .real = (value)}
#define ULNA_CHOICE(key, value) {.name = (key), .kind = ULNA_PARAM_CHOICE, .text = (value)}
#define ULNA_BODY(key, value) {.name = (key), .kind = ULNA_PARAM_BODY, .body = (value)}
#define ULNA_INTS(key, ...) {.name = (key), .kind = ULNA_PARAM_INTS, .ints = {__VA_ARGS__}, \
                             .count = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)}
/* clang-format on */

/* ---- Building ---- */

/* `runtime` may be NULL. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_create(ulna_runtime *runtime,
                                                         ulna_network **network);
/* Reads a model without optimising it. The network holds its own copy of a file. It refers to bytes
 * in place, so they must stay as they are until it is destroyed. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_load(ulna_runtime *runtime, const char *path,
                                                       ulna_network **network);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_load_memory(ulna_runtime *runtime,
                                                              const void *bytes, size_t size,
                                                              ulna_network **network);
ULNA_API void ulna_network_destroy(ulna_network *network);

/* Makes a branch or loop body for a layer of `network`, which owns it. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_add_body(ulna_network *network,
                                                           ulna_network **body);

/* These copy all that they are given. An input's ULNA_OPEN dimensions may be resized. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_add_input(ulna_network *network,
                                                            const ulna_tensor *tensor, ulna_id *id);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_add_constant(ulna_network *network,
                                                               const ulna_tensor *tensor,
                                                               ulna_id *id);
/* Declares state for ReadVariable and WriteVariable. It starts as `tensor->data`, or as zeros. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_add_variable(ulna_network *network,
                                                               const ulna_tensor *tensor,
                                                               int *variable);

typedef struct ulna_layer_spec {
  const char *type; /* such as "Conv" */
  const char *name; /* may be NULL */
  const ulna_id *inputs;
  size_t input_count;
  const ulna_param *params; /* those left out take their defaults */
  size_t param_count;
  /* The name, type and quantisation of each output, or NULL to let the layer decide. */
  const ulna_tensor *outputs;
  size_t output_count; /* 0 means the fewest that the layer has */
} ulna_layer_spec;

/* Checks and appends a layer. On an error the network is unchanged. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_add_layer(ulna_network *network,
                                                            const ulna_layer_spec *layer,
                                                            ulna_id *outputs);

/* Replace the list of inputs or outputs with any tensors. An inner tensor that becomes an input is
 * cut from the layer that made it, and what no output needs is left out of the model. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_set_inputs(ulna_network *network,
                                                             const ulna_id *ids, size_t count);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_set_outputs(ulna_network *network,
                                                              const ulna_id *ids, size_t count);

/* Says how pixels become an input, for its port in models and saved files. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_set_scaling(ulna_network *network, ulna_id input,
                                                              const ulna_pixel_scaling *scaling);

/* Optimises a copy of the network. The model does not depend on the network afterwards. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_model_create(const ulna_network *network,
                                                       const ulna_options *options,
                                                       ulna_model **model);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_model_create_versioned(int version,
                                                                 const ulna_network *network,
                                                                 const ulna_options *options,
                                                                 ulna_model **model);
#define ulna_model_create(...) ulna_model_create_versioned(ULNA_OPTIONS_VERSION, __VA_ARGS__)

/* ---- Saving: .ulna files, which every load call reads ---- */

/* Zeroed fields take their defaults. */
typedef struct ulna_save_options {
  /* The file also holds the network optimised and packed for these options, this CPU and this
   * build. A load that matches them skips that work, and any other does it as usual. */
  ulna_options model;
  bool portable_only; /* leave that part out */
} ulna_save_options;

/* Saves all that the network's outputs need. `options` may be NULL. The file is replaced in one
 * step: after any failure it is as it was, and models that were loaded from it keep working. A file
 * that the network was read from is refused, unless it is a .ulna file. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_save(const ulna_network *network,
                                                       const ulna_save_options *options,
                                                       const char *path);

/* Takes the next bytes. An error ends the writing. */
typedef ulna_status ulna_writer(void *user, const void *bytes, size_t size);
/* Like ulna_network_save, but hands the file's bytes to `write`, in order. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_write(const ulna_network *network,
                                                        const ulna_save_options *options,
                                                        ulna_writer *write, void *user);

ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_save_versioned(int version,
                                                                 const ulna_network *network,
                                                                 const ulna_save_options *options,
                                                                 const char *path);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_write_versioned(int version,
                                                                  const ulna_network *network,
                                                                  const ulna_save_options *options,
                                                                  ulna_writer *write, void *user);
#define ulna_network_save(...) ulna_network_save_versioned(ULNA_OPTIONS_VERSION, __VA_ARGS__)
#define ulna_network_write(...) ulna_network_write_versioned(ULNA_OPTIONS_VERSION, __VA_ARGS__)

/* True if the model came from a .ulna file whose optimised part fitted. */
ULNA_API bool ulna_model_is_precompiled(const ulna_model *model);

/* ---- Quantising ---- */

typedef enum ulna_quantize_mode {
  ULNA_STATIC_INT8,   /* int8 weights, and int8 activations with ranges from the samples */
  ULNA_DYNAMIC_INT8,  /* int8 weights; each run rounds the activations by their own range */
  ULNA_4_BIT_WEIGHTS, /* the same, with 4-bit weights for matrices and tables */
} ulna_quantize_mode;

/* Zeroed fields take their defaults. */
typedef struct ulna_quantize_options {
  ulna_runtime *runtime; /* for the work; default: the network's, or else a private one */
  ulna_quantize_mode mode;
  double max_error;   /* the relative RMS error that any output may have; default 0.1 */
  bool integer_ports; /* float inputs and outputs become int8 too */
  /* Told how far each stage has come. An error ends the work. */
  ulna_status (*progress)(void *user, const char *stage, size_t done, size_t total);
  void *progress_user;
} ulna_quantize_options;

typedef struct ulna_quantize_report {
  /* On the samples that were held aside: the result's, and that with every layer quantised. */
  double error, first_error;
  size_t held_aside;
  size_t quantized_layers, float_layers; /* of those that could be quantised */
  double float_ms, quantized_ms;         /* for one run here */
  size_t float_bytes, quantized_bytes;   /* of the weights */
} ulna_quantize_report;

/* Makes a quantised copy, which depends on the network's runtime alone. `samples` has a tensor for
 * each input, one sample after the other. `options` and `report` may be NULL. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_quantize_versioned(
    int version, const ulna_network *network, const ulna_tensor *samples, size_t sample_count,
    const ulna_quantize_options *options, ulna_network **quantized, ulna_quantize_report *report);
#define ulna_network_quantize(...)                                                                 \
  ulna_network_quantize_versioned(ULNA_OPTIONS_VERSION, __VA_ARGS__)

/* ---- Inspecting ---- */

/* A model's network after optimising, to inspect. Its constants may have no data. */
ULNA_API const ulna_network *ulna_model_network(const ulna_model *model, size_t signature);

/* NULL past the last. A TFLite file's tensors keep their indices. Valid until the next edit. */
ULNA_API const ulna_tensor *ulna_network_tensor(const ulna_network *network, ulna_id id);
/* The first tensor of that name, or ULNA_NONE. */
ULNA_API ulna_id ulna_network_find(const ulna_network *network, const char *name);
ULNA_API const ulna_id *ulna_network_inputs(const ulna_network *network, size_t *count);
ULNA_API const ulna_id *ulna_network_outputs(const ulna_network *network, size_t *count);

typedef struct ulna_layer_info {
  const char *type, *name;
  const ulna_id *inputs, *outputs;
  size_t input_count, output_count;
  /* In a model's network, where it runs. NULL elsewhere, and for what the runtime does itself:
   * control flow, state, shape arithmetic, layers whose data sizes their outputs, and a
   * loop's update of a list in place. */
  const char *backend;
  const char *fallback; /* why a backend earlier in the list declined it, or NULL */
} ulna_layer_info;

/* Layers are in the order that they run. Both return false past the last. */
ULNA_API bool ulna_network_layer(const ulna_network *network, size_t index, ulna_layer_info *info);
ULNA_API bool ulna_network_layer_param(const ulna_network *network, size_t layer, size_t index,
                                       ulna_param *param);

/* Writes the layers as a Graphviz graph, coloured by backend. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_draw(const ulna_network *network, FILE *stream);
/* Hands the same text to `write`. On Windows, a program with another C runtime than the library's
 * must use this form, since the two cannot share a FILE. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_network_write_drawing(const ulna_network *network,
                                                                ulna_writer *write, void *user);

/* Succeeds if the backend can run the layer; otherwise the status says why not. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_backend_supports(const ulna_runtime *runtime,
                                                           const char *backend,
                                                           const ulna_network *network,
                                                           size_t layer);

/* Hands over fields of a TFLite file as they are stored, each as a list named after the schema's
 * field, whose data may be misaligned. With a `tensor` of -1 they are the subgraph's, and with a
 * `subgraph` of -1 the model's. A name stands once for each table that has the field. */
typedef ulna_status ulna_field_reader(void *user, const ulna_tensor *field);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_tflite_fields(const void *bytes, size_t size,
                                                        int subgraph, int tensor,
                                                        ulna_field_reader *read, void *user);

/* ---- The layer table ---- */

enum {
  ULNA_OPERAND_OPTIONAL = 1,
  ULNA_OPERAND_REPEATED = 2, /* the last operand may stand many times */
  ULNA_OPERAND_SIZING = 4,   /* its values decide an output's shape */
};

typedef struct ulna_operand {
  const char *name;
  unsigned flags;
} ulna_operand;

typedef struct ulna_layer_type {
  const char *name;
  const ulna_operand *inputs, *outputs;
  size_t input_count, output_count;
  /* It is channels-last, and ulna_network_add_layer also takes ULNA_FLAG("channels_first", 1). */
  bool spatial;
} ulna_layer_type;

/* NULL past the last. */
ULNA_API const ulna_layer_type *ulna_layer_type_get(size_t index);
/* Gives parameter `index` with its default and, for a CHOICE, the NULL-terminated names that it
 * takes. False past the last. */
ULNA_API bool ulna_layer_type_param(size_t type, size_t index, ulna_param *param,
                                    const char *const **choices);

#ifdef __cplusplus
}
#endif
#endif
