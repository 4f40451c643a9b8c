/* Buffers that a model's backend allocates or imports, and binding them. */
#include "ulna/buffer.h"

#include "backends/plugin.h"
#include "runtime/execute/context.h"

struct ulna_buffer {
  ulna_allocator allocator;
  const backend *owner; /* NULL if the data follows this struct */
  _Alignas(CACHE_LINE) span memory;
  bool is_imported;
};

static ulna_status create(const ulna_model *model, ulna_buffer_request request,
                          ulna_buffer **created) {
  *created = NULL;
  bool imports = request.memory != ULNA_MEMORY_SHARED;
  if (imports && !model->remote)
    return unsupported("none of the model's backends can import a buffer");
  ulna_allocator allocator = runtime_allocator(model->runtime);
  ulna_buffer *b =
      memory_allocate(&allocator, size_add(sizeof *b, model->remote ? 0 : request.size));
  if (!b) return out_of_memory();
  *b = (ulna_buffer){.allocator = allocator,
                     .owner = model->remote,
                     .memory = {b + 1, request.size},
                     .is_imported = imports};
  ulna_status status = b->owner ? backend_create_buffer(b->owner, &request, &b->memory.data) : NULL;
  if (status) memory_release(&allocator, b);
  else *created = b;
  return status;
}

ulna_status ulna_buffer_create(const ulna_model *model, size_t size, ulna_buffer **created) {
  return create(model, (ulna_buffer_request){ULNA_MEMORY_SHARED, size}, created);
}

ulna_status ulna_buffer_import_opencl(const ulna_model *model, void *memory, size_t size,
                                      ulna_buffer **created) {
  return create(model, (ulna_buffer_request){ULNA_MEMORY_OPENCL, size, .source = memory}, created);
}

ulna_status ulna_buffer_import_dma_buf(const ulna_model *model, int fd, size_t size,
                                       ulna_buffer **created) {
  return create(model, (ulna_buffer_request){ULNA_MEMORY_DMA_BUF, size, .fd = fd}, created);
}

void ulna_buffer_destroy(ulna_buffer *b) {
  if (!b) return;
  if (b->owner) backend_release_buffer(b->owner, b->memory.data);
  ulna_allocator allocator = b->allocator;
  memory_release(&allocator, b);
}

void *ulna_buffer_data(const ulna_buffer *b) { return b->is_imported ? NULL : b->memory.data; }

void *ulna_model_opencl_context(const ulna_model *model) {
  return model->remote ? backend_opencl_context(model->remote) : NULL;
}

/* ---- Binding ---- */

static ulna_status check_buffer(const ulna_context *c, ulna_id slot, const ulna_buffer *b,
                                size_t size) {
  if (size > b->memory.size)
    return bad_argument("the buffer has %zu bytes, and not %zu", b->memory.size, size);
  if (!b->is_imported || slot == ULNA_NONE) return NULL;
  if (b->owner != c->model->remote)
    return bad_argument("the buffer was imported for another runtime or backend");
  if (home_of(c->selected->activation->routine, slot) == HOME_PORT) return NULL;
  return bad_argument("the CPU uses it in this model, so it cannot lie in an imported buffer");
}

static ulna_status bind_buffer(ulna_context *c, bool is_output, size_t index, const ulna_buffer *b,
                               size_t size) {
  const signature_state *s = c->selected;
  const routine *p = s->activation->routine;
  const id_list *slots = is_output ? &p->outputs : &p->inputs;
  if (index < slots->count)
    TRY(status_prefix(check_buffer(c, slots->items[index], b, size), "%s %zu",
                      is_output ? "output" : "input", index));
  TRY(is_output ? ulna_context_bind_output(c, index, b->memory.data, size)
                : ulna_context_bind_input(c, index, b->memory.data, size));
  port_state *port = &(is_output ? s->outputs : s->inputs)[index];
  port->is_imported = b->is_imported;
  port->tensor.data = ulna_buffer_data(b);
  return NULL;
}

ulna_status ulna_context_bind_input_buffer(ulna_context *c, size_t index, const ulna_buffer *b,
                                           size_t size) {
  return bind_buffer(c, false, index, b, size);
}

ulna_status ulna_context_bind_output_buffer(ulna_context *c, size_t index, const ulna_buffer *b,
                                            size_t size) {
  return bind_buffer(c, true, index, b, size);
}
