/* A plan: kernels whose arguments are bound, and the transfers around them. The caller of each
 * function holds the device's lock. */
#pragma once

#include "backends/gpu_acc/memory.h"
#include "backends/gpu_acc/planner.h"

typedef struct gpu_bound_kernel {
  cl_kernel kernel;
  size_t items, group;
  size_t ports[GPU_MOST_PORTS], port_count; /* as in its launch */
} gpu_bound_kernel;

/* How the run in progress carries out a transfer. */
typedef struct gpu_route {
  char *address;      /* the caller's */
  gpu_buffer *buffer; /* the buffer that holds `address`, or NULL */
  cl_mem memory;      /* what the kernels read or write */
  enum {
    ROUTE_HOST,      /* a copy between the host and the device */
    ROUTE_DEVICE,    /* a copy between the buffer and `memory` */
    ROUTE_IN_BUFFER, /* no copy: `memory` is the buffer's */
    ROUTE_WRAPPED,   /* no copy: `memory` wraps `address` for this run */
  } way;
} gpu_route;

typedef struct gpu_plan {
  const gpu_partition *partition;
  region region; /* holds the plan */
  const tensor *tensors;
  gpu_bound_kernel *kernels;
  gpu_transfer *transfers; /* the inputs, and then the outputs */
  gpu_route *routes;       /* for each of those */
  size_t kernel_count, input_count, output_count;
  ulna_backend_step *steps; /* the inputs, the kernels and the outputs */
  cl_event *events;         /* of a timed run: its start, and then each step */
  cl_mem tables;
  size_t arena_size;
  uint64_t arena_epoch; /* of the arena that the kernels are bound to */
  bool checks_data;
} gpu_plan;

ULNA_MUST_CHECK ulna_status gpu_plan_create(const gpu_partition *part, const tensor *tensors,
                                            gpu_plan **created);
/* Places the planner's buffers, and builds and binds its launches. If the planner has failed, it
 * returns that status and clears it. */
ULNA_MUST_CHECK ulna_status gpu_plan_finish(gpu_planner *p, gpu_plan **created);
/* True, and the status is freed, if a plan failed because the device's groups had to shrink. */
bool gpu_should_replan(const gpu_device *d, size_t group_before, ulna_status status);
void gpu_plan_destroy(gpu_plan *plan);

/* As a backend's `run`. */
ULNA_MUST_CHECK ulna_status gpu_plan_run(gpu_plan *plan, const void *const *inputs,
                                         void *const *outputs, double *seconds);
/* Finishes the planner's plan, runs it and destroys it. */
ULNA_MUST_CHECK ulna_status gpu_plan_run_once(gpu_planner *p, const void *const *inputs,
                                              void *const *outputs);

/* ---- Kernels ---- */

/* The macros that a launch's program is built with. NULL if out of memory. */
const char *gpu_prelude_of(const gpu_planner *p, region *r, const gpu_launch *l);
/* Binds a launch whose places are final. Each run binds its ports. */
ULNA_MUST_CHECK ulna_status gpu_bind(const gpu_planner *p, const gpu_launch *l, cl_program program,
                                     cl_mem tables, gpu_bound_kernel *bound);
enum { GPU_FIRST_PORT_ARGUMENT = 3 };
static inline cl_int gpu_enqueue(const gpu_device *d, cl_command_queue queue,
                                 const gpu_bound_kernel *k, cl_event *event) {
  return d->cl.EnqueueNDRangeKernel(queue, k->kernel, 1, NULL, &k->items, &k->group, 0, NULL,
                                    event);
}
/* The time from `moment` of the event `first` to the end of `last`, which may be the same. Both
 * must be finished commands of the timed queue. */
double gpu_seconds_between(const gpu_device *d, cl_event first, cl_profiling_info moment,
                           cl_event last);

/* ---- Moving tensors between the caller's memory and the device ---- */

/* Chooses the routes, whose addresses are set. Whatever it returns, gpu_routes_end follows. */
ULNA_MUST_CHECK ulna_status gpu_routes_start(gpu_plan *plan, cl_command_queue queue);
/* Queues a transfer's copy, if it needs one. It may last until the queue is finished, unless
 * `waits`. */
cl_int gpu_route_run(gpu_plan *plan, cl_command_queue queue, size_t number, bool waits);
/* Releases wrapped memory and maps shared buffers again. The caller may use them once the queue is
 * finished. */
cl_int gpu_routes_end(gpu_plan *plan, cl_command_queue queue);

/* Pins memory for the transfer, if that will speed it up. */
ULNA_MUST_CHECK ulna_status gpu_staging_reserve(gpu_device *d, const gpu_transfer *t);
void gpu_staging_release(gpu_device *d);
/* A copy between the host and the device, by ROUTE_HOST. */
cl_int gpu_transfer_run(gpu_device *d, cl_command_queue queue, const gpu_transfer *t,
                        const gpu_route *route, bool waits);
