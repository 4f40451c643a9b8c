/* The layers that write at listed positions: the scatters, SegmentReduce and OneHot. */
#include "backends/cpu_acc/indexing/family.h"
#include "backends/cpu_acc/kernels/index_kernels.h"

typedef struct scatter_args {
  const cpu_info *cpu;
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
  copy_kernels_for(a->cpu)->scatter(a->to, a->from, a->rows, a->count,
                                    a->width * type_size(a->type));
}

static void combine_task(const void *args, size_t task, void *scratch) {
  (void)task, (void)scratch;
  const scatter_args *a = args;
  index_kernels_for(a->cpu)->combine(a->op, a->type, a->to, a->from, a->rows, a->count, a->width);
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
  *a = (scatter_args){p->cpu, op, t->type, ulna_tensor_count(t) / width, width};
  schedule_use(p->s, &a->to, call->layer->outputs[0]);
  schedule_use(p->s, &a->from, call->layer->inputs[updates]);
  use_rows(p->s, &a->rows, &rows);
}

ulna_status plan_scatter_nd(planner *p, const layer_call *call) {
  scatter_op op = call->params->scatter_nd.op;
  if (!can_scatter(call, op)) return plan_reference(p, call);
  lookup l = lookup_of(call);
  start_from_input(p, call, op);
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
static ulna_status plan_line_scatter(planner *p, const layer_call *call) {
  const tensor *output = output_of(call, 0);
  size_t count = ulna_tensor_count(input_of(call, 1)), length = (size_t)shape_last(&output->shape);
  if (!is_common(call, 1) || output->type != ULNA_FLOAT32 ||
      call->params->scatter_elements.op != SCATTER_ADD)
    return plan_reference(p, call);
  start_from_input(p, call, SCATTER_ADD);
  row_list positions = plan_listed_rows(p, call->layer->inputs[1], length);
  size_t lines = ulna_tensor_count(output) / length;
  /* Each task finds the runs for itself, which costs as much as a few lines. */
  size_t tasks = schedule_tasks(p->s, CPU_TIME(p->cpu, .scalar_ops = 2 * (double)(lines * count)),
                                divide_up(lines, 16));
  line_scatter_args *a = schedule_step(
      p->s, (step){"scatter", add_lines_task, .tasks = tasks, count * sizeof(position_run)},
      sizeof *a);
  if (!a) return NULL;
  *a = (line_scatter_args){index_kernels_for(p->cpu), lines, length, count, tasks};
  schedule_use(p->s, &a->to, call->layer->outputs[0]);
  schedule_use(p->s, &a->from, call->layer->inputs[2]);
  use_rows(p->s, &a->positions, &positions);
  return NULL;
}

ulna_status plan_scatter_elements(planner *p, const layer_call *call) {
  const scatter_elements_params *params = &call->params->scatter_elements;
  if (scatters_lines(call)) return plan_line_scatter(p, call);
  if (!can_scatter(call, params->op)) return plan_reference(p, call);
  start_from_input(p, call, params->op);
  add_scatter(p, call, params->op, 2, 1, plan_element_rows(p, call, params->axis));
  return NULL;
}

ulna_status plan_segment_reduce(planner *p, const layer_call *call) {
  const tensor *output = output_of(call, 0);
  if (!is_common(call, 1) || !can_combine(output)) return plan_reference(p, call);
  scatter_op op = call->params->segment_reduce.op;
  uint64_t *identity = SCHEDULE_NEW(p->s, uint64_t, 1);
  if (!identity) return out_of_memory();
  *identity = identity_element(op, output);
  plan_whole_output(p, call, ULNA_NONE, identity, 0);
  add_scatter(p, call, op, 0, split_around(&output->shape, 0, 0).inner, plan_segment_rows(p, call));
  return NULL;
}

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

ulna_status plan_one_hot(planner *p, const layer_call *call) {
  if (!is_common(call, 0)) return plan_reference(p, call);
  const tensor *output = output_of(call, 0);
  int axis = axis_from_front(call->params->one_hot.axis, output->shape.rank);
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
