/* ONNX Runtime's Attention, QAttention and MultiHeadAttention. */
#include "formats/onnx/heads.h"
#include "formats/onnx/shared.h"

/* Which keys count: from a length for each batch entry, or a flag for each key or each pair. */
static ulna_id allowed_keys(onnx_node *n, ulna_id mask, ulna_id query, ulna_id key) {
  emitter *e = n->e;
  int rank = onnx_rank(n, mask);
  if (rank == 1) {
    /* The longer forms of the list hold start positions too, and fail to fit here. */
    ulna_id lengths = reshaped(e, emit_cast(e, mask, ULNA_INT64),
                               JOIN(e, emit_dim(e, query, 0), LIST_OF(e, 1, 1, 1)));
    return combine(e, BINARY_LESS, positions_along(e, key, 2), lengths);
  }
  if (rank > 3) return onnx_refuse(n, "a mask of rank %d is not supported", rank);
  mask = emit(e, LAYER_UNSQUEEZE, NULL, IDS(mask, axis_range(e, 1, 5 - rank)), NEW);
  return combine_with(e, BINARY_GREATER, mask, 0);
}

/* Which of so many keys each of `length` queries may see under `unidirectional`. The queries follow
 * the `past` keys, or start with the first key if that is ULNA_NONE. ONNX Runtime hides nothing
 * from the last query, which matters where there are more new keys than queries. */
static ulna_id earlier_keys(emitter *e, ulna_id length, ulna_id keys, ulna_id past) {
  ulna_id steps = spread(e, count_to(e, length), 1);
  ulna_id is_last = combine(e, BINARY_EQUAL, steps, combine_with(e, BINARY_SUB, length, 1));
  if (past != ULNA_NONE) steps = plus(e, steps, emit_dim(e, past, -2));
  return combine(e, BINARY_LESS_EQUAL, count_to(e, keys), choose(e, is_last, keys, steps));
}

/* What a key mask adds to the scores. ONNX Runtime takes `mask_filter_value` from those of masked
 * keys. At its default or below that is meant to hide them, and here it does so whatever they hold.
 * Only a query with no other key among those that are `earlier` still sees them. */
static ulna_id padding_penalties(onnx_node *n, ulna_id allowed, ulna_id earlier, ulna_id zero) {
  emitter *e = n->e;
  const float usual = -10000, filter = onnx_float(n, "mask_filter_value", usual);
  ulna_id penalty = emit_scalar(e, zero, filter);
  if (filter <= usual) {
    ulna_id seen = heads_allow(e, allowed, zero);
    if (earlier != ULNA_NONE) seen = heads_allow(e, earlier, seen);
    penalty = heads_allow(e, heads_see_nothing(e, seen), penalty);
  }
  return choose(e, allowed, zero, penalty);
}

/* The operands are [batch, heads, steps, depth], and the keys begin with those of `past`. */
static ulna_id attend(onnx_node *n, const ulna_id operands[3], ulna_id past, ulna_id mask,
                      ulna_id bias) {
  emitter *e = n->e;
  ulna_id query = operands[0], key = operands[1], zero = emit_scalar(e, query, 0);
  ulna_id earlier = onnx_flag(n, "unidirectional", false)
                        ? earlier_keys(e, emit_dim(e, query, 2), emit_dim(e, key, 2), past)
                        : ULNA_NONE;
  if (mask != ULNA_NONE) {
    mask = padding_penalties(n, allowed_keys(n, mask, query, key), earlier, zero);
    bias = bias == ULNA_NONE ? mask : plus(e, bias, mask);
  }
  onnx_ignore(n, "mask_filter_value");
  if (earlier != ULNA_NONE) bias = heads_allow(e, earlier, bias == ULNA_NONE ? zero : bias);
  float scale = onnx_float(n, "scale", 0);
  if (scale == 0) query = default_scale(e, query, &scale);
  return heads_join(e, heads_attend(e, (ulna_id[]){query, key, operands[2], bias}, scale));
}

/* Attention on the three projections side by side, with past keys and values stacked in one input.
 */
static ulna_id attend_projected(onnx_node *n, ulna_id projected, int mask, int past, ulna_id bias) {
  emitter *e = n->e;
  if (onnx_flag(n, "do_rotary", false) || onnx_flag(n, "past_present_share_buffer", false))
    return onnx_refuse(n, "rotary embedding and shared buffers are not supported");
  onnx_ignore(n, "rotary_embedding_dim"); /* it concerns only do_rotary */
  ulna_id parts[] = {NEW, NEW, NEW}, sizes = onnx_list(n, "qkv_hidden_sizes");
  if (is_empty(e, sizes)) sizes = ULNA_NONE;
  emit_many(e, LAYER_SPLIT, &(layer_params){.split.axis = -1}, IDS(projected, sizes), parts, 3);
  for (int i = 0; i < 3; i++) {
    parts[i] = heads_split(e, parts[i], onnx_required_int(n, "num_heads"));
    if (i == 0 || !onnx_has_input(n, past)) continue;
    ulna_id before = emit_gather(e, onnx_input(n, past), emit_int(e, i - 1), 0, NEW);
    parts[i] = emit_concat(e, IDS(before, parts[i]), 2, NEW);
  }
  if (onnx_wants_output(n, 1))
    onnx_set_output(
        n, 1, emit(e, LAYER_CONCAT, &(layer_params){.concat.stack = true}, parts + 1, 2, NEW));
  return attend(n, parts, onnx_input(n, past), onnx_input(n, mask), bias);
}

