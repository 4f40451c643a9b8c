/* Attention, rotary position embedding and linear attention. */
#include <math.h>

#include "formats/onnx/loop.h"
#include "formats/onnx/shared.h"

/* [batch, steps, heads * depth] as [batch, steps, heads, depth]. */
static ulna_id unpack_heads(emitter *e, ulna_id x, int64_t heads) {
  if (heads < 1) return emit_fail(e, bad_model("it needs a positive number of heads"));
  ulna_id depth = combine_with(e, BINARY_DIV, emit_dim(e, x, -1), (double)heads);
  return reshaped_keeping(e, x, JOIN(e, LIST_OF(e, 0, 0, heads), depth));
}

static ulna_id pack_heads(emitter *e, ulna_id x) {
  ulna_id width = product_of(e, dims_of(e, x, 2, INT64_MAX));
  return reshaped_keeping(e, x, JOIN(e, LIST_OF(e, 0, 0), width));
}

ulna_id onnx_split_heads(emitter *e, ulna_id x, int64_t heads) {
  return emit_transpose(e, unpack_heads(e, x, heads), INT64S(0, 2, 1, 3), NEW);
}

ulna_id onnx_join_heads(emitter *e, ulna_id x) {
  return pack_heads(e, emit_transpose(e, x, INT64S(0, 2, 1, 3), NEW));
}

/* Divides by the root of the last dimension, which may not be known yet. */
static ulna_id over_root_depth(emitter *e, ulna_id x, ulna_id of) {
  ulna_id depth = emit_cast(e, emit_dim(e, of, -1), emitted(e, x).type);
  return over(e, x, apply(e, UNARY_SQRT, depth));
}

ulna_id onnx_default_scale(emitter *e, ulna_id query, float *scale) {
  int64_t depth = known_dim(e, query, -1);
  *scale = depth > 0 ? 1 / sqrtf((float)depth) : 1;
  return depth > 0 ? query : over_root_depth(e, query, query);
}

/* ---- Attention ---- */

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

typedef struct attention {
  ulna_id query, key, value; /* [batch, heads, steps, depth] */
  ulna_id bias;              /* added to the scores, or ULNA_NONE */
  float scale;
} attention;

static ulna_id as_bias(emitter *e, ulna_id allowed, ulna_id like) {
  return choose(e, allowed, emit_scalar(e, like, 0), emit_scalar(e, like, -INFINITY));
}

static void add_bias(emitter *e, attention *a, ulna_id bias) {
  a->bias = a->bias == ULNA_NONE ? bias : plus(e, a->bias, bias);
}

static void add_given_mask(onnx_node *n, attention *a) {
  emitter *e = n->e;
  ulna_id mask = onnx_input(n, MASK);
  mask = emitted(e, mask).type == ULNA_BOOL ? as_bias(e, mask, a->query)
                                            : emit_cast(e, mask, emitted(e, a->query).type);
  int64_t covered = known_dim(e, mask, -1);
  if (n->opset >= 24 && (covered == ULNA_OPEN || covered != known_dim(e, a->key, 2))) {
    ulna_id missing = minus(e, emit_dim(e, a->key, 2), emit_dim(e, mask, -1));
    mask = pad_axes(n, mask, JOIN(e, LIST_OF(e, 0), missing), LIST_OF(e, -1),
                    emit_scalar(e, mask, -INFINITY), PAD_CONSTANT);
  }
  add_bias(e, a, mask);
}

/* Causality, the sliding window and the count of real keys. Gives whether a query may be left with
 * no key. */
static bool add_position_masks(onnx_node *n, attention *a) {
  emitter *e = n->e;
  int32_t left = onnx_int(n, "left_window_size", -1), right = onnx_int(n, "right_window_size", -1);
  if (left < -1 || right < -1) onnx_malformed(n, "a window size is below -1");
  if (onnx_flag(n, "is_causal", false)) right = 0;
  bool counted = onnx_has_input(n, KEY_COUNTS);
  if (!counted && left < 0 && right < 0) return false;
  ulna_id keys = count_to(e, emit_dim(e, a->key, 2)), length = emit_dim(e, a->query, 2);
  ulna_id queries = spread(e, count_to(e, length), 1);
  if (onnx_has_input(n, PAST_KEY)) {
    queries = plus(e, queries, emit_dim(e, onnx_input(n, PAST_KEY), 2));
  } else if (counted) {
    ulna_id counts = spread(e, onnx_input(n, KEY_COUNTS), 3);
    queries = plus(e, queries, minus(e, counts, length));
    add_bias(e, a, as_bias(e, combine(e, BINARY_LESS, keys, counts), a->query));
  }
  if (left >= 0) {
    ulna_id first = combine_with(e, BINARY_SUB, queries, left);
    add_bias(e, a, as_bias(e, combine(e, BINARY_GREATER_EQUAL, keys, first), a->query));
  }
  if (right >= 0) {
    ulna_id last = combine_with(e, BINARY_ADD, queries, right);
    add_bias(e, a, as_bias(e, combine(e, BINARY_LESS_EQUAL, keys, last), a->query));
  }
  return counted || left >= 0;
}

