/* Indexing layers on CpuAcc. One step checks the indices, and the next moves whole rows. */
#include "backends/cpu_acc/copy.h"
#include "backends/cpu_acc/kernels/index_kernels.h"
#include "backends/cpu_acc/plain.h"
#include "backends/cpu_acc/rows.h"
#include "backends/cpu_acc/top_k.h"

#define ROW_NS 0.5
#define BYTES_PER_NS 20.0

static size_t element_size(const layer_call *call) { return type_size(output_of(call, 0)->type); }

/* Gathers move 4-bit elements in pairs. */
static size_t gathered_size(const layer_call *call) { return MAX(element_size(call), 1); }

/* 4-bit elements and unusual index types are left to the reference. */
static bool is_common(const layer_call *call, int indices) {
  return element_size(call) && has_common_indices(input_of(call, indices));
}

/* Fills the output from the input's buffer, or with a constant, reading in steps of 0 or 1. */
static void plan_whole_output(planner *p, const layer_call *call, buffer_id from,
                              const void *constant, int64_t pace) {
  strided_copy c = {1, .axes = {{(int64_t)ulna_tensor_count(output_of(call, 0)), pace, 1}}};
  plan_copies(p, element_size(call), &(copy_job){call->layer->outputs[0], from, constant, c}, 1);
}

/* True if only this layer reads the tensor, and its maker shares that memory with nothing else. */
static bool may_overwrite(const planner *p, ulna_id id) {
  const layer *maker = planner_maker(p, id);
  if (!maker || p->partition->readers[id] != 1) return false;
  switch (maker->kind) {
  case LAYER_FILL: return ulna_tensor_count(&p->s->tensors[id]) > 1;
  case LAYER_SCATTER_ND:
  case LAYER_SCATTER_ELEMENTS:
  case LAYER_UPDATE_SLICE: return true;
  default: return false;
  }
}

/* Makes the output equal the first input, for later steps to update. */
static void start_from_input(planner *p, const layer_call *call) {
  ulna_id input = call->layer->inputs[0];
  if (may_overwrite(p, input)) schedule_view(p->s, call->layer->outputs[0], input, 0);
  else plan_whole_output(p, call, input, NULL, 1);
}

/* ---- Gathers ---- */

typedef struct gather_args {
  const copy_kernels *kernels;
  char *to;
  const char *from;
  const size_t *rows;
  size_t outer, count, total, tasks;
  size_t row_size, table_size;
} gather_args;

static void gather_task(const void *args, size_t task, void *scratch) {
  (void)scratch;
  const gather_args *a = args;
  size_t at = part_start(a->total, a->tasks, task), end = part_start(a->total, a->tasks, task + 1);
  size_t table = at / a->count, first = at % a->count, batch = table / a->outer;
  for (; at < end; table++, first = 0) {
    batch += table == (batch + 1) * a->outer;
    size_t count = MIN(a->count - first, end - at);
    a->kernels->gather(a->to + at * a->row_size, a->from + table * a->table_size,
                       a->rows + batch * a->count + first, count, a->row_size);
    at += count;
  }
}

static gather_args gather_of(planner *p, const layer_call *call, const lookup *l) {
  size_t total = l->batches * l->outer * l->count, size = l->inner * gathered_size(call);
  size_t tasks =
      schedule_tasks(p->s, (double)total * (ROW_NS + (double)size / BYTES_PER_NS), total);
  return (gather_args){
      copy_kernels_for(p->isa), .outer = l->outer, l->count, total, tasks, size, l->rows * size};
}

static void use_gathered(schedule *s, const layer_call *call, gather_args *a) {
  schedule_use(s, &a->to, call->layer->outputs[0]);
  schedule_use(s, &a->from, call->layer->inputs[0]);
  schedule_last(s)->bytes = 2 * a->total * a->row_size;
}

/* Known rows that loops can walk make a strided copy, which may need no step at all. */
static bool gather_by_copy(planner *p, const layer_call *call, const lookup *l,
                           const row_list *rows) {
  strided_copy c;
  if (l->batches != 1 || !rows_as_copy(rows, l->inner, &c)) return false;
  copy_add_axis(&c, (int64_t)l->outer, (int64_t)(l->rows * l->inner),
                (int64_t)(l->count * l->inner));
  buffer_id to = call->layer->outputs[0], from = call->layer->inputs[0];
  if (copy_simplify(&c) && copy_is_span(&c))
    schedule_view(p->s, to, from, (size_t)c.from * gathered_size(call));
  else plan_copy(p, to, from, gathered_size(call), c);
  return true;
}

