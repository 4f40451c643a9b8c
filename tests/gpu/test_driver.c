/* GpuAcc when things go wrong or change: the driver's calls, memory, data, the cache and shapes. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/status.h"
#include "support.h"

/* ---- Stand-ins, which count what is alive and fail when told to ---- */

static atomic_long alive, calls, builds;
static long failing_call = -1;
static bool spoils_sources;
static size_t group_limit = SIZE_MAX;

static bool fails_now(void) { return calls++ == failing_call; }

static void *counted(void *object) {
  alive += object != NULL;
  return object;
}

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

ULNA_EXPORT cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size,
                                  void *host_ptr, cl_int *errcode_ret) {
  *errcode_ret = CL_MEM_OBJECT_ALLOCATION_FAILURE;
  return fails_now() ? NULL
                     : counted(REAL(clCreateBuffer)(context, flags, size, host_ptr, errcode_ret));
}

ULNA_EXPORT cl_kernel clCreateKernel(cl_program program, const char *kernel_name,
                                     cl_int *errcode_ret) {
  *errcode_ret = CL_OUT_OF_HOST_MEMORY;
  return fails_now() ? NULL : counted(REAL(clCreateKernel)(program, kernel_name, errcode_ret));
}

ULNA_EXPORT cl_program clCreateProgramWithSource(cl_context context, cl_uint count,
                                                 const char **strings, const size_t *lengths,
                                                 cl_int *errcode_ret) {
  const char *spoilt = "kernel void run(void) { no_such_name; }";
  builds++;
  return counted(REAL(clCreateProgramWithSource)(context, spoils_sources ? 1 : count,
                                                 spoils_sources ? &spoilt : strings, lengths,
                                                 errcode_ret));
}

ULNA_EXPORT cl_program clCreateProgramWithBinary(cl_context context, cl_uint num_devices,
                                                 const cl_device_id *device_list,
                                                 const size_t *lengths,
                                                 const unsigned char **binaries,
                                                 cl_int *binary_status, cl_int *errcode_ret) {
  return counted(REAL(clCreateProgramWithBinary)(context, num_devices, device_list, lengths,
                                                 binaries, binary_status, errcode_ret));
}

ULNA_EXPORT cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel,
                                          cl_uint work_dim, const size_t *global_work_offset,
                                          const size_t *global_work_size,
                                          const size_t *local_work_size,
                                          cl_uint num_events_in_wait_list,
                                          const cl_event *event_wait_list, cl_event *event) {
  if (*local_work_size > group_limit) return CL_INVALID_WORK_GROUP_SIZE;
  if (fails_now()) return CL_MEM_OBJECT_ALLOCATION_FAILURE; /* where a lazy driver runs out */
  return REAL(clEnqueueNDRangeKernel)(command_queue, kernel, work_dim, global_work_offset,
                                      global_work_size, local_work_size, num_events_in_wait_list,
                                      event_wait_list, event);
}

ULNA_EXPORT cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                            cl_kernel_work_group_info param_name,
                                            size_t param_value_size, void *param_value,
                                            size_t *param_value_size_ret) {
  cl_int result = REAL(clGetKernelWorkGroupInfo)(kernel, device, param_name, param_value_size,
                                                 param_value, param_value_size_ret);
  *(size_t *)param_value = MIN(*(size_t *)param_value, group_limit);
  return result;
}

ULNA_EXPORT cl_int clReleaseMemObject(cl_mem memobj) {
  alive--;
  return REAL(clReleaseMemObject)(memobj);
}
ULNA_EXPORT cl_int clReleaseKernel(cl_kernel kernel) {
  alive--;
  return REAL(clReleaseKernel)(kernel);
}
ULNA_EXPORT cl_int clReleaseProgram(cl_program program) {
  alive--;
  return REAL(clReleaseProgram)(program);
}

static void *allocate(void *user, size_t size, size_t alignment) {
  return fails_now() ? NULL : counted(default_allocator().allocate(user, size, alignment));
}

static void release(void *user, void *memory) {
  alive--;
  default_allocator().release(user, memory);
}

/* ---- A network that doubles and sums the rows that its indices pick ---- */

enum { ROWS = 6, WIDTH = 4, MOST_PICKS = 600 };

