/* Building and editing networks, loading files, and making models. */

#include "base/os/file.h"
#include "rig.h"

static size_t tensor_count(const ulna_network *net) {
  ulna_id count = 0;
  while (ulna_network_tensor(net, count)) count++;
  return (size_t)count;
}

static void check_refused(rig *r, const ulna_layer_spec *spec, ulna_code code, const char *words) {
  size_t before = tensor_count(r->net);
  ulna_id outputs[2];
  assert_error(ulna_network_add_layer(r->net, spec, outputs), code, words);
  assert_int_equal(tensor_count(r->net), before);
  assert_false(ulna_network_layer(r->net, 0, &(ulna_layer_info){0}));
}
#define REFUSED(code, words, ...)                                                                  \
  check_refused(r, &(ulna_layer_spec){.type = __VA_ARGS__}, code, words)

SCENARIO(a_refused_layer_changes_nothing) {
  ulna_id x = input(r, r->net, ULNA_FLOAT32, SHAPE(1, 2, 3, 3)),
          y = floats(r, r->net, FLOATS(1, 2));
  REFUSED(ULNA_ERROR_ARGUMENT, "no layer type 'Convolve'", "Convolve", READS(x));
  REFUSED(ULNA_ERROR_ARGUMENT, "tensor 2 does not exist", "Unary", READS(2));
  REFUSED(ULNA_ERROR_ARGUMENT, "no parameter 'channels_first'", "Unary", READS(x),
          WITH(ULNA_FLAG("channels_first", 1)));
  REFUSED(ULNA_ERROR_MODEL, "do not broadcast", "Binary", READS(x, y));
  REFUSED(ULNA_ERROR_MODEL, "is missing", "Binary", READS(x));
  REFUSED(ULNA_ERROR_MODEL, "SpaceToDepth", "SpaceToDepth", READS(x),
          WITH(ULNA_FLAG("channels_first", 1)));
  ulna_id id;
  assert_error(ulna_network_add_constant(r->net, &(tensor){"k", ULNA_INT8, SHAPE(2)}, &id),
               ULNA_ERROR_ARGUMENT, "'k' has no data");
  assert_error(ulna_network_set_inputs(r->net, LIST_OF(ulna_id, x, x)), ULNA_ERROR_ARGUMENT,
               "twice");
}

SCENARIO(unusable_quantisation_is_refused) {
  tensor weights = {"w", ULNA_INT8, SHAPE(3, 2, 1), {2, (float[]){1, 2}, .axis = 1}, (char[6]){0}};
  ulna_id x = input(r, r->net, ULNA_INT8, ANY_SHAPE), w;
  assert_ok(ulna_network_add_constant(r->net, &weights, &w));
  REFUSED(ULNA_ERROR_UNSUPPORTED, "one for each output channel", "Conv", READS(x, w));
  tensor wide = {"wide", ULNA_INT64, SHAPE(1), {1, (float[]){1}, (int32_t[]){1}}};
  assert_error(ulna_network_add_input(r->net, &wide, &x), ULNA_ERROR_MODEL, "zero point 0");
}

SCENARIO(a_denormal_scale_saturates) {
  ulna_id x = input(r, r->net, ULNA_FLOAT32, SHAPE(2));
  tensor tiny = {.type = ULNA_INT16, .quantization = {1, (float[]){1e-42F}, (int32_t[]){-1}}};
  ulna_id y = ADD(r, r->net, "Convert", READS(x), .outputs = &tiny, .output_count = 1);
  START_WITH_OUTPUTS(r, y);
  feed(r, 0, FLOATS(1, -1));
  run(r);
  check_output(r, 0, LIST_OF(int16_t, INT16_MAX, INT16_MIN));
}

SCENARIO(the_spare_half_of_a_byte_is_zero) {
  ulna_id x = input(r, r->net, ULNA_FLOAT32, SHAPE(3));
  ulna_id y = ADD(r, r->net, "Cast", READS(x), GIVES({.type = ULNA_UINT4}));
  START_WITH_OUTPUTS(r, y);
  uint8_t packed[] = {0xFF, 0xFF};
  assert_ok(ulna_context_bind_output(r->context, 0, packed, sizeof packed));
  feed(r, 0, FLOATS(1, 2, 3));
  run(r);
  assert_memory_equal(packed, "\x21\x03", sizeof packed);
}