static void add_gather(planner *p, const layer_call *call, const lookup *l, row_list rows) {
  if (gather_by_copy(p, call, l, &rows)) return;
  gather_args args = gather_of(p, call, l);
  gather_args *a =
      schedule_step(p->s, (step){"gather", gather_task, .tasks = args.tasks}, sizeof *a);
  if (!a) return;
  *a = args;
  use_gathered(p->s, call, a);
  use_rows(p->s, &a->rows, &rows);
}

/* One index, as a loop reads its sequence with, is checked by the step that uses it. */
typedef struct pick_args {
  gather_args gather;
  tensor index;
  int64_t length;
} pick_args;

static ulna_status pick_row(void *args, void *scratch) {
  (void)scratch;
  const pick_args *a = args;
  const gather_args *g = &a->gather;
  int64_t row = common_index(&a->index, 0);
  if ((uint64_t)row >= (uint64_t)a->length) TRY(index_read(&a->index, 0, a->length, &row));
  memcpy(g->to, g->from + (size_t)row * g->row_size, g->row_size);
  return NULL;
}

static void add_pick(planner *p, const layer_call *call, const lookup *l) {
  pick_args *a = schedule_step(p->s, (step){"gather", .checked = pick_row}, sizeof *a);
  if (!a) return;
  *a = (pick_args){gather_of(p, call, l), *input_of(call, 1), l->lengths[0]};
  use_gathered(p->s, call, &a->gather);
  schedule_use(p->s, &a->index.data, call->layer->inputs[1]);
}

static ulna_status plan_gather(planner *p, const layer_call *call, const void *packed) {
  lookup l = lookup_of(call);
  if (!has_common_indices(input_of(call, 1)) || (!element_size(call) && l.inner % 2))
    return plan_reference(p, call, packed);
  if (!element_size(call)) l.inner /= 2;
  if (l.depth == 1 && l.batches * l.outer * l.count == 1 && !input_of(call, 1)->data)
    add_pick(p, call, &l);
  else add_gather(p, call, &l, plan_lookup_rows(p, call->layer->inputs[1], &l));
  return NULL;
}

static ulna_status plan_gather_elements(planner *p, const layer_call *call, const void *packed) {
  if (!is_common(call, 1)) return plan_reference(p, call, packed);
  lookup l = {1, 1, .count = ulna_tensor_count(input_of(call, 1)), .inner = 1};
  int32_t axis = call->params->gather_elements.axis;
  if (element_size(call) == FETCHED_SIZE) plan_element_fetch(p, call, axis);
  else add_gather(p, call, &l, plan_element_rows(p, call, axis));
  return NULL;
}

/* ---- Scatters ---- */

typedef struct scatter_args {
  isa isa;
  scatter_op op;
  ulna_type type;
  size_t count, width;
  char *to;
  const char *from;
  const size_t *rows;
} scatter_args;

static void replace_task(const void *args, size_t task, void *scratch) {
  (void)task, (void)scratch;
  const scatter_args *a = args;
  copy_kernels_for(a->isa)->scatter(a->to, a->from, a->rows, a->count,
                                    a->width * type_size(a->type));
}

static void combine_task(const void *args, size_t task, void *scratch) {
  (void)task, (void)scratch;
  const scatter_args *a = args;
  index_kernels_for(a->isa)->combine(a->op, a->type, a->to, a->from, a->rows, a->count, a->width);
}

static bool can_combine(const tensor *t) {
  return t->type == ULNA_FLOAT32 || (t->type == ULNA_INT32 && !is_quantized(t));
}

static bool can_scatter(const layer_call *call, scatter_op op) {
  return is_common(call, 1) && (op == SCATTER_UPDATE || can_combine(output_of(call, 0)));
}

/* Known rows that rise in nested loops are each written once, and so by a strided copy. */
static bool scatter_by_copy(planner *p, const layer_call *call, int updates, size_t width,
                            const row_list *rows) {
  strided_copy gather;
  if (!rows_as_copy(rows, width, &gather)) return false;
  strided_copy c = {.to = gather.from};
  int64_t reach = 0;
  for (const copy_axis *axis = gather.axes; axis < gather.axes + gather.rank; axis++) {
    if (axis->from <= reach) return false;
    reach += (axis->count - 1) * axis->from;
    copy_add_axis(&c, axis->count, axis->to, axis->from);
  }
  plan_copy(p, call->layer->outputs[0], call->layer->inputs[updates], element_size(call), c);
  return true;
}

