/* QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear. */
#include "formats/onnx/encoding.h"

static encoding read_encoding(onnx_node *n, ulna_type type) {
  encoding code = encoding_of(n, 1, 2, type, onnx_int(n, "axis", 1));
  code.block = onnx_int(n, "block_size", 0);
  if (code.block < 0) onnx_malformed(n, "block_size is negative");
  return code;
}

static ulna_id lower_quantize(onnx_node *n) {
  onnx_ignore(n, "saturate");  /* it concerns only the float8 types */
  onnx_ignore(n, "precision"); /* the division is in float32, which is never too little */
  encoding code = read_encoding(n, onnx_type(n, "output_dtype", ULNA_UINT8));
  return encoding_quantize(n, &code, onnx_input(n, 0));
}

static ulna_id lower_dequantize(onnx_node *n) {
  encoding code = read_encoding(n, onnx_input_type(n, 0));
  n->float_type = onnx_type(n, "output_dtype", n->float_type);
  return encoding_dequantize(n, &code, n->inputs[0]->id);
}

static ulna_id lower_dynamic_quantize(onnx_node *n) {
  emitter *e = n->e;
  ulna_id x = onnx_input(n, 0);
  ulna_id low =
      combine_with(e, BINARY_MINIMUM, emit_reduce(e, REDUCE_MIN, x, ULNA_NONE, false, NEW), 0);
  ulna_id high =
      combine_with(e, BINARY_MAXIMUM, emit_reduce(e, REDUCE_MAX, x, ULNA_NONE, false, NEW), 0);
  ulna_id scale = choose(e, combine(e, BINARY_EQUAL, low, high), emit_scalar(e, x, 1),
                         combine_with(e, BINARY_DIV, minus(e, high, low), UINT8_MAX));
  encoding code = {.scale = scale, .zero_point = ULNA_NONE, .type = ULNA_UINT8};
  code.zero_point = encoding_quantize(n, &code, apply(e, UNARY_NEG, low));
  onnx_set_output(n, 1, scale);
  onnx_set_output(n, 2, emit_cast(e, code.zero_point, ULNA_UINT8));
  return encoding_quantize(n, &code, x);
}

const onnx_operator onnx_quantization_operators[] = {
    {"QuantizeLinear", lower_quantize, 2, 3},
    {"DequantizeLinear", lower_dequantize, 2, 3},
    {"DynamicQuantizeLinear", lower_dynamic_quantize, 1, 1},
    {"com.microsoft.QuantizeLinear", lower_quantize, 2, 3},
    {"com.microsoft.DequantizeLinear", lower_dequantize, 2, 3},
    {0},
};
