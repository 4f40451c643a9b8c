/* Building programs, and keeping them in memory and on disk. */
#include "backends/gpu_acc/programs.h"

#include <inttypes.h>
#include <string.h>

#include "backends/gpu_acc/cache.h"
#include "base/checksum.h"
#include "base/os/clock.h"

static cl_int build(const gpu_device *d, cl_program program) {
  return d->cl.BuildProgram(program, 1, &d->id, d->build_options, NULL, NULL);
}

static ulna_status build_error(gpu_device *d, cl_program program, gpu_kernel kernel,
                               cl_int result) {
  ulna_status status = gpu_check(result, "building a program");
  size_t size = 0;
  (void)d->cl.GetProgramBuildInfo(program, d->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
  region r = {.allocator = d->host->allocator};
  char *log = REGION_NEW(&r, char, size + 1);
  if (log) (void)d->cl.GetProgramBuildInfo(program, d->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
  ulna_status told =
      ulna_status_create(ulna_status_code(status), "kernel %s: %s\n%.4000s",
                         gpu_kernel_name(kernel), ulna_status_message(status), log ? log : "");
  ulna_status_free(status);
  region_clear(&r);
  return told;
}

static cl_program load_program(const gpu_device *d, const char *path) {
  file_view file;
  const void *bytes;
  size_t size;
  if (!gpu_cache_read(path, &file, &bytes, &size)) return NULL;
  const unsigned char *binary = bytes;
  cl_program program =
      d->cl.CreateProgramWithBinary(d->context, 1, &d->id, &size, &binary, NULL, NULL);
  if (program && build(d, program) != CL_SUCCESS) {
    d->cl.ReleaseProgram(program);
    program = NULL;
  }
  file_unmap(&file);
  return program;
}

static void save_program(const gpu_device *d, const char *path, cl_program program) {
  size_t size = 0;
  (void)d->cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
  void *binary = size ? memory_allocate(&d->host->allocator, size) : NULL;
  if (binary && d->cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL) ==
                    CL_SUCCESS)
    gpu_cache_write(d, path, binary, size);
  memory_release(&d->host->allocator, binary);
}

/* ---- Building many at once ---- */

/* A program that is not in memory yet. */
typedef struct job {
  const gpu_device *device;
  gpu_program program;
  const char *sources[1 + GPU_MOST_SOURCES];
  cl_uint source_count;
  const char *name, *path; /* the second is NULL if there is no cache */
  bool was_cached;
  double seconds;
  cl_int result;
} job;

typedef LIST(job) job_list;

static bool is_same(const gpu_program *a, const gpu_program *b) {
  return a->kernel == b->kernel && strcmp(a->prelude, b->prelude) == 0;
}

static cl_program find_program(const gpu_device *d, const gpu_program *wanted) {
  for (size_t i = 0; i < d->programs.count; i++)
    if (is_same(&d->programs.items[i], wanted)) return d->programs.items[i].handle;
  return NULL;
}

static ulna_status add_job(const gpu_device *d, const gpu_program *wanted, region *r,
                           job_list *jobs) {
  for (size_t i = 0; i < jobs->count; i++)
    if (is_same(&jobs->items[i].program, wanted)) return NULL;
  job j = {d, *wanted, .sources = {wanted->prelude}};
  j.source_count = 1 + (cl_uint)gpu_kernel_sources(wanted->kernel, j.sources + 1);
  uint64_t key = checksum(d->identity, strlen(d->identity), 0);
  key = checksum(d->build_options, strlen(d->build_options), key);
  for (cl_uint i = 0; i < j.source_count; i++)
    key = checksum(j.sources[i], strlen(j.sources[i]), key);
  j.name = region_format(r, "%s-%016" PRIx64, gpu_kernel_name(wanted->kernel), key);
  if (j.name && d->settings.cache) j.path = region_format(r, "%s/%s", d->settings.cache, j.name);
  return j.name && (j.path || !d->settings.cache) ? LIST_APPEND(r, jobs, j) : out_of_memory();
}

/* It calls only the driver, since the host's callbacks may not expect this thread. */
static void run_job(void *jobs, size_t number, int thread) {
  (void)thread;
  job *j = (job *)jobs + number;
  const gpu_device *d = j->device;
  j->was_cached = j->path && (j->program.handle = load_program(d, j->path));
  if (j->was_cached) return;
  uint64_t start = clock_nanoseconds();
  j->program.handle =
      d->cl.CreateProgramWithSource(d->context, j->source_count, j->sources, NULL, &j->result);
  if (j->program.handle) j->result = build(d, j->program.handle);
  j->seconds = seconds_since(start);
}

static ulna_status keep_program(gpu_device *d, const job *j) {
  gpu_program made = j->program;
  if (!made.handle) return gpu_check(j->result, "creating a program");
  if (j->result != CL_SUCCESS) return build_error(d, made.handle, made.kernel, j->result);
  if (!j->was_cached) gpu_log(d, ULNA_LOG_DEBUG, "built %s in %.2f s", j->name, j->seconds);
  if (!j->was_cached && j->path) save_program(d, j->path, made.handle);
  made.prelude = region_text(&d->region, made.prelude, strlen(made.prelude));
  return made.prelude ? LIST_APPEND(&d->region, &d->programs, made) : out_of_memory();
}

static ulna_status run_jobs(gpu_device *d, const job_list *jobs) {
  thread_pool *pool;
  size_t threads = MIN(jobs->count, (size_t)d->building_threads);
  TRY(pool_create(&d->host->allocator, (int)threads, &pool));
  thread_pool *entered = pool_enter(pool);
  pool_for(entered, run_job, jobs->items, jobs->count);
  pool_leave(entered);
  pool_destroy(pool);
  ulna_status status = NULL;
  for (const job *j = jobs->items; j < LIST_END(jobs); j++) {
    if (!status) status = keep_program(d, j);
    if (status && j->program.handle) d->cl.ReleaseProgram(j->program.handle);
  }
  return status;
}

ulna_status gpu_programs_get(gpu_device *d, gpu_program *wanted, size_t count) {
  region r = {.allocator = d->host->allocator};
  job_list jobs = {0};
  ulna_status status = NULL;
  for (size_t i = 0; i < count && !status; i++)
    if (!(wanted[i].handle = find_program(d, &wanted[i])))
      status = add_job(d, &wanted[i], &r, &jobs);
  if (!status && jobs.count) status = run_jobs(d, &jobs);
  for (size_t i = 0; i < count && !status; i++)
    if (!wanted[i].handle) wanted[i].handle = find_program(d, &wanted[i]);
  region_clear(&r);
  return status;
}

void gpu_programs_release(gpu_device *d) {
  while (d->programs.count) d->cl.ReleaseProgram(d->programs.items[--d->programs.count].handle);
}
