/* CpuAcc's recurrent layers: what it takes, packs and plans. */
#include "backends/cpu_acc/recurrent/sequence.h"

/* So many products of 8-bit steps sum in an int32. */
#define DEEPEST_ROUNDED 32768
/* Lane operations. A product of few rows waits for its weights. */
#define MULTIPLY_ADD_OPS 4
#define GATE_OPS 35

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
  if (is_quantized_cell(call)) {
    const tensor *weights = input_of(call, CELL_INPUT_WEIGHTS);
    return weights->shape.rank == 2 && weights->shape.dims[1] > 0
               ? NULL
               : "its input needs a fixed number of features";
  }
  const int matrices[] = {CELL_WEIGHTS, CELL_PROJECTION};
  for (size_t i = 0; i < COUNT_OF(matrices); i++)
    if (cell_rounding(call, matrices[i]) &&
        input_of(call, matrices[i])->shape.dims[1] > DEEPEST_ROUNDED)
      return "its integer sums have only 32 bits";
  return input_of(call, CELL_SEQUENCE)->type == ULNA_FLOAT32 ? NULL
                                                             : "its float cells take only float32";
}

/* Leaves weights that are not all constant for each run to pack. */
static ulna_status cell_pack(const compile_request *request, const layer_call *call,
                             void **packed) {
  for (int i = 0; i < CELL_INPUTS; i++)
    if (is_weight(call, i) && !input_of(call, i)->data) return NULL;
  TRY(cell_check_weights(call));
  /* A file may supply the matrices, but not the rest, which holds pointers and shifts. */
  cell_store matrices = {request->cpu}, measure = {request->cpu, .matrices = &matrices};
  cell_pack_into(&measure, call);
  packed_buffer panels;
  TRY(request->buffer(request->user, matrices.size, 0, &panels));
  matrices = (cell_store){request->cpu, panels.bytes, .filled = panels.filled};
  *packed = region_data(request->region, measure.size);
  char *scratch =
      *packed ? memory_allocate(&request->region->allocator, measure.scratch_size + 1) : NULL;
  if (!scratch) return out_of_memory();
  cell_pack_into(
      &(cell_store){
          .cpu = request->cpu, .memory = *packed, .scratch = scratch, .matrices = &matrices},
      call);
  memory_release(&request->region->allocator, scratch);
  for (int i = 0; i < CELL_INPUTS; i++)
    if (is_weight(call, i)) request->consumed(request->user, call->layer->inputs[i]);
  return NULL;
}

typedef struct packing_args {
  const layer_call *call;
  cell_store store;
} packing_args;

static void run_packing(const void *args, size_t task, void *scratch) {
  (void)task;
  const packing_args *a = args;
  cell_store store = a->store;
  store.scratch = scratch;
  cell_pack_into(&store, a->call);
}

