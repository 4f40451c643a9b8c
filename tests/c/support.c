/* The harness that checks CpuAcc against CpuRef on tiny networks. */
#include "support.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "base/cpu.h"
#include "graph/element.h"

static struct CMUnitTest tests[64];
static size_t test_count;

void add_test(struct CMUnitTest test) {
  if (test_count == COUNT_OF(tests)) abort();
  tests[test_count++] = test;
}

int run_all_tests(void) { return _cmocka_run_group_tests("tests", tests, test_count, NULL, NULL); }

int test_rounds(int rounds) {
  const char *scale = getenv("ULNA_TEST_SCALE");
  return scale ? (int)fmax(1, rounds * strtod(scale, NULL)) : rounds;
}

void check_ok(ulna_status status, const char *file, int line) {
  if (!status) return;
  print_error("%s\n", ulna_status_message(status));
  ulna_status_free(status);
  _fail(file, line);
}

void check_error(ulna_status status, ulna_code code, const char *words, const char *file,
                 int line) {
  const char *message = status ? ulna_status_message(status) : "success";
  bool right = status && ulna_status_code(status) == code && strstr(message, words);
  if (!right)
    print_error("expected error %d with \"%s\", not %d: %s\n", code, words,
                ulna_status_code(status), message);
  ulna_status_free(status);
  if (!right) _fail(file, line);
}

void set_streaming_length(int index) {
#ifdef __linux__
  enum { SME_SET_VL = 63 }; /* which older C libraries do not name */
  cpu_info cpu;
  assert_ok(cpu_detect(&cpu));
  if (cpu_has(&cpu, CPU_SME2)) assert_true(prctl(SME_SET_VL, 16UL << index % 5, 0UL, 0UL, 0UL) > 0);
#else
  (void)index;
#endif
}

void *guarded_allocate(size_t size) {
  size_t usable = round_up(size, page_size());
  char *pages = guarded_pages_allocate(usable);
  memset(pages, 0xa5, usable);
  return pages + usable - size;
}

void guarded_release(void *memory, size_t size) {
  size_t usable = round_up(size, page_size());
  char *pages = (char *)memory + size - usable;
  for (char *before = pages; before < (char *)memory; before++)
    if (*before != (char)0xa5) fail_msg("something wrote in front of a buffer");
  guarded_pages_release(pages, usable);
}

/* ---- Building ---- */

static void *present(void *memory) {
  if (!memory) abort();
  return memory;
}

test_net *net_create(uint64_t seed) {
  test_net *net = present(malloc(sizeof *net));
  *net = (test_net){
      .backends = "CpuAcc", .seed = seed, .random = seed, .memory.allocator = default_allocator()};
  assert_ok(ulna_network_create(NULL, &net->network));
  return net;
}

void net_destroy(test_net *net) {
  ulna_network_destroy(net->network);
  region_clear(&net->memory);
  free(net);
}

