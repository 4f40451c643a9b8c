/* ONNX Runtime's mixtures of experts. Each token goes through the few experts that its router ranks
 * highest. */
#include "formats/onnx/blocks.h"
#include "formats/onnx/shared.h"
#include "layers/blocks.h"

enum { FLOATS, QUANTIZED };
enum { TOKENS, ROUTER, FIRST_WEIGHTS, FIRST_ZERO_POINTS = 11, ROUTER_WEIGHTS = 14 };
enum { UP, DOWN, SECOND_UP, PRODUCTS };

typedef struct experts {
  onnx_blocks blocks[PRODUCTS];
  ulna_id weights[PRODUCTS], biases[PRODUCTS]; /* [experts, N, K] and [experts, N] */
  bool rounds[PRODUCTS];
  /* For each row, its expert. If this is ULNA_NONE, every row goes through every expert, and the
   * results have a leading axis. */
  ulna_id picks;
} experts;

/* Returns whether BlockMatMul takes them. */
static bool read_quantized(onnx_node *n, int product, experts *x) {
  static const char *const overrides[] = {"fc1_expert_weight_bits", "fc2_expert_weight_bits",
                                          "fc3_expert_weight_bits"};
  emitter *e = n->e;
  int first = FIRST_WEIGHTS + 3 * product;
  int bits = onnx_int(n, overrides[product], onnx_int(n, "expert_weight_bits", 4));
  ulna_id bytes = x->weights[product] = onnx_input(n, first);
  x->biases[product] = onnx_input(n, first + 2);
  x->rounds[product] = onnx_int(n, "accuracy_level", 0) == INT8_ACCURACY;
  onnx_ignore(n, "block_size"); /* the scales' shape says it too */
  if (bytes == ULNA_NONE) return true;
  ulna_shape grid = emitted(e, bytes).shape,
             scales = emitted(e, onnx_held_input(n, first + 1)).shape;
  int64_t k = grid.rank == 3 && bits > 0 ? grid.dims[2] * 8 / bits : ULNA_OPEN;
  grid.dims[2] = scales.rank == 3 ? scales.dims[2] : 1;
  if (!shape_is_known(&grid) || k < 1 || k > INT32_MAX || grid.dims[2] < 1 || k % grid.dims[2]) {
    onnx_refuse(n, "the experts' weights must be [experts, N, K], in whole blocks");
    return false;
  }
  ulna_id zeros = onnx_input(n, FIRST_ZERO_POINTS + product);
  if (zeros != ULNA_NONE && scales.rank != 3) {
    onnx_refuse(n, "zero points need blocks");
    return false;
  }
  x->blocks[product] = onnx_blocks_of(n, bytes, onnx_exact_input(n, first + 1), zeros, bits, grid,
                                      (int32_t)(k / grid.dims[2]));
  return onnx_blocks_fit_layers(e, &x->blocks[product]);
}

/* Returns whether each row can be given to its own expert alone. */
static bool read_experts(onnx_node *n, experts *x) {
  bool can_pick = n->variant == QUANTIZED;
  for (int i = 0; i < PRODUCTS; i++) {
    if (n->variant == QUANTIZED) {
      can_pick &= read_quantized(n, i, x);
    } else {
      x->weights[i] = onnx_input(n, FIRST_WEIGHTS + 2 * i);
      x->biases[i] = onnx_input(n, FIRST_WEIGHTS + 2 * i + 1);
    }
  }
  for (int i = 0; n->variant == QUANTIZED && !can_pick && !n->e->status && i < PRODUCTS; i++)
    if (x->weights[i] != ULNA_NONE) x->weights[i] = onnx_blocks_as_tensor(n, &x->blocks[i]);
  return can_pick;
}

static ulna_id multiply(emitter *e, const experts *x, int product, ulna_id rows) {
  const onnx_blocks *w = &x->blocks[product];
  ulna_id bias = x->biases[product];
  if (x->picks != ULNA_NONE)
    return emit(e, LAYER_BLOCK_MAT_MUL, &(layer_params){.block_mat_mul.exact = !x->rounds[product]},
                IDS(rows, w->codes, w->scales, w->zero_points, bias, x->picks), NEW);
  ulna_id y = mat_mul(e, rows, x->weights[product], true);
  return bias == ULNA_NONE ? y : plus(e, y, emit_unsqueeze(e, bias, 1, NEW));
}

/* `linear` is ULNA_NONE where it is fused into `gate`. */
static ulna_id swiglu(onnx_node *n, ulna_id gate, ulna_id linear) {
  emitter *e = n->e;
  enum { INTERLEAVED = 1, IN_HALVES };
  if (linear == ULNA_NONE) {
    bool in_halves = onnx_int(n, "swiglu_fusion", 0) == IN_HALVES;
    ulna_id parts[] = {NEW, NEW}, width = combine_with(e, BINARY_DIV, emit_dim(e, gate, -1), 2);
    ulna_id two = LIST_OF(e, 2), pairs = in_halves ? JOIN(e, two, width) : JOIN(e, width, two);
    emit_many(e, LAYER_SPLIT, &(layer_params){.split = {in_halves ? -2 : -1, true}},
              IDS(reshaped(e, gate, JOIN(e, dims_of(e, gate, 0, -1), pairs))), parts, 2);
    gate = parts[0], linear = parts[1];
  }
  float limit = onnx_float(n, "swiglu_limit", INFINITY);
  gate = emit_unary_with(e, UNARY_CLAMP, -INFINITY, limit, gate, NEW);
  linear = emit_unary_with(e, UNARY_CLAMP, -limit, limit, linear, NEW);
  ulna_id open = apply(e, UNARY_SIGMOID, scaled(e, gate, onnx_float(n, "activation_alpha", 1)));
  return times(e, times(e, gate, open),
               combine_with(e, BINARY_ADD, linear, onnx_float(n, "activation_beta", 0)));
}