/* [batch, heads, ...] as [batch, groups, heads in a group, ...]. One head stays one. */
static ulna_id group_heads(emitter *e, ulna_id x, ulna_id groups) {
  ulna_id heads = emit_dim(e, x, 1);
  groups = combine(e, BINARY_MINIMUM, groups, heads);
  return reshaped(e, x,
                  JOIN(e, emit_dim(e, x, 0), groups, over(e, heads, groups), dims_of(e, x, 2, 4)));
}

/* Lets the query heads of a group share their key and value by broadcasting, with no copy. */
static void share_heads(onnx_node *n, attention *a) {
  emitter *e = n->e;
  ulna_id groups = emit_dim(e, a->key, 1);
  a->query = group_heads(e, a->query, groups);
  a->key = emit_unsqueeze(e, a->key, 2, NEW);
  a->value = emit_unsqueeze(e, a->value, 2, NEW);
  if (a->bias == ULNA_NONE || onnx_rank(n, a->bias) < 3) return;
  if (onnx_rank(n, a->bias) == 3) a->bias = emit_unsqueeze(e, a->bias, 0, NEW);
  a->bias = group_heads(e, a->bias, groups);
}

/* A query with no key to attend to gives zeros. */
static ulna_id clear_blocked_rows(emitter *e, const attention *a, ulna_id x) {
  ulna_id best = reduce_along(e, REDUCE_MAX, a->bias, -1, true);
  return choose(e, combine_with(e, BINARY_EQUAL, best, -INFINITY), emit_scalar(e, x, 0), x);
}

/* The steps one by one, for a cap on the scores or for a node that outputs them. */
static ulna_id attend_in_steps(onnx_node *n, const attention *a, float cap, bool may_block,
                               ulna_id *shown) {
  emitter *e = n->e;
  enum { PRODUCT, CAPPED, BIASED, WEIGHTS, STAGES };
  ulna_id s[STAGES];
  s[CAPPED] = s[PRODUCT] = scaled(e, mat_mul(e, a->query, a->key, true), a->scale);
  if (cap > 0) s[CAPPED] = emit_unary_with(e, UNARY_SCALED_TANH, cap, 1 / cap, s[PRODUCT], NEW);
  s[BIASED] = a->bias == ULNA_NONE ? s[CAPPED] : plus(e, s[CAPPED], a->bias);
  s[WEIGHTS] = softmax_along(e, s[BIASED], -1, false, NEW);
  if (may_block) s[WEIGHTS] = clear_blocked_rows(e, a, s[WEIGHTS]);
  int32_t stage = onnx_int(n, "qk_matmul_output_mode", PRODUCT);
  if (stage < 0 || stage >= STAGES) return onnx_malformed(n, "qk_matmul_output_mode is not 0 to 3");
  *shown = s[stage];
  return mat_mul(e, s[WEIGHTS], a->value, false);
}

static attention read_attention(onnx_node *n, bool packed) {
  emitter *e = n->e;
  attention a = {onnx_input(n, QUERY), onnx_input(n, KEY), onnx_input(n, VALUE), ULNA_NONE};
  int32_t query_heads = onnx_int(n, "q_num_heads", 0), key_heads = onnx_int(n, "kv_num_heads", 0);
  if (packed) {
    a.query = onnx_split_heads(e, a.query, query_heads);
    a.key = onnx_split_heads(e, a.key, key_heads);
    a.value = onnx_split_heads(e, a.value, key_heads);
  }
  if (onnx_has_input(n, PAST_KEY) || onnx_has_input(n, PAST_VALUE)) {
    if (onnx_has_input(n, KEY_COUNTS)) onnx_malformed(n, "nonpad_kv_seqlen excludes past_key");
    a.key = emit_concat(e, IDS(onnx_input(n, PAST_KEY), a.key), 2, NEW);
    a.value = emit_concat(e, IDS(onnx_input(n, PAST_VALUE), a.value), 2, NEW);
  }
  onnx_set_output(n, 1, a.key);
  n->float_type = onnx_input_type(n, VALUE);
  onnx_set_output(n, 2, a.value);
  n->float_type = onnx_input_type(n, QUERY);
  a.value = emit_cast(e, a.value, emitted(e, a.query).type);
  const onnx_attribute *scale = onnx_attribute_of(n, "scale", ATTRIBUTE_FLOAT);
  if (scale) a.scale = scale->floats[0];
  else a.query = onnx_default_scale(e, a.query, &a.scale);
  return a;
}

