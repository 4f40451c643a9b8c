/* The parts of float operators that others, such as their quantised and fused forms, use too. `out`
 * is as for the emitter, and says what type and quantisation the result has. */
#pragma once

#include "formats/onnx/encoding.h"

/* Reads auto_pad, strides, dilations and pads for a tensor of this rank. */
window onnx_window(onnx_node *n, int rank);

/* Pads or crops `axes`, or all if that is ULNA_NONE. `amounts` lists those before, then those
 * after. */
ulna_id onnx_pad(onnx_node *n, ulna_id x, ulna_id amounts, ulna_id axes, ulna_id value,
                 pad_mode mode);

/* Moves the channels of a convolution's weights to the end. */
ulna_id onnx_filter(onnx_node *n, ulna_id weights);
/* Conv by the node's attributes, with weights from onnx_filter. */
ulna_id onnx_convolve(onnx_node *n, ulna_id x, ulna_id filter, ulna_id bias,
                      input_rounding rounding, ulna_id out);

/* A MatMul's parameters, by the node's transA and transB. */
layer_params onnx_transposes(onnx_node *n);

/* Pooling by the node's attributes, and over all the spatial axes. */
ulna_id onnx_pool(onnx_node *n, pool_op op, ulna_id x, ulna_id out);
ulna_id onnx_pool_globally(onnx_node *n, reduce_op op, ulna_id x, ulna_id out);

/* Softmax by the node's axis, as `opset` defines it. */
ulna_id onnx_softmax(onnx_node *n, int opset, int default_axis, ulna_id x, bool log, ulna_id out);
/* Normalises over the axes from `first` to `last`, with the node's epsilon. */
ulna_id onnx_normalize(onnx_node *n, normalize_op op, const ulna_id operands[3], int first,
                       int last, float default_epsilon);

/* The float product of the node's first two inputs, which are integers with these encodings. */
ulna_id onnx_dequantized_product(onnx_node *n, const encoding *of_a, const encoding *of_b,
                                 ulna_id bias);
/* If this Mul ends a dynamically quantised product, a quicker form of that; else ULNA_NONE. */
ulna_id onnx_dynamic_product(onnx_node *mul);

/* `x` plus an optional input. */
static inline ulna_id onnx_plus_input(onnx_node *n, ulna_id x, int index) {
  return onnx_has_input(n, index) ? plus(n->e, x, onnx_input(n, index)) : x;
}

/* Casts `x` to the type that an attribute names, or to `absent`. The node's outputs then have
 * exactly that type, whatever its inputs' is. */
static inline ulna_id onnx_cast_as_named(onnx_node *n, ulna_id x, const char *name,
                                         ulna_type absent) {
  n->float_type = ULNA_FLOAT32;
  return emit_cast(n->e, x, onnx_type(n, name, absent));
}

/* The input with any quantisation that it carries, for operators that keep the scale. */
static inline ulna_id onnx_scaled_input(onnx_node *n, int index) {
  return type_is_float(onnx_input_type(n, index)) ? onnx_input(n, index)
                                                  : onnx_held_input(n, index);
}