/* Applies the rows of input `updates`, in order and so on one thread. */
static void add_scatter(planner *p, const layer_call *call, scatter_op op, int updates,
                        size_t width, row_list rows) {
  const tensor *t = input_of(call, updates);
  bool replaces = op == SCATTER_UPDATE && call->layer->kind != LAYER_SEGMENT_REDUCE;
  if (replaces && scatter_by_copy(p, call, updates, width, &rows)) return;
  scatter_args *a =
      schedule_step(p->s, (step){"scatter", replaces ? replace_task : combine_task}, sizeof *a);
  if (!a) return;
  *a = (scatter_args){p->isa, op, t->type, ulna_tensor_count(t) / width, width};
  schedule_use(p->s, &a->to, call->layer->outputs[0]);
  schedule_use(p->s, &a->from, call->layer->inputs[updates]);
  use_rows(p->s, &a->rows, &rows);
}

static ulna_status plan_scatter_nd(planner *p, const layer_call *call, const void *packed) {
  scatter_op op = call->params->scatter_nd.op;
  if (!can_scatter(call, op)) return plan_reference(p, call, packed);
  lookup l = lookup_of(call);
  start_from_input(p, call);
  add_scatter(p, call, op, 2, l.inner, plan_lookup_rows(p, call->layer->inputs[1], &l));
  return NULL;
}

typedef struct line_scatter_args {
  const index_kernels *kernels;
  size_t lines, length, count, tasks;
  float *to;
  const float *from;
  const size_t *positions;
} line_scatter_args;

static size_t find_runs(const size_t *positions, size_t count, position_run *runs) {
  size_t found = 0;
  for (size_t at = 0, end; at < count; at = end) {
    end = at + 1;
    size_t gap = end < count && positions[end] > positions[at] ? positions[end] - positions[at] : 1;
    while (end < count && positions[end] == positions[end - 1] + gap) end++;
    runs[found++] = (position_run){positions[at], end - at, gap};
  }
  return found;
}

static void add_lines_task(const void *args, size_t task, void *scratch) {
  const line_scatter_args *a = args;
  size_t runs = find_runs(a->positions, a->count, scratch);
  size_t end = part_start(a->lines, a->tasks, task + 1);
  for (size_t line = part_start(a->lines, a->tasks, task); line < end; line++)
    a->kernels->add_runs(a->to + line * a->length, a->from + line * a->count, scratch, runs);
}

/* Sums of overlapping blocks, as Col2Im makes them. */
static ulna_status plan_line_scatter(planner *p, const layer_call *call, const void *packed) {
  const tensor *output = output_of(call, 0);
  size_t count = ulna_tensor_count(input_of(call, 1)), length = (size_t)shape_last(&output->shape);
  if (!is_common(call, 1) || output->type != ULNA_FLOAT32 ||
      call->params->scatter_elements.op != SCATTER_ADD)
    return plan_reference(p, call, packed);
  start_from_input(p, call);
  lookup l = {1, 1, length, count, 1, 1, {(int64_t)length}};
  row_list positions = plan_lookup_rows(p, call->layer->inputs[1], &l);
  size_t lines = ulna_tensor_count(output) / length;
  /* Each task finds the runs for itself, which costs as much as a few lines. */
  size_t tasks = schedule_tasks(p->s, (double)(lines * count * sizeof(float)) / BYTES_PER_NS,
                                divide_up(lines, 16));
  line_scatter_args *a = schedule_step(
      p->s, (step){"scatter", add_lines_task, .tasks = tasks, count * sizeof(position_run)},
      sizeof *a);
  if (!a) return NULL;
  *a = (line_scatter_args){index_kernels_for(p->isa), lines, length, count, tasks};
  schedule_use(p->s, &a->to, call->layer->outputs[0]);
  schedule_use(p->s, &a->from, call->layer->inputs[2]);
  use_rows(p->s, &a->positions, &positions);
  return NULL;
}

static ulna_status plan_scatter_elements(planner *p, const layer_call *call, const void *packed) {
  const scatter_elements_params *params = &call->params->scatter_elements;
  if (scatters_lines(call)) return plan_line_scatter(p, call, packed);
  if (!can_scatter(call, params->op)) return plan_reference(p, call, packed);
  start_from_input(p, call);
  add_scatter(p, call, params->op, 2, 1, plan_element_rows(p, call, params->axis));
  return NULL;
}

static ulna_status plan_segment_reduce(planner *p, const layer_call *call, const void *packed) {
  const tensor *output = output_of(call, 0);
  if (!is_common(call, 1) || !can_combine(output)) return plan_reference(p, call, packed);
  scatter_op op = call->params->segment_reduce.op;
  uint64_t *identity = SCHEDULE_NEW(p->s, uint64_t, 1);
  if (!identity) return out_of_memory();
  *identity = identity_element(op, output);
  plan_whole_output(p, call, ULNA_NONE, identity, 0);
  add_scatter(p, call, op, 0, split_around(&output->shape, 0, 0).inner, plan_segment_rows(p, call));
  return NULL;
}

