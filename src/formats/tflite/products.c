/* Convolutions and matrix products. */
#include <string.h>

#include "formats/formulas.h"
#include "formats/tflite/node.h"

static ulna_id weights_of(tflite_node *n, int index, int input) {
  return tflite_weights(n, input_id(n, index), input_id(n, input));
}

/* LiteRT counts a bias's elements and ignores its shape. */
static ulna_id bias_of(tflite_node *n, int index) {
  ulna_id bias = input_id(n, index);
  if (bias == ULNA_NONE || input_tensor(n, index).shape.rank == 1) return bias;
  return emit_reshape(n->e, bias, INT64S(-1), NEW);
}

/* The channels of a picture, or 0 if the converter left them open and nothing here implies them. */
static int64_t input_channels(const tflite_node *n) {
  ulna_shape inferred = input_tensor(n, 0).shape, declared = n->input_notes[0].open_shape;
  if (inferred.rank == 4 && inferred.dims[3] != ULNA_OPEN) return inferred.dims[3];
  return declared.rank == 4 ? MAX(declared.dims[3], 0) : 0;
}

static void emit_conv(tflite_node *n, int rank, ulna_id weights, int64_t groups) {
  NODE_REQUIRE(n, groups > 0 && groups <= INT32_MAX, "the channels of input and weights differ");
  layer_params p = layer_defaults(LAYER_CONV);
  p.conv.window = tflite_window(n, rank);
  p.conv.groups = (int32_t)groups;
  p.conv.rounding = tflite_rounding(n, weights, input_id(n, 0));
  ulna_id bias = bias_of(n, 2);
  tflite_emit_activated(n, LAYER_CONV, &p, &p.conv.range, IDS(input_id(n, 0), weights, bias));
}

static void lower_conv(tflite_node *n) {
  int64_t channels = input_channels(n), per_group = tflite_dim(n, 1, 3);
  /* Convolutions have no such option: LiteRT decides by the weights. */
  n->options.asymmetric_quantize_inputs = input_tensor(n, 1).quantization.count > 1;
  emit_conv(n, 2, weights_of(n, 1, 0), per_group > 0 ? MAX(channels / per_group, 1) : 1);
}

static void lower_depthwise(tflite_node *n) {
  /* Converters have written wrong multipliers, so the input's channels count where known. */
  int64_t groups = input_channels(n);
  if (groups <= 0) groups = tflite_dim(n, 1, 3) / MAX(n->options.depth_multiplier, 1);
  n->options.asymmetric_quantize_inputs = true;
  emit_conv(n, 2, emit_transpose(n->e, weights_of(n, 1, 0), INT64S(3, 1, 2, 0), NEW), groups);
}

static void lower_conv_3d(tflite_node *n) {
  emit_conv(n, 3, emit_transpose(n->e, input_id(n, 1), INT64S(4, 0, 1, 2, 3), NEW), 1);
}

static void emit_transposed_conv(tflite_node *n, int rank, ulna_id x, ulna_id weights, ulna_id bias,
                                 ulna_id size) {
  layer_params p = layer_defaults(LAYER_TRANSPOSED_CONV);
  p.transposed_conv.window = tflite_window(n, rank);
  n->options.asymmetric_quantize_inputs = true;
  p.transposed_conv.rounding = tflite_rounding(n, weights, x);
  tflite_emit_activated(n, LAYER_TRANSPOSED_CONV, &p, &p.transposed_conv.range,
                        IDS(x, weights, bias, size));
}

static void lower_transposed_conv(tflite_node *n) {
  ulna_id weights = weights_of(n, 1, 2);
  int rank = n->def->variant;
  if (rank == 3) weights = emit_transpose(n->e, weights, INT64S(3, 0, 1, 2, 4), NEW);
  emit_transposed_conv(n, rank, input_id(n, 2), weights, bias_of(n, 3), input_id(n, 0));
}

