/* Turning a planner's launches into a plan: placing buffers and binding kernels. */
#include "backends/gpu_acc/plan.h"

#include <stdlib.h>
#include <string.h>

#include "backends/gpu_acc/tiles.h"
#include "base/placement.h"

/* ---- Memory ---- */

typedef struct ordered_buffer {
  lifetime lifetime;
  size_t number;
} ordered_buffer;

static int by_first_use(const void *a, const void *b) {
  const ordered_buffer *x = a, *y = b;
  if (x->lifetime.first != y->lifetime.first) return x->lifetime.first < y->lifetime.first ? -1 : 1;
  return x->number < y->number ? -1 : 1;
}

/* The arena's first line is for reports. */
static ulna_status place_arena(gpu_planner *p, size_t *size) {
  size_t count = p->buffers.count, end = p->launches.count + 1;
  ordered_buffer *ordered = REGION_NEW(&p->region, ordered_buffer, count);
  lifetime *lifetimes = REGION_NEW(&p->region, lifetime, count);
  size_t *offsets = REGION_NEW(&p->region, size_t, count);
  if (!ordered || !lifetimes || !offsets) return out_of_memory();
  for (size_t i = 0; i < count; i++) ordered[i] = (ordered_buffer){{p->buffers.items[i], end}, i};
  for (const struct gpu_use *use = p->uses.items; use < LIST_END(&p->uses); use++) {
    lifetime *b = &ordered[use->buffer].lifetime;
    size_t when = use->launch ? use->launch->number : use->transfer->is_output ? end : 0;
    b->first = MIN(b->first, when);
    b->last = MAX(b->last, when);
  }
  qsort(ordered, count, sizeof *ordered, by_first_use);
  for (size_t i = 0; i < count; i++) {
    lifetimes[i] = ordered[i].lifetime;
    lifetimes[i].last = MAX(lifetimes[i].last, lifetimes[i].first);
  }
  TRY(place_buffers(lifetimes, count, end + 1, &p->region, size));
  for (size_t i = 0; i < count; i++) offsets[ordered[i].number] = CACHE_LINE + lifetimes[i].offset;
  for (size_t i = 0; i < p->uses.count; i++)
    *p->uses.items[i].offset += (unsigned)offsets[p->uses.items[i].buffer];
  *size = size_add(*size, CACHE_LINE + SLACK);
  return NULL;
}

static ulna_status upload_tables(gpu_planner *p, cl_mem *tables) {
  if (!p->tables_size) return NULL;
  char *all = region_array(&p->region, p->tables_size, 1);
  if (!all) return out_of_memory();
  for (const struct gpu_table *t = p->tables.items; t < LIST_END(&p->tables); t++)
    if (t->size) memcpy(all + t->offset, t->data, t->size);
  gpu_device *d = p->device;
  if (p->purpose != FOR_LAYER) return gpu_memory_create(d, p->tables_size, all, tables);
  TRY(gpu_direct_tables_set(d, all, p->tables_size));
  TRY(gpu_check(d->cl.RetainMemObject(d->direct_tables.handle), "sharing tables"));
  *tables = d->direct_tables.handle;
  return NULL;
}

/* ---- Kernels ---- */

static ulna_status bind_launches(gpu_planner *p, gpu_plan *plan) {
  gpu_program *programs = REGION_NEW(&p->region, gpu_program, p->launches.count);
  if (!programs) return out_of_memory();
  size_t count = 0;
  for (size_t i = 0; i < p->launches.count; i++) {
    gpu_launch *l = p->launches.items[i];
    if (l->problem) {
      gpu_tile tile;
      TRY(gpu_tile_choose(p, l, plan->tables, &tile));
      gpu_tile_apply(p->device, l, tile);
    }
    if (!l->groups) continue;
    programs[count] = (gpu_program){l->kernel, gpu_prelude_of(p, &p->region, l)};
    if (!programs[count].prelude) return out_of_memory();
    p->launches.items[count++] = l;
  }
  TRY(gpu_programs_get(p->device, programs, count));
  for (size_t i = 0; i < count; i++) {
    plan->steps[plan->input_count + i] = p->launches.items[i]->step;
    TRY(gpu_bind(p, p->launches.items[i], programs[i].handle, plan->tables,
                 &plan->kernels[plan->kernel_count++]));
  }
  plan->arena_epoch = p->device->arena_epoch;
  return NULL;
}

static ulna_status list_transfers(const gpu_planner *p, gpu_plan *plan) {
  for (size_t i = 0; i < plan->input_count + plan->output_count; i++) {
    bool is_input = i < plan->input_count;
    gpu_transfer *t = &plan->transfers[i];
    *t = *(is_input ? p->inputs.items[i] : p->outputs.items[i - plan->input_count]);
    plan->steps[is_input ? i : plan->kernel_count + i] =
        (ulna_backend_step){.kernel = is_input ? "upload" : "download",
                            .layer = is_input ? 0 : p->partition->given->layer_count - 1,
                            .bytes = t->size};
    if (p->purpose == FOR_PARTITION) TRY(gpu_staging_reserve(p->device, t));
  }
  return NULL;
}

static ulna_status fill_plan(gpu_planner *p, gpu_plan *plan) {
  region *r = &plan->region;
  plan->input_count = p->inputs.count;
  plan->output_count = p->outputs.count;
  size_t transfers = p->inputs.count + p->outputs.count, steps = transfers + p->launches.count;
  plan->kernels = REGION_NEW(r, gpu_bound_kernel, p->launches.count);
  plan->transfers = REGION_NEW(r, gpu_transfer, transfers);
  plan->routes = REGION_NEW(r, gpu_route, transfers);
  plan->steps = REGION_NEW(r, ulna_backend_step, steps);
  plan->events = REGION_NEW(r, cl_event, steps + 1);
  if (!plan->kernels || !plan->transfers || !plan->routes || !plan->steps || !plan->events)
    return out_of_memory();
  TRY(place_arena(p, &plan->arena_size));
  TRY(upload_tables(p, &plan->tables));
  TRY(gpu_arena_reserve(p->device, plan->arena_size));
  TRY(bind_launches(p, plan));
  return list_transfers(p, plan);
}

ulna_status gpu_plan_finish(gpu_planner *p, gpu_plan **created) {
  if (!p->failure && p->purpose != FOR_PACKING) gpu_choose_ports(p);
  ulna_status status = p->failure;
  p->failure = NULL;
  TRY(status);
  region r = {.allocator = p->region.allocator};
  gpu_plan *plan = REGION_NEW(&r, gpu_plan, 1);
  if (!plan) return out_of_memory();
  *plan = (gpu_plan){
      .partition = p->partition, .region = r, .tensors = p->tensors, .checks_data = p->checks_data};
  p->device->plans++;
  if ((status = fill_plan(p, plan))) gpu_plan_destroy(plan);
  else *created = plan;
  return status;
}

void gpu_plan_destroy(gpu_plan *plan) {
  gpu_device *d = plan->partition->device;
  for (size_t i = 0; i < plan->kernel_count; i++)
    if (plan->kernels[i].kernel) d->cl.ReleaseKernel(plan->kernels[i].kernel);
  if (plan->tables) d->cl.ReleaseMemObject(plan->tables);
  if (!--d->plans) {
    gpu_working_memory_release(d);
    gpu_staging_release(d);
  }
  region_clear(&plan->region);
}
