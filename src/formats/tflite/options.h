/* The options of every builtin operator, as one struct, and the table that says where each is kept.
 *
 * A source of operators fills the struct through the table. Members are named as in the schema. */
#pragma once

#include <string.h>

#include "graph/element.h"

typedef enum options_kind {
  SECOND_UNION = 256,
#define OPTIONS(kind, tag, ...) kind = (tag),
#include "formats/tflite/options.def"
#undef OPTIONS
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
  option_list branches, container, name, attributes;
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