/* Gives the buffer that the step fills, and the sizes of what it will hold. */
static ulna_status plan_packing(planner *p, const layer_call *call, packed_cell *outline,
                                buffer_id *packed) {
  cell_store measure = {p->cpu};
  *outline = cell_pack_into(&measure, call);
  *packed = schedule_temporary(p->s, measure.size);
  packing_args *a = schedule_step(
      p->s, (step){"pack cell", run_packing, .scratch_size = measure.scratch_size}, sizeof *a);
  if (!a) return out_of_memory();
  *a = (packing_args){schedule_keep_call(p->s, call->layer, is_weight), {p->cpu}};
  schedule_use(p->s, &a->store.memory, *packed);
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

/* A cell's share of a step. */
typedef struct cell_work {
  const layer *layer;
  sequence_args args;
  buffer_id packed, input, lengths; /* the first if the run packs the weights */
  size_t scratch_size, matrix_size;
  uint64_t products;
  double nanoseconds;
} cell_work;

/* Adds the steps that must come before. */
static ulna_status prepare_cell(planner *p, const layer *l, cell_work *w) {
  schedule *s = p->s;
  const layer_call call = schedule_call(s, l);
  const packed_cell *packed = planner_packed(p, l);
  packed_cell outline;
  *w = (cell_work){l, .packed = ULNA_NONE};
  if (!packed) TRY(plan_packing(p, &call, &outline, &w->packed));
  const packed_cell *c = packed ? packed : &outline;
  cell_geometry g = cell_geometry_of(&call);
  w->lengths = c->quantized ? ULNA_NONE : operand_id(l->inputs, l->input_count, CELL_LENGTHS);
  if (w->lengths != ULNA_NONE) TRY(plan_lengths(s, w->lengths, g.time));
  w->input = c->quantized ? l->inputs[0] : schedule_with_slack(s, l->inputs[0]);
  size_t rows = g.time * g.batch, gates = g.gates * g.units;
  w->products =
      rows * (gates * ((cell_is_diagonal(&call) ? 1 : g.width) + (c->quantized ? c->depth : 0)) +
              (c->projects ? g.units * g.width : 0));
  w->nanoseconds = CPU_TIME(
      p->cpu, .lane_ops = (double)(w->products * MULTIPLY_ADD_OPS + rows * gates * GATE_OPS));
  size_t tasks = schedule_tasks(s, w->nanoseconds, MIN(g.batch, (size_t)s->threads));
  size_t together = w->lengths == ULNA_NONE ? MIN(divide_up(g.batch, tasks), MOST_TOGETHER) : 1;
  w->args = (sequence_args){
      .cell = packed, .g = g, .tasks = tasks, .together = together, .slices = 1, .cpu = p->cpu};
  w->matrix_size = 4 * c->recurrent.columns * c->recurrent.k_words;
  if (w->lengths != ULNA_NONE) w->args.lengths = s->tensors[w->lengths];
  w->scratch_size = sequence_scratch_size(c, together);
  return NULL;
}

static void use_cell(schedule *s, const cell_work *w, sequence_args *a) {
  const layer *l = w->layer;
  *a = w->args;
  schedule_last(s)->scratch_size = MAX(schedule_last(s)->scratch_size, w->scratch_size);
  schedule_last(s)->multiply_adds += w->products;
  schedule_use(s, &a->cell, w->packed);
  schedule_use(s, &a->input, w->input);
  schedule_use(s, &a->lengths.data, w->lengths);
  schedule_use(s, &a->hidden, operand_id(l->inputs, l->input_count, CELL_HIDDEN));
  schedule_use(s, &a->state, operand_id(l->inputs, l->input_count, CELL_STATE));
  schedule_use(s, &a->output, l->outputs[CELL_OUTPUT]);
  schedule_use(s, &a->last_hidden, operand_id(l->outputs, l->output_count, CELL_LAST_HIDDEN));
  schedule_use(s, &a->last_state, operand_id(l->outputs, l->output_count, CELL_LAST_STATE));
}

/* The next layer, if it is a cell that can run beside this one, as a second direction can. */
static const layer *neighbour_of(const planner *p, const layer *l) {
  if (p->position + 1 == p->partition->end || l[1].kind != l->kind || layer_is_empty(p->s, l + 1))
    return NULL;
  for (int i = 0; i < l[1].input_count; i++)
    if (l[1].inputs[i] != ULNA_NONE && !planner_is_ready(p, l[1].inputs[i])) return NULL;
  return l + 1;
}

/* A cell whose batch leaves threads idle shares its step with its neighbour, or else shares out its
 * matrix, if reading a slice takes longer than handing it over and back. */
static ulna_status cell_plan(planner *p, const layer_call *call) {
  cell_work work[2] = {0};
  TRY(prepare_cell(p, call->layer, &work[0]));
  bool has_room =
      schedule_tasks(p->s, 2 * work[0].nanoseconds, (size_t)p->s->threads) > work[0].args.tasks;
  const layer *second = has_room ? neighbour_of(p, call->layer) : NULL;
  if (second) {
    planner_absorb(p, second);
    TRY(prepare_cell(p, second, &work[1]));
  }
  size_t count = second ? 2 : 1, tasks = work[0].args.tasks + work[1].args.tasks;
  const core_rates *rates = &p->cpu->core.rates;
  size_t slices = (size_t)((double)work[0].matrix_size * rates->near_byte / (2 * rates->handoff));
  if (tasks == 1) work[0].args.slices = CLAMP(slices, 1, (size_t)p->s->threads);
  step cell = {"cell", sequence_run, .tasks = tasks};
  if (work[0].args.slices > 1) cell = (step){"cell.sliced", .leading = sequence_lead};
  sequence_args *a = schedule_step(p->s, cell, count * sizeof *a);
  if (!a) return out_of_memory();
  for (size_t i = 0; i < count; i++) use_cell(p->s, &work[i], &a[i]);
  return NULL;
}

const acc_layer acc_recurrent_layers[] = {
    {LAYER_RECURRENT, cell_plan, cell_declines, cell_pack},
    {LAYER_QUANTIZED_LSTM, cell_plan, cell_declines, cell_pack},
    {LAYER_BYTE_LSTM, plan_reference},
    {LAYER_SVDF, acc_svdf_plan, acc_svdf_declines, acc_svdf_pack},
    {0}};
