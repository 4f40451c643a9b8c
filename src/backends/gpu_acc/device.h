/* The OpenCL device that GpuAcc runs on, and what all its models share. */
#pragma once

#include "backends/gpu_acc/driver.h"
#include "backends/gpu_acc/family.h"
#include "base/memory.h"
#include "base/os/thread.h"
#include "base/pool.h"
#include "base/status.h"
#include "ulna/backend.h"

/* How products multiply. Each may fall back on those before it. */
typedef enum gpu_instructions { USE_PORTABLE, USE_DOT, USE_TENSOR } gpu_instructions;

enum { GPU_SMALLEST_GROUP = 16 }; /* attention needs this many */

typedef struct gpu_settings {
  int device, specialize; /* -1 to choose */
  int threads;            /* 0 to choose */
  int tuning, instructions;
  const char *cache, *tuning_file; /* NULL for none */
  const char *library;             /* NULL for the system's */
  const gpu_family *family;        /* NULL to choose */
} gpu_settings;

/* A cl_mem that is replaced when it is too small. It starts zeroed. */
typedef struct gpu_memory {
  cl_mem handle;
  size_t size;
} gpu_memory;

typedef struct gpu_device {
  const ulna_backend_host *host;
  region region; /* holds the device */
  gpu_settings settings;
  const char *description, *identity; /* the second changes with the driver */
  gpu_driver cl;
  cl_platform_id platform;
  cl_device_id id;
  const gpu_family *family;
  const char *extensions, *build_options;
  size_t local_size, largest_buffer, units;
  size_t largest_image; /* in words; 0 if products read no images */
  int building_threads;
  bool is_gpu, shares_memory, divides_exactly, takes_ptx;

  /* Held while compiling, planning and running. It guards the rest. */
  os_mutex lock;
  size_t group; /* the most work-items in a group: a power of two */
  cl_context context;
  cl_command_queue queue, timed_queue;
  /* Working memory serves all plans, since nothing stays in it between runs. It goes with the last
   * of them. */
  gpu_memory arena;
  gpu_memory *spares; /* for a plan's inputs and outputs, where kernels cannot reach the caller's */
  size_t spare_count;
  /* The tables of the last layer that ran directly, with a copy to compare the next one's with. */
  gpu_memory direct_tables;
  char *direct_copy;
  size_t direct_size;
  size_t plans;
  uint64_t arena_epoch;
  /* Pinned memory for large transfers, which goes with the arena, and the threads that fill it. */
  struct gpu_staging {
    cl_mem buffer;
    char *bytes;
    size_t size;
  } staging;
  thread_pool *pool;
  struct gpu_buffer *buffers; /* that it has made for the host */
  LIST(struct gpu_program) programs;
  struct gpu_tunings *tunings;
  const char *multiply_options[4]; /* for each gpu_operands, once probed */
} gpu_device;

ULNA_MUST_CHECK ulna_status gpu_settings_parse(const char *const *given, region *r,
                                               gpu_settings *settings);

ULNA_MUST_CHECK ulna_status gpu_device_open(const ulna_backend_host *host, gpu_device **opened);
void gpu_device_close(gpu_device *d);

bool gpu_has_extension(const gpu_device *d, const char *name);
void gpu_log(const gpu_device *d, ulna_log_level level, const char *format, ...) ULNA_PRINTF(3, 4);
