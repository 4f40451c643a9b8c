/* CpuAcc's recurrent layers: what it takes, packs and plans. */
#include "backends/cpu_acc/recurrent/sequence.h"
#include "backends/cpu_acc/recurrent/svdf.h"

#define MOST_TOGETHER 48
#define MULTIPLY_ADDS_PER_NS 30.0
#define GATE_NS 0.3

static bool is_quantized_cell(const layer_call *call) {
  return call->layer->kind == LAYER_QUANTIZED_LSTM;
}

/* The operands that are packed. */
static bool is_weight(const layer_call *call, int index) {
  bool varies = index == CELL_SEQUENCE || index == CELL_HIDDEN || index == CELL_STATE ||
                (index == CELL_LENGTHS && !is_quantized_cell(call));
  return !varies && input_of(call, index);
}

static const char *cell_declines(const layer_call *call) {
  for (int i = 0; i < CELL_INPUTS; i++)
    if (is_weight(call, i) && !input_of(call, i)->data) return "its cells need constant weights";
  if (input_of(call, CELL_PEEPHOLE) || input_of(call, CELL_NORM))
    return "its cells have no peephole and no layer norm";
  if (is_quantized_cell(call)) {
    if (!ulna_tensor_count(input_of(call, CELL_INPUT_WEIGHTS))) return "its input has no features";
    return input_of(call, CELL_PROJECTION) ? "its integer cells have no projection" : NULL;
  }
  cell_functions f = cell_functions_of(&call->params->recurrent);
  if (!cell_kernels_have(f.gate.op) || !cell_kernels_have(f.candidate.op) ||
      !cell_kernels_have(f.output.op))
    return "its cells have only sigmoid, tanh, clamp and hard sigmoid";
  return input_of(call, CELL_SEQUENCE)->type == ULNA_FLOAT32 ? NULL
                                                             : "its float cells take only float32";
}

static ulna_status pack_floats(const compile_request *request, const layer_call *call,
                               const cell_geometry *g, packed_cell *c) {
  const recurrent_params *p = &call->params->recurrent;
  c->update.functions = cell_functions_of(p);
  c->update.gate_bound = clip_bound(p->gate_clip);
  c->update.cell_bound = clip_bound(p->cell_clip);
  c->depth = g->gates * g->units;
  c->projects = input_of(call, CELL_PROJECTION);
  c->rounding = cell_rounding(call, CELL_WEIGHTS);
  c->second_rounding = cell_rounding(call, CELL_PROJECTION);
  matrix_source first = {input_of(call, CELL_WEIGHTS), input_of(call, CELL_BIAS), 0, g->gates,
                         g->units};
  if (g->kind == CELL_GRU_RESET_FIRST) {
    matrix_source candidate = {first.weights, first.bias, GRU_CANDIDATE, 1, g->units};
    TRY(cell_matrix_pack(request, candidate, WORD_FLOAT, INFINITY, &c->second));
    first.gates = GRU_CANDIDATE;
  } else if (c->projects) {
    matrix_source projection = {input_of(call, CELL_PROJECTION),
                                input_of(call, CELL_PROJECTION_BIAS), 0, 1, g->width};
    TRY(cell_matrix_pack(request, projection, WORD_FLOAT, clip_bound(p->projection_clip),
                         &c->second));
  }
  return cell_matrix_pack(request, first, WORD_FLOAT, INFINITY, &c->recurrent);
}

static void pack_multipliers(const layer_call *call, int operand, const cell_geometry *g,
                             size_t padded, int32_t *parts) {
  size_t columns = g->gates * padded;
  for (size_t column = 0; column < columns; column++) {
    size_t gate = column / padded, unit = MIN(column % padded, g->units - 1);
    fixed_multiplier m = lstm_multiplier(call, operand, gate, gate * g->units + unit);
    parts[column] = m.mantissa;
    parts[columns + column] = m.first;
    parts[2 * columns + column] = m.second;
  }
}

static ulna_status pack_quantized(const compile_request *request, const layer_call *call,
                                  const cell_geometry *g, packed_cell *c) {
  const tensor *input = input_of(call, CELL_SEQUENCE), *hidden = input_of(call, CELL_HIDDEN);
  size_t padded = c->update.padded, part_size = 3 * g->gates * padded;
  int32_t *multipliers = region_data(request->region, 2 * part_size * sizeof *multipliers);
  if (!multipliers) return out_of_memory();
  pack_multipliers(call, CELL_INPUT_WEIGHTS, g, padded, multipliers);
  pack_multipliers(call, CELL_WEIGHTS, g, padded, multipliers + part_size);
  c->update.multipliers = multipliers;
  c->update.fixed = fixed_cell_of(call);
  c->quantized = true;
  c->input_flip = byte_flip(input);
  c->input_zero = unsigned_zero_point(input);
  c->hidden_flip = byte_flip(hidden);
  c->hidden_zero = unsigned_zero_point(hidden);
  matrix_source source = {input_of(call, CELL_INPUT_WEIGHTS), input_of(call, CELL_BIAS), 0,
                          g->gates, g->units};
  c->depth = (size_t)source.weights->shape.dims[1];
  TRY(cell_matrix_pack(request, source, WORD_PAIR, 0, &c->second));
  source.weights = input_of(call, CELL_WEIGHTS);
  source.bias = NULL;
  return cell_matrix_pack(request, source, WORD_PAIR, 0, &c->recurrent);
}

