/* Running a plan: everything is queued, and then awaited. */
#include "backends/gpu_acc/plan.h"
#include "layers/elementwise.h"

double gpu_seconds_between(cl_event first, cl_profiling_info moment, cl_event last) {
  cl_ulong start = 0, end = 0;
  (void)clGetEventProfilingInfo(first, moment, sizeof start, &start, NULL);
  (void)clGetEventProfilingInfo(last, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
  return (double)(end - start) * 1e-9;
}

static ulna_status follow_arena(gpu_plan *plan) {
  gpu_device *d = plan->partition->device;
  TRY(gpu_arena_reserve(d, plan->arena_size));
  for (size_t i = 0; plan->arena_epoch != d->arena_epoch && i < plan->kernel_count; i++)
    TRY(gpu_check(clSetKernelArg(plan->kernels[i].kernel, 0, sizeof(cl_mem), &d->arena),
                  "binding a kernel"));
  plan->arena_epoch = d->arena_epoch;
  return NULL;
}

/* `events` is NULL, or has a place for each step. */
static cl_int enqueue(const gpu_plan *plan, cl_command_queue queue, const void *const *inputs,
                      void *const *outputs, cl_event *events, cl_uint *report) {
  static const cl_uint no_report = 0;
  cl_mem arena = plan->partition->device->arena;
  const cl_mem spaces[] = {arena, plan->partition->constants, plan->tables};
  cl_int result = CL_SUCCESS;
  size_t step = 0;
#define EVENT (events ? &events[step] : NULL)
  if (plan->checks_data)
    result = clEnqueueWriteBuffer(queue, arena, CL_FALSE, 0, sizeof no_report, &no_report, 0, NULL,
                                  NULL);
  for (size_t i = 0; i < plan->input_count && result == CL_SUCCESS; i++, step++) {
    const gpu_transfer *t = &plan->inputs[i];
    if (t->size)
      result = clEnqueueWriteBuffer(queue, arena, CL_FALSE, t->offset, t->size, inputs[i], 0, NULL,
                                    EVENT);
  }
  for (size_t i = 0; i < plan->kernel_count && result == CL_SUCCESS; i++, step++)
    result = gpu_enqueue(queue, &plan->kernels[i], EVENT);
  for (size_t i = 0; i < plan->output_count && result == CL_SUCCESS; i++, step++) {
    const gpu_transfer *t = &plan->outputs[i];
    bool is_last = i + 1 == plan->output_count && !plan->checks_data;
    if (t->size)
      result = clEnqueueReadBuffer(queue, spaces[t->space], is_last, t->offset, t->size, outputs[i],
                                   0, NULL, EVENT);
  }
  if (plan->checks_data && result == CL_SUCCESS)
    result = clEnqueueReadBuffer(queue, arena, CL_TRUE, 0, sizeof *report, report, 0, NULL, NULL);
  return result;
}

static ulna_status explain_report(const gpu_plan *plan, cl_uint report) {
  const layer *l = &plan->partition->layers[UINT32_MAX - report];
  const tensor *culprit = &plan->tensors[l->inputs[1]];
  return layer_blame(
      l, l->kind == LAYER_BINARY
             ? division_by_zero(culprit)
             : bad_argument("tensor '%s' holds an index that is out of range", culprit->name));
}

ulna_status gpu_plan_run(gpu_plan *plan, const void *const *inputs, void *const *outputs,
                         double *seconds) {
  gpu_device *d = plan->partition->device;
  TRY(follow_arena(plan));
  cl_command_queue queue = seconds ? d->timed_queue : d->queue;
  cl_uint report = 0;
  cl_int result = enqueue(plan, queue, inputs, outputs, seconds ? plan->events : NULL, &report);
  /* Even after an error, nothing may still use the caller's memory. */
  cl_int finished = clFinish(queue);
  for (size_t i = 0; seconds && i < plan->input_count + plan->kernel_count + plan->output_count;
       i++) {
    seconds[i] = plan->events[i] ? gpu_seconds_between(plan->events[i], CL_PROFILING_COMMAND_START,
                                                       plan->events[i])
                                 : 0;
    if (plan->events[i]) clReleaseEvent(plan->events[i]);
    plan->events[i] = NULL;
  }
  TRY(gpu_check(result == CL_SUCCESS ? finished : result, "running"));
  return report ? explain_report(plan, report) : NULL;
}
