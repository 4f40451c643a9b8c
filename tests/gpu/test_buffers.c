/* Inputs and outputs that GpuAcc does not copy: its own buffers, imported ones, and the caller's
 * memory on a device that shares it. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_ext.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support.h"
#include "ulna/buffer.h"

enum { COUNT = 1 << 15, SIZE = COUNT * sizeof(float) };

/* ---- Stand-ins, which count copies, and offer Arm's import of DMA-bufs ---- */

static size_t copies;
static bool offers_import, shares_memory;
static void *imported;

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

ULNA_EXPORT cl_int clEnqueueWriteBuffer(cl_command_queue command_queue, cl_mem buffer,
                                        cl_bool blocking_write, size_t offset, size_t size,
                                        const void *ptr, cl_uint num_events_in_wait_list,
                                        const cl_event *event_wait_list, cl_event *event) {
  copies++;
  return REAL(clEnqueueWriteBuffer)(command_queue, buffer, blocking_write, offset, size, ptr,
                                    num_events_in_wait_list, event_wait_list, event);
}

ULNA_EXPORT cl_int clEnqueueReadBuffer(cl_command_queue command_queue, cl_mem buffer,
                                       cl_bool blocking_read, size_t offset, size_t size, void *ptr,
                                       cl_uint num_events_in_wait_list,
                                       const cl_event *event_wait_list, cl_event *event) {
  copies++;
  return REAL(clEnqueueReadBuffer)(command_queue, buffer, blocking_read, offset, size, ptr,
                                   num_events_in_wait_list, event_wait_list, event);
}

ULNA_EXPORT cl_int clEnqueueCopyBuffer(cl_command_queue command_queue, cl_mem src_buffer,
                                       cl_mem dst_buffer, size_t src_offset, size_t dst_offset,
                                       size_t size, cl_uint num_events_in_wait_list,
                                       const cl_event *event_wait_list, cl_event *event) {
  copies++;
  return REAL(clEnqueueCopyBuffer)(command_queue, src_buffer, dst_buffer, src_offset, dst_offset,
                                   size, num_events_in_wait_list, event_wait_list, event);
}

ULNA_EXPORT cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name,
                                   size_t param_value_size, void *param_value,
                                   size_t *param_value_size_ret) {
  static const char extensions[] = "cl_arm_import_memory cl_arm_import_memory_dma_buf";
  if (!offers_import || param_name != CL_DEVICE_EXTENSIONS)
    return REAL(clGetDeviceInfo)(device, param_name, param_value_size, param_value,
                                 param_value_size_ret);
  if (param_value) memcpy(param_value, extensions, sizeof extensions);
  if (param_value_size_ret) *param_value_size_ret = sizeof extensions;
  return CL_SUCCESS;
}

static cl_mem import_memory(cl_context context, cl_mem_flags flags,
                            const cl_import_properties_arm *properties, void *memory, size_t size,
                            cl_int *result) {
  assert_int_equal(properties[0], CL_IMPORT_TYPE_ARM);
  assert_int_equal(properties[1], CL_IMPORT_TYPE_DMA_BUF_ARM);
  imported = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *(int *)memory, 0);
  return clCreateBuffer(context, flags | CL_MEM_USE_HOST_PTR, size, imported, result);
}

ULNA_EXPORT void *clGetExtensionFunctionAddressForPlatform(cl_platform_id platform,
                                                           const char *func_name) {
  (void)platform;
  return strcmp(func_name, "clImportMemoryARM") == 0 ? import_memory : NULL;
}

/* ---- A model that negates its input, and may then sum it on the CPU ---- */

typedef struct scene {
  ulna_runtime *runtime;
  ulna_model *model;
  ulna_context *context;
  cl_context opencl;
  cl_command_queue queue;
} scene;

