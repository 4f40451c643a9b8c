/* Attention with masks, caches and shared heads. */
#include <math.h>

#include "formats/onnx/heads.h"
#include "formats/onnx/shared.h"
#include "layers/attention.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

typedef struct attention {
  ulna_id query, key, value; /* [batch, heads, steps, depth] */
  ulna_id bias;              /* added to the scores, or ULNA_NONE */
  float scale;
} attention;

static void add_bias(emitter *e, attention *a, ulna_id bias) {
  a->bias = a->bias == ULNA_NONE ? bias : plus(e, a->bias, bias);
}

static void allow_only(emitter *e, attention *a, ulna_id allowed) {
  a->bias = heads_allow(e, allowed, a->bias == ULNA_NONE ? emit_scalar(e, a->query, 0) : a->bias);
}

/* The node's mask as numbers to add, of this tensor's type. */
static ulna_id given_mask(onnx_node *n, ulna_id like) {
  emitter *e = n->e;
  ulna_id mask = onnx_input(n, MASK);
  return emitted(e, mask).type == ULNA_BOOL ? heads_allow(e, mask, emit_scalar(e, like, 0))
                                            : emit_cast(e, mask, emitted(e, like).type);
}

/* From opset 24 a mask may be short, and then hides the other keys. */
static ulna_id padded_mask(onnx_node *n, ulna_id mask, ulna_id keys) {
  emitter *e = n->e;
  ulna_id missing = minus(e, keys, emit_dim(e, mask, -1));
  return onnx_pad(n, mask, JOIN(e, LIST_OF(e, 0), missing), LIST_OF(e, -1),
                  emit_scalar(e, mask, -INFINITY), PAD_CONSTANT);
}

static void add_given_mask(onnx_node *n, attention *a) {
  emitter *e = n->e;
  ulna_id mask = given_mask(n, a->query);
  int64_t covered = known_dim(e, mask, -1);
  if (n->opset >= 24 && (covered == ULNA_OPEN || covered != known_dim(e, a->key, 2)))
    mask = padded_mask(n, mask, emit_dim(e, a->key, 2));
  add_bias(e, a, mask);
}

static void read_windows(onnx_node *n, int32_t *left, int32_t *right) {
  *left = onnx_int(n, "left_window_size", -1);
  *right = onnx_int(n, "right_window_size", -1);
  if (*left < -1 || *right < -1) onnx_malformed(n, "a window size is below -1");
  if (onnx_flag(n, "is_causal", false)) *right = 0;
}

