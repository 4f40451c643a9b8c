/* Dynamic quantisation: turning a float input into 8 bits while running, for quantised weights. */
#include "backends/cpu_acc/products/operands.h"

#define ELEMENT_LANE_OPS 20
#define CACHED_ELEMENTS 4096
#define MOST_TOGETHER 16

typedef struct quantizing_args {
  const filter *filter;
  input_rounding rounding;
  const float *input;
  char *output;
  input_encoding *encodings;
  size_t units, unit_size, tasks;
} quantizing_args;

static void quantizing_task(const void *args, size_t task, void *scratch) {
  (void)scratch;
  const quantizing_args *a = args;
  const filter *f = a->filter;
  const staging_kernels *kernels = staging_kernels_for(f->cpu);
  size_t end = part_start(a->units, a->tasks, task + 1),
         together = CLAMP(CACHED_ELEMENTS / MAX(a->unit_size, 1), 1, MOST_TOGETHER);
  /* Several units go through each phase together, so that the CPU overlaps their latencies. */
  for (size_t first = part_start(a->units, a->tasks, task); first < end; first += together) {
    size_t count = MIN(together, end - first);
    output_range ranges[MOST_TOGETHER];
    input_encoding *encodings = a->encodings + first;
    for (size_t i = 0; i < count; i++)
      ranges[i] = kernels->measure(a->input + (first + i) * a->unit_size, a->unit_size);
    for (size_t i = 0; i < count; i++)
      encodings[i] = input_encoding_of(a->rounding, ranges[i].min, ranges[i].max);
    for (size_t i = 0, at = first * a->unit_size; i < count; i++, at += a->unit_size) {
      if (f->input_size == 1)
        kernels->round_to_bytes(a->input + at, a->unit_size, encodings[i], f->flip,
                                (uint8_t *)a->output + at);
      else
        kernels->round_to_floats(a->input + at, a->unit_size, encodings[i],
                                 (float *)a->output + at);
      encodings[i].zero_point -= f->flip;
    }
  }
}

/* The input that was quantised last. A later layer that quantises the same tensor in the same way
 * reuses it, as attention's three projections do. */
typedef struct quantized_input {
  const quantizing_args *args;
  buffer_id from, to, encodings;
} quantized_input;

static const quantized_input *add_step(schedule *s, quantizing_args wanted, buffer_id from) {
  size_t count = wanted.units * wanted.unit_size;
  wanted.tasks = schedule_tasks(s, CPU_TIME(s->cpu, .lane_ops = ELEMENT_LANE_OPS * (double)count),
                                wanted.units);
  quantized_input *r = SCHEDULE_NEW(s, quantized_input, 1);
  quantizing_args *a =
      schedule_step(s, (step){"quantize", quantizing_task, .tasks = wanted.tasks}, sizeof *a);
  if (!a) return NULL;
  *a = wanted;
  *r = (quantized_input){a, from, schedule_temporary(s, count * a->filter->input_size),
                         schedule_temporary(s, a->units * sizeof(input_encoding))};
  schedule_use(s, &a->input, from);
  schedule_use(s, &a->output, r->to);
  schedule_use(s, &a->encodings, r->encodings);
  return r;
}

void plan_dynamic_quantization(planner *p, const filter *f, input_rounding rounding, size_t count,
                               size_t units, image_source *source) {
  const quantized_input *r = p->quantized;
  bool same = r && r->from == source->id && r->args->rounding == rounding &&
              r->args->units == units && r->args->filter->input_size == f->input_size &&
              r->args->filter->flip == f->flip;
  if (!same)
    r = p->quantized =
        add_step(p->s, (quantizing_args){f, rounding, .units = units, count / units}, source->id);
  if (!r) return;
  source->id = r->to;
  source->encodings_id = r->encodings;
}
