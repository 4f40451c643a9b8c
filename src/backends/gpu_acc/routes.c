/* Choosing how each input and output of a run reaches the kernels with the fewest copies. */
#include "backends/gpu_acc/plan.h"

enum {
  SMALLEST_WRAPPED = 64 << 10, /* below this, a copy is quicker than making a cl_mem */
  WRAPPED_ALIGNMENT = 64,      /* Intel's drivers copy memory that is less aligned */
};

/* Memory that overlaps an earlier transfer's is not wrapped, since OpenCL leaves two cl_mems over
 * the same bytes undefined. */
static bool can_wrap(const gpu_plan *plan, size_t number) {
  const gpu_device *d = plan->partition->device;
  uintptr_t start = (uintptr_t)plan->routes[number].address, size = plan->transfers[number].size;
  if (!d->shares_memory || !d->family->wraps_memory || size < SMALLEST_WRAPPED ||
      start % WRAPPED_ALIGNMENT)
    return false;
  for (size_t i = 0; i < number; i++) {
    uintptr_t other = (uintptr_t)plan->routes[i].address;
    if (other < start + size && start < other + plan->transfers[i].size) return false;
  }
  return true;
}

/* The device may use a shared buffer only while it is unmapped. */
static ulna_status lend(const gpu_device *d, cl_command_queue queue, gpu_buffer *b) {
  if (b->kind != ULNA_MEMORY_SHARED || b->is_lent) return NULL;
  TRY(gpu_check(d->cl.EnqueueUnmapMemObject(queue, b->memory, b->address, 0, NULL, NULL),
                "unmapping a buffer"));
  b->is_lent = true;
  return NULL;
}

static ulna_status choose_route(gpu_plan *plan, cl_command_queue queue, size_t number) {
  gpu_device *d = plan->partition->device;
  const gpu_transfer *t = &plan->transfers[number];
  gpu_route *r = &plan->routes[number];
  gpu_buffer *b = r->buffer = t->size ? gpu_buffer_at(d, r->address) : NULL;
  /* On a discrete GPU a shared buffer is only pinned host memory, so it goes by ROUTE_HOST. */
  if (b && (b->kind != ULNA_MEMORY_SHARED || d->shares_memory)) {
    TRY(lend(d, queue, b));
    r->way = t->is_port && r->address == b->address ? ROUTE_IN_BUFFER : ROUTE_DEVICE;
    r->memory = b->memory;
  } else if (!b && t->is_port && can_wrap(plan, number)) {
    cl_mem_flags access = t->is_output ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY;
    cl_int result;
    r->memory =
        d->cl.CreateBuffer(d->context, access | CL_MEM_USE_HOST_PTR, t->size, r->address, &result);
    TRY(gpu_check(result, "sharing an input or output"));
    r->way = ROUTE_WRAPPED;
  }
  if (r->way == ROUTE_IN_BUFFER || r->way == ROUTE_WRAPPED) return NULL;
  if (t->is_port) return gpu_spare_reserve(d, number, t->size, &r->memory);
  const cl_mem spaces[] = {d->arena.handle, plan->partition->constants, plan->tables};
  r->memory = spaces[t->space];
  return NULL;
}

ulna_status gpu_routes_start(gpu_plan *plan, cl_command_queue queue) {
  for (size_t i = 0; i < plan->input_count + plan->output_count; i++)
    TRY(choose_route(plan, queue, i));
  return NULL;
}

/* Mapping is what makes the kernels' writes visible to the host. */
static cl_int publish(const gpu_device *d, cl_command_queue queue, cl_mem memory, size_t size) {
  cl_int result;
  void *mapped =
      d->cl.EnqueueMapBuffer(queue, memory, CL_TRUE, CL_MAP_READ, 0, size, 0, NULL, NULL, &result);
  return mapped ? d->cl.EnqueueUnmapMemObject(queue, memory, mapped, 0, NULL, NULL) : result;
}

cl_int gpu_route_run(gpu_plan *plan, cl_command_queue queue, size_t number, bool waits) {
  gpu_device *d = plan->partition->device;
  const gpu_transfer *t = &plan->transfers[number];
  const gpu_route *r = &plan->routes[number];
  if (r->way == ROUTE_HOST) return gpu_transfer_run(d, queue, t, r, waits);
  if (r->way == ROUTE_WRAPPED && t->is_output) return publish(d, queue, r->memory, t->size);
  if (r->way != ROUTE_DEVICE) return CL_SUCCESS;
  size_t at = (size_t)(r->address - r->buffer->address);
  return t->is_output ? d->cl.EnqueueCopyBuffer(queue, r->memory, r->buffer->memory, t->offset, at,
                                                t->size, 0, NULL, NULL)
                      : d->cl.EnqueueCopyBuffer(queue, r->buffer->memory, r->memory, at, t->offset,
                                                t->size, 0, NULL, NULL);
}

/* Maps a shared buffer again. The caller holds its address, so any other address is a failure. */
static cl_int take_back(const gpu_device *d, cl_command_queue queue, gpu_buffer *b) {
  cl_int result;
  void *mapped = d->cl.EnqueueMapBuffer(queue, b->memory, CL_FALSE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                        b->size, 0, NULL, NULL, &result);
  b->is_lent = false;
  return result == CL_SUCCESS && mapped != b->address ? CL_MAP_FAILURE : result;
}

cl_int gpu_routes_end(gpu_plan *plan, cl_command_queue queue) {
  const gpu_device *d = plan->partition->device;
  cl_int first_failure = CL_SUCCESS;
  for (size_t i = 0; i < plan->input_count + plan->output_count; i++) {
    const gpu_route *r = &plan->routes[i];
    if (r->way == ROUTE_WRAPPED) d->cl.ReleaseMemObject(r->memory);
    cl_int result = r->buffer && r->buffer->is_lent ? take_back(d, queue, r->buffer) : CL_SUCCESS;
    if (first_failure == CL_SUCCESS) first_failure = result;
  }
  return first_failure;
}