static ulna_id lower_attention(onnx_node *n) {
  emitter *e = n->e;
  onnx_ignore(n, "softmax_precision"); /* it never has less than float32 */
  onnx_ignore(n, "qk_matmul_output_mode");
  bool packed = onnx_rank(n, onnx_input(n, QUERY)) == 3;
  attention a = read_attention(n, packed);
  if (onnx_has_input(n, MASK)) add_given_mask(n, &a);
  bool may_block = add_position_masks(n, &a) || onnx_has_input(n, MASK);
  ulna_id rows = dims_of(e, a.query, 0, 3);
  int64_t heads = known_dim(e, a.query, 1);
  bool shared = heads == ULNA_OPEN || heads != known_dim(e, a.key, 1);
  if (shared) share_heads(n, &a);

  ulna_id y, scores = ULNA_NONE;
  float cap = onnx_float(n, "softcap", 0);
  if (cap > 0 || onnx_wants_output(n, 3)) {
    y = attend_in_steps(n, &a, cap, may_block, &scores);
    onnx_set_output(n, 3, reshaped(e, scores, JOIN(e, rows, emit_dim(e, scores, -1))));
  } else {
    layer_params p = {.attention.scale = a.scale};
    y = emit(e, LAYER_ATTENTION, &p, IDS(a.query, a.key, a.value, a.bias), NEW);
    if (may_block) y = clear_blocked_rows(e, &a, y);
  }
  if (shared) y = reshaped(e, y, JOIN(e, rows, emit_dim(e, y, -1)));
  return packed ? onnx_join_heads(e, y) : y;
}

/* ---- RotaryEmbedding ---- */

static ulna_id rotate(emitter *e, ulna_id x, ulna_id cosine, ulna_id sine, bool interleaved) {
  ulna_id pairs = LIST_OF(e, 0, 0, 0, interleaved ? -1 : 2, interleaved ? 2 : -1);
  int axis = interleaved ? 4 : 3;
  ulna_id parts[] = {NEW, NEW};
  emit_many(e, LAYER_SPLIT, &(layer_params){.split = {axis, true}},
            IDS(reshaped_keeping(e, x, pairs)), parts, 2);
  ulna_id real = minus(e, times(e, parts[0], cosine), times(e, parts[1], sine));
  ulna_id imaginary = plus(e, times(e, parts[0], sine), times(e, parts[1], cosine));
  ulna_id y =
      emit(e, LAYER_CONCAT, &(layer_params){.concat = {axis, true}}, IDS(real, imaginary), NEW);
  return reshaped_keeping(e, y, JOIN(e, LIST_OF(e, 0, 0, 0), emit_dim(e, x, 3)));
}

static ulna_id lower_rotary_embedding(onnx_node *n) {
  emitter *e = n->e;
  ulna_id x = onnx_input(n, 0), tables[2];
  bool packed = onnx_rank(n, x) == 3, interleaved = onnx_flag(n, "interleaved", false);
  int32_t heads = onnx_int(n, "num_heads", 0), width = onnx_int(n, "rotary_embedding_dim", 0);
  if (packed) x = unpack_heads(e, x, heads);
  for (int i = 0; i < 2; i++) {
    ulna_id table = onnx_input(n, 1 + i);
    if (onnx_has_input(n, 3)) table = emit_gather(e, table, onnx_input(n, 3), 0, NEW);
    tables[i] = emit_unsqueeze(e, table, packed ? 2 : 1, NEW);
  }
  bool whole = width == 0 || width == known_dim(e, x, 3);
  ulna_id y =
      rotate(e, whole ? x : emit_slice(e, x, 3, 0, width, NEW), tables[0], tables[1], interleaved);
  if (!whole) y = emit_concat(e, IDS(y, emit_slice(e, x, 3, width, INT64_MAX, NEW)), 3, NEW);
  return packed ? pack_heads(e, y) : y;
}

/* ---- LinearAttention ---- */

enum { PAST_STATE = 3, DECAY, UPDATE_RATE };

/* [batch, steps, heads * rows * depth] as [batch, steps, heads * repeats, rows, depth]. */
static ulna_id state_rows(emitter *e, ulna_id x, int32_t heads, int32_t rows, int32_t repeats) {
  x = unpack_heads(e, x, (int64_t)heads * rows);
  x = reshaped(e, x, JOIN(e, dims_of(e, x, 0, 2), LIST_OF(e, heads, rows), emit_dim(e, x, 3)));
  if (repeats == 1) return x;
  ulna_id sources =
      combine_with(e, BINARY_DIV, count_to(e, emit_int(e, (int64_t)heads * repeats)), repeats);
  return emit_gather(e, x, sources, 2, NEW);
}