/* SplitMix64. */
static uint64_t next_random(test_net *net) {
  uint64_t z = net->random += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

int64_t net_pick(test_net *net, int64_t low, int64_t high) {
  uint64_t span = (uint64_t)high - (uint64_t)low + 1, bits = next_random(net);
  return (int64_t)((uint64_t)low + (span ? bits % span : bits));
}

float net_real(test_net *net, float low, float high) {
  return (float)(low + ((double)high - low) * (double)(next_random(net) >> 11) * 0x1p-53);
}

ulna_tensor plain_tensor(ulna_type type, ulna_shape shape) {
  return (tensor){.type = type, .shape = shape};
}

ulna_tensor net_quantized(test_net *net, ulna_type type, ulna_shape shape, float scale,
                          int32_t zero_point) {
  ulna_quantization q = {1, present(region_copy(&net->memory, &scale, sizeof scale)),
                         present(region_copy(&net->memory, &zero_point, sizeof zero_point))};
  return (tensor){.type = type, .shape = shape, .quantization = q};
}

ulna_tensor net_per_axis(test_net *net, ulna_type type, ulna_shape shape, int axis, float scale) {
  size_t count = (size_t)shape.dims[axis];
  float *scales = present(REGION_NEW(&net->memory, float, count));
  for (size_t i = 0; i < count; i++) scales[i] = net_real(net, scale / 2, scale);
  return (tensor){.type = type, .shape = shape, .quantization = {count, scales, .axis = axis}};
}

static bool is_inexact(ulna_type type) { return type_is_float(type) || type == ULNA_COMPLEX64; }

/* A complex tensor as its real and imaginary parts in turn; any other as it is. */
static tensor as_parts(tensor t) {
  if (t.type != ULNA_COMPLEX64) return t;
  int64_t parts = 2 * (int64_t)ulna_tensor_count(&t);
  return (tensor){.type = ULNA_FLOAT32, .shape = SHAPE(parts), .data = t.data};
}

ulna_tensor net_fill(test_net *net, ulna_tensor description, double low, double high) {
  description.data = present(region_array(&net->memory, ulna_tensor_size(&description), 1));
  tensor t = as_parts(description);
  for (size_t i = 0, count = ulna_tensor_count(&t); i < count; i++) {
    if (type_is_float(t.type)) store_real(&t, i, net_real(net, (float)low, (float)high));
    else store_int(&t, i, net_pick(net, (int64_t)low, high < 0x1p63 ? (int64_t)high : INT64_MAX));
  }
  return description;
}

ulna_tensor net_add_specials(test_net *net, ulna_tensor filled) {
  const double specials[] = {NAN, INFINITY, -INFINITY, 0.0, -0.0};
  int64_t count = (int64_t)ulna_tensor_count(&filled);
  for (size_t i = 0; count > 0 && i < COUNT_OF(specials); i++)
    store_real(&filled, (size_t)net_pick(net, 0, count - 1), specials[i]);
  return filled;
}

static tensor with_data(test_net *net, tensor t) {
  if (t.data) return t;
  if (is_inexact(t.type)) return net_fill(net, t, -1, 1);
  return net_fill(net, t, (double)type_min(t.type), (double)type_max(t.type));
}

ulna_id net_input(test_net *net, ulna_tensor description) {
  tensor *input = present(LIST_PUSH(&net->memory, &net->inputs));
  *input = with_data(net, description);
  input->data = present(region_copy(&net->memory, input->data, ulna_tensor_size(input)));
  description.data = NULL;
  ulna_id id = ULNA_NONE;
  assert_ok(ulna_network_add_input(net->network, &description, &id));
  return id;
}

ulna_id net_constant(test_net *net, ulna_tensor description) {
  description = with_data(net, description);
  ulna_id id = ULNA_NONE;
  assert_ok(ulna_network_add_constant(net->network, &description, &id));
  return id;
}

ulna_id net_list(test_net *net, const int64_t *values, size_t count) {
  return net_constant(
      net, (tensor){.type = ULNA_INT64, .shape = SHAPE((int64_t)count), .data = (void *)values});
}

void net_output(test_net *net, ulna_id id) {
  *(ulna_id *)present(LIST_PUSH(&net->memory, &net->outputs)) = id;
}

/* ---- Reporting ---- */

static void print_tensors(const test_net *net, const char *role, const ulna_id *ids, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (ids[i] == ULNA_NONE) continue;
    const tensor *t = ulna_network_tensor(net->network, ids[i]);
    print_error("\n    %s #%d %s %s%s", role, ids[i], ulna_type_name(t->type),
                shape_text(&t->shape).text, t->data ? " constant" : "");
    if (is_quantized(t))
      print_error(", %d scales from %g, zero point %d", (int)t->quantization.count, scale_of(t, 0),
                  zero_point_of(t, 0));
  }
}

static void print_param(const ulna_param *param) {
  print_error(" %s=", param->name);
  if (param->kind == ULNA_PARAM_FLOAT) print_error("%g", param->real);
  else if (param->kind == ULNA_PARAM_CHOICE) print_error("%s", param->text);
  else if (param->kind == ULNA_PARAM_INTS)
    for (size_t i = 0; i < param->count; i++) print_error("%" PRId64 ",", param->ints[i]);
  else print_error("%" PRId64, param->ints[0]);
}

static void print_network(const test_net *net) {
  print_error("seed %" PRIu64 ":\n", net->seed);
  ulna_layer_info layer;
  for (size_t i = 0; ulna_network_layer(net->network, i, &layer); i++) {
    print_error("  %s", layer.type);
    ulna_param param;
    for (size_t p = 0; ulna_network_layer_param(net->network, i, p, &param); p++)
      print_param(&param);
    print_tensors(net, "reads", layer.inputs, layer.input_count);
    print_tensors(net, "gives", layer.outputs, layer.output_count);
    print_error("\n");
  }
}

static void net_assert_ok(const test_net *net, ulna_status status) {
  if (status) print_network(net);
  assert_ok(status);
}

ulna_id net_layer(test_net *net, const ulna_layer_spec *layer) {
  enum { MOST_FIXED_OUTPUTS = 8 };
  ulna_id *outputs =
      present(REGION_NEW(&net->memory, ulna_id, MAX(layer->output_count, MOST_FIXED_OUTPUTS)));
  net_assert_ok(net, ulna_network_add_layer(net->network, layer, outputs));
  return outputs[0];
}

/* ---- Checking ---- */

