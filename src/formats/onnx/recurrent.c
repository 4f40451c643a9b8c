/* LSTM, GRU and RNN. Each direction is one MatMul over the whole sequence and one Recurrent. */
#include <math.h>
#include <strings.h>

#include "formats/onnx/encoding.h"
#include "layers/recurrent.h"

enum { X, W, R, B, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLE, ENCODINGS };
enum { FORWARD, REVERSE, BIDIRECTIONAL };

/* An activation takes as many values of the alpha and beta lists as it has parameters. */
static const struct activation {
  const char *name;
  cell_function function;
  int parameters;
  float alpha, beta;
} activations[] = {
    {"Sigmoid", CELL_SIGMOID},
    {"Tanh", CELL_TANH},
    {"Relu", CELL_CLAMP, 0, 0, INFINITY},
    {"Affine", CELL_LINEAR, 2, 1, 0},
    {"LeakyRelu", CELL_LEAKY_RELU, 1, 0.01F},
    {"ThresholdedRelu", CELL_THRESHOLDED_RELU, 1, 1},
    {"ScaledTanh", CELL_SCALED_TANH, 2, 1, 1},
    {"HardSigmoid", CELL_HARD_SIGMOID, 2, 0.2F, 0.5F},
    {"Elu", CELL_ELU, 1, 1},
    {"Softsign", CELL_SOFTSIGN},
    {"Softplus", CELL_SOFTPLUS},
};

/* The three lists, and how far each has been read. */
typedef struct activation_reader {
  const onnx_attribute *names, *values[2];
  int name, value[2];
} activation_reader;

static void read_activation(onnx_node *n, activation_reader *r, cell_function *function,
                            float *alpha, float *beta) {
  if (!r->names || !r->names->count) return;
  const char *name = r->name < r->names->count ? r->names->texts[r->name++] : "";
  const struct activation *a = activations;
  while (a < activations + COUNT_OF(activations) && strcasecmp(a->name, name) != 0) a++;
  if (a == activations + COUNT_OF(activations)) {
    onnx_refuse(n, "activation '%s' is missing or unknown", name);
    return;
  }
  float values[] = {a->alpha, a->beta};
  for (int i = 0; i < a->parameters; i++)
    if (r->values[i] && r->value[i] < r->values[i]->count)
      values[i] = r->values[i]->floats[r->value[i]++];
  *function = a->function;
  *alpha = values[0];
  *beta = values[1];
}

static void read_activations(onnx_node *n, activation_reader *r, recurrent_params *p) {
  if (p->kind != CELL_RNN) read_activation(n, r, &p->gate_function, &p->gate_alpha, &p->gate_beta);
  read_activation(n, r, &p->candidate_function, &p->candidate_alpha, &p->candidate_beta);
  if (n->variant == CELL_LSTM)
    read_activation(n, r, &p->output_function, &p->output_alpha, &p->output_beta);
}

/* One direction's part of an input, which keeps its axis of directions. */
static ulna_id part_of(onnx_node *n, int index, int axis, int direction, int directions) {
  ulna_id whole = onnx_input(n, index);
  if (whole == ULNA_NONE || directions == 1) return whole;
  return emit_slice(n->e, whole, axis, direction, direction + 1, NEW);
}

static ulna_id weights_of(onnx_node *n, int index, int direction, int directions) {
  ulna_id part = part_of(n, index, 0, direction, directions);
  return part == ULNA_NONE ? part : emit_squeeze(n->e, part, 0, NEW);
}

/* W or R. DynamicQuantizeLSTM has them transposed, with a scale and zero point for each. */
static ulna_id matrix_of(onnx_node *n, int index, int direction, int directions) {
  ulna_id matrix = weights_of(n, index, direction, directions);
  if (n->input_count <= ENCODINGS) return matrix;
  int scale = ENCODINGS + 2 * (index - W);
  encoding code = {.scale = weights_of(n, scale, direction, directions),
                   .zero_point = weights_of(n, scale + 1, direction, directions),
                   .type = onnx_input_type(n, index)};
  return encoding_weights(n, &code, emit_transpose(n->e, matrix, INT64S(1, 0), NEW));
}

/* One direction's Recurrent layer. */
typedef struct cell_layer {
  layer_params params;
  ulna_id inputs[CELL_INPUTS], outputs[3];
} cell_layer;

