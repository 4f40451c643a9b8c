/* Giving a launch its program's macros and its kernel's arguments. */
#include "backends/gpu_acc/plan.h"

#include <stdio.h>

/* A general program has all the ports that fit, so that it serves more launches. */
static size_t ports_of(const gpu_planner *p, const gpu_launch *l) {
  return p->specialize ? l->port_count : gpu_most_ports(l->kernel);
}

/* Only numbers go into it, and no text of the user's. */
const char *gpu_prelude_of(const gpu_planner *p, region *r, const gpu_launch *l) {
  char prelude[sizeof l->options +
               (GPU_ARGS_WORDS + GPU_CHAIN_LENGTH + 16) * sizeof " INSTRUCTION(247, 4294967295U)"];
  size_t size = 0;
#define WRITE(...) (size += (size_t)snprintf(prelude + size, sizeof prelude - size, __VA_ARGS__))
  WRITE("%s#define GROUP %zu\n", l->options, l->group);
  if (p->device->divides_exactly) WRITE("#define DIVIDES_EXACTLY\n");
  if (p->device->takes_ptx) WRITE("#define PTX\n");
  WRITE("#define PORTS(X)");
  for (size_t i = 0; i < ports_of(p, l); i++) WRITE(" X(%zu)", i);
  WRITE("\n#define PINS");
  for (size_t i = 0; p->specialize && i < gpu_kernel_args_size(l->kernel) / sizeof(unsigned); i++)
    if (l->pinned[i] || p->specialize > 1) WRITE(" PIN(%zu, %uU)", i, l->args.words[i]);
  if (p->specialize) WRITE("\n#define SPECIALIZED\n#define INSTRUCTIONS");
  for (unsigned i = 0; p->specialize && l->chain && i < l->chain->length; i++)
    WRITE(" INSTRUCTION(%u, %uU)", i, l->chain->code[i].form);
  WRITE("\n");
  return region_text(r, prelude, size);
}

/* A kernel that needs many registers may allow a smaller group than its device does. */
static ulna_status check_group(gpu_device *d, const gpu_bound_kernel *bound) {
  size_t most;
  TRY(gpu_check(d->cl.GetKernelWorkGroupInfo(bound->kernel, d->id, CL_KERNEL_WORK_GROUP_SIZE,
                                             sizeof most, &most, NULL),
                "asking for a kernel's limits"));
  if (bound->group <= most) return NULL;
  while (d->group > MAX(most, GPU_SMALLEST_GROUP)) d->group /= 2;
  gpu_log(d, ULNA_LOG_INFO, "a kernel allows groups of only %zu", most);
  return over_limit("a kernel needs groups of %zu, and the device allows it %zu", bound->group,
                    most);
}

bool gpu_should_replan(const gpu_device *d, size_t group_before, ulna_status status) {
  if (d->group == group_before) return false;
  ulna_status_free(status);
  return true;
}

ulna_status gpu_bind(const gpu_planner *p, const gpu_launch *l, cl_program program, cl_mem tables,
                     gpu_bound_kernel *bound) {
  gpu_device *d = p->device;
  cl_int result;
  *bound = (gpu_bound_kernel){.kernel = d->cl.CreateKernel(program, "run", &result),
                              .items = l->groups * l->group,
                              .group = l->group,
                              .port_count = l->port_count};
  TRY(gpu_check(result, "creating a kernel"));
  TRY(check_group(d, bound));
  for (size_t i = 0; i < l->port_count; i++) bound->ports[i] = l->ports[i];
  cl_mem buffers[GPU_FIRST_PORT_ARGUMENT + GPU_MOST_PORTS] = {d->arena.handle,
                                                              p->partition->constants, tables};
  cl_uint index = 0;
  for (; index < GPU_FIRST_PORT_ARGUMENT + ports_of(p, l) && result == CL_SUCCESS; index++)
    result = d->cl.SetKernelArg(bound->kernel, index, sizeof(cl_mem), &buffers[index]);
  if (result == CL_SUCCESS)
    result = d->cl.SetKernelArg(bound->kernel, index++, gpu_kernel_args_size(l->kernel), &l->args);
  if (result == CL_SUCCESS && l->local_size)
    result = d->cl.SetKernelArg(bound->kernel, index++, l->local_size, NULL);
  if (result == CL_SUCCESS && l->reads_image)
    result = d->cl.SetKernelArg(bound->kernel, index, sizeof(cl_mem), &p->partition->image);
  return gpu_check(result, "binding a kernel");
}
