/* Collects the times of a run's steps, and prints them. */
#include "profile.h"

#include <stdlib.h>
#include <string.h>

#include "text.h"

static double step_milliseconds(const ulna_step_profile *step) {
  return step->runs ? step->seconds * 1e3 / (double)step->runs : 0;
}

static double per_second(uint64_t amount, double milliseconds) {
  return milliseconds > 0 ? (double)amount * 1e3 / milliseconds : 0;
}

profile profile_of(const ulna_context *context) {
  profile p = {0};
  while (ulna_context_profile(context, p.count, &(ulna_step_profile){0})) p.count++;
  p.steps = allocate(p.count, sizeof *p.steps);
  for (size_t i = 0; i < p.count; i++) {
    ulna_context_profile(context, i, &p.steps[i]);
    p.milliseconds += step_milliseconds(&p.steps[i]);
  }
  return p;
}

/* ---- Text ---- */

static void print_step(const char *lead, const ulna_step_profile *step, double total) {
  double time = step_milliseconds(step);
  printf("%5s %10.2f %5.1f%% %8.1f %7.1f  %-7s %-28s %s\n", lead, time * 1e3,
         total > 0 ? 100 * time / total : 0, per_second(step->multiply_adds, time) * 1e-9,
         per_second(step->bytes, time) * 1e-9, step->backend, printable(step->kernel), step->layer);
}

static void print_heading(const char *first, const char *last) {
  printf("\n%5s %10s %6s %8s %7s  %-7s %-28s %s\n", first, "us", "share", "GMAC/s", "GB/s",
         "backend", "kernel", last);
}

typedef struct kernel_total {
  ulna_step_profile sum;
  size_t steps;
} kernel_total;

static int slowest_first(const void *left, const void *right) {
  const kernel_total *a = left, *b = right;
  return (a->sum.seconds < b->sum.seconds) - (a->sum.seconds > b->sum.seconds);
}

static bool same_kernel(const ulna_step_profile *a, const ulna_step_profile *b) {
  return !strcmp(a->backend, b->backend) && !strcmp(a->kernel, b->kernel);
}

static void print_kernels(const profile *p) {
  kernel_total *totals = allocate(p->count, sizeof *totals);
  size_t count = 0;
  for (const ulna_step_profile *step = p->steps; step < p->steps + p->count; step++) {
    kernel_total *total = totals;
    while (total < totals + count && !same_kernel(&total->sum, step)) total++;
    if (total == totals + count)
      totals[count++].sum = (ulna_step_profile){.layer = "",
                                                .layer_type = "",
                                                .backend = step->backend,
                                                .kernel = step->kernel,
                                                .runs = 1};
    total->steps++;
    total->sum.seconds += step_milliseconds(step) * 1e-3;
    total->sum.multiply_adds += step->multiply_adds;
    total->sum.bytes += step->bytes;
  }
  qsort(totals, count, sizeof *totals, slowest_first);
  print_heading("steps", "");
  for (size_t i = 0; i < count; i++)
    print_step(text_format("%zu", totals[i].steps), &totals[i].sum, p->milliseconds);
}

void profile_print(const profile *p) {
  enum { NAME_WIDTH = 48 }; /* converters' names are long, and differ at the end */
  print_heading("step", "layer");
  for (size_t i = 0; i < p->count; i++) {
    ulna_step_profile step = p->steps[i];
    const char *name = printable(step.layer);
    size_t excess = strlen(name) > NAME_WIDTH ? strlen(name) - NAME_WIDTH : 0;
    step.layer = text_format("%s %s%s", step.layer_type, excess ? "..." : "", name + excess);
    print_step(text_format("%zu", i), &step, p->milliseconds);
  }
  print_kernels(p);
  putchar('\n');
}

/* ---- Fallback ---- */

static const char *fallback_reason(const session *s, const ulna_step_profile *step) {
  const ulna_network *network = ulna_model_network(s->model, s->signature_index);
  ulna_layer_info layer;
  for (size_t i = 0; ulna_network_layer(network, i, &layer); i++)
    if (layer.fallback && !strcmp(layer.name, step->layer) && !strcmp(layer.type, step->layer_type))
      return printable(layer.fallback);
  return "--log info gives the reason";
}

void profile_note_fallback(const profile *p, const options *o, const session *s) {
  const char *list = o->backends ? o->backends : "CpuAcc";
  const char *first = text_format("%.*s", (int)strcspn(list, ", "), list);
  const ulna_step_profile *slowest = NULL;
  double milliseconds = 0;
  for (const ulna_step_profile *step = p->steps; step < p->steps + p->count; step++) {
    if (!strcmp(step->backend, first) || !strcmp(step->backend, "runtime")) continue;
    milliseconds += step_milliseconds(step);
    if (!slowest || step->seconds > slowest->seconds) slowest = step;
  }
  if (!slowest || milliseconds <= p->milliseconds / 10) return;
  note(o,
       "warning: %.0f%% of the time is in layers that %s does not run. The slowest is %s '%s', on "
       "%s: %s",
       100 * milliseconds / p->milliseconds, first, slowest->layer_type, printable(slowest->layer),
       slowest->backend, fallback_reason(s, slowest));
}

/* ---- JSON ---- */

static json_t *step_json(const ulna_step_profile *step) {
  return json_pack("{so ss ss so sf sI sI}", "layer", json_text(step->layer), "type",
                   step->layer_type, "backend", step->backend, "kernel", json_text(step->kernel),
                   "ms", step_milliseconds(step), "multiply_adds", (json_int_t)step->multiply_adds,
                   "bytes", (json_int_t)step->bytes);
}

json_t *profile_json(const profile *p) {
  json_t *steps = json_array();
  for (size_t i = 0; i < p->count; i++) json_array_append_new(steps, step_json(&p->steps[i]));
  return steps;
}

/* A trace's times are in microseconds. */
ulna_status profile_write_trace(const profile *p, const ulna_model *model, const char *path) {
  /* Perfetto rounds to nanoseconds, and drops an event that then starts before the last ends. */
  const double gap = 0.002;
  json_t *events = json_array();
  double start = 0;
  for (const ulna_step_profile *step = p->steps; step < p->steps + p->count; step++) {
    double duration = step_milliseconds(step) * 1e3;
    json_array_append_new(events,
                          json_pack("{ss ss ss si si sf sf so}", "ph", "X", "name",
                                    step->layer_type, "cat", step->backend, "pid", 1, "tid", 1,
                                    "ts", start, "dur", duration, "args", step_json(step)));
    start += duration + gap;
  }
  json_t *trace = json_pack("{so ss}", "traceEvents", events, "displayTimeUnit", "ns");
  size_t size = json_dumpb(trace, NULL, 0, 0);
  char *text = allocate(size, 1);
  json_dumpb(trace, text, size, 0);
  json_decref(trace);
  return size ? ulna_file_replace(model, path, text, size) : bad_input("out of memory");
}
