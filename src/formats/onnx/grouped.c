/* ONNX Runtime's GroupQueryAttention, which is one CachedAttention. */
#include "formats/onnx/heads.h"
#include "formats/onnx/shared.h"

enum {
  QUERY,
  KEY,
  VALUE,
  PAST_KEY,
  PAST_VALUE,
  LAST_POSITIONS,
  TOTAL_LENGTH,
  COSINES,
  SINES,
  ROTARY_POSITIONS,
  SCORE_BIAS,
  SINKS,
  KEY_SCALE,
  VALUE_SCALE,
  QUERY_NORM,
  KEY_NORM,
  INPUT_COUNT
};

/* Ulna has no quantised cache or output of scores. Their attributes may only turn them off. */
static void refuse_quantized_caches(onnx_node *n) {
  onnx_require_default(n, "qk_output", 0);
  onnx_choice(n, "k_quant_type", CHOICES("NONE"), 0);
  onnx_choice(n, "v_quant_type", CHOICES("NONE"), 0);
  onnx_ignore(n, "kv_cache_bit_width");
  if (onnx_has_input(n, KEY_SCALE) || onnx_has_input(n, VALUE_SCALE))
    onnx_refuse(n, "a quantised cache is not supported");
}

/* An RMS norm of each head of the query and the key. */
static void normalize_heads(onnx_node *n, cached_operands *c) {
  emitter *e = n->e;
  float shared = onnx_float(n, "qk_norm_epsilon", 1e-6F);
  float epsilons[] = {onnx_float(n, "q_norm_epsilon", shared),
                      onnx_float(n, "k_norm_epsilon", shared)};
  if (!onnx_has_input(n, QUERY_NORM) && !onnx_has_input(n, KEY_NORM)) return;
  int64_t heads[] = {c->params.heads, c->params.key_heads, c->params.key_heads};
  ulna_id *parts = c->inputs + CACHED_QUERY;
  if (!onnx_has_input(n, KEY)) {
    ulna_id all = heads_unpack(e, parts[QUERY], heads[QUERY] + 2 * heads[KEY]);
    parts[QUERY] = NEW;
    emit_many(e, LAYER_SPLIT, &(layer_params){.split.axis = 2}, IDS(all, emit_ints(e, heads, 3)),
              parts, 3);
    for (int i = QUERY; i <= VALUE; i++) parts[i] = heads_pack(e, parts[i]);
  }
  for (int i = QUERY; i <= KEY; i++)
    parts[i] = heads_pack(e, heads_normalize(e, heads_unpack(e, parts[i], heads[i]),
                                             onnx_input(n, QUERY_NORM + i), epsilons[i]));
}

/* In a prompt, ONNX Runtime counts on from the first position that it is given. */
static ulna_id rotary_positions(onnx_node *n) {
  emitter *e = n->e;
  ulna_id given = onnx_input(n, ROTARY_POSITIONS);
  if (given == ULNA_NONE) return ULNA_NONE;
  ulna_id steps = emit_dim(e, onnx_input(n, QUERY), 1);
  ulna_id total = emit_cast(e, onnx_input(n, TOTAL_LENGTH), ULNA_INT64);
  ulna_id first = emit_slice(e, spread(e, given, 0), 0, 0, 1, NEW);
  return choose(e, combine(e, BINARY_EQUAL, steps, total), plus(e, first, count_to(e, steps)),
                given);
}

static ulna_id lower_group_query_attention(onnx_node *n) {
  emitter *e = n->e;
  refuse_quantized_caches(n);
  cached_operands c = cached_operands_of(n, PAST_KEY);
  cached_attention_params *p = &c.params;
  p->heads = onnx_required_int(n, "num_heads");
  p->key_heads = onnx_required_int(n, "kv_num_heads");
  p->scale = onnx_float(n, "scale", 0);
  p->soft_cap = MAX(onnx_float(n, "softcap", 0), 0);
  p->left_window = MAX(onnx_int(n, "local_window_size", -1), 0) - 1;
  p->right_window = onnx_flag(n, "causal", true) ? 0 : -1;
  p->interleaved = onnx_flag(n, "rotary_interleaved", false);
  p->evicts = onnx_flag(n, "sliding_window_cache", false);
  p->follows_past = true;

  for (int i = QUERY; i <= VALUE; i++) c.inputs[CACHED_QUERY + i] = onnx_input(n, i);
  normalize_heads(n, &c);
  c.inputs[CACHED_LENGTHS] =
      combine_with(e, BINARY_ADD, emit_cast(e, onnx_input(n, LAST_POSITIONS), ULNA_INT64), 1);
  c.inputs[CACHED_TOTAL] = onnx_input(n, TOTAL_LENGTH);
  c.inputs[CACHED_MASK] = onnx_input(n, SCORE_BIAS);
  c.inputs[CACHED_SINKS] = onnx_input(n, SINKS);
  if (onnx_int(n, "smooth_softmax", 0) == 1 && !onnx_has_input(n, SINKS))
    c.inputs[CACHED_SINKS] =
        filled(e, LIST_OF(e, p->heads), emit_scalar(e, c.inputs[CACHED_QUERY], 0));
  if (onnx_flag(n, "do_rotary", false)) {
    if (!onnx_has_input(n, COSINES)) return onnx_malformed(n, "do_rotary needs its tables");
    c.inputs[CACHED_COSINES] = onnx_input(n, COSINES);
    c.inputs[CACHED_SINES] = onnx_input(n, SINES);
    c.inputs[CACHED_POSITIONS] = rotary_positions(n);
  }
  return heads_attend_cached(n, &c);
}

const onnx_operator onnx_grouped_operators[] = {
    {"com.microsoft.GroupQueryAttention", lower_group_query_attention, 1, INPUT_COUNT},
    {0},
};