FAILING_SCENARIO(channels_first_takes_weights_that_way_too) {
  ulna_id x = input(r, r->net, ULNA_FLOAT32, SHAPE(1, 2, 3));
  ulna_id w = constant(r, r->net, ULNA_FLOAT32, SHAPE(1, 2, 2), (float[]){1, 10, 100, 1000});
  START_WITH_OUTPUTS(r, ADD(r, r->net, "Conv", READS(x, w), WITH(ULNA_FLAG("channels_first", 1))));
  feed_shaped(r, 0, SHAPE(1, 2, 3), (float[]){1, 2, 3, 4, 5, 6});
  run(r);
  check_shape(r, 0, SHAPE(1, 1, 2));
  check_output(r, 0, FLOATS(5421, 6532));
}

FAILING_SCENARIO(inner_tensors_become_inputs_and_outputs) {
  ulna_id x = input(r, r->net, ULNA_FLOAT32, SHAPE(4)), bias = floats(r, r->net, FLOATS(9, 9));
  ulna_id left = ADD(r, r->net, "Split", READS(x), .output_count = 2);
  ulna_id sum = binary(r, r->net, "add", binary(r, r->net, "mul", left, left + 1), bias);
  unary(r, r->net, "sin", sum);
  SET_OUTPUTS(r, r->net, sum);
  MUST(r, ulna_network_set_inputs(r->net, LIST_OF(ulna_id, x, left, bias)));
  start(r);
  feed(r, 0, FLOATS(1, 2, 3, 4));
  feed(r, 1, FLOATS(10, 20));
  feed(r, 2, FLOATS(1, 2));
  run(r);
  check_output(r, 0, FLOATS(31, 82));
  ulna_layer_info info;
  for (size_t i = 0; ulna_network_layer(ulna_model_network(r->model, 0), i, &info); i++)
    assert_string_not_equal(info.name, "sin");
}

SCENARIO(a_missing_input_is_named) {
  ulna_id x = input(r, r->net, ULNA_FLOAT32, SHAPE(4)), y = unary(r, r->net, "abs", x);
  SET_OUTPUTS(r, r->net, y);
  assert_ok(ulna_network_set_inputs(r->net, NULL, 0));
  assert_error(ulna_model_create(r->net, &r->options, &r->model), ULNA_ERROR_MODEL,
               "'in' is needed");
}

SCENARIO(backends_are_chosen_by_name) {
  ulna_id x = input(r, r->net, ULNA_FLOAT64, SHAPE(1, 1, 1, 1));
  ulna_id y = ADD(r, r->net, "Conv", .name = "wide", READS(x, x));
  SET_OUTPUTS(r, r->net, y);
  assert_ok(ulna_backend_supports(NULL, "CpuRef", r->net, 0));
  assert_error(ulna_backend_supports(NULL, "CpuAcc", r->net, 0), ULNA_ERROR_UNSUPPORTED, "'wide'");
  r->options.backends = "CpuRef,Npu";
  assert_error(ulna_model_create(r->net, &r->options, &r->model), ULNA_ERROR_ARGUMENT,
               "unknown backend 'Npu'; the backends are CpuAcc, CpuRef");
  r->options.backends = "CpuAcc";
  assert_error(ulna_model_create(r->net, &r->options, &r->model), ULNA_ERROR_UNSUPPORTED,
               "Conv layer 'wide': CpuAcc declines it");
  r->options.backends = " CpuAcc , CpuAcc, CpuRef";
  start(r);
  ulna_layer_info info;
  assert_true(ulna_network_layer(ulna_model_network(r->model, 0), 0, &info));
  assert_string_equal(info.backend, "CpuRef");
  assert_non_null(info.fallback);
}