static ulna_status cell_pack(const compile_request *request, const layer_call *call,
                             void **packed) {
  packed_cell *c = *packed = REGION_NEW(request->region, packed_cell, 1);
  if (!c) return out_of_memory();
  TRY(cell_check_weights(call));
  cell_geometry g = cell_weights_geometry(call);
  size_t lanes = gemm_kernels_for(request->isa)->lanes;
  c->kernels = cell_kernels_for(request->isa);
  c->update = (cell_update){g.kind, .units = g.units, .padded = round_up(g.units, lanes),
                            .gate_count = g.gates};
  c->padded_width = round_up(g.width, lanes);
  TRY((is_quantized_cell(call) ? pack_quantized : pack_floats)(request, call, &g, c));
  for (int i = 0; i < CELL_INPUTS; i++)
    if (is_weight(call, i)) request->consumed(request->user, call->layer->inputs[i]);
  return NULL;
}

static ulna_id operand_id(const ulna_id *ids, int count, int index) {
  return index < count ? ids[index] : ULNA_NONE;
}

typedef struct lengths_args {
  tensor lengths;
  size_t time;
} lengths_args;

static ulna_status check_lengths(void *args, void *scratch) {
  (void)scratch;
  const lengths_args *a = args;
  return cell_check_lengths(&a->lengths, a->time);
}

static ulna_status plan_lengths(schedule *s, ulna_id id, size_t time) {
  lengths_args *a = schedule_step(s, (step){"check lengths", .checked = check_lengths}, sizeof *a);
  if (!a) return out_of_memory();
  *a = (lengths_args){s->tensors[id], time};
  schedule_use(s, &a->lengths.data, id);
  return NULL;
}

static ulna_status cell_plan(planner *p, const layer_call *call, const void *packed) {
  const packed_cell *c = packed;
  const layer *l = call->layer;
  schedule *s = p->s;
  cell_geometry g = cell_geometry_of(call);
  ulna_id lengths = c->quantized ? ULNA_NONE : operand_id(l->inputs, l->input_count, CELL_LENGTHS);
  if (lengths != ULNA_NONE) TRY(plan_lengths(s, lengths, g.time));
  buffer_id input = c->quantized ? l->inputs[0] : schedule_with_slack(s, l->inputs[0]);
  size_t rows = g.time * g.batch, gates = g.gates * g.units;
  uint64_t products = rows * (gates * (g.width + (c->quantized ? c->depth : 0)) +
                              (c->projects ? g.units * g.width : 0));
  size_t tasks =
      schedule_tasks(s, (double)products / MULTIPLY_ADDS_PER_NS + (double)(rows * gates) * GATE_NS,
                     MIN(g.batch, (size_t)s->threads));
  sequence_args *a = schedule_step(
      s, (step){"cell", sequence_run, .tasks = tasks, .multiply_adds = products}, sizeof *a);
  if (!a) return out_of_memory();
  *a = (sequence_args){c, g, tasks,
                       lengths == ULNA_NONE ? MIN(divide_up(g.batch, tasks), MOST_TOGETHER) : 1};
  if (lengths != ULNA_NONE) a->lengths = s->tensors[lengths];
  schedule_last(s)->scratch_size = sequence_scratch_size(a);
  schedule_use(s, &a->input, input);
  schedule_use(s, &a->lengths.data, lengths);
  schedule_use(s, &a->hidden, operand_id(l->inputs, l->input_count, CELL_HIDDEN));
  schedule_use(s, &a->state, operand_id(l->inputs, l->input_count, CELL_STATE));
  schedule_use(s, &a->output, l->outputs[CELL_OUTPUT]);
  schedule_use(s, &a->last_hidden, operand_id(l->outputs, l->output_count, CELL_LAST_HIDDEN));
  schedule_use(s, &a->last_state, operand_id(l->outputs, l->output_count, CELL_LAST_STATE));
  return NULL;
}

const acc_layer acc_recurrent_layers[] = {
    {LAYER_RECURRENT, cell_plan, cell_declines, cell_pack},
    {LAYER_QUANTIZED_LSTM, cell_plan, cell_declines, cell_pack},
    {LAYER_SVDF, acc_svdf_plan, acc_svdf_declines},
    {0}};