static void emit_operands(onnx_node *n, int direction, int directions, cell_layer *c) {
  emitter *e = n->e;
  ulna_id both = weights_of(n, B, direction, directions), biases[] = {NEW, NEW};
  if (both != ULNA_NONE) emit_many(e, LAYER_SPLIT, NULL, IDS(both), biases, 2);
  layer_params p = mat_mul_of(true, ROUND_INPUT_NEVER);
  if (c->params.recurrent.rounding) p.mat_mul.rounding = ROUND_INPUT_WHOLE;
  ulna_id input_weights = matrix_of(n, W, direction, directions);
  for (int i = 0; i < CELL_INPUTS; i++) c->inputs[i] = ULNA_NONE;
  c->inputs[CELL_SEQUENCE] =
      emit(e, LAYER_MAT_MUL, &p, IDS(onnx_input(n, X), input_weights, biases[0]), NEW);
  c->inputs[CELL_WEIGHTS] = matrix_of(n, R, direction, directions);
  for (int i = 0; i < 2; i++)
    c->inputs[CELL_HIDDEN + i] =
        part_of(n, FIRST_HIDDEN + i, c->params.recurrent.batch_major, direction, directions);
  c->inputs[CELL_BIAS] = biases[1];
  c->inputs[CELL_PEEPHOLE] = weights_of(n, PEEPHOLE, direction, directions);
  c->inputs[CELL_LENGTHS] = onnx_input(n, LENGTHS);
  c->outputs[0] = c->outputs[1] = c->outputs[2] = NEW;
}

/* One of the outputs, with an axis for the direction. A state that was given has it already. */
static ulna_id joined_output(emitter *e, const cell_layer *cells, int directions, int index) {
  int axis = cells->params.recurrent.batch_major + (index == 0);
  bool has_axis = index > 0 && cells->inputs[CELL_HIDDEN + index - 1] != ULNA_NONE;
  ulna_id parts[2];
  for (int i = 0; i < directions; i++)
    parts[i] =
        has_axis ? cells[i].outputs[index] : emit_unsqueeze(e, cells[i].outputs[index], axis, NEW);
  return directions == 2 ? emit_concat(e, parts, 2, axis, NEW) : parts[0];
}

/* ONNX Runtime gives an entry with no steps a last state of zeros, whatever its first was. */
static ulna_id last_state(onnx_node *n, const cell_layer *cells, int directions, int index) {
  emitter *e = n->e;
  ulna_id state = joined_output(e, cells, directions, index), lengths = onnx_input(n, LENGTHS);
  int time_axis = cells->params.recurrent.batch_major;
  if (!onnx_has_input(n, FIRST_HIDDEN + index - 1) || !onnx_wants_output(n, index)) return state;
  if (lengths == ULNA_NONE) {
    if (known_dim(e, onnx_input(n, X), time_axis) > 0) return state;
    lengths = emit_dim(e, onnx_input(n, X), time_axis);
  }
  ulna_id has_steps = spread(e, combine_with(e, BINARY_GREATER, lengths, 0), 1 + time_axis);
  return choose(e, has_steps, state, emit_scalar(e, state, 0));
}

static ulna_id lower_cell(onnx_node *n) {
  layer_params p = layer_defaults(LAYER_RECURRENT);
  recurrent_params *cell = &p.recurrent;
  cell->kind = (cell_kind)n->variant;
  if (cell->kind == CELL_LSTM && onnx_flag(n, "input_forget", false))
    cell->kind = CELL_LSTM_NO_FORGET;
  if (cell->kind == CELL_GRU && !onnx_flag(n, "linear_before_reset", false))
    cell->kind = CELL_GRU_RESET_FIRST;
  cell->batch_major = onnx_flag(n, "layout", false);
  /* ONNX Runtime rounds together the states that one of its threads has. */
  if (n->input_count > ENCODINGS) cell->rounding = ROUND_INPUT_ASYMMETRIC;
  cell->gate_clip = onnx_float(n, "clip", 0);
  onnx_ignore(n, "hidden_size"); /* the weights say it */
  int order = onnx_choice(n, "direction", CHOICES("forward", "reverse", "bidirectional"), FORWARD);
  activation_reader reader = {
      .names = onnx_attribute_of(n, "activations", ATTRIBUTE_STRINGS),
      .values = {onnx_attribute_of(n, "activation_alpha", ATTRIBUTE_FLOATS),
                 onnx_attribute_of(n, "activation_beta", ATTRIBUTE_FLOATS)}};
  int directions = order == BIDIRECTIONAL ? 2 : 1;
  int count = n->variant == CELL_LSTM ? 3 : 2;
  cell_layer cells[2];
  for (int direction = 0; direction < directions; direction++) {
    cell->reverse = order == REVERSE || direction == 1;
    read_activations(n, &reader, cell);
    cells[direction].params = p;
    emit_operands(n, direction, directions, &cells[direction]);
  }
  /* Cells that follow each other may run side by side. */
  for (cell_layer *c = cells; c < cells + directions; c++)
    emit_many(n->e, LAYER_RECURRENT, &c->params, c->inputs, CELL_INPUTS, c->outputs, count);
  for (int i = 1; i < count; i++) onnx_set_output(n, i, last_state(n, cells, directions, i));
  return joined_output(n->e, cells, directions, 0);
}

const onnx_operator onnx_recurrent_operators[] = {
    {"LSTM", lower_cell, 3, 8, CELL_LSTM},
    {"GRU", lower_cell, 3, 6, CELL_GRU},
    {"RNN", lower_cell, 3, 6, CELL_RNN},
    {"com.microsoft.DynamicQuantizeLSTM", lower_cell, 3, 12, CELL_LSTM},
    {0},
};