TEST(wrong_files_are_named) {
#define FILE_OF(bytes) bytes, sizeof(bytes) - 1
  const struct {
    const char *bytes;
    size_t size;
    const char *words;
  } files[] = {
      {FILE_OF(""), "empty"},
      {FILE_OF("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"},
      {FILE_OF("PK\3\4\0\0archive/data.pkl"), "torch.onnx.export"},
      {FILE_OF("PK\3\4\0\0metadata.json"), "Keras"},
      {FILE_OF("PK\3\4\0\0readme"), "zip"},
      {FILE_OF("\x89HDF\r\n\x1a\n"), "Keras"},
      {FILE_OF("\x08\0\0\0\0\0\0\0{\"a\":{}}"), "safetensors"},
      {FILE_OF("GGUF\3\0\0\0"), "GGUF"},
      {FILE_OF("\n\n<!DOCTYPE html><html>"), "web page"},
      {FILE_OF("\xff\xd8\xff\xe0"), "picture"},
      {FILE_OF("\x1f\x8b\x08"), "gzip"},
      {FILE_OF("P"), "neither a TFLite nor an ONNX"},
  };
  ulna_model *model;
  for (size_t i = 0; i < COUNT_OF(files); i++)
    assert_error(ulna_model_load_memory(files[i].bytes, files[i].size, NULL, &model),
                 ULNA_ERROR_MODEL, files[i].words);
  assert_error(ulna_model_load("no/such.onnx", NULL, &model), ULNA_ERROR_SYSTEM, "no/such.onnx: ");
  assert_null(model);
}

FAILING_SCENARIO(a_model_outlives_its_bytes) {
  const char *path = "examples/shapes.tflite";
  file_view file;
  assert_ok(file_map(path, &file));
  char *bytes = guarded_allocate(file.size + 1); /* the spare byte misaligns them */
  memcpy(bytes, file.bytes, file.size);
  ulna_model *models[2];
  MUST(r, ulna_model_load(path, &r->options, &models[0]));
  MUST(r, ulna_model_load_memory(bytes, file.size, &r->options, &models[1]));
  guarded_release(bytes, file.size + 1);
  file_unmap(&file);

  const ulna_signature *ports = ulna_model_signature(models[0], 0);
  size_t size = ulna_tensor_size(&ports->inputs[0].tensor);
  void *picture = guarded_allocate(size);
  ulna_context *contexts[2];
  for (int i = 0; i < 2; i++) {
    MUST(r, ulna_context_create(models[i], &contexts[i]));
    assert_ok(ulna_context_bind_input(contexts[i], 0, picture, size));
    MUST(r, ulna_context_run(contexts[i]));
  }
  r->model = models[1];
  r->context = contexts[1];
  const tensor *first = ulna_context_output(contexts[0], 0);
  check_output(r, 0, first->data, ulna_tensor_count(&ports->outputs[0].tensor));
  ulna_context_destroy(contexts[0]);
  ulna_model_destroy(models[0]);
  guarded_release(picture, size);
}

/* ---- Custom operators ---- */

static ulna_status keep_check(const ulna_operator_call *call) {
  return call->options_size == 1 ? NULL : bad_model("it needs a threshold");
}

static size_t keep_above(const ulna_operator_call *call, float *kept) {
  const float *values = call->inputs[0]->data;
  size_t count = 0;
  for (size_t i = 0; i < ulna_tensor_count(call->inputs[0]); i++) {
    if (values[i] <= (float)*(const uint8_t *)call->options) continue;
    if (kept) kept[count] = values[i];
    count++;
  }
  return count;
}

static ulna_status keep_shape(const ulna_operator_call *call) {
  call->outputs[0]->shape = SHAPE(call->inputs[0]->data ? (int64_t)keep_above(call, NULL) : OPEN);
  return NULL;
}

static ulna_status keep_run(const ulna_operator_call *call) {
  return keep_above(call, call->outputs[0]->data) ? NULL : bad_argument("nothing is left");
}

#define TEXT(key, value)                                                                           \
  { key, ULNA_PARAM_TEXT, .text = (value), .count = sizeof(value) - 1 }

FAILING_SCENARIO(a_custom_operator_runs) {
  ulna_operator keep = {"Keep", keep_check, keep_shape, keep_run};
  MUST(r, ulna_runtime_add_operator(r->options.runtime, &keep));
  ulna_id x = input(r, r->net, ULNA_FLOAT32, SHAPE(4));
  ulna_id kept =
      ADD(r, r->net, "Custom", READS(x), WITH(TEXT("name", "Keep"), TEXT("options", "\2")));
  START_WITH_OUTPUTS(r, unary(r, r->net, "neg", kept));
  feed(r, 0, FLOATS(1, 5, 2, 3));
  run(r);
  check_output(r, 0, FLOATS(-5, -3));
  feed(r, 0, FLOATS(1, 1, 1, 1));
  if (!r->fail_at)
    assert_error(ulna_context_run(r->context), ULNA_ERROR_ARGUMENT,
                 "Custom layer: nothing is left");
}

SCENARIO(a_custom_operator_is_checked) {
  ulna_id x = input(r, r->net, ULNA_FLOAT32, SHAPE(4));
  REFUSED(ULNA_ERROR_UNSUPPORTED, "no custom operator 'Keep'", "Custom", READS(x),
          WITH(TEXT("name", "Keep")));
  ulna_operator keep = {"Keep", keep_check, keep_shape, keep_run};
  assert_ok(ulna_runtime_add_operator(r->options.runtime, &keep));
  assert_error(ulna_runtime_add_operator(r->options.runtime, &keep), ULNA_ERROR_ARGUMENT,
               "already");
  REFUSED(ULNA_ERROR_MODEL, "needs a threshold", "Custom", READS(x), WITH(TEXT("name", "Keep")));
}
