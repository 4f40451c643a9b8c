/* `ulna bench`: times loading, the first run, steady runs and, if asked, each step. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "commands.h"
#include "inputs.h"

enum { MOST_SAMPLES = 8192 };

/* Times are in milliseconds. */
typedef struct timings {
  double load, first_run, min, median, p90;
  size_t runs, peak_rss;
} timings;

typedef struct profile {
  ulna_step_profile *steps;
  size_t count;
  double milliseconds;
} profile;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e3 + (double)time.tv_nsec * 1e-6;
}

/* Not getrusage, whose peak includes that of the process which started this one. */
static size_t peak_rss(void) {
  bytes status = {0};
  ulna_status_free(read_file("/proc/self/status", &status));
  const char *key = "VmHWM:", *line = status.data ? strstr((char *)status.data, key) : NULL;
  return line ? strtoul(line + strlen(key), NULL, 10) * 1024 : 0;
}

static int compare_doubles(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

/* Keeps an even sample of the runs, so that the memory measured is the model's. */
static ulna_status time_runs(session *s, double seconds, timings *t) {
  double *samples = allocate(MOST_SAMPLES, sizeof *samples);
  unsigned short seed[3] = {1, 2, 3};
  double start = now(), deadline = start + seconds * 1e3;
  do {
    TRY(session_run(s));
    double elapsed = now() - start;
    if (!t->runs || elapsed < t->min) t->min = elapsed;
    size_t slot = t->runs < MOST_SAMPLES ? t->runs : (size_t)(erand48(seed) * (double)t->runs);
    if (slot < MOST_SAMPLES) samples[slot] = elapsed;
    t->runs++;
    start = now();
  } while (start < deadline);
  size_t count = t->runs < MOST_SAMPLES ? t->runs : MOST_SAMPLES;
  qsort(samples, count, sizeof *samples, compare_doubles);
  t->median = (samples[(count - 1) / 2] + samples[count / 2]) / 2;
  t->p90 = samples[count * 9 / 10];
  return NULL;
}

static double step_milliseconds(const ulna_step_profile *step) {
  return step->runs ? step->seconds * 1e3 / (double)step->runs : 0;
}

static double per_second(uint64_t amount, double milliseconds) {
  return milliseconds > 0 ? (double)amount * 1e3 / milliseconds : 0;
}

static ulna_status time_steps(session *s, double seconds, profile *p) {
  ulna_context_set_profiling(s->context, true);
  TRY(time_runs(s, seconds, &(timings){0}));
  while (ulna_context_profile(s->context, p->count, &(ulna_step_profile){0})) p->count++;
  p->steps = allocate(p->count, sizeof *p->steps);
  for (size_t i = 0; i < p->count; i++) {
    ulna_context_profile(s->context, i, &p->steps[i]);
    p->milliseconds += step_milliseconds(&p->steps[i]);
  }
  return NULL;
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

static int compare_totals(const void *left, const void *right) {
  return compare_doubles(&((const kernel_total *)right)->sum.seconds,
                         &((const kernel_total *)left)->sum.seconds);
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
      totals[count++].sum = (ulna_step_profile){"", "", step->backend, step->kernel, .runs = 1};
    total->steps++;
    total->sum.seconds += step_milliseconds(step) * 1e-3;
    total->sum.multiply_adds += step->multiply_adds;
    total->sum.bytes += step->bytes;
  }
  qsort(totals, count, sizeof *totals, compare_totals);
  print_heading("steps", "");
  for (size_t i = 0; i < count; i++)
    print_step(text_format("%zu", totals[i].steps), &totals[i].sum, p->milliseconds);
}

static void print_profile(const profile *p) {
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

static void print_timings(const timings *t, int threads) {
  printf("load       %.4g ms\nfirst run  %.4g ms\n", t->load, t->first_run);
  printf("median     %.4g ms (min %.4g, p90 %.4g; %zu runs on %d thread%s)\n", t->median, t->min,
         t->p90, t->runs, threads, threads == 1 ? "" : "s");
  printf("peak RSS   %.1f MB\n", (double)t->peak_rss * 1e-6);
}

/* ---- JSON ---- */

static json_t *step_json(const ulna_step_profile *step) {
  return json_pack("{so ss ss so sf sI sI}", "layer", json_text(step->layer), "type",
                   step->layer_type, "backend", step->backend, "kernel", json_text(step->kernel),
                   "ms", step_milliseconds(step), "multiply_adds", (json_int_t)step->multiply_adds,
                   "bytes", (json_int_t)step->bytes);
}

static json_t *profile_json(const profile *p) {
  json_t *steps = json_array();
  for (size_t i = 0; i < p->count; i++) json_array_append_new(steps, step_json(&p->steps[i]));
  return steps;
}

static json_t *bench_json(const session *s, const timings *t, const profile *p) {
  return json_pack("{so si sf sf sf sf sf sI sI so*}", "model", json_text(s->path), "threads",
                   ulna_runtime_threads(s->runtime), "load_ms", t->load, "first_run_ms",
                   t->first_run, "min_ms", t->min, "median_ms", t->median, "p90_ms", t->p90, "runs",
                   (json_int_t)t->runs, "peak_rss_bytes", (json_int_t)t->peak_rss, "steps",
                   p->steps ? profile_json(p) : NULL);
}

/* Chrome's trace format, which Perfetto opens. Its times are in microseconds. */
static ulna_status write_trace(const char *path, const profile *p) {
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
  ulna_status status = json_dump_file(trace, path, 0) ? file_error(path) : NULL;
  json_decref(trace);
  return status;
}

ulna_status command_bench(const options *o, session *s) {
  timings t = {0};
  double start = now();
  TRY(session_open(s, o, o->backends, NULL));
  t.load = now() - start;
  ulna_tensor *inputs;
  TRY(inputs_read(o, s->signature, MISSING_RANDOM, &inputs));
  start = now();
  TRY(session_bind(s, inputs));
  t.load += now() - start;

  start = now();
  TRY(session_run(s));
  t.first_run = now() - start;
  TRY(time_runs(s, o->seconds, &t));
  t.peak_rss = peak_rss();
  profile p = {0};
  if (GIVEN(o, PROFILE) || o->trace) TRY(time_steps(s, o->seconds, &p));
  if (o->trace) TRY(write_trace(o->trace, &p));

  if (GIVEN(o, JSON)) return print_json(bench_json(s, &t, &p));
  if (p.steps) print_profile(&p);
  print_timings(&t, ulna_runtime_threads(s->runtime));
  return NULL;
}
