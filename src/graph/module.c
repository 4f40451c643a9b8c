/* A module's life: creating, copying, and the memory of its constants. */
#include <stdlib.h>
#include <string.h>

#include "graph/network.h"
#include "graph/sources.h"
#include "graph/work.h"

/* Smaller constants live in the region, where they cannot be freed early. */
enum { LARGE_CONSTANT = 1024 };

static ulna_status create_empty(const ulna_allocator *allocator, ulna_runtime *runtime,
                                module **created) {
  region r = {.allocator = *allocator};
  *created = REGION_NEW(&r, module, 1);
  if (!*created) return out_of_memory();
  **created = (module){.region = r, .runtime = runtime, .folding_left = FOLDING_FOR_ANY_MODEL};
  return NULL;
}

static ulna_status keep_if_whole(ulna_status status, module **m) {
  if (status) {
    module_destroy(*m);
    *m = NULL;
  }
  return status;
}

static ulna_status add_main(module *m) {
  network *net;
  TRY(module_add_network(m, &net));
  return LIST_APPEND(&m->region, &m->signatures, (signature){.name = "main"});
}

ulna_status module_create(const ulna_allocator *allocator, ulna_runtime *runtime,
                          module **created) {
  TRY(create_empty(allocator, runtime, created));
  return keep_if_whole(add_main(*created), created);
}

ulna_status module_clone(const module *source, const ulna_allocator *allocator,
                         ulna_runtime *runtime, module **clone) {
  TRY(create_empty(allocator, runtime, clone));
  (*clone)->folding_left = source->folding_left;
  return keep_if_whole(copy_module(*clone, source), clone);
}

void module_destroy(module *m) {
  if (!m) return;
  module_unmap_files(m);
  for (size_t i = 0; i < m->blocks.count; i++)
    memory_release(&m->region.allocator, m->blocks.items[i].memory);
  region_clear(&m->region);
}

ulna_status module_add_network(module *m, network **added) {
  if (m->networks.count >= MAX_NETWORKS)
    return over_limit("the model has more than %d graphs", MAX_NETWORKS);
  if (!(*added = REGION_NEW(&m->region, network, 1))) return out_of_memory();
  **added = (network){.module = m, .index = (int32_t)m->networks.count};
  return LIST_APPEND(&m->region, &m->networks, *added);
}

ulna_status module_add_variable(module *m, const tensor *t, int32_t *index) {
  TRY(status_prefix(tensor_check(t), "variable '%s'", t->name ? t->name : ""));
  tensor copy;
  TRY(copy_tensor(&m->region, t, &copy));
  TRY(LIST_APPEND(&m->region, &m->variables, copy));
  *index = (int32_t)m->variables.count - 1;
  return NULL;
}

ulna_status module_set_scaling(module *m, signature *s, ulna_id input,
                               const ulna_pixel_scaling *scaling) {
  size_t i = 0;
  while (i < s->notes.count && s->notes.items[i].id != input) i++;
  if (i == s->notes.count) TRY(LIST_APPEND(&m->region, &s->notes, (port_note){input}));
  s->notes.items[i].has_scaling = true;
  s->notes.items[i].scaling = *scaling;
  return NULL;
}

ulna_status module_add_metadata(module *m, text key, text value, bool is_standard) {
  ulna_metadata entry = {.key = region_text(&m->region, key.bytes, key.size),
                         .value = region_text(&m->region, value.bytes, value.size),
                         .size = value.size,
                         .is_standard = is_standard};
  return entry.key && entry.value ? LIST_APPEND(&m->region, &m->metadata, entry) : out_of_memory();
}

void module_allow_folding(module *m, size_t bytes) {
  m->folding_left = size_add(m->folding_left, size_multiply(bytes, FOLDING_FOR_EACH_BYTE));
}

void *module_allocate(module *m, size_t size) {
  if (size < LARGE_CONSTANT) return region_data(&m->region, size);
  struct owned_block *block = LIST_PUSH(&m->region, &m->blocks);
  if (!block) return NULL;
  block->memory = memory_allocate(&m->region.allocator, size);
  block->size = block->memory ? size : 0;
  return block->memory;
}

static int by_address(const void *a, const void *b) {
  uintptr_t x = (uintptr_t)((const struct owned_block *)a)->memory;
  uintptr_t y = (uintptr_t)((const struct owned_block *)b)->memory;
  return (x > y) - (x < y);
}

static int against_block(const void *address, const void *entry) {
  const struct owned_block *block = entry;
  if ((uintptr_t)address < (uintptr_t)block->memory) return -1;
  return (uintptr_t)address - (uintptr_t)block->memory > block->size;
}

static void mark_used(const module *m, const tensor *tensors, size_t count, bool *used) {
  for (size_t i = 0; i < count; i++) {
    const ulna_quantization *q = &tensors[i].quantization;
    const void *held[] = {tensors[i].data, q->block ? q->scales : NULL,
                          q->block ? q->zero_points : NULL};
    for (size_t k = 0; k < COUNT_OF(held); k++) {
      const struct owned_block *block =
          held[k] ? bsearch(held[k], m->blocks.items, m->blocks.count, sizeof *block, against_block)
                  : NULL;
      if (block) used[block - m->blocks.items] = true;
    }
  }
}

void module_collect(module *m) {
  const ulna_allocator *allocator = &m->region.allocator;
  bool *used = m->blocks.count ? memory_allocate(allocator, m->blocks.count) : NULL;
  if (!used) return; /* the blocks are freed with the module instead */
  memset(used, 0, m->blocks.count);
  qsort(m->blocks.items, m->blocks.count, sizeof *m->blocks.items, by_address);
  mark_used(m, m->variables.items, m->variables.count, used);
  for (size_t i = 0; i < m->networks.count; i++)
    mark_used(m, m->networks.items[i]->tensors.items, m->networks.items[i]->tensors.count, used);
  size_t kept = 0;
  for (size_t i = 0; i < m->blocks.count; i++) {
    if (used[i]) m->blocks.items[kept++] = m->blocks.items[i];
    else memory_release(allocator, m->blocks.items[i].memory);
  }
  m->blocks.count = kept;
  memory_release(allocator, used);
}