static scene open_scene(const char *backends, bool cumulates) {
  char settings[1024];
  const char *given = getenv("ULNA_TEST_GPU");
  (void)snprintf(settings, sizeof settings, "%s GpuAcc.library= GpuAcc.family=cpu",
                 given ? given : "");
  scene s = {test_gpu_runtime(settings)};
  test_net *net = net_create(0);
  ulna_id y =
      NET_LAYER(net, "Unary", READS(net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(COUNT)))),
                WITH(ULNA_CHOICE("op", "neg")));
  if (cumulates) y = NET_LAYER(net, "Cumulate", READS(y, NET_LIST(net, 0)));
  assert_ok(ulna_network_set_outputs(net->network, &y, 1));
  assert_ok(ulna_model_create(net->network, &(ulna_options){s.runtime, backends}, &s.model));
  net_destroy(net);
  assert_ok(ulna_context_create(s.model, &s.context));
  if (!(s.opencl = ulna_model_opencl_context(s.model))) return s;
  cl_device_id device;
  cl_bool is_unified;
  clGetContextInfo(s.opencl, CL_CONTEXT_DEVICES, sizeof(cl_device_id), &device, NULL);
  clGetDeviceInfo(device, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof is_unified, &is_unified, NULL);
  shares_memory = is_unified;
  s.queue = clCreateCommandQueue(s.opencl, device, 0, NULL);
  return s;
}

static void close_scene(scene s) {
  if (s.queue) clReleaseCommandQueue(s.queue);
  ulna_context_destroy(s.context);
  ulna_model_destroy(s.model);
  ulna_runtime_destroy(s.runtime);
}

static float *counting(float *values, float first) {
  for (int i = 0; i < COUNT; i++) values[i] = first + (float)i;
  return values;
}

static void check_negated(const float *values, float first) {
  for (int i = 0; i < COUNT; i++) assert_true(values[i] == -first - (float)i);
}

static size_t copies_in_run(scene s) {
  copies = 0;
  assert_ok(ulna_context_run(s.context));
  return copies;
}

/* Returns the most copies that a run made. */
static size_t run_twice_in(scene s, float *input, float *output) {
  assert_ok(ulna_context_bind_input(s.context, 0, input, SIZE));
  assert_ok(ulna_context_bind_output(s.context, 0, output, SIZE));
  size_t most = 0;
  for (int run = 0; run < 2; run++) {
    counting(input, (float)run);
    size_t made = copies_in_run(s);
    most = MAX(most, made);
    check_negated(output, (float)run);
  }
  return most;
}

/* ---- Tests ---- */

TEST(a_device_that_shares_memory_copies_nothing) {
  scene s = open_scene("GpuAcc", false);
  ulna_buffer *input, *output;
  assert_ok(ulna_buffer_create(s.model, (size_t)2 * SIZE, &input));
  assert_ok(ulna_buffer_create(s.model, SIZE, &output));
  float *x = ulna_buffer_data(input), *y = ulna_buffer_data(output);
  assert_int_equal(run_twice_in(s, x, y), shares_memory ? 0 : 2);
  run_twice_in(s, x + 1, y);
  run_twice_in(s, x, x + COUNT);
  run_twice_in(s, y, y);
  static _Alignas(64) float own[2][COUNT];
  assert_int_equal(run_twice_in(s, own[0], own[1]), shares_memory ? 0 : 2);
  run_twice_in(s, own[0], own[0]);
  ulna_buffer_destroy(input);
  ulna_buffer_destroy(output);
  close_scene(s);
}

TEST(a_model_on_the_cpu_gets_ordinary_memory) {
  scene s = open_scene("CpuAcc", false);
  ulna_buffer *b;
  assert_error(ulna_buffer_import_dma_buf(s.model, 0, SIZE, &b), ULNA_ERROR_UNSUPPORTED, "import");
  assert_ok(ulna_buffer_create(s.model, SIZE, &b));
  run_twice_in(s, ulna_buffer_data(b), ulna_buffer_data(b));
  assert_error(ulna_context_bind_input_buffer(s.context, 0, b, SIZE + 4), ULNA_ERROR_ARGUMENT,
               "has 131072 bytes");
  ulna_buffer_destroy(b);
  close_scene(s);
}