/* One step of the recurrence on a state of [batch, heads, key depth, value depth]. */
static ulna_id update_state(onnx_loop *loop, ulna_id state, const ulna_id *inputs) {
  emitter *e = &loop->body.e;
  ulna_id key = loop_slice(loop, inputs[KEY], 1, false);
  ulna_id value = loop_slice(loop, inputs[VALUE], 1, false);
  if (inputs[DECAY] != ULNA_NONE)
    state = times(e, state, loop_slice(loop, inputs[DECAY], 1, false));
  if (inputs[UPDATE_RATE] != ULNA_NONE)
    value = times(e, minus(e, value, mat_mul(e, key, state, false)),
                  loop_slice(loop, inputs[UPDATE_RATE], 1, false));
  return plus(e, state, times(e, emit_transpose(e, key, INT64S(0, 1, 3, 2), NEW), value));
}

static void read_linear_inputs(onnx_node *n, ulna_id *inputs) {
  emitter *e = n->e;
  enum { GATED = 1, DELTA = 2 };
  int rule = onnx_choice(n, "update_rule", CHOICES("linear", "gated", "delta", "gated_delta"),
                         GATED | DELTA);
  if (onnx_has_input(n, DECAY) != !!(rule & GATED) ||
      onnx_has_input(n, UPDATE_RATE) != !!(rule & DELTA))
    onnx_malformed(n, "its decay and beta inputs do not fit its update_rule");
  int32_t queries = onnx_required_int(n, "q_num_heads"),
          keys = onnx_required_int(n, "kv_num_heads");
  int32_t values = onnx_int(n, "v_num_heads", 0);
  if (!values) values = keys;
  if (keys < 1 || queries % keys || values % keys) {
    onnx_malformed(n, "the other numbers of heads must be multiples of kv_num_heads");
    return;
  }
  inputs[QUERY] = state_rows(e, inputs[QUERY], keys, queries / keys, values / keys);
  inputs[KEY] = state_rows(e, inputs[KEY], keys, 1, values / keys);
  inputs[VALUE] = state_rows(e, inputs[VALUE], values, 1, 1);
  if (rule & GATED)
    inputs[DECAY] =
        emit_unsqueeze(e, unpack_heads(e, apply(e, UNARY_EXP, inputs[DECAY]), values), 4, NEW);
  if (rule & DELTA)
    inputs[UPDATE_RATE] =
        emit(e, LAYER_UNSQUEEZE, NULL, IDS(inputs[UPDATE_RATE], LIST_OF(e, 3, 4)), NEW);
}

static ulna_id lower_linear_attention(onnx_node *n) {
  emitter *e = n->e;
  onnx_ignore(n, "chunk_size"); /* a hint for parallel forms */
  ulna_id inputs[UPDATE_RATE + 1];
  for (int i = 0; i <= UPDATE_RATE; i++) inputs[i] = onnx_input(n, i);
  read_linear_inputs(n, inputs);
  ulna_id query = inputs[QUERY], value = inputs[VALUE], first = inputs[PAST_STATE];
  ulna_id matrix = JOIN(e, emit_dim(e, value, 2), emit_dim(e, query, 4), emit_dim(e, value, 4));
  if (first == ULNA_NONE)
    first = filled(e, JOIN(e, emit_dim(e, query, 0), matrix), emit_scalar(e, query, 0));

  onnx_loop loop;
  loop_begin(&loop, n, emit_dim(e, query, 1), ULNA_NONE);
  ulna_id state = update_state(&loop, loop_carry(&loop, first, false), inputs);
  ulna_id read = mat_mul(&loop.body.e, loop_slice(&loop, query, 1, false), state, false);
  ulna_id results[] = {state, read, state};
  loop_end(&loop, ULNA_NONE, results, onnx_wants_output(n, 2) ? 3 : 2);

  if (onnx_has_input(n, PAST_STATE)) n->float_type = onnx_input_type(n, PAST_STATE);
  onnx_set_output(n, 1, results[0]);
  ulna_id steps = dims_of(e, query, 0, 2);
  if (onnx_wants_output(n, 2))
    onnx_set_output(n, 2, reshaped(e, loop_move_steps(n, results[2], 1), JOIN(e, steps, matrix)));
  n->float_type = onnx_input_type(n, QUERY);
  ulna_id width = times(e, product_of(e, dims_of(e, query, 2, 4)), emit_dim(e, value, 4));
  ulna_id y = reshaped(e, loop_move_steps(n, results[1], 1), JOIN(e, steps, width));
  float scale = onnx_float(n, "scale", 0);
  return scale == 0 ? over_root_depth(e, y, query) : scaled(e, y, scale);
}

const onnx_operator onnx_attention_operators[] = {
    {"Attention", lower_attention, 3, 7},
    {"RotaryEmbedding", lower_rotary_embedding, 3, 4},
    {"LinearAttention", lower_linear_attention, 3, 6},
    {0},
};
