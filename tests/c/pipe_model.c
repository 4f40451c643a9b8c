/* Runs a model once, for builds that Python cannot load:
 *
 *   pipe_model MODEL [--float16] <inputs >outputs
 *
 * Each input is its rank and dimensions as int64, and then its bytes. Outputs are bytes alone. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ulna/ulna.h"

static void check(ulna_status status) {
  if (!status) return;
  fprintf(stderr, "%s\n", ulna_status_message(status));
  exit(EXIT_FAILURE);
}

static void require(bool condition, const char *problem) {
  if (!condition) check(ulna_status_create(ULNA_ERROR_ARGUMENT, "%s", problem));
}

static void read_bytes(void *to, size_t size) {
  require(fread(to, 1, size, stdin) == size, "the inputs end early");
}

static void *read_input(ulna_context *context, size_t index) {
  int64_t rank;
  read_bytes(&rank, sizeof rank);
  require(rank >= 0 && rank <= ULNA_MAX_RANK, "an input's rank is out of range");
  ulna_shape shape = {(int)rank};
  read_bytes(shape.dims, (size_t)rank * sizeof *shape.dims);
  check(ulna_context_resize_input(context, index, &shape));

  size_t size = ulna_tensor_size(ulna_context_input(context, index));
  void *data = malloc(size + 1);
  require(data, "there is no memory for an input");
  read_bytes(data, size);
  check(ulna_context_bind_input(context, index, data, size));
  return data;
}

int main(int argc, char **argv) {
  ulna_options options = {.float16 = argc == 3 && strcmp(argv[2], "--float16") == 0};
  require(argc == 2 + options.float16, "usage: pipe_model MODEL [--float16] <inputs >outputs");
  ulna_model *model;
  ulna_context *context;
  check(ulna_model_load(argv[1], &options, &model));
  check(ulna_context_create(model, &context));

  const ulna_signature *signature = ulna_model_signature(model, 0);
  void **inputs = (void **)calloc(signature->input_count + 1, sizeof *inputs);
  require(inputs, "there is no memory for the inputs");
  for (size_t i = 0; i < signature->input_count; i++) inputs[i] = read_input(context, i);
  check(ulna_context_run(context));
  for (size_t i = 0; i < signature->output_count; i++) {
    const ulna_tensor *output = ulna_context_output(context, i);
    size_t size = ulna_tensor_size(output);
    require(fwrite(output->data, 1, size, stdout) == size, "the outputs cannot be written");
  }

  ulna_context_destroy(context);
  for (size_t i = 0; i < signature->input_count; i++) free(inputs[i]);
  free((void *)inputs);
  ulna_model_destroy(model);
  return 0;
}