static ulna_id feed_forward(onnx_node *n, const experts *x, ulna_id rows) {
  static const unary_op functions[] = {UNARY_CLAMP, UNARY_GELU_TANH, UNARY_SWISH};
  static const char *const of_swiglu[] = {"swiglu_fusion", "swiglu_limit", "activation_alpha",
                                          "activation_beta"};
  enum { RELU, GELU, SILU, SWIGLU, IDENTITY };
  emitter *e = n->e;
  int kind = onnx_choice(n, "activation_type",
                         CHOICES("relu", "gelu", "silu", "swiglu", "identity"), RELU);
  for (size_t i = 0; i < COUNT_OF(of_swiglu); i++) onnx_ignore(n, of_swiglu[i]);
  ulna_id y = multiply(e, x, UP, rows);
  ulna_id second = x->weights[SECOND_UP] == ULNA_NONE ? ULNA_NONE : multiply(e, x, SECOND_UP, rows);
  if (kind == SWIGLU) return multiply(e, x, DOWN, swiglu(n, y, second));
  if (kind == RELU) y = emit_unary_with(e, UNARY_CLAMP, 0, INFINITY, y, NEW);
  else if (kind != IDENTITY) y = apply(e, functions[kind], y);
  return multiply(e, x, DOWN, second == ULNA_NONE ? y : times(e, y, second));
}

/* Gives the `count` largest or smallest along the last axis, and sets their indices. */
static ulna_id top(emitter *e, ulna_id x, ulna_id count, bool smallest, ulna_id *indices) {
  ulna_id outputs[] = {NEW, NEW};
  emit_many(e, LAYER_TOP_K, &(layer_params){.top_k = {-1, smallest}}, IDS(x, count), outputs, 2);
  *indices = outputs[1];
  return outputs[0];
}

/* The results of each token's chosen experts, as [tokens, chosen, width]. */
static ulna_id run_chosen(onnx_node *n, ulna_id tokens, ulna_id chosen, int32_t count) {
  emitter *e = n->e;
  experts x = {.picks = ULNA_NONE};
  if (!read_experts(n, &x)) {
    ulna_id all = emit_transpose(e, feed_forward(n, &x, tokens), INT64S(1, 0, 2), NEW);
    return emit(e, LAYER_GATHER, &(layer_params){.gather = {1, 1}}, IDS(all, chosen), NEW);
  }
  /* Sorted by expert, the rows read each one's weights once. */
  ulna_id list = spread(e, chosen, 0), length = emit_dim(e, list, 0), order, places;
  x.picks = top(e, list, length, true, &order);
  top(e, order, length, true, &places);
  ulna_id rows = emit_gather(e, tokens, combine_with(e, BINARY_DIV, order, count), 0, NEW);
  return emit_gather(e, feed_forward(n, &x, rows), reshaped(e, places, emit_shape(e, chosen)), 0,
                     NEW);
}

static ulna_id lower_experts(onnx_node *n) {
  emitter *e = n->e;
  onnx_require_default(n, "use_sparse_mixer", 0);
  onnx_require_default(n, "swiglu_limit_after_activation", 0);
  onnx_choice(n, "quant_type", CHOICES("int"), 0);
  if (onnx_int(n, "weights_prepacked", 0) > 0)
    return onnx_refuse(n, "reordered weights are not supported");
  int32_t count = onnx_int(n, "k", 1);
  if (count < 1) return onnx_malformed(n, "k must be positive");
  ulna_id x = onnx_input(n, TOKENS), scores = onnx_input(n, ROUTER), chosen, shares;
  bool normalizes = onnx_flag(n, "normalize_routing_weights", false);
  ulna_id best = top(e, scores, emit_int(e, count), false, &chosen);
  if (onnx_has_input(n, ROUTER_WEIGHTS)) {
    shares = gather_elements(e, onnx_input(n, ROUTER_WEIGHTS), chosen, 1);
    if (normalizes) shares = over(e, shares, reduce_along(e, REDUCE_SUM, shares, 1, true));
  } else {
    shares = normalizes ? softmax_along(e, best, 1, false, NEW)
                        : gather_elements(e, softmax_along(e, scores, 1, false, NEW), chosen, 1);
  }
  ulna_id tokens = reshaped(e, x, JOIN(e, emit_dim(e, scores, 0), emit_dim(e, x, -1)));
  ulna_id weighed =
      times(e, run_chosen(n, tokens, chosen, count), emit_unsqueeze(e, shares, 2, NEW));
  return reshaped(e, reduce_along(e, REDUCE_SUM, weighed, 1, false), emit_shape(e, x));
}

const onnx_operator onnx_expert_operators[] = {
    {"com.microsoft.MoE", lower_experts, 3, 8, FLOATS},
    {"com.microsoft.QMoE", lower_experts, 3, ROUTER_WEIGHTS + 1, QUANTIZED},
    {0},
};