/* ---- Blocks at run-time positions ---- */

typedef struct block_args {
  copy_loop loop;
  ulna_shape whole, block;
  tensor starts;
  bool writes;
  size_t size, tasks;
  char *to;
  const char *from;
} block_args;

static void block_task(const void *args, size_t task, void *scratch) {
  (void)scratch;
  const block_args *a = args;
  size_t offset = (size_t)block_position(&a->whole, &a->block, &a->starts) * a->size;
  copy_run(&a->loop, a->to + (a->writes ? offset : 0), a->from + (a->writes ? 0 : offset), task,
           a->tasks);
}

static ulna_status plan_block(planner *p, const layer_call *call, const void *packed) {
  if (!element_size(call)) return plan_reference(p, call, packed);
  bool writes = call->layer->kind == LAYER_UPDATE_SLICE;
  if (writes) start_from_input(p, call);
  const ulna_shape *from = &input_of(call, writes)->shape, *to = &output_of(call, 0)->shape;
  block_args args = {.whole = writes ? *to : *from,
                     writes ? *from : *to,
                     *input_of(call, 1 + writes),
                     writes,
                     element_size(call)};
  if (!copy_prepare(p, args.size, copy_of_block(&args.block, from, to), &args.loop)) return NULL;
  args.tasks = schedule_tasks(p->s, args.loop.nanoseconds, args.loop.tiles);
  block_args *a = schedule_step(p->s, (step){"copy", block_task, .tasks = args.tasks}, sizeof *a);
  if (!a) return NULL;
  *a = args;
  schedule_use(p->s, &a->to, call->layer->outputs[0]);
  schedule_use(p->s, &a->from, call->layer->inputs[writes]);
  schedule_use(p->s, &a->starts.data, call->layer->inputs[1 + writes]);
  return NULL;
}

/* ---- OneHot ---- */

typedef struct one_hot_args {
  tensor indices;
  axis_split split;
  size_t size;
  char *to;
  const char *on;
} one_hot_args;

static void one_hot_task(const void *args, size_t task, void *scratch) {
  (void)task, (void)scratch;
  const one_hot_args *a = args;
  const axis_split s = a->split;
  for (size_t outer = 0, at = 0; outer < s.outer; outer++)
    for (size_t inner = 0; inner < s.inner; inner++) {
      uint64_t index = (uint64_t)common_index(&a->indices, at++);
      if (index < s.length)
        memcpy(a->to + ((outer * s.length + index) * s.inner + inner) * a->size, a->on, a->size);
    }
}

static ulna_status plan_one_hot(planner *p, const layer_call *call, const void *packed) {
  if (!is_common(call, 0)) return plan_reference(p, call, packed);
  const tensor *output = output_of(call, 0);
  int axis = axis_from_front(call->params->one_hot.axis, output);
  plan_whole_output(p, call, call->layer->inputs[3], NULL, 0);
  one_hot_args *a = schedule_step(p->s, (step){"one_hot", one_hot_task}, sizeof *a);
  if (!a) return NULL;
  *a = (one_hot_args){*input_of(call, 0), split_around(&output->shape, axis, axis),
                      element_size(call)};
  schedule_use(p->s, &a->indices.data, call->layer->inputs[0]);
  schedule_use(p->s, &a->to, call->layer->outputs[0]);
  schedule_use(p->s, &a->on, call->layer->inputs[2]);
  return NULL;
}

const acc_layer acc_indexing_layers[] = {
    {LAYER_GATHER, plan_gather},
    {LAYER_GATHER_ND, plan_gather},
    {LAYER_GATHER_ELEMENTS, plan_gather_elements},
    {LAYER_SCATTER_ND, plan_scatter_nd},
    {LAYER_SCATTER_ELEMENTS, plan_scatter_elements},
    {LAYER_SEGMENT_REDUCE, plan_segment_reduce},
    {LAYER_DYNAMIC_SLICE, plan_block},
    {LAYER_UPDATE_SLICE, plan_block},
    {LAYER_ONE_HOT, plan_one_hot},
    {LAYER_TOP_K, plan_top_k},
    {LAYER_REVERSE_SEQUENCE, plan_reference},
    {LAYER_RANGE, plan_reference},
    {LAYER_NON_ZERO, plan_reference},
    {LAYER_UNIQUE, plan_reference},
    {0},
};
