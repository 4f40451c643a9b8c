/* The buffers that the host asks for or imports. A run knows them by their addresses. */
#include "backends/gpu_acc/memory.h"

#include <CL/cl_ext.h>

gpu_buffer *gpu_buffer_at(const gpu_device *d, const void *address) {
  gpu_buffer *b = d->buffers;
  while (b && (uintptr_t)address - (uintptr_t)b->address >= b->size) b = b->next;
  return b;
}

static ulna_status create_on_device(gpu_device *d, gpu_buffer *b, const gpu_buffer *source) {
  TRY(gpu_memory_create(d, b->size, NULL, &b->memory));
  if (!source) return NULL;
  return gpu_check(d->cl.EnqueueCopyBuffer(d->queue, source->memory, b->memory, 0, 0,
                                           MIN(source->size, b->size), 0, NULL, NULL),
                   "growing a buffer");
}

static ulna_status import_opencl(gpu_device *d, gpu_buffer *b, cl_mem memory) {
  cl_context context = NULL;
  cl_mem_object_type type = 0;
  cl_mem_flags flags = 0;
  size_t size = 0;
  if (!memory) return bad_argument("the cl_mem is NULL");
  (void)d->cl.GetMemObjectInfo(memory, CL_MEM_CONTEXT, sizeof(cl_context), &context, NULL);
  (void)d->cl.GetMemObjectInfo(memory, CL_MEM_TYPE, sizeof type, &type, NULL);
  (void)d->cl.GetMemObjectInfo(memory, CL_MEM_FLAGS, sizeof flags, &flags, NULL);
  (void)d->cl.GetMemObjectInfo(memory, CL_MEM_SIZE, sizeof size, &size, NULL);
  if (context != d->context)
    return bad_argument("the cl_mem belongs to another context than ulna_model_opencl_context");
  if (type != CL_MEM_OBJECT_BUFFER) return bad_argument("the cl_mem is not a plain buffer");
  if (flags & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY))
    return bad_argument("the cl_mem must be CL_MEM_READ_WRITE");
  if (size < b->size) return bad_argument("the cl_mem has %zu bytes, and not %zu", size, b->size);
  TRY(gpu_check(d->cl.RetainMemObject(memory), "importing a cl_mem"));
  b->memory = memory;
  return NULL;
}

static ulna_status import_dma_buf(gpu_device *d, gpu_buffer *b, int fd) {
  __typeof__(clImportMemoryARM) *import =
      gpu_has_extension(d, "cl_arm_import_memory_dma_buf")
          ? d->cl.GetExtensionFunctionAddressForPlatform(d->platform, "clImportMemoryARM")
          : NULL;
  if (!import)
    return unsupported(
        "the driver has no cl_arm_import_memory_dma_buf; make a cl_mem of the DMA-buf "
        "with its own extension, and import that");
  const cl_import_properties_arm properties[] = {CL_IMPORT_TYPE_ARM, CL_IMPORT_TYPE_DMA_BUF_ARM, 0};
  cl_int result;
  b->memory = import(d->context, CL_MEM_READ_WRITE, properties, &fd, b->size, &result);
  return gpu_check(result, "importing a DMA-buf");
}

/* A device that shares memory maps the buffer anew after each run, and OpenCL promises the same
 * address only for the host's own memory. Arm's and Qualcomm's drivers would copy that, but they
 * map what they allocate in place. */
static ulna_status fill_shared(gpu_device *d, gpu_buffer *b) {
  enum { PAGE = 4096 };
  const ulna_allocator *a = &d->host->allocator;
  bool maps_in_place =
      gpu_has_extension(d, "cl_arm_import_memory") || gpu_has_extension(d, "cl_qcom_ext_host_ptr");
  size_t size = b->size > d->largest_buffer ? b->size : round_up(b->size, CACHE_LINE);
  if (d->shares_memory && !maps_in_place && size <= d->largest_buffer &&
      !(b->own = a->allocate(a->user, size, PAGE)))
    return out_of_memory();
  return gpu_pinned_create(d, size, b->own, &b->memory, &b->address);
}

static ulna_status fill_unmapped(gpu_device *d, gpu_buffer *b, const ulna_buffer_request *request) {
  if (!(b->address = addresses_reserve(b->size))) return out_of_memory();
  if (b->kind == ULNA_MEMORY_OPENCL) return import_opencl(d, b, request->source);
  if (b->kind == ULNA_MEMORY_DMA_BUF) return import_dma_buf(d, b, request->fd);
  return create_on_device(d, b, gpu_buffer_at(d, request->source));
}

static void release_unmapped(gpu_device *d, const gpu_buffer *b) {
  if (b->memory) d->cl.ReleaseMemObject(b->memory);
  if (b->address) addresses_release(b->address, b->size);
}

ulna_status gpu_buffer_create(gpu_device *d, const ulna_buffer_request *request, void **address) {
  gpu_buffer *b = memory_allocate(&d->host->allocator, sizeof *b);
  if (!b) return out_of_memory();
  *b = (gpu_buffer){.next = d->buffers, .kind = request->memory, .size = MAX(request->size, 1)};
  bool is_shared = b->kind == ULNA_MEMORY_SHARED;
  ulna_status status = is_shared ? fill_shared(d, b) : fill_unmapped(d, b, request);
  if (status) {
    if (!is_shared) release_unmapped(d, b);
    memory_release(&d->host->allocator, b->own);
    memory_release(&d->host->allocator, b);
    return status;
  }
  d->buffers = b;
  *address = b->address;
  return NULL;
}

void gpu_buffer_release(gpu_device *d, void *address) {
  gpu_buffer **link = &d->buffers;
  while ((*link)->address != address) link = &(*link)->next;
  gpu_buffer *b = *link;
  *link = b->next;
  if (b->kind == ULNA_MEMORY_SHARED) gpu_pinned_release(d, b->memory, b->address);
  else release_unmapped(d, b);
  memory_release(&d->host->allocator, b->own);
  memory_release(&d->host->allocator, b);
}
