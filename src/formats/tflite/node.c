/* Finding an operator's lowering, and what lowerings share. */
#include "formats/tflite/node.h"

#include "layers/blocks.h"

#include <float.h>
#include <string.h>

/* Known by name, so that a message can give it. */
static const tflite_operator refused[] = {
    {"HASHTABLE_LOOKUP", 10},
    {"LSH_PROJECTION", 15},
    {"CONCAT_EMBEDDINGS", 29},
    {"SKIP_GRAM", 30},
    {"CALL", 31},
    {"DELEGATE", 51},
    {"HASHTABLE", 136},
    {"HASHTABLE_FIND", 137},
    {"HASHTABLE_IMPORT", 138},
    {"HASHTABLE_SIZE", 139},
    {0},
};

static const tflite_operator *const tables[] = {
    tflite_products,  tflite_elementwise,        tflite_reductions, tflite_movement,
    tflite_slices,    tflite_indexing,           tflite_control,    tflite_vision,
    tflite_signal,    tflite_recurrent,          tflite_embeddings, tflite_mediapipe,
    tflite_stablehlo, tflite_stablehlo_indexing, tflite_tensorflow, refused,
};

const tflite_operator *tflite_find_operator(int code, const char *custom_name) {
  for (size_t i = 0; i < COUNT_OF(tables); i++)
    for (const tflite_operator *row = tables[i]; row->name; row++)
      if (row->code == code && (code != TFLITE_CUSTOM || !strcmp(row->name, custom_name)))
        return row;
  return NULL;
}

static bool computes_with_reals(const tflite_node *n) {
  for (int i = 0; i < n->input_count + n->output_count; i++) {
    tensor t = i < n->input_count ? input_tensor(n, i) : output_tensor(n, i - n->input_count);
    if (type_is_float(t.type) || is_quantized(&t)) return true;
  }
  return false;
}

/* Integers with a scale of 0 are plain among plain ones, and as indices, sizes and biases, which
 * have 32 bits or more. Beside real values they stand for 0, and get the least scale there is. */
static void quantize_zero_scaled(tflite_node *n) {
  static const float least = FLT_MIN;
  for (int i = 0; i < n->input_count; i++) {
    tensor t = input_tensor(n, i);
    const operand_note *note = &n->input_notes[i];
    if (!note->scale_vanishes || is_quantized(&t) || type_size(t.type) > 2 ||
        !computes_with_reals(n))
      continue;
    tensor scaled = {
        .type = t.type, .shape.rank = ULNA_OPEN, .quantization = {1, &least, &note->zero_point}};
    n->inputs[i] = emit(n->e, LAYER_BITCAST, NULL, IDS(n->inputs[i]), emit_tensor(n->e, &scaled));
  }
}

ulna_status tflite_lower(tflite_node *n) {
  for (int i = 0; i < n->def->required; i++)
    REQUIRE(input_id(n, i) != ULNA_NONE, "input %d is missing", i);
  quantize_zero_scaled(n);
  n->def->lower(n);
  return emit_finish(n->e);
}

int tflite_rank(const tflite_node *n, int index) {
  int rank = input_tensor(n, index).shape.rank;
  if (rank != ULNA_OPEN) return rank;
  return index < n->input_count ? MAX(n->input_notes[index].shape.rank, 0) : 0;
}

int64_t tflite_dim(const tflite_node *n, int index, int axis) {
  int rank = tflite_rank(n, index);
  if (axis < 0) axis += rank;
  if (axis < 0 || axis >= rank) return 0;
  ulna_shape inferred = input_tensor(n, index).shape;
  if (inferred.rank == rank && inferred.dims[axis] != ULNA_OPEN) return inferred.dims[axis];
  return n->input_notes[index].shape.rank == rank ? n->input_notes[index].shape.dims[axis] : 0;
}

int32_t tflite_constant_int(tflite_node *n, int index) {
  tensor t = input_tensor(n, index);
  if (t.data && type_is_integer(t.type) && ulna_tensor_count(&t) == 1)
    return (int32_t)CLAMP(load_int(&t, 0), INT32_MIN, INT32_MAX);
  emit_fail(n->e, unsupported("input %d must be a constant with one integer", index));
  return 0;
}

void tflite_write_state(tflite_node *n, int index, ulna_id value) {
  if (index >= n->input_count) return;
  operand_note *note = &n->input_notes[index];
  layer_params p = {.write_variable = {note->variable}};
  if (note->variable < 0) note->next_state = value;
  else emit_many(n->e, LAYER_WRITE_VARIABLE, &p, IDS(value), NULL, 0);
}

ulna_id tflite_list_constant(tflite_node *n, option_list list) {
  tensor t = {.type = list.type, .shape = {1, {(int64_t)list.count}}};
  return emit_values(n->e, &t, list.items);
}

flex_value tflite_custom_option(const tflite_node *n, const char *key) {
  return flex_find(n->custom_options.items, n->custom_options.count, key);
}

