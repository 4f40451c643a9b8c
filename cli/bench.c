/* `ulna bench`: times loading, the first run, steady runs and, if asked, each step. */
#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "base/os/program.h"
#include "files.h"
#include "inputs.h"
#include "profile.h"
#include "session.h"

enum { MOST_SAMPLES = 8192 };

/* Times are in milliseconds. */
typedef struct timings {
  double load, first_run, min, median, p90;
  size_t runs, peak_rss;
} timings;

static double now(void) { return (double)clock_nanoseconds() * 1e-6; }

static int compare_doubles(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

/* Keeps an even sample of the runs, so that the memory measured is the model's. */
static ulna_status time_runs(session *s, double seconds, timings *t) {
  double *samples = allocate(MOST_SAMPLES, sizeof *samples);
  uint64_t seed = 1;
  double start = now(), deadline = start + seconds * 1e3;
  do {
    TRY(session_run(s));
    double elapsed = now() - start;
    if (!t->runs || elapsed < t->min) t->min = elapsed;
    size_t slot =
        t->runs < MOST_SAMPLES ? t->runs : (size_t)(random_fraction(&seed) * (double)t->runs);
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

static void print_timings(const timings *t, int threads) {
  printf("load       %.4g ms\nfirst run  %.4g ms\n", t->load, t->first_run);
  printf("median     %.4g ms (min %.4g, p90 %.4g; %zu runs on %d thread%s)\n", t->median, t->min,
         t->p90, t->runs, threads, threads == 1 ? "" : "s");
  printf("peak RSS   %.1f MB\n", (double)t->peak_rss * 1e-6);
}

static json_t *bench_json(const session *s, const timings *t, const profile *p) {
  return json_pack("{so si sf sf sf sf sf sI sI so*}", "model", json_text(s->path), "threads",
                   ulna_runtime_threads(s->runtime), "load_ms", t->load, "first_run_ms",
                   t->first_run, "min_ms", t->min, "median_ms", t->median, "p90_ms", t->p90, "runs",
                   (json_int_t)t->runs, "peak_rss_bytes", (json_int_t)t->peak_rss, "steps",
                   p->steps ? profile_json(p) : NULL);
}

ulna_status command_bench(const options *o, session *s) {
  timings t = {0};
  double start = now();
  TRY(session_open(s, o, o->backends, NULL));
  t.load = now() - start;
  ulna_tensor *inputs;
  TRY(inputs_read(o, s, MISSING_RANDOM, &inputs));
  start = now();
  TRY(session_bind(s, inputs));
  t.load += now() - start;

  start = now();
  TRY(session_run(s));
  t.first_run = now() - start;
  TRY(time_runs(s, o->seconds, &t));
  t.peak_rss = program_peak_memory();
  bool shows_steps = GIVEN(o, PROFILE) || o->trace;
  ulna_context_set_profiling(s->context, true);
  TRY(time_runs(s, shows_steps ? o->seconds : o->seconds / 50, &(timings){0}));
  profile p = profile_of(s->context);
  profile_note_fallback(&p, o, s);
  if (!shows_steps) p = (profile){0};
  if (o->trace) TRY(profile_write_trace(&p, s->model, o->trace));

  if (GIVEN(o, JSON)) return print_json(bench_json(s, &t, &p));
  if (p.steps) profile_print(&p);
  print_timings(&t, ulna_runtime_threads(s->runtime));
  return NULL;
}
