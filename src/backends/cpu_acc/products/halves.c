/* Products compute in float32, so float16 activations are converted on the way in and out. */
#include "backends/cpu_acc/products/operands.h"

#define ELEMENTS_PER_NS 8.0

typedef struct halves_args {
  const staging_kernels *kernels;
  float *floats;
  uint16_t *halves;
  size_t count, tasks;
  bool narrows;
} halves_args;

static void halves_task(const void *args, size_t task, void *scratch) {
  (void)scratch;
  const halves_args *a = args;
  size_t start = part_start(a->count, a->tasks, task),
         count = part_start(a->count, a->tasks, task + 1) - start;
  grid floats = {(char *)(a->floats + start)}, halves = {(char *)(a->halves + start)};
  if (a->narrows)
    a->kernels->convert[CONVERT_FLOATS_TO_HALVES](&(convert_call){floats, halves, 1, 1, count});
  else a->kernels->convert[CONVERT_HALVES_TO_FLOATS](&(convert_call){halves, floats, 1, 1, count});
}

static void add_step(planner *p, ulna_id halves, buffer_id floats, bool narrows) {
  size_t count = ulna_tensor_count(&p->s->tensors[halves]),
         tasks = schedule_tasks(p->s, (double)count / ELEMENTS_PER_NS, count);
  halves_args *a = schedule_step(p->s, (step){"convert", halves_task, .tasks = tasks}, sizeof *a);
  if (!a) return;
  *a = (halves_args){staging_kernels_for(p->isa), .count = count, tasks, narrows};
  schedule_use(p->s, &a->halves, halves);
  schedule_use(p->s, &a->floats, floats);
}

buffer_id working_buffer(planner *p, ulna_id id) {
  const tensor *t = &p->s->tensors[id];
  return t->type == ULNA_FLOAT16 ? schedule_temporary(p->s, ulna_tensor_count(t) * sizeof(float))
                                 : id;
}

buffer_id plan_widening(planner *p, ulna_id input) {
  buffer_id floats = working_buffer(p, input);
  if (floats != input) add_step(p, input, floats, false);
  return floats;
}

void plan_narrowing(planner *p, buffer_id result, ulna_id output) {
  if (p->s->tensors[output].type == ULNA_FLOAT16) add_step(p, output, result, true);
}
