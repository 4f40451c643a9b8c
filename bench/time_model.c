/* Times a model from the host's inputs to the host's outputs, and prints one JSON object. It needs
 * nothing but the library, so it builds where the command line does not.
 *
 *   time_model MODEL BACKENDS [float16] [pinned] [profile] [log] [batch=N] [seconds=S] [input=FILE]
 *              [output=FILE] [Backend.key=value]...
 *
 * `input` and `output` are the raw bytes of the first input and output. Other inputs are zeros.
 * With `pinned`, the inputs and outputs lie in buffers that the backend allocates. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "ulna/buffer.h"

enum { MOST_RUNS = 100000, PROFILED_RUNS = 20, MOST_BUFFERS = 256 };

static void check(ulna_status status) {
  if (!status) return;
  (void)fprintf(stderr, "time_model: %s\n", ulna_status_message(status));
  exit(1);
}

static void require(bool condition, const char *what) {
  if (condition) return;
  perror(what);
  exit(1);
}

/* What follows `key` in the first argument that starts with it, or `fallback`. */
static const char *option(char **arguments, const char *key, const char *fallback) {
  for (; *arguments; arguments++)
    if (strncmp(*arguments, key, strlen(key)) == 0) return *arguments + strlen(key);
  return fallback;
}

static void print_log(void *user, ulna_log_level level, const char *message) {
  if (user || level >= ULNA_LOG_WARNING) (void)fprintf(stderr, "%s\n", message);
}

static double lap_ms(uint64_t *start) {
  uint64_t before = *start;
  *start = clock_nanoseconds();
  return (double)(*start - before) * 1e-6;
}

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static ulna_buffer *buffers[MOST_BUFFERS];
static size_t buffer_count;

/* Zeros, in ordinary memory if `pinning` is NULL. */
static void *allocate(const ulna_model *pinning, size_t size) {
  if (!pinning) return calloc(size + 1, 1);
  if (buffer_count == MOST_BUFFERS) return NULL;
  check(ulna_buffer_create(pinning, size, &buffers[buffer_count]));
  return memset(ulna_buffer_data(buffers[buffer_count++]), 0, size);
}

static void bind_outputs(ulna_context *context, const ulna_model *pinning) {
  for (size_t i = 0; ulna_context_output(context, i); i++) {
    size_t size = ulna_tensor_size(ulna_context_output(context, i));
    void *data = allocate(pinning, size);
    require(data, "an output");
    check(ulna_context_bind_output(context, i, data, size));
  }
}

static void bind_inputs(ulna_context *context, const ulna_model *pinning, int64_t batch,
                        const char *path) {
  const ulna_tensor *input;
  for (size_t i = 0; (input = ulna_context_input(context, i)); i++) {
    ulna_shape shape = input->shape;
    shape.dims[0] = batch ? batch : shape.dims[0];
    check(ulna_context_resize_input(context, i, &shape));
    size_t size = ulna_tensor_size(ulna_context_input(context, i));
    void *data = allocate(pinning, size);
    FILE *file = path && i == 0 ? fopen(path, "rb") : NULL;
    require(data && (!path || i || (file && fread(data, 1, size, file) == size)), "the input");
    if (file) (void)fclose(file);
    check(ulna_context_bind_input(context, i, data, size)); /* NOLINT(*.Malloc): it is kept */
  }
}

static double median_ms(ulna_context *context, double seconds) {
  static double times[MOST_RUNS];
  size_t runs = 0;
  uint64_t start = clock_nanoseconds();
  double total = 0;
  do {
    check(ulna_context_run(context));
    total += times[runs++] = lap_ms(&start);
  } while (runs < MOST_RUNS && total < seconds * 1e3);
  qsort(times, runs, sizeof *times, by_value);
  return times[runs / 2];
}

static void print_steps(ulna_context *context) {
  ulna_context_set_profiling(context, true);
  for (int i = 0; i < PROFILED_RUNS; i++) check(ulna_context_run(context));
  ulna_step_profile step;
  for (size_t i = 0; ulna_context_profile(context, i, &step); i++)
    printf("%s\n  {\"kernel\": \"%s\", \"type\": \"%s\", \"us\": %.2f, \"multiply_adds\": %llu, "
           "\"bytes\": %llu}",
           i ? "," : "", step.kernel, step.layer_type, step.seconds / (double)step.runs * 1e6,
           (unsigned long long)step.multiply_adds, (unsigned long long)step.bytes);
}

int main(int argc, char **argv) {
  if (argc < 3) {
    (void)fputs("usage: time_model MODEL BACKENDS [OPTION...]; see bench/time_model.c\n", stderr);
    return 2;
  }
  char **options = argv + 3;
  const char **settings = calloc((size_t)argc, sizeof *settings), **next = settings;
  require(settings, "the settings");
  for (char **given = options; *given; given++)
    if ((*given)[strcspn(*given, ".=")] == '.') *next++ = *given;

  uint64_t start = clock_nanoseconds();
  ulna_runtime *runtime;
  check(
      ulna_runtime_create(&(ulna_runtime_options){.log = print_log,
                                                  .log_user = (void *)option(options, "log", NULL),
                                                  .backend_settings = settings},
                          &runtime));
  free(settings);
  for (size_t i = 0; ulna_runtime_backend(runtime, i, &(ulna_backend_info){0});) i++;
  double driver_ms = lap_ms(&start);
  ulna_model *model;
  check(ulna_model_load(
      argv[1], &(ulna_options){runtime, argv[2], .float16 = option(options, "float16", NULL)},
      &model));
  double load_ms = lap_ms(&start);
  ulna_context *context;
  check(ulna_context_create(model, &context));
  const ulna_model *pinning = option(options, "pinned", NULL) ? model : NULL;
  bind_inputs(context, pinning, strtol(option(options, "batch=", "0"), NULL, 10),
              option(options, "input=", NULL));
  (void)lap_ms(&start);
  check(ulna_context_run(context));
  double first_run_ms = lap_ms(&start);
  if (pinning) bind_outputs(context, pinning);

  double median = median_ms(context, strtod(option(options, "seconds=", "1"), NULL));
  printf("{\"driver_ms\": %.2f, \"load_ms\": %.2f, \"first_run_ms\": %.2f, \"median_ms\": %.4f, "
         "\"steps\": [",
         driver_ms, load_ms, first_run_ms, median);
  if (option(options, "profile", NULL)) print_steps(context);
  puts("]}");
  const char *path = option(options, "output=", NULL);
  const ulna_tensor *output = ulna_context_output(context, 0);
  FILE *file = path ? fopen(path, "wb") : NULL;
  require(!path ||
              (file && fwrite(output->data, ulna_tensor_size(output), 1, file) && !fclose(file)),
          "the output");
  ulna_context_destroy(context);
  while (buffer_count) ulna_buffer_destroy(buffers[--buffer_count]);
  ulna_model_destroy(model);
  ulna_runtime_destroy(runtime);
  return 0;
}
