/* LinearAttention, and the gates and norm that ONNX Runtime has around it. */
#include "layers/linear_attention.h"
#include "formats/onnx/heads.h"

enum { STANDARD, OF_RUNTIME };

/* Repeats each index along axis 2 in turn, until there are so many. */
static ulna_id repeat_heads(emitter *e, ulna_id x, int64_t heads) {
  if (known_dim(e, x, 2) == heads) return x;
  ulna_id spaced = times(e, count_to(e, emit_int(e, heads)), emit_dim(e, x, 2));
  return emit_gather(e, x, combine_with(e, BINARY_DIV, spaced, (double)heads), 2, NEW);
}

/* Gives each head of values its own key and queries. */
static void share_heads(onnx_node *n, ulna_id *inputs) {
  emitter *e = n->e;
  int64_t queries = onnx_required_int(n, "q_num_heads"),
          keys = onnx_required_int(n, "kv_num_heads");
  int64_t values = n->variant == STANDARD ? onnx_int(n, "v_num_heads", 0) : 0;
  if (!values) values = keys;
  int64_t groups = n->variant == STANDARD ? keys : MIN(queries, values); /* of queries */
  if (MIN(groups, values) < 1 || queries % groups || values % groups) {
    onnx_malformed(n, "the other numbers of heads must be multiples of kv_num_heads");
    return;
  }
  ulna_id query = heads_unpack(e, inputs[LINEAR_QUERY], queries), key = inputs[LINEAR_KEY];
  ulna_id depth =
      combine_with(e, BINARY_DIV, emit_dim(e, inputs[LINEAR_QUERY], 2), (double)queries);
  query = reshaped_keeping(e, query, JOIN(e, LIST_OF(e, 0, 0, groups, queries / groups), depth));
  inputs[LINEAR_QUERY] = repeat_heads(e, query, values);
  /* ONNX Runtime's keys may have fewer heads than it says. */
  key = reshaped_keeping(e, key,
                         JOIN(e, LIST_OF(e, 0, 0), over(e, emit_dim(e, key, 2), depth), depth));
  inputs[LINEAR_KEY] = repeat_heads(e, key, values);
  inputs[LINEAR_VALUE] = heads_unpack(e, inputs[LINEAR_VALUE], values);
  if (inputs[LINEAR_DECAY] != ULNA_NONE)
    inputs[LINEAR_DECAY] = heads_unpack(e, apply(e, UNARY_EXP, inputs[LINEAR_DECAY]), values);
}

static ulna_id lower_linear_attention(onnx_node *n) {
  enum { GATED = 1, DELTA = 2 };
  emitter *e = n->e;
  onnx_ignore(n, "chunk_size"); /* a hint for parallel forms */
  onnx_require_default(n, "state_window", 0);
  int rule = onnx_choice(n, "update_rule", CHOICES("linear", "gated", "delta", "gated_delta"),
                         GATED | DELTA);
  if (onnx_has_input(n, LINEAR_DECAY) != !!(rule & GATED) ||
      onnx_has_input(n, LINEAR_RATE) != !!(rule & DELTA))
    return onnx_malformed(n, "its decay and beta inputs do not fit its update_rule");
  ulna_id inputs[LINEAR_INPUTS], outputs[] = {NEW, NEW, NEW};
  for (int i = 0; i < LINEAR_INPUTS; i++) inputs[i] = onnx_input(n, i);
  share_heads(n, inputs);
  int count = onnx_wants_output(n, LINEAR_ALL_STATES) ? 3 : 2;
  emit_many(e, LAYER_LINEAR_ATTENTION, NULL, inputs, LINEAR_INPUTS, outputs, count);

  if (onnx_has_input(n, LINEAR_STATE)) n->float_type = onnx_input_type(n, LINEAR_STATE);
  for (int i = 1; i < count; i++) onnx_set_output(n, i, outputs[i]);
  n->float_type = onnx_input_type(n, LINEAR_QUERY);
  ulna_id y = heads_pack(e, outputs[LINEAR_OUTPUT]);
  float scale = onnx_float(n, "scale", 0);
  return scale == 0 ? over_root_depth(e, y, inputs[LINEAR_QUERY]) : scaled(e, y, scale);
}

static ulna_id lower_gate(onnx_node *n) {
  enum { DECAY_INPUT, BIAS, DECAY_SCALE, RATE_INPUT };
  emitter *e = n->e;
  if (onnx_wants_output(n, 1))
    onnx_set_output(n, 1, apply(e, UNARY_SIGMOID, onnx_input(n, RATE_INPUT)));
  ulna_id sum = plus(e, onnx_input(n, DECAY_INPUT), onnx_input(n, BIAS));
  return times(e, apply(e, UNARY_SOFTPLUS, sum), onnx_input(n, DECAY_SCALE));
}

static ulna_id lower_gated_norm(onnx_node *n) {
  enum { INPUT, SCALE, GATE };
  emitter *e = n->e;
  ulna_id x = onnx_input(n, INPUT), scale = onnx_input(n, SCALE), depth = emit_dim(e, scale, 0);
  ulna_id rows =
      reshaped(e, x, JOIN(e, dims_of(e, x, 0, -1), over(e, emit_dim(e, x, -1), depth), depth));
  ulna_id y = reshaped(e, heads_normalize(e, rows, scale, onnx_float(n, "epsilon", 1e-5F)),
                       emit_shape(e, x));
  bool is_sigmoid = onnx_choice(n, "activation", CHOICES("silu", "swish", "sigmoid"), 0) == 2;
  return times(e, y, apply(e, is_sigmoid ? UNARY_SIGMOID : UNARY_SWISH, onnx_input(n, GATE)));
}

static ulna_id lower_gated_add(onnx_node *n) {
  return plus(n->e, onnx_input(n, 0), times(n->e, onnx_input(n, 1), onnx_input(n, 2)));
}

const onnx_operator onnx_linear_attention_operators[] = {
    {"LinearAttention", lower_linear_attention, 3, 6, STANDARD},
    {"com.microsoft.LinearAttention", lower_linear_attention, 3, 6, OF_RUNTIME},
    {"com.microsoft.LinearAttentionGate", lower_gate, 3, 4},
    {"com.microsoft.GatedRMSNorm", lower_gated_norm, 3, 3},
    {"com.microsoft.GatedAdd", lower_gated_add, 3, 3},
    {0},
};
