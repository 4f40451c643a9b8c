/* Choosing a device, learning its limits, and starting it. */
#include "backends/gpu_acc/device.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "backends/gpu_acc/programs.h"
#include "base/os/cores.h"

enum {
  MOST_DEVICES = 64,
  LARGEST_GROUP = 256,
  LOCAL_BYTES_AN_ITEM = 96, /* the most that any kernel needs, but for large product tiles */
  LARGEST_ARGUMENTS = 1024,
  BUILDING_THREADS = 16,
  COPYING_THREADS = 6, /* more only wait for the bus */
};

void gpu_log(const gpu_device *d, ulna_log_level level, const char *format, ...) {
  if (!d->host->log) return;
  char message[512] = "GpuAcc: ";
  size_t used = strlen(message);
  va_list args;
  va_start(args, format);
  (void)vsnprintf(message + used, sizeof message - used, format, args);
  va_end(args);
  d->host->log(d->host->log_user, level, message);
}

bool gpu_has_extension(const gpu_device *d, const char *name) {
  for (const char *at = d->extensions; (at = strstr(at, name)); at++)
    if (at[strlen(name)] == ' ' || !at[strlen(name)]) return true;
  return false;
}

/* ---- Choosing ---- */

/* A value that the driver does not give stays 0. */
#define QUERY(id, name, type) (*(type *)query(d, id, name, &(type){0}, sizeof(type)))

static void *query(const gpu_device *d, cl_device_id id, cl_device_info name, void *value,
                   size_t size) {
  (void)d->cl.GetDeviceInfo(id, name, size, value, NULL);
  return value;
}

/* NULL if out of memory. */
static const char *query_text(gpu_device *d, cl_device_id id, cl_device_info name) {
  size_t size = 0;
  (void)d->cl.GetDeviceInfo(id, name, 0, NULL, &size);
  char *value = REGION_NEW(&d->region, char, size + 1);
  return value ? query(d, id, name, value, size) : NULL;
}

static size_t list_devices(const gpu_device *d, cl_device_id ids[MOST_DEVICES]) {
  cl_platform_id platforms[MOST_DEVICES];
  cl_uint platform_count = 0, count = 0;
  (void)d->cl.GetPlatformIDs(MOST_DEVICES, platforms, &platform_count);
  for (cl_uint i = 0; i < MIN(platform_count, MOST_DEVICES) && count < MOST_DEVICES; i++) {
    cl_uint room = MOST_DEVICES - count, found;
    if (d->cl.GetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, room, ids + count, &found) ==
        CL_SUCCESS)
      count += MIN(found, room);
  }
  return count;
}

static size_t group_size(const gpu_device *d, cl_device_id id) {
  size_t items[16] = {0}, group = LARGEST_GROUP;
  query(d, id, CL_DEVICE_MAX_WORK_ITEM_SIZES, items, sizeof items);
  size_t most = MIN(QUERY(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, size_t), items[0]);
  most = MIN(most, QUERY(id, CL_DEVICE_LOCAL_MEM_SIZE, cl_ulong) / LOCAL_BYTES_AN_ITEM);
  while (group > most) group /= 2;
  return group;
}

/* OpenCL C 1.2, with 64-bit integers. */
static bool takes_language(const gpu_device *d, cl_device_id id) {
  char version[256] = "", profile[32] = "", extensions[1 << 14] = "";
  query(d, id, CL_DEVICE_OPENCL_C_VERSION, version, sizeof version - 1);
  query(d, id, CL_DEVICE_PROFILE, profile, sizeof profile - 1);
  query(d, id, CL_DEVICE_EXTENSIONS, extensions, sizeof extensions - 1);
  return strcmp(version, "OpenCL C 1.2") >= 0 &&
         (strcmp(profile, "FULL_PROFILE") == 0 || strstr(extensions, "cles_khr_int64"));
}

typedef enum device_kind { UNFIT, KIND_CPU, KIND_OTHER, KIND_SHARED_GPU, KIND_GPU } device_kind;

/* The later kinds are the better. */
static device_kind kind_of(const gpu_device *d, cl_device_id id) {
  if (!QUERY(id, CL_DEVICE_AVAILABLE, cl_bool) ||
      !QUERY(id, CL_DEVICE_COMPILER_AVAILABLE, cl_bool) ||
      !QUERY(id, CL_DEVICE_ENDIAN_LITTLE, cl_bool) || group_size(d, id) < GPU_SMALLEST_GROUP ||
      !takes_language(d, id) || QUERY(id, CL_DEVICE_MAX_PARAMETER_SIZE, size_t) < LARGEST_ARGUMENTS)
    return UNFIT;
  cl_device_type type = QUERY(id, CL_DEVICE_TYPE, cl_device_type);
  if (type & CL_DEVICE_TYPE_CPU) return KIND_CPU;
  if (!(type & CL_DEVICE_TYPE_GPU)) return KIND_OTHER;
  return QUERY(id, CL_DEVICE_HOST_UNIFIED_MEMORY, cl_bool) ? KIND_SHARED_GPU : KIND_GPU;
}

static ulna_status choose_device(gpu_device *d) {
  static const char *const kinds[] = {"cannot run the kernels", "CPU", "accelerator", "GPU", "GPU"};
  cl_device_id ids[MOST_DEVICES];
  size_t count = list_devices(d, ids), chosen = 0;
  if (!count) return unsupported("there is no OpenCL device");
  for (size_t i = 1; i < count; i++)
    if (kind_of(d, ids[i]) > kind_of(d, ids[chosen])) chosen = i;
  if (d->settings.device >= 0) chosen = (size_t)d->settings.device;
  const char *list = "";
  for (size_t i = 0; i < count; i++) {
    const char *name = query_text(d, ids[i], CL_DEVICE_NAME);
    if (!name ||
        !(list = region_format(&d->region, "%s%s%zu: %s (%s%s)", list, i ? "; " : "", i, name,
                               kinds[kind_of(d, ids[i])], i == chosen ? ", chosen" : "")))
      return out_of_memory();
  }
  if (chosen >= count)
    return bad_argument("there is no device %zu; the devices are %s", chosen, list);
  if (kind_of(d, ids[chosen]) == UNFIT) return unsupported("the OpenCL devices are %s", list);
  d->id = ids[chosen];
  d->description = region_format(&d->region, "OpenCL device%s %s", count > 1 ? "s" : "", list);
  return d->description ? NULL : out_of_memory();
}