/* Causality, the sliding window and the count of real keys. */
static void add_position_masks(onnx_node *n, attention *a) {
  emitter *e = n->e;
  int32_t left, right;
  read_windows(n, &left, &right);
  bool counted = onnx_has_input(n, KEY_COUNTS);
  if (!counted && left < 0 && right < 0) return;
  ulna_id keys = positions_along(e, a->key, 2), length = emit_dim(e, a->query, 2);
  ulna_id queries = spread(e, count_to(e, length), 1);
  if (onnx_has_input(n, PAST_KEY)) {
    queries = plus(e, queries, emit_dim(e, onnx_input(n, PAST_KEY), 2));
  } else if (counted) {
    ulna_id counts = spread(e, onnx_input(n, KEY_COUNTS), 3);
    queries = plus(e, queries, minus(e, counts, length));
    allow_only(e, a, combine(e, BINARY_LESS, keys, counts));
  }
  if (left >= 0) {
    ulna_id first = combine_with(e, BINARY_SUB, queries, left);
    allow_only(e, a, combine(e, BINARY_GREATER_EQUAL, keys, first));
  }
  if (right >= 0) {
    ulna_id last = combine_with(e, BINARY_ADD, queries, right);
    allow_only(e, a, combine(e, BINARY_LESS_EQUAL, keys, last));
  }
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

/* The values, weighed by the softmax of these scores. They serve as the mask of an Attention whose
 * own scores are 0, which leaves out the values of hidden keys. */
static ulna_id weigh_values(emitter *e, ulna_id scores, ulna_id value) {
  ulna_id zeros[2];
  for (int i = 0; i < 2; i++)
    zeros[i] =
        filled(e, JOIN(e, emit_dim(e, scores, i - 2), LIST_OF(e, 1)), emit_scalar(e, scores, 0));
  return heads_attend(e, (ulna_id[]){zeros[0], zeros[1], value, scores}, 1);
}

/* The layers one by one, for a cap on the scores or for a node that outputs them. */
static ulna_id attend_by_layers(onnx_node *n, const attention *a, float cap, ulna_id *shown) {
  emitter *e = n->e;
  enum { PRODUCT, CAPPED, BIASED, WEIGHTS, MODES };
  ulna_id s[MODES];
  bool masks = a->bias != ULNA_NONE;
  s[CAPPED] = s[PRODUCT] = scaled(e, mat_mul(e, a->query, a->key, true), a->scale);
  if (cap > 0) s[CAPPED] = emit_unary_with(e, UNARY_SCALED_TANH, cap, 1 / cap, s[PRODUCT], NEW);
  s[BIASED] = masks ? choose(e, combine_with(e, BINARY_LESS_EQUAL, a->bias, HIDING_MASK), a->bias,
                             plus(e, s[CAPPED], a->bias))
                    : s[CAPPED];
  s[WEIGHTS] = softmax_along(e, s[BIASED], -1, false, NEW);
  if (masks)
    s[WEIGHTS] =
        choose(e, heads_see_nothing(e, a->bias), emit_scalar(e, s[WEIGHTS], 0), s[WEIGHTS]);
  int32_t mode = onnx_int(n, "qk_matmul_output_mode", PRODUCT);
  if (mode < 0 || mode >= MODES) return onnx_malformed(n, "qk_matmul_output_mode is not 0 to 3");
  *shown = s[mode];
  return masks ? weigh_values(e, s[BIASED], a->value) : mat_mul(e, s[WEIGHTS], a->value, false);
}

static attention read_attention(onnx_node *n, bool packed) {
  emitter *e = n->e;
  attention a = {.query = onnx_input(n, QUERY),
                 .key = onnx_input(n, KEY),
                 .value = onnx_input(n, VALUE),
                 .bias = ULNA_NONE};
  int32_t query_heads = onnx_int(n, "q_num_heads", 0), key_heads = onnx_int(n, "kv_num_heads", 0);
  if (packed) {
    a.query = heads_split(e, a.query, query_heads);
    a.key = heads_split(e, a.key, key_heads);
    a.value = heads_split(e, a.value, key_heads);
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
  else a.query = default_scale(e, a.query, &a.scale);
  return a;
}

/* An exporter that repeats the keys does so to give each head its own. */
static bool has_repeated_keys(const onnx_node *n) {
  const onnx_node *reshape = onnx_made_by(n->inputs[KEY], "Reshape");
  return reshape && onnx_made_by(reshape->inputs[0], "Expand");
}

static ulna_id attend(onnx_node *n, attention a, bool shows_scores) {
  emitter *e = n->e;
  ulna_id rows = dims_of(e, a.query, 0, 3);
  int64_t heads = known_dim(e, a.query, 1), key_heads = known_dim(e, a.key, 1);
  bool shared =
      heads == ULNA_OPEN || key_heads == ULNA_OPEN ? !has_repeated_keys(n) : heads != key_heads;
  if (shared) share_heads(n, &a);

  ulna_id y, scores = ULNA_NONE;
  float cap = onnx_float(n, "softcap", 0);
  if (cap > 0 || shows_scores) {
    y = attend_by_layers(n, &a, cap, &scores);
    if (shows_scores)
      onnx_set_output(n, 3, reshaped(e, scores, JOIN(e, rows, emit_dim(e, scores, -1))));
  } else {
    y = heads_attend(e, (ulna_id[]){a.query, a.key, a.value, a.bias}, a.scale);
  }
  if (shared) y = reshaped(e, y, JOIN(e, rows, emit_dim(e, y, -1)));
  return y;
}

/* Whether the node has keys from earlier runs, and a number of heads that is known. */
static bool has_cache(onnx_node *n) {
  bool counted = onnx_has_input(n, KEY_COUNTS), has_past = onnx_has_input(n, PAST_KEY);
  for (int i = QUERY; i <= VALUE; i++) {
    ulna_id x = onnx_input(n, i);
    if (emitted(n->e, x).type != ULNA_FLOAT32) return false;
    if (onnx_rank(n, x) == 4 && (known_dim(n->e, x, 1) < 1 || known_dim(n->e, x, 1) > INT32_MAX))
      return false;
  }
  return counted ? !has_past && !onnx_wants_output(n, 1) && !onnx_wants_output(n, 2) : has_past;
}

static ulna_id attend_over_cache(onnx_node *n, bool packed) {
  emitter *e = n->e;
  cached_operands c = cached_operands_of(n, PAST_KEY);
  for (int i = QUERY; i <= VALUE; i++) c.inputs[CACHED_QUERY + i] = onnx_input(n, i);
  c.inputs[CACHED_LENGTHS] = onnx_input(n, KEY_COUNTS);
  ulna_id keys = emit_dim(e, onnx_input(n, KEY), -2);
  if (onnx_has_input(n, PAST_KEY)) {
    keys = plus(e, keys, emit_dim(e, c.inputs[CACHED_PAST_KEY], 2));
    c.params.follows_past = true;
  }
  if (onnx_has_input(n, MASK)) {
    ulna_id mask = given_mask(n, onnx_input(n, QUERY));
    c.inputs[CACHED_MASK] =
        n->opset >= 24 && dims_agree(known_dim(e, mask, -1), 1) ? padded_mask(n, mask, keys) : mask;
  }
  int32_t heads = onnx_int(n, "q_num_heads", 0), key_heads = onnx_int(n, "kv_num_heads", 0);
  c.params.heads = packed ? heads : (int32_t)known_dim(e, onnx_input(n, QUERY), 1);
  c.params.key_heads = packed ? key_heads : (int32_t)known_dim(e, onnx_input(n, KEY), 1);
  c.params.soft_cap = MAX(onnx_float(n, "softcap", 0), 0);
  read_windows(n, &c.params.left_window, &c.params.right_window);
  const onnx_attribute *scale = onnx_attribute_of(n, "scale", ATTRIBUTE_FLOAT);
  if (scale && scale->floats[0] == 0) c.inputs[CACHED_QUERY] = scaled(e, c.inputs[CACHED_QUERY], 0);
  if (scale) c.params.scale = scale->floats[0];
  return heads_attend_cached(n, &c);
}

static ulna_id lower_attention(onnx_node *n) {
  emitter *e = n->e;
  onnx_ignore(n, "softmax_precision"); /* it never has less than float32 */
  onnx_ignore(n, "qk_matmul_output_mode");
  bool packed = onnx_rank(n, onnx_input(n, QUERY)) == 3;
  if (has_cache(n) && !onnx_wants_output(n, 3)) return attend_over_cache(n, packed);
  attention a = read_attention(n, packed);
  if (onnx_has_input(n, MASK)) add_given_mask(n, &a);
  add_position_masks(n, &a);
  ulna_id y = attend(n, a, onnx_wants_output(n, 3));
  return packed ? heads_join(e, y) : y;
}

const onnx_operator onnx_attention_operators[] = {
    {"Attention", lower_attention, 3, 7},
    {0},
};