static char cache[] = "/tmp/ulna-test-XXXXXX";

static ulna_status create_runtime(const char *setting, ulna_runtime **runtime) {
  char folder[64];
  (void)snprintf(folder, sizeof folder, "GpuAcc.cache=%s", cache);
  ulna_runtime_options options = {1,
                                  {allocate, release},
                                  .backend_path = BUILD_FOLDER,
                                  .backend_settings =
                                      (const char *[]){folder, "GpuAcc.library=", setting, NULL}};
  return ulna_runtime_create(&options, runtime);
}

static ulna_status create_model(ulna_runtime *runtime, ulna_model **model) {
  test_net *net = net_create(0);
  float table[ROWS][WIDTH] = {0};
  for (int i = 0; i < ROWS; i++) table[i][i % WIDTH] = (float)i;
  ulna_id indices,
      rows = net_constant(
          net, (ulna_tensor){.type = ULNA_FLOAT32, .shape = SHAPE(ROWS, WIDTH), .data = table});
  assert_ok(ulna_network_add_input(
      net->network, &(ulna_tensor){"picks", ULNA_INT64, SHAPE(ULNA_OPEN)}, &indices));
  ulna_id twos =
      net_constant(net, net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(WIDTH, 1)), 2, 2));
  ulna_id sums =
      NET_LAYER(net, "MatMul", READS(NET_LAYER(net, "Gather", READS(rows, indices)), twos));
  assert_ok(ulna_network_set_outputs(net->network, &sums, 1));
  ulna_status status = ulna_model_create(net->network, &(ulna_options){runtime, "GpuAcc"}, model);
  net_destroy(net);
  return status;
}

static ulna_status pick(ulna_context *context, int64_t count, int64_t first) {
  int64_t indices[MOST_PICKS];
  for (int64_t i = 0; i < count; i++) indices[i] = i ? (first + i) % ROWS : first;
  TRY(ulna_context_resize_input(context, 0, &SHAPE(count)));
  TRY(ulna_context_bind_input(context, 0, indices, (size_t)count * sizeof *indices));
  TRY(ulna_context_run(context));
  const float *sums = ulna_context_output(context, 0)->data;
  for (int64_t i = 0; i < count; i++) REQUIRE(sums[i] == 2 * (float)indices[i], "a sum is wrong");
  return NULL;
}

static ulna_status load_and_run(ulna_runtime *runtime) {
  ulna_model *model;
  TRY(create_model(runtime, &model));
  ulna_context *context;
  ulna_status status = ulna_context_create(model, &context);
  if (!status) status = pick(context, 3, 1);
  if (!status) status = pick(context, MOST_PICKS, 2);
  ulna_context_destroy(context);
  ulna_model_destroy(model);
  return status;
}

/* Returns how many programs it built. */
static long count_builds(const char *setting) {
  ulna_runtime *runtime;
  builds = 0;
  assert_ok(create_runtime(setting, &runtime));
  assert_ok(load_and_run(runtime));
  ulna_runtime_destroy(runtime);
  assert_int_equal(alive, 0);
  return builds;
}

/* ---- Tests ---- */

TEST(a_failed_build_gives_the_log) {
  ulna_runtime *runtime;
  assert_ok(create_runtime("GpuAcc.cache=", &runtime));
  spoils_sources = true;
  ulna_status status = load_and_run(runtime);
  spoils_sources = false;
  ulna_runtime_destroy(runtime);
  assert_error(status, ULNA_ERROR_SYSTEM, "no_such_name");
  assert_int_equal(alive, 0);
}

static void each_cache_file(void (*change)(const char *path)) {
  char pattern[64];
  (void)snprintf(pattern, sizeof pattern, "%s/*", cache);
  glob_t found;
  if (glob(pattern, 0, NULL, &found)) return;
  for (size_t i = 0; i < found.gl_pathc; i++) change(found.gl_pathv[i]);
  globfree(&found);
}

static void cut_short(const char *path) { assert_int_equal(truncate(path, 20), 0); }
static void remove_file(const char *path) { (void)remove(path); }

TEST(a_damaged_cache_is_rebuilt) {
  long cold = count_builds(NULL);
  assert_true(cold >= 3);
  assert_int_equal(count_builds(NULL), 0);
  each_cache_file(cut_short);
  assert_int_equal(count_builds(NULL), cold);
  assert_int_equal(count_builds(NULL), 0);
}