/* A 3.0 device compiles OpenCL C 1.2 unless it is told otherwise, and Intel's then hides the dot
 * products. */
static const char *build_options(gpu_device *d, const char *version) {
  bool needs_3 =
      strncmp(version, "OpenCL 3", 8) == 0 && gpu_has_extension(d, "cl_khr_integer_dot_product");
  return region_format(&d->region, "-w%s%s", needs_3 ? " -cl-std=CL3.0" : "",
                       d->divides_exactly ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
}

static void learn_limits(gpu_device *d) {
  d->group = MIN(group_size(d, d->id), d->family->group);
  d->local_size = MIN(QUERY(d->id, CL_DEVICE_LOCAL_MEM_SIZE, cl_ulong), UINT16_MAX);
  d->largest_buffer = MIN(QUERY(d->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, cl_ulong), UINT32_MAX);
  d->units = MAX(QUERY(d->id, CL_DEVICE_MAX_COMPUTE_UNITS, cl_uint), 1);
  if (d->family->reads_images && QUERY(d->id, CL_DEVICE_IMAGE_SUPPORT, cl_bool))
    d->largest_image = QUERY(d->id, CL_DEVICE_IMAGE_MAX_BUFFER_SIZE, size_t);
}

static ulna_status learn_device(gpu_device *d) {
  const char *name = query_text(d, d->id, CL_DEVICE_NAME);
  const char *vendor = query_text(d, d->id, CL_DEVICE_VENDOR);
  const char *version = query_text(d, d->id, CL_DEVICE_VERSION);
  const char *driver = query_text(d, d->id, CL_DRIVER_VERSION);
  d->extensions = query_text(d, d->id, CL_DEVICE_EXTENSIONS);
  const char *label = name && vendor ? region_format(&d->region, "%s %s", name, vendor) : NULL;
  if (!label || !version || !driver || !d->extensions) return out_of_memory();
  gpu_settings *s = &d->settings;
  device_kind kind = kind_of(d, d->id);
  d->platform = QUERY(d->id, CL_DEVICE_PLATFORM, cl_platform_id);
  d->is_gpu = kind != KIND_CPU;
  d->shares_memory = kind == KIND_CPU || kind == KIND_SHARED_GPU;
  d->family = s->family ? s->family : gpu_family_of(label, d->is_gpu);
  learn_limits(d);
  d->divides_exactly = s->instructions > USE_PORTABLE &&
                       QUERY(d->id, CL_DEVICE_SINGLE_FP_CONFIG, cl_device_fp_config) &
                           CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  d->takes_ptx = s->instructions > USE_PORTABLE && gpu_family_has(d->family, ITEM_FIRST_TENSOR) &&
                 gpu_has_extension(d, "cl_nv_device_attribute_query");
  if (s->specialize < 0) s->specialize = d->is_gpu;
  d->building_threads = s->threads ? s->threads : MIN(available_cores(), BUILDING_THREADS);
  if (!s->threads) s->threads = kind == KIND_GPU ? MIN(available_cores(), COPYING_THREADS) : 1;
  d->build_options = build_options(d, version);
  d->identity = region_format(&d->region, "%s\n%s\n%s", name, version, driver);
  d->description = region_format(&d->region, "%s, as family %s", d->description, d->family->name);
  return d->build_options && d->identity && d->description ? NULL : out_of_memory();
}

static ulna_status start_device(gpu_device *d) {
  TRY(gpu_settings_parse(d->host->settings, &d->region, &d->settings));
  TRY(gpu_driver_load(d->settings.library, &d->cl));
  TRY(choose_device(d));
  TRY(learn_device(d));
  TRY(pool_create(&d->host->allocator, d->settings.threads, &d->pool));
  cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)d->platform, 0};
  cl_int result;
  d->context = d->cl.CreateContext(properties, 1, &d->id, gpu_take_notice, NULL, &result);
  if (d->context) d->queue = d->cl.CreateCommandQueue(d->context, d->id, 0, &result);
  if (d->queue)
    d->timed_queue =
        d->cl.CreateCommandQueue(d->context, d->id, CL_QUEUE_PROFILING_ENABLE, &result);
  return gpu_check(result, "starting the device");
}

ulna_status gpu_device_open(const ulna_backend_host *host, gpu_device **opened) {
  region r = {.allocator = host->allocator};
  gpu_device *d = REGION_NEW(&r, gpu_device, 1);
  if (!d) return out_of_memory();
  *d = (gpu_device){.host = host, .region = r, .lock = OS_MUTEX};
  ulna_status status = start_device(d);
  if (status) gpu_device_close(d);
  else *opened = d;
  return status;
}

void gpu_device_close(gpu_device *d) {
  pool_destroy(d->pool);
  if (d->queue) (void)d->cl.Finish(d->queue);
  gpu_programs_release(d);
  if (d->timed_queue) d->cl.ReleaseCommandQueue(d->timed_queue);
  if (d->queue) d->cl.ReleaseCommandQueue(d->queue);
  if (d->context) d->cl.ReleaseContext(d->context);
  region_clear(&d->region);
}
