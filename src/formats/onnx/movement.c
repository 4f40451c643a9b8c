/* Operators that move elements without looking at them. */
#include "formats/onnx/shared.h"

/* A layer of the first input, as it is held, and one list. */
static ulna_id move(onnx_node *n, layer_kind kind, const layer_params *params, ulna_id list) {
  return emit(n->e, kind, params, IDS(onnx_held_input(n, 0), list), NEW);
}

static ulna_id lower_identity(onnx_node *n) {
  if (!n->inputs[0]->sequence || !n->output_count) return onnx_held_input(n, 0);
  n->outputs[0] = *n->inputs[0];
  return ULNA_NONE;
}

static ulna_id lower_dropout(onnx_node *n) {
  onnx_ignore(n, "ratio");
  onnx_ignore(n, "seed");
  double training = 0;
  if (onnx_has_input(n, 2) && (!onnx_constant_input(n, 2, &training) || training != 0))
    return onnx_refuse(n, "training is out of scope, so training_mode must be the constant false");
  emitter *e = n->e;
  ulna_id x = onnx_held_input(n, 0);
  if (onnx_wants_output(n, 1)) {
    ulna_type type = n->opset < 10 ? onnx_input_type(n, 0) : ULNA_BOOL;
    onnx_set_output(n, 1, filled(e, emit_shape(e, x), emit_cast(e, emit_int(e, 1), type)));
  }
  return x;
}

static ulna_id lower_reshape(onnx_node *n) {
  layer_params p = {.reshape.copy_zeros = !onnx_flag(n, "allowzero", false)};
  return move(n, LAYER_RESHAPE, &p, onnx_input(n, 1));
}

static ulna_id lower_flatten(onnx_node *n) {
  layer_params p = {.flatten.axis = onnx_int(n, "axis", 1)};
  return emit(n->e, LAYER_FLATTEN, &p, IDS(onnx_held_input(n, 0)), NEW);
}

static ulna_id lower_squeeze(onnx_node *n) {
  ulna_id axes = onnx_list_operand(n, "axes", 13, 1);
  return move(n, LAYER_SQUEEZE, NULL, is_empty(n->e, axes) ? ULNA_NONE : axes);
}

static ulna_id lower_unsqueeze(onnx_node *n) {
  return move(n, LAYER_UNSQUEEZE, NULL, onnx_list_operand(n, "axes", 13, 1));
}

static ulna_id lower_transpose(onnx_node *n) {
  return move(n, LAYER_TRANSPOSE, NULL, onnx_list(n, "perm"));
}

static ulna_id lower_tile(onnx_node *n) { return move(n, LAYER_TILE, NULL, onnx_input(n, 1)); }

static ulna_id lower_expand(onnx_node *n) {
  layer_params p = {.broadcast_to.mutual = true};
  return move(n, LAYER_BROADCAST_TO, &p, onnx_input(n, 1));
}

static ulna_id lower_slice(onnx_node *n) {
  ulna_id starts = onnx_list_operand(n, "starts", 10, 1),
          ends = onnx_list_operand(n, "ends", 10, 2);
  ulna_id axes = onnx_list_operand(n, "axes", 10, 3), steps = onnx_input(n, 4);
  return emit(n->e, LAYER_SLICE, NULL, IDS(onnx_held_input(n, 0), starts, ends, axes, steps), NEW);
}

static ulna_id lower_concat(onnx_node *n) {
  ulna_id *parts = onnx_scratch(n, (size_t)n->input_count, sizeof *parts);
  if (!parts) return ULNA_NONE;
  bool alike = true;
  for (int i = 0; i < n->input_count; i++) {
    parts[i] = onnx_held_input(n, i);
    tensor first = emitted(n->e, parts[0]), part = emitted(n->e, parts[i]);
    alike &= same_encoding(&first, &part);
  }
  for (int i = 0; !alike && i < n->input_count; i++) parts[i] = onnx_input(n, i);
  return emit_concat(n->e, parts, n->input_count, onnx_required_int(n, "axis"), NEW);
}

static ulna_id lower_split(onnx_node *n) {
  if (onnx_int(n, "num_outputs", n->output_count) != n->output_count || !n->output_count)
    return onnx_malformed(n, "num_outputs is not the number of outputs");
  ulna_id *parts = onnx_scratch(n, (size_t)n->output_count, sizeof *parts);
  if (!parts) return ULNA_NONE;
  for (int i = 0; i < n->output_count; i++) parts[i] = NEW;
  ulna_id sizes = onnx_list_operand(n, "split", 13, 1);
  layer_params p = {.split.axis = onnx_int(n, "axis", 0)};
  emit_many(n->e, LAYER_SPLIT, &p,
            IDS(onnx_held_input(n, 0), is_empty(n->e, sizes) ? ULNA_NONE : sizes), parts,
            n->output_count);
  for (int i = 1; i < n->output_count; i++) onnx_set_output(n, i, parts[i]);
  return parts[0];
}

