/* Working memory, which grows to what the largest plan needs. */
#include "backends/gpu_acc/memory.h"

#include <string.h>

static ulna_status create(gpu_device *d, cl_mem_flags flags, size_t size, void *contents,
                          cl_mem *created) {
  *created = NULL;
  if (size > d->largest_buffer)
    return over_limit("it needs a buffer of %zu bytes, and the device's largest has %zu", size,
                      d->largest_buffer);
  cl_int result;
  *created = d->cl.CreateBuffer(d->context, CL_MEM_READ_WRITE | flags, size, contents, &result);
  return gpu_check(result, "allocating a buffer");
}

ulna_status gpu_memory_create(gpu_device *d, size_t size, void *contents, cl_mem *created) {
  return create(d, contents ? CL_MEM_COPY_HOST_PTR : 0, size, contents, created);
}

ulna_status gpu_pinned_create(gpu_device *d, size_t size, void *own, cl_mem *created,
                              char **bytes) {
  TRY(create(d, own ? CL_MEM_USE_HOST_PTR : CL_MEM_ALLOC_HOST_PTR, size, own, created));
  cl_int result;
  *bytes = d->cl.EnqueueMapBuffer(d->queue, *created, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, size,
                                  0, NULL, NULL, &result);
  if (result != CL_SUCCESS) d->cl.ReleaseMemObject(*created);
  return gpu_check(result, "pinning memory");
}

void gpu_pinned_release(gpu_device *d, cl_mem memory, void *bytes) {
  (void)d->cl.EnqueueUnmapMemObject(d->queue, memory, bytes, 0, NULL, NULL);
  (void)d->cl.Finish(d->queue);
  d->cl.ReleaseMemObject(memory);
}

static void release(gpu_device *d, gpu_memory *m) {
  if (m->handle) d->cl.ReleaseMemObject(m->handle);
  *m = (gpu_memory){0};
}

static ulna_status reserve(gpu_device *d, gpu_memory *m, size_t size) {
  if (size <= m->size) return NULL;
  release(d, m);
  TRY(gpu_memory_create(d, size, NULL, &m->handle));
  m->size = size;
  return NULL;
}

ulna_status gpu_arena_reserve(gpu_device *d, size_t size) {
  d->arena_epoch += size > d->arena.size;
  return reserve(d, &d->arena, size);
}

ulna_status gpu_spare_reserve(gpu_device *d, size_t number, size_t size, cl_mem *spare) {
  if (number >= d->spare_count) {
    size_t count = 2 * (number + 1);
    gpu_memory *spares = memory_allocate(&d->host->allocator, count * sizeof *spares);
    if (!spares) return out_of_memory();
    for (size_t i = 0; i < count; i++)
      spares[i] = i < d->spare_count ? d->spares[i] : (gpu_memory){0};
    memory_release(&d->host->allocator, d->spares);
    d->spares = spares;
    d->spare_count = count;
  }
  TRY(reserve(d, &d->spares[number], size));
  *spare = d->spares[number].handle;
  return NULL;
}

static void forget_direct_tables(gpu_device *d) {
  memory_release(&d->host->allocator, d->direct_copy);
  d->direct_copy = NULL;
  d->direct_size = 0;
}

ulna_status gpu_direct_tables_set(gpu_device *d, const void *bytes, size_t size) {
  if (size == d->direct_size && memcmp(bytes, d->direct_copy, size) == 0) return NULL;
  forget_direct_tables(d);
  TRY(reserve(d, &d->direct_tables, size));
  TRY(gpu_check(d->cl.EnqueueWriteBuffer(d->queue, d->direct_tables.handle, CL_TRUE, 0, size, bytes,
                                         0, NULL, NULL),
                "uploading tables"));
  if (!(d->direct_copy = memory_allocate(&d->host->allocator, size))) return out_of_memory();
  memcpy(d->direct_copy, bytes, d->direct_size = size);
  return NULL;
}

void gpu_working_memory_release(gpu_device *d) {
  release(d, &d->arena);
  release(d, &d->direct_tables);
  forget_direct_tables(d);
  while (d->spare_count) release(d, &d->spares[--d->spare_count]);
  memory_release(&d->host->allocator, d->spares);
  d->spares = NULL;
}
