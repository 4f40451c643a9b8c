/* The options of every builtin operator, as one struct, and the table that says where each is kept.
 *
 * A source of operators fills the struct through the table. Members are named as in the schema. */
#pragma once

#include <string.h>

#include "graph/element.h"

/* The schema's tables of options, by their tags in its two unions. */
typedef enum options_kind {
  NO_OPTIONS = 0,
  CONV_OPTIONS = 1,
  DEPTHWISE_OPTIONS = 2,
  POOL_OPTIONS = 5,
  SVDF_OPTIONS = 6,
  RNN_OPTIONS = 7,
  FULLY_CONNECTED_OPTIONS = 8,
  SOFTMAX_OPTIONS = 9,
  CONCATENATION_OPTIONS = 10,
  ADD_OPTIONS = 11,
  L2_NORM_OPTIONS = 12,
  LOCAL_RESPONSE_OPTIONS = 13,
  LSTM_OPTIONS = 14,
  RESIZE_BILINEAR_OPTIONS = 15,
  RESHAPE_OPTIONS = 17,
  SPACE_TO_DEPTH_OPTIONS = 19,
  LOOKUP_SPARSE_OPTIONS = 20,
  MUL_OPTIONS = 21,
  GATHER_OPTIONS = 23,
  REDUCER_OPTIONS = 27,
  SUB_OPTIONS = 28,
  DIV_OPTIONS = 29,
  SQUEEZE_OPTIONS = 30,
  SEQUENCE_RNN_OPTIONS = 31,
  STRIDED_SLICE_OPTIONS = 32,
  TRANSPOSE_CONV_OPTIONS = 49,
  FAKE_QUANT_OPTIONS = 58,
  PACK_OPTIONS = 59,
  ONE_HOT_OPTIONS = 61,
  UNPACK_OPTIONS = 64,
  BIDIRECTIONAL_LSTM_OPTIONS = 69,
  BIDIRECTIONAL_RNN_OPTIONS = 70,
  SEQUENCE_LSTM_OPTIONS = 71,
  RESIZE_NEAREST_OPTIONS = 74,
  LEAKY_RELU_OPTIONS = 75,
  MIRROR_PAD_OPTIONS = 77,
  REVERSE_SEQUENCE_OPTIONS = 87,
  IF_OPTIONS = 92,
  WHILE_OPTIONS = 93,
  DEPTH_TO_SPACE_OPTIONS = 94,
  BATCH_MATMUL_OPTIONS = 101,
  CUMSUM_OPTIONS = 102,
  CALL_ONCE_OPTIONS = 103,
  CONV_3D_OPTIONS = 106,
  VAR_HANDLE_OPTIONS = 111,
  RANDOM_OPTIONS = 114,
  BUCKETIZE_OPTIONS = 115,
  GELU_OPTIONS = 116,
  SECOND_UNION = 256,
  HLO_CONCATENATE_OPTIONS = SECOND_UNION + 1,
  HLO_BROADCAST_OPTIONS = SECOND_UNION + 2,
  HLO_SLICE_OPTIONS = SECOND_UNION + 3,
  HLO_REDUCE_OPTIONS = SECOND_UNION + 6,
  HLO_SCATTER_OPTIONS = SECOND_UNION + 7,
  HLO_COMPARE_OPTIONS = SECOND_UNION + 8,
  HLO_DYNAMIC_SLICE_OPTIONS = SECOND_UNION + 9,
  HLO_PAD_OPTIONS = SECOND_UNION + 10,
  HLO_IOTA_OPTIONS = SECOND_UNION + 11,
  HLO_DOT_OPTIONS = SECOND_UNION + 12,
  HLO_REDUCE_WINDOW_OPTIONS = SECOND_UNION + 13,
  HLO_WHILE_OPTIONS = SECOND_UNION + 15,
  HLO_GATHER_OPTIONS = SECOND_UNION + 16,
  HLO_TRANSPOSE_OPTIONS = SECOND_UNION + 17,
  HLO_RNG_OPTIONS = SECOND_UNION + 19,
  REDUCE_WINDOW_OPTIONS = SECOND_UNION + 20,
  HLO_COMPOSITE_OPTIONS = SECOND_UNION + 21,
  HLO_CASE_OPTIONS = SECOND_UNION + 23,
} options_kind;

/* Values of `padding` and `activation`. */
enum { TFLITE_SAME, TFLITE_VALID };
enum { FUSED_NONE, FUSED_RELU, FUSED_RELU_N1_TO_1, FUSED_RELU6, FUSED_TANH, FUSED_SIGN_BIT };

/* An array or string that stays where its source has it, and may be misaligned. */
typedef struct option_list {
  const void *items;
  size_t count;
  ulna_type type;
} option_list;

static inline tensor option_tensor(option_list list) {
  return (tensor){
      .type = list.type, .shape = {1, {(int64_t)list.count}}, .data = (void *)list.items};
}

static inline int64_t option_at(option_list list, size_t index) {
  if (list.type == ULNA_INT32) { /* most lists, and every operand of every operator */
    int32_t value;
    memcpy(&value, (const char *)list.items + index * sizeof value, sizeof value);
    return value;
  }
  tensor t = option_tensor(list);
  return load_int(&t, index);
}

typedef struct tflite_options {
  /* Windows. The arrays hold depth, height and width. */
  int32_t padding, strides[3], dilations[3], filter[3], depth_multiplier;
  /* Products and cells. */
  int32_t activation, weights_format, kernel_type, rank;
  bool asymmetric_quantize_inputs, keep_dims, adj_x, adj_y;
  bool time_major, merge_outputs;
  float cell_clip, proj_clip;
  /* Functions. */
  float alpha, beta, bias, min, max;
  int32_t radius, num_bits, combiner, function;
  bool narrow_range, approximate, exclusive, reverse, align_corners, half_pixel_centers;
  int64_t seed, seed2;
  option_list boundaries;
  /* Movement. */
  int32_t axis, batch_dims, block_size, mode;
  int32_t begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask;
  bool offset;
  option_list new_shape, axes;
  /* Control flow and variables. */
  int32_t body, condition, else_body;
  option_list branches, container, name;
  /* StableHLO. Gather and scatter share names, as they are each other's inverse. */
  int32_t index_vector_dim, compare_type;
  option_list starts, limits, steps, sizes, pad_low, pad_high, pad_interior, pad_pairs;
  option_list base_dilations, window_dilations, window_dims, collapsed_dims, index_map;
  option_list batching_dims[2], contracting_dims[2]; /* of the left and right operands */
} tflite_options;

typedef enum option_form {
  OPTION_END,
  OPTION_IGNORED, /* it cannot change the result, or the tensors say the same */
  OPTION_BOOL,
  OPTION_INT,   /* into an int32_t, saturating */
  OPTION_INT64, /* into an int64_t */
  OPTION_FLOAT,
  OPTION_LIST,
} option_form;

typedef struct option_field {
  option_form form;
  ulna_type stored; /* the type in a file, of the value or of a list's items; unset if withdrawn */
  uint16_t member;  /* an offset in tflite_options */
  int8_t initial;
  bool counts_from_one; /* in LiteRT's structs, where 0 stands for an unknown value */
} option_field;

/* The fields in the order of their slots, up to OPTION_END. */
const option_field *tflite_option_fields(options_kind kind);
