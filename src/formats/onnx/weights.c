/* ONNX Runtime's operators for quantised weights. */
#include "formats/onnx/blocks.h"
#include "formats/onnx/shared.h"

static int32_t positive_int(onnx_node *n, const char *name) {
  int32_t value = onnx_required_int(n, name);
  if (value < 1) onnx_malformed(n, "%s must be positive", name);
  return MAX(value, 1);
}

static ulna_id lower_mat_mul_n_bits(onnx_node *n) {
  enum { A, B, SCALES, ZERO_POINTS, GROUP_INDICES, BIAS };
  emitter *e = n->e;
  bool may_round = onnx_int(n, "accuracy_level", 0) == INT8_ACCURACY;
  int32_t depth = positive_int(n, "K"), columns = positive_int(n, "N");
  int32_t block = positive_int(n, "block_size"), bits = onnx_int(n, "bits", 4);
  if (onnx_has_input(n, GROUP_INDICES) || onnx_flag(n, "weight_prepacked", false))
    return onnx_refuse(n, "reordered weights are not supported");
  int64_t blocks = (int64_t)divide_up((size_t)depth, (size_t)block), padded = blocks * block;
  onnx_blocks w =
      onnx_blocks_of(n, onnx_input(n, B), onnx_exact_input(n, SCALES), onnx_input(n, ZERO_POINTS),
                     bits, (ulna_shape){2, {columns, blocks}}, block);
  ulna_id a = onnx_input(n, A), bias = onnx_input(n, BIAS);
  if (padded > depth)
    a = onnx_pad(n, a, LIST_OF(e, 0, padded - depth), LIST_OF(e, -1), ULNA_NONE, PAD_CONSTANT);
  if (may_round && onnx_blocks_fit_layers(e, &w))
    return emit(e, LAYER_BLOCK_MAT_MUL, NULL, IDS(a, w.codes, w.scales, w.zero_points, bias), NEW);
  layer_params p = mat_mul_of(true, ROUND_INPUT_NEVER);
  return emit(e, LAYER_MAT_MUL, &p, IDS(a, onnx_blocks_as_tensor(n, &w), bias), NEW);
}

/* The 4-bit floats of bitsandbytes: each code picks a fraction of its block's largest magnitude. */
static ulna_id lower_mat_mul_bnb4(onnx_node *n) {
  static const float fractions[2][16] = {
      {0, 1 / 192.F, 2 / 3.F, 1, 1 / 3.F, 0.5F, 1 / 6.F, 0.25F, -0.F, -1 / 192.F, -2 / 3.F, -1,
       -1 / 3.F, -0.5F, -1 / 6.F, -0.25F},
      {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
       0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1}};
  emitter *e = n->e;
  onnx_ignore(n, "training_mode");
  int64_t depth = positive_int(n, "K"), columns = positive_int(n, "N");
  int64_t block = positive_int(n, "block_size");
  /* Its schema and ONNX Runtime's CPU kernel disagree on what transB=0 computes. */
  if (!onnx_flag(n, "transB", true))
    return onnx_refuse(n, "transB=0 is the backward pass, and training is out of scope");
  int32_t kind = onnx_required_int(n, "quant_type");
  if (kind != 0 && kind != 1) return onnx_malformed(n, "quant_type must be 0 (FP4) or 1 (NF4)");
  const float *fraction = fractions[kind];
  float pairs[256][2];
  for (int i = 0; i < 256; i++) pairs[i][0] = fraction[i >> 4], pairs[i][1] = fraction[i & 15];
  ulna_id table = emit_reshape(e, float_list(e, (const float *)pairs, 512), INT64S(256, 2), NEW);
  ulna_id codes = emit_cast(e, onnx_input(n, 1), ULNA_INT32);
  ulna_id largest = spread(e, onnx_input(n, 2), 1);
  largest = broadcast_to(e, largest, JOIN(e, emit_dim(e, largest, 0), LIST_OF(e, block)));
  ulna_id factors[] = {emit_gather(e, table, codes, 0, NEW), largest};
  for (int i = 0; i < 2; i++)
    factors[i] = emit_slice(e, spread(e, factors[i], 0), 0, 0, columns * depth, NEW);
  ulna_id weights = emit_reshape(e, times(e, factors[0], factors[1]), INT64S(columns, depth), NEW);
  return mat_mul(e, onnx_input(n, 0), weights, true);
}

