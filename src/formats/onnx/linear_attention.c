/* LinearAttention, as a loop over the steps. */
#include "formats/onnx/heads.h"
#include "formats/onnx/loop.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, UPDATE_RATE };

/* [batch, steps, heads * rows * depth] as [batch, steps, heads * repeats, rows, depth]. */
static ulna_id state_rows(emitter *e, ulna_id x, int32_t heads, int32_t rows, int32_t repeats) {
  x = heads_unpack(e, x, (int64_t)heads * rows);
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
        emit_unsqueeze(e, heads_unpack(e, apply(e, UNARY_EXP, inputs[DECAY]), values), 4, NEW);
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
    onnx_set_output(n, 2, reshaped(e, onnx_move_axis(n, results[2], 0, 1), JOIN(e, steps, matrix)));
  n->float_type = onnx_input_type(n, QUERY);
  ulna_id width = times(e, product_of(e, dims_of(e, query, 2, 4)), emit_dim(e, value, 4));
  ulna_id y = reshaped(e, onnx_move_axis(n, results[1], 0, 1), JOIN(e, steps, width));
  float scale = onnx_float(n, "scale", 0);
  return scale == 0 ? over_root_depth(e, y, query) : scaled(e, y, scale);
}

const onnx_operator onnx_linear_attention_operators[] = {
    {"LinearAttention", lower_linear_attention, 3, 6},
    {0},
};
