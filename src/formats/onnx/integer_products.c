/* MatMulInteger and ConvInteger, and their fusion with the nodes that dynamic quantisation puts
 * around them. */
#include "formats/onnx/shared.h"

static bool is_conv(const onnx_node *n) { return n->variant == LAYER_CONV; }

static encoding input_encoding(onnx_node *n) {
  return encoding_of(n, -1, 2, onnx_input_type(n, 0), -2);
}

/* The weights as the layer takes them, and their encoding with these scales. */
static ulna_id read_weights(onnx_node *n, ulna_id scale, encoding *code) {
  *code = encoding_of(n, -1, 3, onnx_input_type(n, 1), is_conv(n) ? 0 : -1);
  code->scale = scale;
  return is_conv(n) ? onnx_filter(n, onnx_input(n, 1)) : onnx_input(n, 1);
}

static ulna_id multiply(onnx_node *n, ulna_id x, ulna_id weights, input_rounding rounding,
                        ulna_type result) {
  ulna_id out = emit_typed(n->e, result);
  if (is_conv(n)) return onnx_convolve(n, x, weights, ULNA_NONE, rounding, out);
  layer_params p = mat_mul_of(false, rounding);
  return emit(n->e, LAYER_MAT_MUL, &p, IDS(x, weights), out);
}

static ulna_id lower_integer_product(onnx_node *n) {
  emitter *e = n->e;
  encoding of_input = input_encoding(n), of_weights;
  ulna_id x = onnx_held_input(n, 0), weights = read_weights(n, ULNA_NONE, &of_weights);
  if (!type_is_byte(of_input.type)) return onnx_malformed(n, "its input must have 8 bits");
  bool per_row = known_dim(e, of_input.zero_point, 0) > 1;
  /* With a zero point that comes at run time, the distances from it still fit the 16-bit kernels.
   */
  if (per_row || !encoding_is_fixed(e, &of_input)) {
    x = emit_cast(e, encoding_steps(n, &of_input, x), ULNA_INT16);
    of_input = (encoding){.scale = ULNA_NONE, .zero_point = ULNA_NONE, .type = ULNA_INT16};
  }
  x = encoding_attach(n, &of_input, x);
  weights = encoding_is_fixed(e, &of_weights) ? encoding_attach(n, &of_weights, weights)
                                              : encoding_steps(n, &of_weights, weights);
  return multiply(n, x, weights, ROUND_INPUT_NEVER, ULNA_INT32);
}

/* ---- Dynamic quantisation as one layer ----
 *
 * A quantiser writes   q, scale, zero = DynamicQuantizeLinear(x)
 *                      y = Mul(Cast(MatMulInteger(q, w, zero, w_zero)), Mul(scale, w_scale)).
 * Its last node becomes one layer on x, which leaves the layers of the others unused. */

static bool is_output(const onnx_value *value, const onnx_node *n, int index) {
  return value && value->producer == n && value->index == index;
}

static onnx_node *integer_product_under(const onnx_value *value) {
  const onnx_node *cast = value->type == ULNA_FLOAT32 ? onnx_made_by(value, "Cast") : NULL;
  if (!cast) return NULL;
  onnx_node *product = onnx_made_by(cast->inputs[0], "MatMulInteger");
  return product ? product : onnx_made_by(cast->inputs[0], "ConvInteger");
}

/* True if the scales are one number, or one for each column of a matrix product. */
static bool fits_weights(const onnx_node *product, ulna_id scale) {
  tensor t = emitted(product->e, scale);
  if (t.shape.rank > 1) return false;
  return ulna_tensor_count(&t) == 1 ||
         (!is_conv(product) &&
          t.shape.dims[0] == known_dim(product->e, product->inputs[1]->id, -1));
}

static ulna_id fuse_dynamic(const onnx_value *sums, const onnx_value *factor) {
  onnx_node *product = integer_product_under(sums), *scales = onnx_made_by(factor, "Mul");
  if (!product || !scales || !onnx_has_input(product, 2)) return ULNA_NONE;
  onnx_node *quantize = onnx_made_by(product->inputs[0], "DynamicQuantizeLinear");
  if (!quantize || !is_output(product->inputs[0], quantize, 0) ||
      !is_output(product->inputs[2], quantize, 2))
    return ULNA_NONE;
  int own = is_output(scales->inputs[0], quantize, 1) ? 0 : 1;
  ulna_id scale = onnx_input(scales, 1 - own);
  if (!is_output(scales->inputs[own], quantize, 1) || !fits_weights(product, scale))
    return ULNA_NONE;
  encoding code;
  ulna_id weights = read_weights(product, scale, &code);
  if (!encoding_is_fixed(product->e, &code)) return ULNA_NONE;
  return multiply(product, onnx_input(quantize, 0), encoding_attach(product, &code, weights),
                  ROUND_INPUT_WHOLE, ULNA_FLOAT32);
}

/* No integer kernel takes weights whose zero point comes at run time, as when both operands are
 * activations. Sums that are only cast to float lose nothing by being taken in float. */
static ulna_id sum_in_floats(const onnx_value *sums, onnx_value *factor) {
  onnx_node *product = integer_product_under(sums);
  if (!product) return ULNA_NONE;
  emitter *e = product->e;
  encoding of_input = input_encoding(product), of_weights;
  ulna_id weights = read_weights(product, ULNA_NONE, &of_weights);
  if (encoding_is_fixed(e, &of_weights)) return ULNA_NONE;
  ulna_id x =
      emit_cast(e, encoding_steps(product, &of_input, onnx_input(product, 0)), ULNA_FLOAT32);
  weights = emit_cast(e, encoding_steps(product, &of_weights, weights), ULNA_FLOAT32);
  ulna_id y = multiply(product, x, weights, ROUND_INPUT_NEVER, ULNA_FLOAT32);
  return times(e, y, onnx_value_computed(e, factor));
}

ulna_id onnx_dynamic_product(onnx_node *mul) {
  ulna_id y = ULNA_NONE;
  for (int i = 0; i < 2 && y == ULNA_NONE; i++) {
    y = fuse_dynamic(mul->inputs[i], mul->inputs[1 - i]);
    if (y == ULNA_NONE) y = sum_in_floats(mul->inputs[i], mul->inputs[1 - i]);
  }
  return y;
}

ulna_id onnx_dequantized_product(onnx_node *n, const encoding *of_a, const encoding *of_b,
                                 ulna_id bias) {
  layer_params p = layer_defaults(LAYER_MAT_MUL);
  ulna_id a, b = onnx_input(n, 1);
  onnx_node *quantize = onnx_made_by(n->inputs[0], "DynamicQuantizeLinear");
  if (quantize && quantize->output_count == 3 && is_output(n->inputs[0], quantize, 0) &&
      of_a->scale == quantize->outputs[1].id && of_a->zero_point == quantize->outputs[2].id &&
      encoding_is_fixed(n->e, of_b)) {
    p.mat_mul.rounding = ROUND_INPUT_WHOLE;
    a = onnx_input(quantize, 0);
    b = encoding_attach(n, of_b, b);
  } else {
    a = encoding_dequantize(n, of_a, onnx_held_input(n, 0));
    b = encoding_dequantize(n, of_b, b);
  }
  return emit(n->e, LAYER_MAT_MUL, &p, IDS(a, b, bias), NEW);
}

const onnx_operator onnx_integer_product_operators[] = {
    {"MatMulInteger", lower_integer_product, 2, 4, LAYER_MAT_MUL},
    {"ConvInteger", lower_integer_product, 2, 4, LAYER_CONV},
    {0},
};