/* MediaPipe's options are the bytes of LiteRT's C struct, whose paddings count from 1. */
static void lower_mediapipe_transposed_conv(tflite_node *n) {
  int32_t fields[3];
  NODE_REQUIRE(n, n->custom_options.count >= sizeof fields, "its options are cut off");
  memcpy(fields, n->custom_options.items, sizeof fields);
  n->options =
      (tflite_options){.padding = MAX(fields[0], 0) - 1, .strides = {1, fields[2], fields[1]}};
  emit_transposed_conv(n, 2, input_id(n, 0), input_id(n, 1), bias_of(n, 2), ULNA_NONE);
}

/* The format stores blocks of 4 rows by 16 columns, with the top bit of each byte flipped. */
static ulna_id unshuffle_weights(tflite_node *n) {
  emitter *e = n->e;
  int64_t rows = tflite_dim(n, 1, 0), columns = tflite_dim(n, 1, 1);
  ulna_id bytes = tflite_stored(n, input_id(n, 1));
  bytes = combine_with(e, BINARY_XOR, bytes, 0x80);
  bytes = emit_reshape(e, bytes, INT64S(rows / 4, columns / 16, 4, 16), NEW);
  bytes = emit_transpose(e, bytes, INT64S(0, 2, 1, 3), NEW);
  return tflite_relabel(n, emit_reshape(e, bytes, INT64S(rows, columns), NEW), input_id(n, 1));
}

static void lower_fully_connected(tflite_node *n) {
  const tflite_options *o = &n->options;
  NODE_SUPPORTS(n, o->weights_format == 0 || o->weights_format == 1,
                "weights format %d is not supported", (int)o->weights_format);
  NODE_REQUIRE(n, tflite_rank(n, 1) == 2, "the weights must be a matrix");
  ulna_id x = input_id(n, 0);
  ulna_id weights = o->weights_format ? unshuffle_weights(n) : weights_of(n, 1, 0);
  bool is_matrix = tflite_rank(n, 0) == 2 && tflite_dim(n, 0, 1) == tflite_dim(n, 1, 1);
  if (!o->keep_dims && !is_matrix)
    x = reshaped(n->e, x, JOIN(n->e, LIST_OF(n->e, -1), emit_dim(n->e, weights, 1)));
  ulna_id bias = bias_of(n, 2), scales = tflite_block_scales(n, weights);
  if (scales != ULNA_NONE && input_tensor(n, 0).type == ULNA_FLOAT32) {
    if (bias != ULNA_NONE) bias = emit_convert(n->e, bias, x);
    ulna_id y = emit(n->e, LAYER_BLOCK_MAT_MUL, NULL,
                     IDS(x, tflite_stored(n, weights), scales, ULNA_NONE, bias), NEW);
    tflite_activate(n, y, output_id(n, 0));
    return;
  }
  layer_params p = mat_mul_of(true, tflite_rounding(n, weights, x));
  tflite_emit_activated(n, LAYER_MAT_MUL, &p, &p.mat_mul.range, IDS(x, weights, bias));
}

static void lower_batch_matmul(tflite_node *n) {
  layer_params p = mat_mul_of(n->options.adj_y, tflite_rounding(n, input_id(n, 1), input_id(n, 0)));
  p.mat_mul.transpose_a = n->options.adj_x;
  emit(n->e, LAYER_MAT_MUL, &p, n->inputs, 2, output_id(n, 0));
}

const tflite_operator tflite_products[] = {
    {"CONV_2D", 3, 2, lower_conv, 0, CONV_OPTIONS},
    {"DEPTHWISE_CONV_2D", 4, 2, lower_depthwise, 0, DEPTHWISE_OPTIONS},
    {"CONV_3D", 132, 2, lower_conv_3d, 0, CONV_3D_OPTIONS},
    {"TRANSPOSE_CONV", 67, 3, lower_transposed_conv, 2, TRANSPOSE_CONV_OPTIONS},
    {"CONV_3D_TRANSPOSE", 141, 3, lower_transposed_conv, 3, CONV_3D_OPTIONS},
    {"Convolution2DTransposeBias", TFLITE_CUSTOM, 2, lower_mediapipe_transposed_conv},
    {"FULLY_CONNECTED", 9, 2, lower_fully_connected, 0, FULLY_CONNECTED_OPTIONS},
    {"BATCH_MATMUL", 126, 2, lower_batch_matmul, 0, BATCH_MATMUL_OPTIONS},
    {0},
};