static ulna_id lower_attention(onnx_node *n) {
  ulna_id projected = emit(n->e, LAYER_MAT_MUL, NULL,
                           IDS(onnx_input(n, 0), onnx_input(n, 1), onnx_input(n, 2)), NEW);
  return attend_projected(n, projected, 3, 4, onnx_input(n, 5));
}

static ulna_id lower_quantized_attention(onnx_node *n) {
  encoding of_weights = encoding_of(n, 4, 7, onnx_input_type(n, 1), -1);
  encoding of_input = encoding_of(n, 3, 6, onnx_input_type(n, 0), -2);
  ulna_id projected = onnx_dequantized_product(n, &of_input, &of_weights, onnx_input(n, 2));
  return attend_projected(n, projected, 5, 8, ULNA_NONE);
}

enum { PROJECTION_BIAS = 3, KEY_MASK, SCORE_BIAS, PAST };

/* `unidirectional` is a mask, since no window makes its exception for the last query. */
static ulna_id attend_over_cache(onnx_node *n, const ulna_id parts[3]) {
  emitter *e = n->e;
  cached_operands c = cached_operands_of(n, PAST);
  for (int i = 0; i < 3; i++) c.inputs[CACHED_QUERY + i] = parts[i];
  c.inputs[CACHED_MASK] = onnx_input(n, SCORE_BIAS);
  c.params.heads = c.params.key_heads = onnx_required_int(n, "num_heads");
  c.params.scale = onnx_float(n, "scale", 0);
  c.params.right_window = -1;
  onnx_ignore(n, "mask_filter_value");
  if (onnx_flag(n, "unidirectional", false)) {
    ulna_id past = c.inputs[CACHED_PAST_KEY], given = c.inputs[CACHED_MASK];
    ulna_id earlier = earlier_keys(e, emit_dim(e, parts[0], 1),
                                   plus(e, emit_dim(e, past, 2), emit_dim(e, parts[1], 1)), past);
    c.inputs[CACHED_MASK] =
        heads_allow(e, earlier, given == ULNA_NONE ? emit_scalar(e, parts[0], 0) : given);
  }
  return heads_attend_cached(n, &c);
}

static ulna_id lower_multi_head_attention(onnx_node *n) {
  emitter *e = n->e;
  ulna_id parts[3], start = LIST_OF(e, 0);
  bool is_ready[3]; /* keys and values that have their heads already, for cross-attention */
  for (int i = 0; i < 3; i++) {
    parts[i] = onnx_input(n, i);
    int rank = onnx_rank(n, parts[i]);
    if ((is_ready[i] = rank == 4 && i > 0)) continue;
    if (rank != 3) return onnx_refuse(n, "packed queries, keys and values are not supported");
    if (!onnx_has_input(n, PROJECTION_BIAS)) continue;
    ulna_id end = plus(e, start, emit_dim(e, parts[i], 2));
    parts[i] = plus(e, parts[i], slice_between(e, onnx_input(n, PROJECTION_BIAS), 0, start, end));
    start = end;
  }
  if (onnx_has_input(n, PAST) && !onnx_has_input(n, KEY_MASK) && !is_ready[1] && !is_ready[2])
    return attend_over_cache(n, parts);
  for (int i = 0; i < 3; i++) {
    if (is_ready[i]) continue;
    parts[i] = heads_split(e, parts[i], onnx_required_int(n, "num_heads"));
    if (i > 0 && onnx_has_input(n, PAST + i - 1))
      parts[i] = emit_concat(e, IDS(onnx_input(n, PAST + i - 1), parts[i]), 2, NEW);
  }
  onnx_set_output(n, 1, parts[1]);
  onnx_set_output(n, 2, parts[2]);
  return attend(n, parts, onnx_input(n, PAST), onnx_input(n, KEY_MASK), onnx_input(n, SCORE_BIAS));
}

const onnx_operator onnx_multi_head_operators[] = {
    {"com.microsoft.Attention", lower_attention, 2, 6},
    {"com.microsoft.QAttention", lower_quantized_attention, 5, 9},
    {"com.microsoft.MultiHeadAttention", lower_multi_head_attention, 1, 8},
    {0},
};