ulna_id onnx_pad(onnx_node *n, ulna_id x, ulna_id amounts, ulna_id axes, ulna_id value,
                 pad_mode mode) {
  emitter *e = n->e;
  amounts = emit_transpose(e, emit_reshape(e, amounts, INT64S(2, -1), NEW), INT64S(1, 0), NEW);
  if (axes != ULNA_NONE) {
    ulna_id none = filled(e, LIST_OF(e, onnx_rank(n, x), 2), emit_scalar(e, amounts, 0));
    amounts = emit(e, LAYER_SCATTER_ND, NULL, IDS(none, spread(e, axes, 1), amounts), NEW);
  }
  return emit(e, LAYER_PAD, &(layer_params){.pad.mode = mode}, IDS(x, amounts, value), NEW);
}

static ulna_id lower_pad(onnx_node *n) {
  static const pad_mode modes[] = {PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP};
  emitter *e = n->e;
  pad_mode mode = modes[onnx_choice(n, "mode", CHOICES("constant", "reflect", "edge", "wrap"), 0)];
  ulna_id x = onnx_input(n, 0);
  ulna_id value = n->opset < 11 ? emit_scalar(e, x, onnx_float(n, "value", 0)) : onnx_input(n, 2);
  if (is_empty(e, value) || mode != PAD_CONSTANT) value = ULNA_NONE;
  return onnx_pad(n, x, onnx_list_operand(n, "pads", 11, 1), onnx_input(n, 3), value, mode);
}

static ulna_id lower_center_crop_pad(onnx_node *n) {
  emitter *e = n->e;
  ulna_id x = onnx_input(n, 0), axes = onnx_list(n, "axes"), sizes = emit_shape(e, x);
  if (axes != ULNA_NONE) sizes = emit_gather(e, sizes, axes, 0, NEW);
  ulna_id growth = minus(e, emit_cast(e, onnx_input(n, 1), ULNA_INT64), sizes);
  ulna_id before = combine_with(e, BINARY_DIV, growth, 2);
  return onnx_pad(n, x, JOIN(e, before, minus(e, growth, before)), axes, ULNA_NONE, PAD_CONSTANT);
}

static ulna_id lower_blocks(onnx_node *n) {
  int32_t block = onnx_required_int(n, "blocksize");
  bool channel_major = onnx_choice(n, "mode", CHOICES("DCR", "CRD"), 0);
  layer_params p = n->variant == LAYER_DEPTH_TO_SPACE
                       ? (layer_params){.depth_to_space = {block, channel_major}}
                       : (layer_params){.space_to_depth = {block, channel_major}};
  ulna_id x = emit_channels_last(n->e, onnx_held_input(n, 0), 4, NEW);
  return emit_channels_first(n->e, emit(n->e, n->variant, &p, IDS(x), NEW), 4, NEW);
}

static ulna_id lower_reverse_sequence(onnx_node *n) {
  layer_params p = {
      .reverse_sequence = {onnx_int(n, "time_axis", 0), onnx_int(n, "batch_axis", 1)}};
  return move(n, LAYER_REVERSE_SEQUENCE, &p, onnx_input(n, 1));
}

const onnx_operator onnx_movement_operators[] = {
    {"Identity", lower_identity, 1, 1},
    {"Dropout", lower_dropout, 1, 3},
    {"Reshape", lower_reshape, 2, 2},
    {"Flatten", lower_flatten, 1, 1},
    {"Squeeze", lower_squeeze, 1, 2},
    {"Unsqueeze", lower_unsqueeze, 1, 2},
    {"Transpose", lower_transpose, 1, 1},
    {"Tile", lower_tile, 2, 2},
    {"Expand", lower_expand, 2, 2},
    {"Slice", lower_slice, 1, 5},
    {"Concat", lower_concat, 1, ANY_COUNT},
    {"Split", lower_split, 1, 2},
    {"Pad", lower_pad, 1, 4},
    {"CenterCropPad", lower_center_crop_pad, 2, 2},
    {"DepthToSpace", lower_blocks, 1, 1, LAYER_DEPTH_TO_SPACE},
    {"SpaceToDepth", lower_blocks, 1, 1, LAYER_SPACE_TO_DEPTH},
    {"ReverseSequence", lower_reverse_sequence, 2, 2},
    {0},
};