/* A model with its inputs, and every output whose size is known, bound to guarded buffers. */
typedef struct trial {
  ulna_model *model;
  ulna_context *context;
  struct guarded {
    void *data;
    size_t size;
  } * buffers;
  size_t buffer_count;
} trial;

static void *trial_buffer(trial *t, size_t size) {
  t->buffers[t->buffer_count] = (struct guarded){guarded_allocate(size), size};
  return t->buffers[t->buffer_count++].data;
}

static ulna_status trial_start(trial *t, test_net *net, const ulna_options *options) {
  *t = (trial){.buffers = present(REGION_NEW(&net->memory, struct guarded,
                                             net->inputs.count + net->outputs.count))};
  TRY(ulna_model_create(net->network, options, &t->model));
  TRY(ulna_context_create(t->model, &t->context));
  for (size_t i = 0; i < net->inputs.count; i++) {
    size_t size = ulna_tensor_size(&net->inputs.items[i]);
    void *data = memcpy(trial_buffer(t, size), net->inputs.items[i].data, size);
    TRY(ulna_context_bind_input(t->context, i, data, size));
  }
  TRY(ulna_context_prepare(t->context));
  for (size_t i = 0; i < net->outputs.count; i++) {
    size_t size = ulna_tensor_size(ulna_context_output(t->context, i));
    if (size) TRY(ulna_context_bind_output(t->context, i, trial_buffer(t, size), size));
  }
  return NULL;
}

static void trial_end(trial *t) {
  ulna_context_destroy(t->context);
  ulna_model_destroy(t->model);
  for (size_t i = 0; i < t->buffer_count; i++)
    guarded_release(t->buffers[i].data, t->buffers[i].size);
}

static bool reals_agree(double got, double expected, double tolerance) {
  if (isnan(expected)) return isnan(got);
  if (isinf(expected)) return got == expected;
  return fabs(got - expected) <= tolerance * fmax(1, fabs(expected));
}

static ulna_status compare_tensors(tensor got, tensor expected, double tolerance, int steps) {
  REQUIRE(got.type == expected.type && shape_equal(&got.shape, &expected.shape),
          "it is %s %s, not %s %s", ulna_type_name(got.type), shape_text(&got.shape).text,
          ulna_type_name(expected.type), shape_text(&expected.shape).text);
  got = as_parts(got);
  expected = as_parts(expected);
  for (size_t i = 0, count = ulna_tensor_count(&got); i < count; i++) {
    if (type_is_float(got.type)) {
      double a = load_real(&got, i), b = load_real(&expected, i);
      REQUIRE(reals_agree(a, b, tolerance), "element %zu is %.9g, not %.9g", i, a, b);
    } else {
      int64_t a = load_int(&got, i), b = load_int(&expected, i);
      REQUIRE((uint64_t)MAX(a, b) - (uint64_t)MIN(a, b) <= (uint64_t)steps,
              "element %zu is %" PRId64 ", not %" PRId64, i, a, b);
    }
  }
  return NULL;
}

/* Runs twice, since the second run finds the arena dirty. */
static ulna_status trial_compare(const trial *t, const trial *reference, const test_net *net,
                                 double tolerance) {
  for (int run = 1; run <= 2; run++) {
    ulna_context_reset(t->context);
    TRY(ulna_context_run(t->context));
    for (size_t i = 0; i < net->inputs.count; i++)
      REQUIRE(memcmp(t->buffers[i].data, net->inputs.items[i].data, t->buffers[i].size) == 0,
              "input %zu was overwritten", i);
    for (size_t i = 0; i < net->outputs.count; i++)
      TRY(status_prefix(compare_tensors(*ulna_context_output(t->context, i),
                                        *ulna_context_output(reference->context, i), tolerance,
                                        net->steps),
                        "run %d, output %zu", run, i));
  }
  return NULL;
}

static ulna_status check_kernel(const trial *t, const char *kernel) {
  ulna_step_profile step;
  for (size_t i = 0; ulna_context_profile(t->context, i, &step); i++)
    if (strstr(step.kernel, kernel)) return NULL;
  return bad_argument("no step ran a kernel named %s", kernel);
}

static ulna_status check_options(test_net *net, const trial *reference, ulna_options options,
                                 const char *kernel, double tolerance) {
  options.keep_layers = net->keep_layers;
  options.float16 = net->float16;
  trial t;
  ulna_status status = trial_start(&t, net, &options);
  if (!status && strstr(options.backends, "GpuAcc")) status = check_gpu_ran_its_layers(t.model);
  if (!status && kernel) ulna_context_set_profiling(t.context, true);
  if (!status) status = trial_compare(&t, reference, net, tolerance);
  if (!status && kernel) status = check_kernel(&t, kernel);
  trial_end(&t);
  return status;
}

