/* Runs a model on Ulna where Python cannot load it, as under qemu or Wine:
 *
 *   arm_guest MODEL float32|float16 check|trace|time [CACHES] <inputs >results
 *
 * Each input is its rank and dimensions as int64, and then its bytes. The results are the bytes of
 * the first run's outputs, and then two doubles: the model's multiply-adds and a time in seconds.
 * `check` does no more, and uses every core. The others use one thread: `trace` marks a second run
 * for plugin.c, and `time` gives the median of a second's runs. The last CACHES outputs are bound
 * over the last inputs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/os/clock.h"
#include "base/os/pages.h"
#include "base/os/program.h"
#include "ulna/ulna.h"

enum { START_MASK = 023, STOP_MASK = 022, ALIGNMENT = 64, FEWEST_RUNS = 5, MOST_RUNS = 100000 };

static void require(bool condition, const char *problem) {
  if (condition) return;
  fprintf(stderr, "%s\n", problem);
  exit(EXIT_FAILURE);
}

static void check(ulna_status status) {
  if (status) require(false, ulna_status_message(status));
}

static void read_bytes(void *to, size_t size) {
  require(fread(to, 1, size, stdin) == size, "the inputs end early");
}

static void write_bytes(const void *from, size_t size) {
  require(fwrite(from, 1, size, stdout) == size, "the results cannot be written");
}

static void *read_input(ulna_context *context, size_t index) {
  int64_t rank;
  read_bytes(&rank, sizeof rank);
  require(rank >= 0 && rank <= ULNA_MAX_RANK, "an input's rank is out of range");
  ulna_shape shape = {(int)rank};
  read_bytes(shape.dims, (size_t)rank * sizeof *shape.dims);
  check(ulna_context_resize_input(context, index, &shape));

  size_t size = ulna_tensor_size(ulna_context_input(context, index));
  void *data = default_allocator().allocate(NULL, size + 1, ALIGNMENT);
  require(data, "there is no memory for an input");
  read_bytes(data, size);
  check(ulna_context_bind_input(context, index, data, size));
  return data;
}

/* Returns the run's multiply-adds. */
static double run_first(ulna_context *context) {
  ulna_context_set_profiling(context, true);
  check(ulna_context_run(context));
  double multiply_adds = 0;
  ulna_step_profile step;
  for (size_t i = 0; ulna_context_profile(context, i, &step); i++)
    multiply_adds += (double)step.multiply_adds;
  ulna_context_set_profiling(context, false);
  const ulna_tensor *output;
  for (size_t i = 0; (output = ulna_context_output(context, i)); i++)
    write_bytes(output->data, ulna_tensor_size(output));
  return multiply_adds;
}

static double now(void) { return (double)clock_nanoseconds() * 1e-9; }

static int ascending(const void *a, const void *b) {
  double first = *(const double *)a, second = *(const double *)b;
  return (first > second) - (first < second);
}

static double median_seconds(ulna_context *context) {
  static double times[MOST_RUNS];
  size_t runs = 0;
  for (double end = now() + 1; runs < FEWEST_RUNS || (runs < MOST_RUNS && now() < end); runs++) {
    double start = now();
    check(ulna_context_run(context));
    times[runs] = now() - start;
  }
  qsort(times, runs, sizeof *times, ascending);
  return times[runs / 2];
}

int main(int argc, char **argv) {
  program_set_up();
  require(argc == 4 || argc == 5, "usage: arm_guest MODEL PRECISION MODE [CACHES]");
  bool trace = strcmp(argv[3], "trace") == 0, time = strcmp(argv[3], "time") == 0;
  ulna_options options = {.threads = trace || time, .float16 = strcmp(argv[2], "float16") == 0};
  ulna_model *model;
  ulna_context *context;
  check(ulna_model_load(argv[1], &options, &model));
  check(ulna_context_create(model, &context));
  size_t input_count = ulna_model_signature(model, 0)->input_count;
  void **inputs = (void **)calloc(input_count + 1, sizeof *inputs);
  require(inputs, "there is no memory for the inputs");
  for (size_t i = 0; i < input_count; i++) inputs[i] = read_input(context, i);
  for (size_t back = argc == 5 ? strtoul(argv[4], NULL, 10) : 0; back; back--)
    check(ulna_context_bind_output(
        context, ulna_model_signature(model, 0)->output_count - back, inputs[input_count - back],
        ulna_tensor_size(ulna_context_input(context, input_count - back))));

  double multiply_adds = run_first(context);
  if (trace) {
    umask(START_MASK);
    check(ulna_context_run(context));
    umask(STOP_MASK);
  }
  double figures[] = {multiply_adds, time ? median_seconds(context) : 0};
  write_bytes(figures, sizeof figures);

  ulna_context_destroy(context);
  for (size_t i = 0; i < input_count; i++) default_allocator().release(NULL, inputs[i]);
  free((void *)inputs);
  ulna_model_destroy(model);
  return 0;
}
