/* Rounding a float input to 8 bits while running, for weights that are quantised. */
#include "backends/cpu_acc/products/operands.h"

#define ELEMENTS_PER_NS 6.0

typedef struct rounding_args {
  const filter *filter;
  input_rounding rounding;
  const float *input;
  char *output;
  input_encoding *encodings;
  size_t units, unit_size, tasks;
} rounding_args;

static void rounding_task(const void *args, size_t task, void *scratch) {
  (void)scratch;
  const rounding_args *a = args;
  const filter *f = a->filter;
  const staging_kernels *kernels = staging_kernels_for(f->isa);
  for (size_t i = part_start(a->units, a->tasks, task);
       i < part_start(a->units, a->tasks, task + 1); i++) {
    const float *values = a->input + i * a->unit_size;
    char *to = a->output + i * a->unit_size * f->input_size;
    float min = 0, max = 0;
    kernels->measure(values, a->unit_size, &min, &max);
    input_encoding e = input_encoding_of(a->rounding, min, max);
    if (f->input_size == 1)
      kernels->round_to_bytes(values, a->unit_size, e, f->flip, (uint8_t *)to);
    else kernels->round_to_floats(values, a->unit_size, e, (float *)to);
    a->encodings[i] = (input_encoding){e.scale, e.zero_point - f->flip};
  }
}

void schedule_rounding(schedule *s, const filter *f, input_rounding rounding, size_t count,
                       size_t units, image_source *source) {
  size_t tasks = schedule_tasks(s, (double)count / ELEMENTS_PER_NS, units);
  rounding_args *a = schedule_step(s, (step){"round", rounding_task, .tasks = tasks}, sizeof *a);
  if (!a) return;
  *a = (rounding_args){f, rounding, .units = units, count / units, tasks};
  schedule_use(s, &a->input, source->id);
  source->id = schedule_temporary(s, count * f->input_size);
  source->encodings_id = schedule_temporary(s, units * sizeof(input_encoding));
  schedule_use(s, &a->output, source->id);
  schedule_use(s, &a->encodings, source->encodings_id);
}
