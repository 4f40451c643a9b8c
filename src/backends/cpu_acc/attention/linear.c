/* LinearAttention. A strip of a head's state goes through all the steps while it is in cache. */
#include "backends/cpu_acc/kernels/linear.h"
#include "backends/cpu_acc/elementwise/operands.h"
#include "layers/linear_attention.h"

typedef struct linear_args {
  const linear_kernels *kernels;
  linear_sizes sizes;
  const float *inputs[LINEAR_INPUTS];
  float *outputs[LINEAR_ALL_STATES + 1];
  size_t strips, units, tasks;
} linear_args;

static void copy_strip(const linear_step *s, float *to, size_t to_stride, const float *from,
                       size_t from_stride) {
  for (size_t i = 0; i < s->depth; i++)
    memcpy(to + i * to_stride, from + i * from_stride, s->columns * sizeof *to);
}

static void run_strip(const linear_args *a, size_t matrix, size_t column, float *state) {
  const linear_sizes *z = &a->sizes;
  size_t strip = a->kernels->strip, cells = z->depth * z->width;
  linear_step s = {.decay_pitch = z->decays > 1,
                   .query_count = z->queries,
                   .depth = z->depth,
                   .columns = MIN(strip, z->width - column),
                   .state = state,
                   .output_stride = z->width};
  const float *first = a->inputs[LINEAR_STATE];
  if (!first || s.columns < strip) memset(state, 0, z->depth * strip * sizeof *state);
  if (first) copy_strip(&s, state, strip, first + matrix * cells + column, z->width);
  for (size_t i = 0; i < z->steps; i++) {
    size_t at = (matrix / z->heads * z->steps + i) * z->heads + matrix % z->heads;
    s.queries = a->inputs[LINEAR_QUERY] + at * z->queries * z->depth;
    s.key = a->inputs[LINEAR_KEY] + at * z->depth;
    s.value = a->inputs[LINEAR_VALUE] + at * z->width + column;
    if (z->decays) s.decay = a->inputs[LINEAR_DECAY] + at * z->decays;
    if (z->rates) s.rate = a->inputs[LINEAR_RATE] + (z->rates > 1 ? at : at / z->heads);
    s.outputs = a->outputs[LINEAR_OUTPUT] + at * z->queries * z->width + column;
    a->kernels->advance(&s);
    if (a->outputs[LINEAR_ALL_STATES])
      copy_strip(&s, a->outputs[LINEAR_ALL_STATES] + at * cells + column, z->width, state, strip);
  }
  if (a->outputs[LINEAR_LAST_STATE])
    copy_strip(&s, a->outputs[LINEAR_LAST_STATE] + matrix * cells + column, z->width, state, strip);
}

static void linear_task(const void *args, size_t task, void *scratch) {
  const linear_args *a = args;
  size_t end = part_start(a->units, a->tasks, task + 1);
  for (size_t unit = part_start(a->units, a->tasks, task); unit < end; unit++)
    run_strip(a, unit / a->strips, unit % a->strips * a->kernels->strip, scratch);
}

static ulna_status plan_linear_attention(planner *p, const layer_call *call) {
  if (!ulna_tensor_count(input_of(call, LINEAR_QUERY))) return plan_reference(p, call);
  linear_args args = {.kernels = linear_kernels_for(p->cpu), .sizes = linear_sizes_of(call)};
  const linear_sizes *z = &args.sizes;
  args.strips = divide_up(z->width, args.kernels->strip);
  args.units = z->batch * z->heads * args.strips;
  double cells = (double)(z->batch * z->heads) * (double)(z->depth * z->width);
  double multiply_adds = cells * (double)z->steps * (3 + (double)z->queries);
  args.tasks = schedule_tasks(
      p->s, CPU_TIME(p->cpu, .lane_ops = multiply_adds, .copied_bytes = cells * sizeof(float)),
      args.units);
  linear_args *a =
      schedule_step(p->s,
                    (step){"linear attention", linear_task, .tasks = args.tasks,
                           .scratch_size = z->depth * args.kernels->strip * sizeof(float),
                           .multiply_adds = (uint64_t)multiply_adds},
                    sizeof *a);
  if (!a) return NULL;
  *a = args;
  const layer *l = call->layer;
  for (int i = 0; i < l->input_count; i++) schedule_use(p->s, &a->inputs[i], l->inputs[i]);
  for (int i = 0; i < l->output_count; i++) schedule_use(p->s, &a->outputs[i], l->outputs[i]);
  return NULL;
}

static const char *linear_attention_declines(const layer_call *call) {
  for (int i = 0; i < LINEAR_INPUTS; i++)
    if (input_of(call, i) && input_of(call, i)->type != ULNA_FLOAT32) return unless(false);
  return NULL;
}

const acc_layer acc_linear_attention_layers[] = {
    {LAYER_LINEAR_ATTENTION, plan_linear_attention, linear_attention_declines}, {0}};
