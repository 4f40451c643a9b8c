/* Having the backends compile their parts. */
#include <string.h>

#include "base/checksum.h"
#include "graph/sources.h"
#include "runtime/compile/constants.h"
#include "runtime/compile/model.h"

typedef struct compiler {
  ulna_model *model;
  packed_store *store;
  region *scratch;
  thread_pool *pool;
  constant_table constants;
  const segment *segment; /* that is being compiled */
} compiler;

/* NULL on failure. */
static int32_t *count_readers(const segment *seg, region *r) {
  const network *net = &seg->net;
  int32_t *readers = REGION_NEW(r, int32_t, net->tensors.count);
  if (!readers) return NULL;
  for (size_t i = 0; i < net->outputs.count; i++) readers[net->outputs.items[i]]++;
  for (size_t at = 0; at < net->layers.count; at++) {
    const layer *l = &net->layers.items[at];
    for (int i = 0; i < l->input_count && !layer_has(l, READS_SHAPE_ONLY); i++)
      if (l->inputs[i] != ULNA_NONE) readers[l->inputs[i]]++;
  }
  return readers;
}

static void consumed(void *user, ulna_id id) {
  compiler *c = user;
  constants_consume(&c->constants, tensor_at(&c->segment->net, id)->data);
}

static ulna_status replaced(void *user, ulna_id id) {
  compiler *c = user;
  if (c->store->record)
    TRY(LIST_APPEND(c->store->record, &c->store->replaced, tensor_at(&c->segment->net, id)->data));
  consumed(c, id);
  return NULL;
}

static void passed(void *user, ulna_id id, size_t size) {
  const compiler *c = user;
  (void)module_drop_pages(c->model->module, tensor_at(&c->segment->net, id)->data, size);
}

static const void **memo(void *user, ulna_id id) {
  compiler *c = user;
  return constants_find(&c->constants, tensor_at(&c->segment->net, id)->data)->memo;
}

static bool maps_buffers(const packed_store *store) {
  return store->file && store->file->trusts_data;
}

static ulna_status next_buffer(void *user, size_t size, uint64_t layout, packed_buffer *taken) {
  const compiler *c = user;
  packed_store *store = c->store;
  store->layout = checksum(&layout, sizeof layout, store->layout);
  file_block *block = NULL;
  if (store->file) TRY(container_find(store->file, store->next_block++, &block));
  REQUIRE(!block || block->size == size, "its packed weights have another size");
  char *bytes =
      block && maps_buffers(store) ? (char *)block->bytes : region_data(&c->model->packed, size);
  if (!bytes) return out_of_memory();
  *taken = (packed_buffer){bytes, size, block != NULL};
  if (block && !maps_buffers(store)) return container_copy(store->file, block, bytes);
  if (!store->record) return NULL;
  memset(bytes, 0, size); /* or gaps would show the file's readers what the heap held */
  return LIST_APPEND(store->record, &store->buffers, *taken);
}

static const void *last_compiled(const segment *seg, const compiled_part *part) {
  for (const compiled_part *before = part; before > seg->parts.items;)
    if ((--before)->backend == part->backend) return before->compiled;
  return NULL;
}

static ulna_status compile_segment(compiler *c, segment *seg, const tensor *network_hints) {
  const network *net = &seg->net;
  region *r = &c->model->packed;
  int32_t *readers = count_readers(seg, r);
  tensor *hints = region_data(c->scratch, net->tensors.count * sizeof *hints);
  if (!readers || !hints) return out_of_memory();
  for (size_t i = 0; i < net->tensors.count; i++) hints[i] = network_hints[seg->origins[i]];
  c->segment = seg;
  for (size_t first = 0, end = 1; first < seg->backend_count; first = end++) {
    const layer *layers = net->layers.items;
    while (end < seg->backend_count && layers[end].backend == layers[first].backend) end++;
    compiled_part *part = LIST_PUSH(r, &seg->parts);
    if (!part) return out_of_memory();
    *part = (compiled_part){backend_of(&c->model->backends, &layers[first]),
                            {.network = net, .first = first, .end = end, .readers = readers}};
    c->store->layout =
        checksum(part->backend->name, strlen(part->backend->name), c->store->layout + end);
    compile_request request = {.backend = part->backend,
                               .partition = part->partition,
                               .region = r,
                               .hints = hints,
                               .cpu = &c->model->runtime->cpu,
                               .float16 = c->model->options.float16,
                               .pool = c->pool,
                               .consumed = consumed,
                               .replaced = replaced,
                               .passed = passed,
                               .memo = memo,
                               .buffer = next_buffer,
                               .user = c,
                               .earlier = last_compiled(seg, part)};
    if (part->backend->compile) TRY(part->backend->compile(&request, &part->compiled));
  }
  return NULL;
}

/* Packed weights that share one block get huge pages, which makes loading several times faster. */
static ulna_status reserve_packed(const compiler *c) {
  const module *m = c->model->module;
  size_t total = 0;
  for (size_t n = 0; n < m->networks.count; n++) {
    const network *net = m->networks.items[n];
    for (size_t i = 0; i < net->layers.count; i++) {
      layer_call call = network_call(net, &net->layers.items[i]);
      const backend *b = backend_of(&c->model->backends, call.layer);
      const tensor *weights = input_of(&call, 1);
      if (b && b->packed_size && weights && weights->data)
        total += b->packed_size(&call) / constants_find(&c->constants, weights->data)->reads;
    }
  }
  return region_reserve(&c->model->packed, total) ? NULL : out_of_memory();
}

static ulna_status compile_routines(compiler *c, tensor *const *hints) {
  if (!maps_buffers(c->store)) TRY(reserve_packed(c));
  for (size_t n = 0; n < c->model->module->networks.count; n++) {
    const routine *p = &c->model->routines[n];
    for (size_t i = 0; i < p->phases.count; i++)
      if (p->phases.items[i].role == ROLE_BACKEND)
        TRY(compile_segment(c, p->phases.items[i].segment, hints[n]));
  }
  return NULL;
}

ulna_status model_compile(ulna_model *model, packed_store *store, region *scratch) {
  compiler c = {.model = model, .store = store, .scratch = scratch};
  tensor **hints;
  TRY(model_hints(model, scratch, &hints));
  TRY(model_assign(model, hints, scratch));
  TRY(constants_list(model->module, model->routines, scratch, &c.constants));
  c.pool = pool_enter(model->runtime->pool);
  ulna_status status = compile_routines(&c, hints);
  pool_leave(c.pool);
  return status || maps_buffers(store) ? status : constants_settle(&c.constants);
}
