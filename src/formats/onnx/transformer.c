/* The fused activations, products and norms that ONNX Runtime's optimiser writes for transformers.
 * Its attention operators are in multi_head.c and grouped.c. */
#include "formats/onnx/shared.h"

static ulna_id lower_bias_gelu(onnx_node *n) {
  return apply(n->e, n->variant, onnx_plus_input(n, onnx_input(n, 0), 1));
}

/* With the named flag, the first axis belongs just before the last. */
static ulna_id batched_operand(onnx_node *n, int index, const char *flag) {
  ulna_id x = onnx_input(n, index);
  if (!onnx_flag(n, flag, false)) return x;
  if (onnx_rank(n, x) < 3) return onnx_malformed(n, "%s needs at least three axes", flag);
  return onnx_move_axis(n, x, 0, -2);
}

static ulna_id lower_fused_mat_mul(onnx_node *n) {
  ulna_id a = batched_operand(n, 0, "transBatchA"), b = batched_operand(n, 1, "transBatchB");
  layer_params p = onnx_transposes(n);
  return scaled(n->e, emit(n->e, LAYER_MAT_MUL, &p, IDS(a, b), NEW), onnx_float(n, "alpha", 1));
}

/* ---- Norms ---- */

static ulna_id lower_skip_norm(onnx_node *n) {
  bool standard = n->variant == NORMALIZE_STANDARD;
  ulna_id sum = onnx_plus_input(n, onnx_plus_input(n, onnx_input(n, 0), standard ? 4 : 3), 1);
  onnx_set_output(n, 3, sum);
  ulna_id operands[] = {sum, onnx_input(n, 2), standard ? onnx_input(n, 3) : ULNA_NONE};
  return onnx_normalize(n, n->variant, operands, -1, -1, 1e-12F);
}

enum { FLOATS, QUANTIZED };
enum { TOKENS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAMMA, BETA, MASK, POSITIONS };

/* The real values of an input, or of some of its rows. */
static ulna_id embedding_operand(onnx_node *n, int index, ulna_id rows) {
  enum { TO_SCALE = 6, TO_ZERO_POINT = 11 };
  ulna_id x = onnx_input(n, index);
  if (rows != ULNA_NONE) x = emit_gather(n->e, x, rows, 0, NEW);
  if (n->variant == FLOATS) return x;
  encoding code =
      encoding_of(n, index + TO_SCALE, index + TO_ZERO_POINT, onnx_input_type(n, index), 0);
  return encoding_dequantize(n, &code, x);
}

static ulna_id lower_embed_norm(onnx_node *n) {
  emitter *e = n->e;
  onnx_ignore(n, "mask_index_type"); /* it says whether output 1 is wanted */
  ulna_id tokens = onnx_input(n, TOKENS);
  ulna_id positions = n->variant == FLOATS && onnx_has_input(n, POSITIONS)
                          ? onnx_input(n, POSITIONS)
                          : positions_along(e, tokens, 1);
  ulna_id sum = embedding_operand(n, WORD_TABLE, tokens);
  sum = plus(e, sum, embedding_operand(n, POSITION_TABLE, positions));
  if (onnx_has_input(n, SEGMENTS))
    sum = plus(e, sum, embedding_operand(n, SEGMENT_TABLE, onnx_input(n, SEGMENTS)));
  onnx_set_output(n, 1,
                  onnx_has_input(n, MASK)
                      ? reduce_along(e, REDUCE_SUM, onnx_input(n, MASK), 1, false)
                      : filled(e, emit_dim(e, tokens, 0), emit_scalar(e, tokens, 0)));
  onnx_set_output(n, 2, sum);
  ulna_id operands[] = {sum, embedding_operand(n, GAMMA, ULNA_NONE),
                        embedding_operand(n, BETA, ULNA_NONE)};
  return onnx_normalize(n, NORMALIZE_STANDARD, operands, -1, -1, 1e-12F);
}

const onnx_operator onnx_transformer_operators[] = {
    {"com.microsoft.BiasGelu", lower_bias_gelu, 2, 2, UNARY_GELU},
    {"com.microsoft.FastGelu", lower_bias_gelu, 1, 2, UNARY_GELU_TANH},
    {"com.microsoft.FusedMatMul", lower_fused_mat_mul, 2, 2},
    {"com.microsoft.SkipLayerNormalization", lower_skip_norm, 3, 5, NORMALIZE_STANDARD},
    {"com.microsoft.SkipSimplifiedLayerNormalization", lower_skip_norm, 3, 4, NORMALIZE_RMS},
    {"com.microsoft.EmbedLayerNormalization", lower_embed_norm, 1, 9, FLOATS},
    {"com.microsoft.QEmbedLayerNormalization", lower_embed_norm, 1, 18, QUANTIZED},
    {0},
};