static ulna_buffer *import_counting(scene s, cl_mem *memory) {
  static float values[COUNT];
  ulna_buffer *b;
  *memory = clCreateBuffer(s.opencl, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, SIZE,
                           counting(values, 7), NULL);
  assert_ok(ulna_buffer_import_opencl(s.model, *memory, SIZE, &b));
  clReleaseMemObject(*memory); /* the buffer keeps it */
  return b;
}

TEST(imported_buffers_are_used_in_place) {
  scene s = open_scene("GpuAcc", false);
  cl_mem x, y;
  ulna_buffer *input = import_counting(s, &x), *output = import_counting(s, &y), *refused;
  assert_ok(ulna_context_bind_input_buffer(s.context, 0, input, SIZE));
  assert_ok(ulna_context_bind_output_buffer(s.context, 0, output, SIZE));
  assert_int_equal(copies_in_run(s), 0);
  assert_null(ulna_context_output(s.context, 0)->data);
  static float results[COUNT];
  clEnqueueReadBuffer(s.queue, y, CL_TRUE, 0, SIZE, results, 0, NULL, NULL);
  check_negated(results, 7);

  assert_ok(ulna_context_bind_output_buffer(s.context, 0, input, SIZE));
  assert_error(ulna_context_run(s.context), ULNA_ERROR_ARGUMENT, "same imported buffer");
  assert_error(ulna_buffer_import_opencl(s.model, x, SIZE + 1, &refused), ULNA_ERROR_ARGUMENT,
               "has 131072 bytes");
  scene other = open_scene("GpuAcc", false);
  assert_error(ulna_buffer_import_opencl(other.model, x, SIZE, &refused), ULNA_ERROR_ARGUMENT,
               "another context");
  assert_error(ulna_context_bind_input_buffer(other.context, 0, input, SIZE), ULNA_ERROR_ARGUMENT,
               "another runtime");
  close_scene(other);
  ulna_buffer_destroy(input);
  ulna_buffer_destroy(output);
  close_scene(s);
}

TEST(the_cpu_is_never_given_an_imported_buffer) {
  scene s = open_scene("GpuAcc,CpuAcc", true);
  ulna_buffer *b = import_counting(s, &(cl_mem){0});
  assert_error(ulna_context_bind_output_buffer(s.context, 0, b, SIZE), ULNA_ERROR_ARGUMENT,
               "the CPU uses it");
  assert_ok(ulna_context_bind_input_buffer(s.context, 0, b, SIZE));
  assert_ok(ulna_context_run(s.context));
  assert_true(((const float *)ulna_context_output(s.context, 0)->data)[2] == -7 - 8 - 9);
  ulna_buffer_destroy(b);
  close_scene(s);
}

TEST(a_dma_buf_needs_arms_extension) {
  static float values[COUNT];
  int fd = memfd_create("frame", 0);
  assert_int_equal(write(fd, counting(values, 3), SIZE), SIZE);
  ulna_buffer *b;
  scene s = open_scene("GpuAcc", false);
  assert_error(ulna_buffer_import_dma_buf(s.model, fd, SIZE, &b), ULNA_ERROR_UNSUPPORTED,
               "cl_arm_import_memory_dma_buf");
  close_scene(s);
  offers_import = true;
  s = open_scene("GpuAcc", false);
  assert_ok(ulna_buffer_import_dma_buf(s.model, fd, SIZE, &b));
  assert_ok(ulna_context_bind_input_buffer(s.context, 0, b, SIZE));
  assert_ok(ulna_context_run(s.context));
  check_negated(ulna_context_output(s.context, 0)->data, 3);
  ulna_buffer_destroy(b);
  close_scene(s);
  offers_import = false;
  munmap(imported, SIZE);
  close(fd);
}
