/* Running samples through a network, for its error and its speed. */
#include <stdlib.h>

#include "base/os/clock.h"
#include "graph/element.h"
#include "quantizer/quantizer.h"

enum { MOST_TIMED_RUNS = 201 };
#define TIMED_SECONDS 0.2

ulna_status trial_start(const quantizer *q, const module *m, ulna_options options, trial *t) {
  *t = (trial){.quantizer = q, .inputs.allocator = q->region.allocator};
  options.runtime = q->base->runtime;
  TRY(ulna_model_create(m->networks.items[0], &options, &t->model));
  return ulna_context_create(t->model, &t->context);
}

void trial_end(trial *t) {
  ulna_context_destroy(t->context);
  ulna_model_destroy(t->model);
  region_clear(&t->inputs);
}

static ulna_status bind_input(trial *t, size_t index, const tensor *given) {
  TRY(ulna_context_resize_input(t->context, index, &given->shape));
  tensor input = *ulna_context_input(t->context, index);
  input.data = given->data;
  if (input.type != given->type) {
    if (!(input.data = region_data(&t->inputs, ulna_tensor_size(&input)))) return out_of_memory();
    TRY(ulna_tensor_quantize(&input, given->data, ulna_tensor_count(given)));
  }
  return ulna_context_bind_input(t->context, index, input.data, ulna_tensor_size(&input));
}

ulna_status trial_run(trial *t, size_t sample) {
  const quantizer *q = t->quantizer;
  region_clear(&t->inputs);
  ulna_context_reset(t->context);
  ulna_status status = NULL;
  for (size_t i = 0; !status && i < q->input_count; i++)
    status = bind_input(t, i, &q->samples[sample * q->input_count + i]);
  if (!status) status = ulna_context_run(t->context);
  return ulna_status_code(status) == ULNA_ERROR_CANCELLED
             ? status
             : status_prefix(status, "sample %zu", sample);
}

ulna_status answer_add(trial *t, size_t sample, region *r, answer_list *answers) {
  TRY(trial_run(t, sample));
  size_t count = t->quantizer->measured.count;
  tensor *outputs = REGION_NEW(r, tensor, count);
  if (!outputs) return out_of_memory();
  for (size_t i = 0; i < count; i++) {
    const tensor *output = ulna_context_output(t->context, i);
    TRY(copy_tensor(r, output, &outputs[i]));
    if (!(outputs[i].data = region_copy(r, output->data, ulna_tensor_size(output))))
      return out_of_memory();
  }
  return LIST_APPEND(r, answers, (struct answer){sample, outputs});
}

typedef struct deviation {
  double errors, squares;
} deviation;

/* A result of another shape, or one that is not finite where it should be, is wholly wrong. */
static void add_deviation(const tensor *actual, const tensor *expected, deviation *d) {
  bool is_comparable = shape_equal(&actual->shape, &expected->shape);
  for (size_t i = 0, count = ulna_tensor_count(expected); i < count; i++) {
    double wanted = load_real(expected, i), got = is_comparable ? load_real(actual, i) : 0;
    if (!isfinite(wanted)) continue;
    double gap = isfinite(got) ? got - wanted : wanted;
    d->errors += gap * gap;
    d->squares += wanted * wanted;
  }
}

ulna_status trial_error(trial *t, const answer_list *answers, double *error) {
  size_t count = t->quantizer->measured.count;
  region scratch = {.allocator = t->inputs.allocator};
  deviation *deviations = REGION_NEW(&scratch, deviation, count);
  if (!deviations) return out_of_memory();
  ulna_status status = NULL;
  for (size_t n = 0; !status && n < answers->count; n++) {
    status = trial_run(t, answers->items[n].sample);
    for (size_t i = 0; !status && i < count; i++)
      add_deviation(ulna_context_output(t->context, i), &answers->items[n].outputs[i],
                    &deviations[i]);
  }
  *error = 0;
  for (const deviation *d = deviations; d < deviations + count; d++)
    if (d->errors > 0) *error = fmax(*error, d->squares > 0 ? sqrt(d->errors / d->squares) : 1);
  region_clear(&scratch);
  return status;
}

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

ulna_status trial_milliseconds(trial *t, size_t sample, double *median) {
  double times[MOST_TIMED_RUNS], total = 0;
  size_t count = 0;
  TRY(trial_run(t, sample));
  while (count < MOST_TIMED_RUNS && (count < 3 || total < TIMED_SECONDS)) {
    uint64_t start = clock_nanoseconds();
    TRY(ulna_context_run(t->context));
    total += times[count++] = seconds_since(start);
  }
  qsort(times, count, sizeof *times, by_value);
  *median = 1e3 * times[count / 2];
  return NULL;
}
