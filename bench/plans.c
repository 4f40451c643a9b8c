/* `plans MODEL...` models how well each model's plans would use 4, 16 and 64 cores. It runs the
 * tasks of each loop one after the other, times them, and deals them out to the cores that are
 * free. So it shows too few or uneven tasks, and knows nothing of shared caches or memory. */
#include <stdio.h>
#include <stdlib.h>

#include "base/cpu.h"
#include "base/os/clock.h"
#include "base/pool.h"
#include "base/sizes.h"

enum { MOST_CORES = 64, RUNS = 9 };

static double handoff_seconds, seconds_saved;

/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
void __wrap_pool_for(thread_pool *pool, pool_task *task, void *user, size_t count);

void __wrap_pool_for(thread_pool *pool, pool_task *task, void *user, size_t count) {
  double busy[MOST_CORES] = {0}, longest = 0;
  uint64_t first = clock_nanoseconds();
  for (size_t i = 0; i < count; i++) {
    int core = 0;
    for (int other = 1; other < pool_threads(pool); other++)
      if (busy[other] < busy[core]) core = other;
    uint64_t start = clock_nanoseconds();
    task(user, i, 0);
    busy[core] += seconds_since(start);
    longest = MAX(longest, busy[core]);
  }
  if (pool && count > 1) seconds_saved += seconds_since(first) - longest - handoff_seconds;
}

static void check(ulna_status status) {
  if (!status) return;
  fprintf(stderr, "%s\n", ulna_status_message(status));
  exit(EXIT_FAILURE);
}

/* Inputs are zeros, and open sizes 1. */
static double modelled_seconds(const char *path, int threads) {
  ulna_model *model;
  ulna_context *context;
  check(ulna_model_load(path, &(ulna_options){.threads = threads}, &model));
  check(ulna_context_create(model, &context));
  size_t count = ulna_model_signature(model, 0)->input_count;
  void **buffers = calloc(count + 1, sizeof *buffers);
  for (size_t i = 0; buffers && i < count; i++) {
    ulna_tensor input = *ulna_context_input(context, i);
    for (int axis = 0; axis < input.shape.rank; axis++)
      input.shape.dims[axis] = llabs(input.shape.dims[axis]);
    buffers[i] = calloc(ulna_tensor_size(&input) + 1, 1);
    check(ulna_context_resize_input(context, i, &input.shape));
    check(ulna_context_bind_input(context, i, buffers[i], ulna_tensor_size(&input)));
  }
  double least = 1e9;
  for (int run = 0; run < RUNS; run++) {
    seconds_saved = 0;
    uint64_t start = clock_nanoseconds();
    check(ulna_context_run(context));
    double seconds = seconds_since(start) - seconds_saved;
    least = MIN(least, seconds);
  }
  for (size_t i = 0; buffers && i < count; i++) free(buffers[i]);
  free(buffers);
  ulna_context_destroy(context);
  ulna_model_destroy(model);
  return least;
}

int main(int argc, char **argv) {
  cpu_info cpu;
  check(cpu_detect(&cpu));
  handoff_seconds = cpu.core.rates.handoff * 1e-9;
  puts("| Model | One core, ms | Modelled speed-up on 4 | 16 | 64 |");
  for (int i = 1; i < argc; i++) {
    double alone = modelled_seconds(argv[i], 1);
    printf("| %s | %.3g |", argv[i], 1e3 * alone);
    for (int threads = 4; threads <= MOST_CORES; threads *= 4)
      printf(" %.1f |", alone / modelled_seconds(argv[i], threads));
    putchar('\n');
  }
  return 0;
}