static long count_calls(const char *setting) {
  calls = 0;
  count_builds(setting);
  return calls;
}

TEST(tuning_is_remembered) {
  long first = count_calls("GpuAcc.tuning=1"), second = count_calls("GpuAcc.tuning=1");
  assert_true(second < first);
  assert_int_equal(second, count_calls(NULL));
}

TEST(every_failure_is_clean) {
  ulna_runtime *runtime;
  assert_ok(create_runtime(NULL, &runtime));
  assert_ok(load_and_run(runtime));
  long kept = alive, failures = 0;
  for (failing_call = 0;; failing_call++) {
    calls = 0;
    ulna_status status = load_and_run(runtime);
    assert_int_equal(alive, kept);
    if (calls <= failing_call) {
      assert_ok(status);
      break;
    }
    assert_error(status, ULNA_ERROR_MEMORY, "memory");
    failures++;
  }
  failing_call = -1;
  assert_true(failures > 20);
  ulna_runtime_destroy(runtime);
  assert_int_equal(alive, 0);
}

static void *pick_many_shapes(void *model) {
  ulna_context *context;
  ulna_status status = ulna_context_create(model, &context);
  for (int64_t i = 0; !status && i < test_rounds(60); i++)
    status = pick(context, i % 20 * 30, i % ROWS);
  ulna_context_destroy(context);
  return status;
}

TEST(threads_shapes_bad_data_and_forks) {
  ulna_runtime *runtime;
  ulna_model *model;
  ulna_context *context;
  assert_ok(create_runtime(NULL, &runtime));
  assert_ok(create_model(runtime, &model));
  assert_ok(ulna_context_create(model, &context));
  assert_error(pick(context, 1, INT64_MIN), ULNA_ERROR_ARGUMENT, "Gather layer");
  assert_error(pick(context, 1, INT64_C(1) << 32), ULNA_ERROR_ARGUMENT, "out of range");
  pthread_t threads[3];
  for (size_t i = 0; i < COUNT_OF(threads); i++)
    assert_int_equal(pthread_create(&threads[i], NULL, pick_many_shapes, model), 0);
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    void *status;
    assert_int_equal(pthread_join(threads[i], &status), 0);
    assert_ok(status);
  }
  pid_t child = fork();
  if (child == 0) {
    bool refuses = strstr(ulna_status_message(pick(context, 1, 0)), "forked");
    ulna_context_destroy(context);
    ulna_model_destroy(model);
    ulna_runtime_destroy(runtime);
    _exit(!refuses);
  }
  int exit_status;
  assert_int_equal(waitpid(child, &exit_status, 0), child);
  assert_int_equal(exit_status, 0);
  assert_ok(pick(context, 1, 3));
  ulna_context_destroy(context);
  ulna_model_destroy(model);
  ulna_runtime_destroy(runtime);
}

TEST(a_kernel_may_allow_only_small_groups) {
  group_limit = 100;
  assert_true(count_builds(NULL) > 0);
  group_limit = SIZE_MAX;
}

TEST(a_missing_driver_is_named) {
  ulna_runtime *runtime;
  assert_ok(create_runtime("GpuAcc.library=libNoSuchDriver.so", &runtime));
  assert_error(load_and_run(runtime), ULNA_ERROR_UNSUPPORTED, "libNoSuchDriver.so");
  ulna_runtime_destroy(runtime);
}

TEST(bad_settings) {
  static const char *const cases[][2] = {{"GpuAcc.device=999", "there is no device 999"},
                                         {"GpuAcc.tuning=4", "from 0 to 3"},
                                         {"GpuAcc.family=voodoo", "it takes nvidia"},
                                         {"GpuAcc.colour=red", "the settings are"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    ulna_runtime *runtime;
    assert_ok(create_runtime(cases[i][0], &runtime));
    assert_error(load_and_run(runtime), ULNA_ERROR_ARGUMENT, cases[i][1]);
    ulna_runtime_destroy(runtime);
  }
}

int main(void) {
  if (!mkdtemp(cache)) return 1;
  int failures = run_all_tests();
  each_cache_file(remove_file);
  remove_file(cache);
  return failures;
}