window tflite_window(tflite_node *n, int rank) {
  const tflite_options *o = &n->options;
  window w = layer_defaults(LAYER_CONV).conv.window;
  if (o->padding != TFLITE_SAME && o->padding != TFLITE_VALID)
    emit_fail(n->e, bad_model("padding %d is neither SAME nor VALID", (int)o->padding));
  w.padding = o->padding == TFLITE_SAME ? PADDING_SAME : PADDING_EXPLICIT;
  bool dilates = n->def->options == CONV_OPTIONS || n->def->options == DEPTHWISE_OPTIONS ||
                 n->def->options == CONV_3D_OPTIONS;
  for (int i = 0; i < rank; i++) {
    w.strides[i] = o->strides[MAX_SPATIAL_RANK - rank + i];
    if (dilates) w.dilations[i] = o->dilations[MAX_SPATIAL_RANK - rank + i];
  }
  return w;
}

bool tflite_activation_range(int32_t activation, output_range *range) {
  static const output_range ranges[] = {[FUSED_NONE] = {-INFINITY, INFINITY},
                                        [FUSED_RELU] = {0, INFINITY},
                                        [FUSED_RELU_N1_TO_1] = {-1, 1},
                                        [FUSED_RELU6] = {0, 6}};
  if (activation < 0 || activation >= (int32_t)COUNT_OF(ranges)) return false;
  *range = ranges[activation];
  return true;
}

ulna_id tflite_activate(tflite_node *n, ulna_id x, ulna_id out) {
  int32_t activation = n->options.activation;
  output_range range;
  if (tflite_activation_range(activation, &range))
    return emit_unary_with(n->e, UNARY_CLAMP, range.min, range.max, x, out);
  /* An integer layer would need a scale for its result before the tanh, and files give none. */
  ulna_type type = emitted(n->e, x).type;
  if (activation == FUSED_TANH && type_is_float(type)) return emit_unary(n->e, UNARY_TANH, x, out);
  return emit_fail(n->e, unsupported("fused activation %d is not supported on %s", (int)activation,
                                     ulna_type_name(type)));
}

void tflite_emit_activated(tflite_node *n, layer_kind kind, layer_params *params,
                           output_range *range, const ulna_id *inputs, int input_count) {
  ulna_id out = output_id(n, 0);
  if (tflite_activation_range(n->options.activation, range))
    emit(n->e, kind, params, inputs, input_count, out);
  else tflite_activate(n, emit(n->e, kind, params, inputs, input_count, emit_like(n->e, out)), out);
}

ulna_id tflite_relabel(tflite_node *n, ulna_id x, ulna_id like) {
  tensor from = emitted(n->e, x), to = emitted(n->e, like);
  if (from.type != to.type || has_many_scales(&from) || has_many_scales(&to) ||
      same_encoding(&from, &to))
    return x;
  return emit(n->e, LAYER_BITCAST, NULL, IDS(x), emit_like(n->e, like));
}

ulna_id tflite_stored(tflite_node *n, ulna_id x) {
  tensor t = emitted(n->e, x);
  return is_quantized(&t) ? emit(n->e, LAYER_BITCAST, NULL, IDS(x), emit_typed(n->e, t.type)) : x;
}

static bool is_hybrid(const tflite_node *n, ulna_id weights, ulna_id input) {
  return type_is_float(emitted(n->e, input).type) && type_is_integer(emitted(n->e, weights).type);
}

ulna_id tflite_weights(tflite_node *n, ulna_id weights, ulna_id input) {
  tensor t = emitted(n->e, weights);
  if (t.type != ULNA_UINT8 || !is_hybrid(n, weights, input)) return weights;
  t = (tensor){.type = ULNA_INT8, .shape.rank = ULNA_OPEN, .quantization = t.quantization};
  t.quantization.zero_points = NULL;
  return emit(n->e, LAYER_BITCAST, NULL, IDS(weights), emit_tensor(n->e, &t));
}

ulna_id tflite_block_scales(tflite_node *n, ulna_id weights) {
  tensor t = emitted(n->e, weights);
  const ulna_quantization *q = &t.quantization;
  if (!t.data || t.shape.rank != 2 || ulna_type_bits(t.type) > 8 || !q->block || q->axis != 1 ||
      q->zero_points || (size_t)q->block % GROUP_SIZE || t.shape.dims[1] % q->block)
    return ULNA_NONE;
  return emit_tensor(n->e, &(tensor){.type = ULNA_FLOAT32,
                                     .shape = {2, {t.shape.dims[0], t.shape.dims[1] / q->block}},
                                     .data = (void *)q->scales});
}

input_rounding tflite_rounding(const tflite_node *n, ulna_id weights, ulna_id input) {
  if (!is_hybrid(n, weights, input)) return ROUND_INPUT_NEVER;
  return n->options.asymmetric_quantize_inputs ? ROUND_INPUT_ASYMMETRIC : ROUND_INPUT_SYMMETRIC;
}

void tflite_lower_directly(tflite_node *n) {
  emit_many(n->e, (layer_kind)n->def->variant, NULL, n->inputs, n->input_count, n->outputs,
            n->output_count);
}

void tflite_emit_move(tflite_node *n, layer_kind kind, const layer_params *params,
                      const ulna_id *inputs, int input_count) {
  ulna_id out = output_id(n, 0), operands[5];
  NODE_REQUIRE(n, input_count <= (int)COUNT_OF(operands), "it has too many inputs");
  memcpy(operands, inputs, (size_t)input_count * sizeof *inputs);
  operands[0] = tflite_relabel(n, inputs[0], out);
  emit(n->e, kind, params, operands, input_count, out);
}