ulna_runtime *test_gpu_runtime(const char *settings) {
  char *words = present(strdup(settings)), *rest = words;
  const char *list[16] = {"GpuAcc.cache="};
  for (size_t i = 1; i + 1 < COUNT_OF(list); i++)
    list[i] = strtok_r(i > 1 ? NULL : words, " ", &rest);
  ulna_runtime *runtime;
  ulna_runtime_options options = {1, .backend_path = BUILD_FOLDER, .backend_settings = list};
  assert_ok(ulna_runtime_create(&options, &runtime));
  free(words);
  return runtime;
}

/* For simulators, which would take hours over the largest cases. */
static bool is_too_large(const test_net *net) {
  const char *most = getenv("ULNA_TEST_MOST_ELEMENTS");
  const tensor *t;
  for (ulna_id id = 0; most && (t = ulna_network_tensor(net->network, id)); id++)
    if (ulna_tensor_count(t) > strtoul(most, NULL, 10)) return true;
  return false;
}

/* Starting the driver takes long, so all networks share one runtime. */
static ulna_status check_gpu(test_net *net, const trial *reference, double tolerance) {
  static ulna_runtime *gpu_runtime;
  if (!net->runtime && is_too_large(net)) return NULL;
  const char *settings = getenv("ULNA_TEST_GPU");
  if (settings && !net->runtime && !gpu_runtime) {
    gpu_runtime = test_gpu_runtime(settings);
    ulna_backend_info gpu;
    assert_true(ulna_runtime_backend(gpu_runtime, 2, &gpu));
    if (!gpu.available) fail_msg("%s is %s", gpu.name, gpu.description);
  }
  ulna_options options = {net->runtime ? net->runtime : gpu_runtime,
                          net->runtime ? net->backends : "GpuAcc,CpuRef"};
  return status_prefix(check_options(net, reference, options, NULL, tolerance), "%s",
                       options.backends);
}

static ulna_status check_level(test_net *net, const trial *reference, const cpu_info *cpu,
                               double tolerance) {
  const char *kernel = cpu_has(cpu, net->kernel_needs) && !(cpu->features & net->kernel_yields_to)
                           ? net->kernel
                           : NULL;
  for (int threads = 1; threads <= 3; threads += 2) {
    ulna_status status =
        check_options(net, reference, (ulna_options){.backends = net->backends, .threads = threads},
                      kernel, tolerance);
    TRY(status_prefix(status, "%s on %s as a %s with %d threads", net->backends, cpu->level,
                      cpu->core.name, threads));
  }
  return NULL;
}

/* The seed picks the row of the table of machines, so that all sizes of cache get tested. */
static ulna_status check_levels(test_net *net, const trial *reference, double tolerance) {
  static char *cap;
  const char *given = getenv("ULNA_MAX_ISA");
  if (!cap) cap = present(strdup(given ? given : ""));
  set_environment("ULNA_CORE", net->core ? net->core : machines[net->seed % machine_count].name);
  cpu_info best, cpu = {.level = ""};
  ulna_status status = cpu_detect(&best);
  for (size_t i = 0; !status && cpu.level != best.level; i++) {
    set_environment("ULNA_MAX_ISA", cpu_level_name(i));
    status = cpu_detect(&cpu);
    if (!status && cpu.level == cpu_level_name(i))
      status = check_level(net, reference, &cpu, tolerance);
  }
  set_environment("ULNA_MAX_ISA", cap);
  set_environment("ULNA_CORE", NULL);
  return status;
}

static void mark_last_outputs(test_net *net) {
  ulna_layer_info layer, last = {0};
  for (size_t i = 0; ulna_network_layer(net->network, i, &layer); i++) last = layer;
  for (size_t i = 0; i < last.output_count; i++) net_output(net, last.outputs[i]);
}

void net_check(test_net *net, double tolerance) {
  if (!net->outputs.count) mark_last_outputs(net);
  net_assert_ok(net,
                ulna_network_set_outputs(net->network, net->outputs.items, net->outputs.count));

  trial reference;
  ulna_options options = {.backends = "CpuRef", .threads = 1, .keep_layers = true};
  ulna_status status = trial_start(&reference, net, &options);
  if (!status) status = ulna_context_run(reference.context);
  status = status_prefix(status, "CpuRef");
  bool on_gpu = net->runtime || getenv("ULNA_TEST_GPU");
  if (!status && on_gpu) status = check_gpu(net, &reference, tolerance);
  if (!status && !on_gpu) status = check_levels(net, &reference, tolerance);
  trial_end(&reference);

  if (status) print_network(net);
  net_destroy(net);
  assert_ok(status);
}
