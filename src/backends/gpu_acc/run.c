/* Running a plan: everything is queued, and then awaited. */
#include "backends/gpu_acc/plan.h"
#include "layers/blocks.h"
#include "layers/elementwise.h"

double gpu_seconds_between(const gpu_device *d, cl_event first, cl_profiling_info moment,
                           cl_event last) {
  cl_ulong start = 0, end = 0;
  (void)d->cl.GetEventProfilingInfo(first, moment, sizeof start, &start, NULL);
  (void)d->cl.GetEventProfilingInfo(last, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
  return (double)(end - start) * 1e-9;
}

static ulna_status follow_arena(gpu_plan *plan) {
  gpu_device *d = plan->partition->device;
  TRY(gpu_arena_reserve(d, plan->arena_size));
  for (size_t i = 0; plan->arena_epoch != d->arena_epoch && i < plan->kernel_count; i++)
    TRY(gpu_check(d->cl.SetKernelArg(plan->kernels[i].kernel, 0, sizeof(cl_mem), &d->arena.handle),
                  "binding a kernel"));
  plan->arena_epoch = d->arena_epoch;
  return NULL;
}

static cl_int mark(const gpu_device *d, cl_command_queue queue, cl_event *events, size_t number) {
  return events ? d->cl.EnqueueMarkerWithWaitList(queue, 0, NULL, &events[number]) : CL_SUCCESS;
}

static cl_int launch(const gpu_plan *plan, cl_command_queue queue, const gpu_bound_kernel *k,
                     cl_event *event) {
  const gpu_device *d = plan->partition->device;
  cl_int result = CL_SUCCESS;
  for (cl_uint i = 0; i < k->port_count && result == CL_SUCCESS; i++)
    result = d->cl.SetKernelArg(k->kernel, GPU_FIRST_PORT_ARGUMENT + i, sizeof(cl_mem),
                                &plan->routes[k->ports[i]].memory);
  return result == CL_SUCCESS ? gpu_enqueue(d, queue, k, event) : result;
}

/* `events` is NULL, or has a place for the start and then one for each step. */
static cl_int enqueue(gpu_plan *plan, cl_command_queue queue, cl_event *events, cl_uint *report) {
  static const cl_uint no_report = 0;
  gpu_device *d = plan->partition->device;
  cl_int result = mark(d, queue, events, 0);
  size_t step = 1, transfers = plan->input_count + plan->output_count;
  if (plan->checks_data && result == CL_SUCCESS)
    result = d->cl.EnqueueWriteBuffer(queue, d->arena.handle, CL_FALSE, 0, sizeof no_report,
                                      &no_report, 0, NULL, NULL);
  for (size_t i = 0; i < plan->input_count && result == CL_SUCCESS; i++, step++) {
    result = gpu_route_run(plan, queue, i, false);
    if (result == CL_SUCCESS) result = mark(d, queue, events, step);
  }
  for (size_t i = 0; i < plan->kernel_count && result == CL_SUCCESS; i++, step++)
    result = launch(plan, queue, &plan->kernels[i], events ? &events[step] : NULL);
  for (size_t i = plan->input_count; i < transfers && result == CL_SUCCESS; i++, step++) {
    result = gpu_route_run(plan, queue, i, i + 1 == transfers && !plan->checks_data);
    if (result == CL_SUCCESS) result = mark(d, queue, events, step);
  }
  if (plan->checks_data && result == CL_SUCCESS)
    result = d->cl.EnqueueReadBuffer(queue, d->arena.handle, CL_TRUE, 0, sizeof *report, report, 0,
                                     NULL, NULL);
  return result;
}

/* The host does much of a transfer's work, so its time counts from the end of the step before. */
static void collect_times(gpu_plan *plan, double *seconds) {
  size_t steps = plan->input_count + plan->kernel_count + plan->output_count;
  const gpu_device *d = plan->partition->device;
  cl_event *e = plan->events;
  for (size_t i = 0; i < steps && e[i + 1]; i++) {
    bool is_kernel = i >= plan->input_count && i < plan->input_count + plan->kernel_count;
    seconds[i] = is_kernel ? gpu_seconds_between(d, e[i + 1], CL_PROFILING_COMMAND_START, e[i + 1])
                           : gpu_seconds_between(d, e[i], CL_PROFILING_COMMAND_END, e[i + 1]);
  }
  for (size_t i = 0; i <= steps && e[i]; i++) {
    d->cl.ReleaseEvent(e[i]);
    e[i] = NULL;
  }
}

static int checked_input(const layer *l) {
  if (l->kind == LAYER_BLOCK_MAT_MUL) return BLOCKS_PICKS;
  return l->kind == LAYER_BLOCK_GATHER ? BLOCKS_INPUT : 1;
}

static ulna_status explain_report(const gpu_plan *plan, cl_uint report) {
  const layer *l = &plan->partition->layers[UINT32_MAX - report];
  const tensor *culprit = &plan->tensors[l->inputs[checked_input(l)]];
  return layer_blame(
      l, l->kind == LAYER_BINARY
             ? division_by_zero(culprit)
             : bad_argument("tensor '%s' holds an index that is out of range", culprit->name));
}

/* Only the runs that follow read such tensors, and they are queued behind this one. */
static bool stays_on_device(const gpu_plan *plan) {
  for (size_t i = 0; i < plan->input_count + plan->output_count; i++) {
    const gpu_buffer *b = plan->routes[i].buffer;
    if (plan->transfers[i].size && !(b && b->kind == ULNA_MEMORY_DEVICE)) return false;
  }
  return true;
}

ulna_status gpu_plan_run(gpu_plan *plan, const void *const *inputs, void *const *outputs,
                         double *seconds) {
  gpu_device *d = plan->partition->device;
  TRY(follow_arena(plan));
  if (seconds) TRY(gpu_check(d->cl.Finish(d->queue), "running"));
  cl_command_queue queue = seconds ? d->timed_queue : d->queue;
  for (size_t i = 0; i < plan->input_count + plan->output_count; i++)
    plan->routes[i] =
        (gpu_route){i < plan->input_count ? (void *)inputs[i] : outputs[i - plan->input_count]};
  cl_uint report = 0;
  ulna_status status = gpu_routes_start(plan, queue);
  cl_int result =
      status ? CL_SUCCESS : enqueue(plan, queue, seconds ? plan->events : NULL, &report);
  cl_int returned = gpu_routes_end(plan, queue);
  /* Even after an error, nothing may still use the caller's memory. */
  cl_int finished = seconds || !stays_on_device(plan) ? d->cl.Finish(queue) : d->cl.Flush(queue);
  if (seconds) collect_times(plan, seconds);
  TRY(status);
  if (result == CL_SUCCESS) result = returned;
  TRY(gpu_check(result == CL_SUCCESS ? finished : result, "running"));
  return report ? explain_report(plan, report) : NULL;
}

ulna_status gpu_plan_run_once(gpu_planner *p, const void *const *inputs, void *const *outputs) {
  gpu_plan *plan;
  TRY(gpu_plan_finish(p, &plan));
  ulna_status status = gpu_plan_run(plan, inputs, outputs, NULL);
  gpu_plan_destroy(plan);
  return status;
}
