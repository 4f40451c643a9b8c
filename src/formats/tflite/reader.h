/* What the parts of the TFLite file reader share. */
#pragma once

#include "formats/formats.h"
#include "formats/names.h"
#include "formats/tflite/graph.h"

/* The slots of the schema's tables. */
enum {
  MODEL_VERSION,
  MODEL_CODES,
  MODEL_SUBGRAPHS,
  MODEL_DESCRIPTION,
  MODEL_BUFFERS,
  MODEL_METADATA = 6,
  MODEL_SIGNATURES
};
enum { SUBGRAPH_TENSORS, SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS, SUBGRAPH_OPERATORS, SUBGRAPH_NAME };
enum {
  OPERATOR_CODE,
  OPERATOR_INPUTS,
  OPERATOR_OUTPUTS,
  OPERATOR_OPTIONS_TAG,
  OPERATOR_OPTIONS,
  OPERATOR_CUSTOM_OPTIONS,
  OPERATOR_INTERMEDIATES = 8,
  OPERATOR_LARGE_OPTIONS_OFFSET,
  OPERATOR_LARGE_OPTIONS_SIZE,
  OPERATOR_SECOND_OPTIONS_TAG,
  OPERATOR_SECOND_OPTIONS,
};

enum { SIGNATURE_INPUTS, SIGNATURE_OUTPUTS, SIGNATURE_KEY, SIGNATURE_SUBGRAPH = 4 };
enum { ALIAS_NAME, ALIAS_TENSOR };
enum {
  TENSOR_SHAPE,
  TENSOR_TYPE,
  TENSOR_BUFFER,
  TENSOR_NAME,
  TENSOR_QUANTIZATION,
  TENSOR_IS_VARIABLE,
  TENSOR_SPARSITY,
  TENSOR_SHAPE_SIGNATURE,
  TENSOR_EXTERNAL_BUFFER = 10,
};
enum { BUFFER_DATA, BUFFER_OFFSET, BUFFER_SIZE };
enum { QUANT_SCALES = 2, QUANT_ZERO_POINTS, QUANT_DETAILS_TAG, QUANT_DETAILS, QUANT_AXIS };
enum { BLOCKS_SCALES, BLOCKS_ZERO_POINTS, BLOCKS_SIZE, BLOCKS_SHAPE };
enum { DETAILS_NONE, DETAILS_CUSTOM, DETAILS_BLOCKS };
enum { SPARSITY_ORDER, SPARSITY_BLOCK_AXES, SPARSITY_LEVELS };
enum {
  LEVEL_IS_LISTED,
  LEVEL_SIZE,
  LEVEL_SEGMENTS_TAG,
  LEVEL_SEGMENTS,
  LEVEL_INDICES_TAG,
  LEVEL_INDICES
};

/* An entry of the file's operator codes. */
typedef struct operator_code {
  int code;
  const char *custom_name;
  const tflite_operator *def; /* NULL if unknown */
  bool used;
} operator_code;

typedef struct tflite_reader {
  const model_source *source;
  module *module;
  region scratch;
  flat_buffer file;
  flat_table model;
  flat_vector subgraphs, buffers;
  operator_code *codes;
  size_t code_count;
  name_table variables; /* their indices, by container and name */
  int depth;            /* of subgraphs being read */
  bool is_further;      /* the module already holds a model */
} tflite_reader;

typedef struct file_subgraph {
  tflite_graph graph;
  tflite_reader *reader;
  flat_vector tensor_tables, inputs, outputs;
} file_subgraph;

static inline option_list file_list(flat_table table, int slot, ulna_type type) {
  flat_vector v = flat_items(table, slot, type_size(type));
  return (option_list){v.items, v.count, type};
}

/* codes.c: finds each code's lowering, and lists in one error all that are used and have none. */
ULNA_MUST_CHECK ulna_status tflite_read_codes(tflite_reader *r);

/* subgraph.c: fills an empty network, in which the tensors keep their indices. */
ULNA_MUST_CHECK ulna_status tflite_read_subgraph(tflite_reader *r, int64_t index, network *net,
                                                 file_subgraph *g);

/* operator.c: reads the options for `n->def`, and the bytes of custom options. */
ULNA_MUST_CHECK ulna_status tflite_read_options(flat_table op, tflite_node *n);

/* tensors.c */
option_list tflite_read_indices(flat_table level, int tag_slot, int slot);
ULNA_MUST_CHECK ulna_status tflite_read_buffer(tflite_reader *r, int64_t index, flat_vector *bytes);
/* Adds tensor `index` to the network and fills in its entry, whose `is_input` is already set. */
ULNA_MUST_CHECK ulna_status tflite_read_tensor(file_subgraph *g, size_t index);

/* metadata.c: adds pixel scaling and labels to the notes, one for each input and then one for each
 * output, and a sample rate to the module. Metadata is advice, so any that is malformed is passed
 * over. */
ULNA_MUST_CHECK ulna_status tflite_read_metadata(tflite_reader *r, port_note *notes,
                                                 size_t input_count, size_t output_count);

/* reader.c: with `is_further`, adds the model's signatures to those that the module has. */
ULNA_MUST_CHECK ulna_status tflite_read_more(const model_source *source, module *m,
                                             bool is_further);