/* Only the rows that are picked get dequantised. */
static ulna_id lower_gather_block_quantized(onnx_node *n) {
  enum { DATA, INDICES, SCALES, ZERO_POINTS };
  emitter *e = n->e;
  ulna_id data = onnx_input(n, DATA), indices = onnx_input(n, INDICES);
  int rank = onnx_rank(n, data), bits = onnx_int(n, "bits", 4);
  int axis = onnx_axis(n, data, onnx_int(n, "gather_axis", 0));
  if (onnx_axis(n, data, onnx_int(n, "quantize_axis", 1)) != rank - 1 || axis == rank - 1)
    return onnx_refuse(n, "the blocks must lie along the last axis, and the indices along another");
  int32_t block = onnx_int(n, "block_size", 128);
  if (block < 1) return onnx_malformed(n, "block_size must be positive");
  bool is_packed = onnx_input_type(n, DATA) == ULNA_UINT8;
  ulna_shape grid = emitted(e, onnx_held_input(n, SCALES)).shape;
  int64_t width = bits > 0 ? known_dim(e, data, 1) * 8 / bits : ULNA_OPEN;
  if (is_packed && rank == 2 && grid.rank == 2 && emitted(e, data).data && width >= 0 &&
      width % block == 0 && width / block == grid.dims[1]) {
    onnx_blocks w = onnx_blocks_of(n, data, onnx_exact_input(n, SCALES), onnx_input(n, ZERO_POINTS),
                                   bits, grid, block);
    if (onnx_blocks_fit_layers(e, &w))
      return emit(e, LAYER_BLOCK_GATHER, NULL, IDS(indices, w.codes, w.scales, w.zero_points), NEW);
  }
  data = emit_gather(e, data, indices, axis, NEW);
  encoding code = {.scale = emit_gather(e, onnx_held_input(n, SCALES), indices, axis, NEW),
                   .zero_point = ULNA_NONE,
                   .type = ULNA_INT32,
                   .axis = -1,
                   .block = block};
  if (onnx_has_input(n, ZERO_POINTS))
    code.zero_point = emit_gather(e, onnx_input(n, ZERO_POINTS), indices, axis, NEW);
  if (is_packed) {
    data = onnx_unpack_bytes(n, data, bits);
    code.zero_point = onnx_unpack_zero_points(n, code.zero_point, code.scale, bits);
  }
  code.type = emitted(e, data).type;
  return encoding_dequantize(n, &code, data);
}

/* ONNX Runtime's optimiser makes the next two of an integer product that is multiplied by its
 * scales. So scales that the operands cannot carry broadcast against the output. */
static ulna_id lower_dynamic_mat_mul(onnx_node *n) {
  enum { A, B, SCALES, ZERO_POINTS, BIAS };
  emitter *e = n->e;
  encoding code = encoding_of(n, SCALES, ZERO_POINTS, onnx_input_type(n, B), -1);
  bool carried = encoding_is_fixed(e, &code);
  if (!carried) code.scale = ULNA_NONE;
  if (!encoding_is_fixed(e, &code))
    return onnx_refuse(n, "the weights' zero points must be a constant list");
  layer_params p = mat_mul_of(false, ROUND_INPUT_WHOLE);
  ulna_id weights = encoding_attach(n, &code, onnx_input(n, B));
  ulna_id bias = carried ? onnx_input(n, BIAS) : ULNA_NONE;
  ulna_id y = emit(e, LAYER_MAT_MUL, &p, IDS(onnx_input(n, A), weights, bias), NEW);
  return carried ? y : onnx_plus_input(n, times(e, y, onnx_input(n, SCALES)), BIAS);
}

static bool is_single(const emitter *e, ulna_id x) {
  tensor t = emitted(e, x);
  return t.shape.rank <= 1 && ulna_tensor_count(&t) == 1;
}

static ulna_id lower_mat_mul_to_float(onnx_node *n) {
  enum { A, B, A_SCALE, B_SCALE, A_ZERO_POINT, B_ZERO_POINT, BIAS };
  emitter *e = n->e;
  /* The optimiser may not know which scale is whose, and then writes them in either order. */
  bool swapped = !is_single(e, onnx_input(n, A_SCALE));
  encoding of_a =
      encoding_of(n, swapped ? B_SCALE : A_SCALE, A_ZERO_POINT, onnx_input_type(n, A), -1);
  encoding of_b =
      encoding_of(n, swapped ? A_SCALE : B_SCALE, B_ZERO_POINT, onnx_input_type(n, B), -1);
  int rank = emitted(e, of_b.scale).shape.rank;
  if (is_single(e, of_a.scale) && (rank == 0 || rank == 1))
    return onnx_dequantized_product(n, &of_a, &of_b, onnx_input(n, BIAS));
  ulna_id scales = times(e, of_a.scale, of_b.scale);
  of_a.scale = of_b.scale = emit_scalar(e, scales, 1);
  ulna_id y = onnx_dequantized_product(n, &of_a, &of_b, ULNA_NONE);
  return onnx_plus_input(n, times(e, y, scales), BIAS);
}

const onnx_operator onnx_weight_operators[] = {
    {"com.microsoft.MatMulNBits", lower_mat_mul_n_bits, 3, 6},
    {"com.microsoft.MatMulBnb4", lower_mat_mul_bnb4, 3, 3},
    {"com.microsoft.GatherBlockQuantized", lower_gather_block_quantized, 3, 4},
    {"com.microsoft.DynamicQuantizeMatMul", lower_dynamic_mat_mul, 3, 5},
    {"com.microsoft.MatMulIntegerToFloat", lower_mat_mul_to_float, 4, 7},
    {0},
};
