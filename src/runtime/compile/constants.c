/* The constants of a model that is being compiled. */
#include "runtime/compile/constants.h"

#include <stdlib.h>
#include <string.h>

#include "graph/sources.h"

enum {
  WORTH_COLLECTING = 1 << 20, /* fewer folded bytes are not worth a pass over all tensors */
  COPY_CHUNK = 2 << 20,
};

static int by_data(const void *a, const void *b) {
  uintptr_t x = (uintptr_t)((const constant *)a)->data, y = (uintptr_t)((const constant *)b)->data;
  return (x > y) - (x < y);
}

constant *constants_find(const constant_table *table, const void *data) {
  size_t low = 0;
  for (size_t high = table->count; low < high;) {
    size_t middle = low + (high - low) / 2;
    if ((uintptr_t)table->entries[middle].data < (uintptr_t)data) low = middle + 1;
    else high = middle;
  }
  return low < table->count && table->entries[low].data == data ? &table->entries[low] : NULL;
}

static constant *group_end(const constant_table *table, constant *first) {
  constant *end = first;
  while (end < table->entries + table->count && end->data == first->data) end++;
  return end;
}

static void repoint(const constant_table *table, constant *first, void *data) {
  for (constant *c = first, *end = group_end(table, first); c < end; c++) c->tensor->data = data;
}

/* Only counts them, until the table has entries. */
static void add_tensors(constant_table *table, tensor *tensors, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!tensors[i].data) continue;
    if (table->entries)
      table->entries[table->count] = (constant){.data = tensors[i].data, .tensor = &tensors[i]};
    table->count++;
  }
}

static void add_all_tensors(constant_table *table, const routine *routines) {
  const module *m = table->module;
  table->count = 0;
  add_tensors(table, m->variables.items, m->variables.count);
  for (size_t n = 0; n < m->networks.count; n++) {
    add_tensors(table, m->networks.items[n]->tensors.items, m->networks.items[n]->tensors.count);
    for (size_t i = 0; routines && i < routines[n].phases.count; i++) {
      const segment *seg = routines[n].phases.items[i].segment;
      if (seg) add_tensors(table, seg->net.tensors.items, seg->net.tensors.count);
    }
  }
}

static void add_reads(const constant_table *table, const tensor *t, size_t reads) {
  constant *c = t && t->data ? constants_find(table, t->data) : NULL;
  if (!c) return;
  c->reads += reads;
  c->size = MAX(c->size, ulna_tensor_size(t));
}

static void count_reads(const constant_table *table, const network *net) {
  for (size_t i = 0; i < net->outputs.count; i++)
    add_reads(table, tensor_at(net, net->outputs.items[i]), 1);
  for (size_t at = 0; at < net->layers.count; at++) {
    layer_call call = network_call(net, &net->layers.items[at]);
    /* Every plan reads a SIZING input again, whatever a backend has packed. */
    for (int i = 0; i < call.layer->input_count; i++)
      add_reads(table, input_of(&call, i),
                layer_input_flags(call.layer, i) & ULNA_OPERAND_SIZING ? 2 : 1);
  }
}

ulna_status constants_list(module *m, const routine *routines, region *scratch,
                           constant_table *table) {
  *table = (constant_table){.module = m};
  add_all_tensors(table, routines);
  if (!(table->entries = REGION_NEW(scratch, constant, table->count))) return out_of_memory();
  add_all_tensors(table, routines);
  qsort(table->entries, table->count, sizeof(constant), by_data);
  for (size_t i = 0; i < m->variables.count; i++) add_reads(table, &m->variables.items[i], 1);
  for (size_t i = 0; i < m->networks.count; i++) count_reads(table, m->networks.items[i]);
  for (constant *c = table->entries; c < table->entries + table->count; c = group_end(table, c))
    if (!c->reads) repoint(table, c, NULL);
  module_collect(m);
  return NULL;
}

void constants_consume(constant_table *table, const void *data) {
  constant *c = constants_find(table, data);
  if (!c || --c->reads) return;
  repoint(table, c, NULL);
  if (!module_drop_pages(table->module, c->data, c->size)) table->unneeded += c->size;
  if (table->unneeded < WORTH_COLLECTING) return;
  table->unneeded = 0;
  module_collect(table->module);
}

static ulna_status take_over(const constant_table *table, constant *c) {
  char *copy = module_allocate(table->module, c->size);
  if (!copy) return out_of_memory();
  for (size_t done = 0; done < c->size; done += COPY_CHUNK) {
    size_t size = MIN(c->size - done, COPY_CHUNK);
    memcpy(copy + done, c->data + done, size);
    (void)module_drop_pages(table->module, c->data + done, size);
  }
  repoint(table, c, copy);
  return NULL;
}

ulna_status constants_settle(constant_table *table) {
  module *m = table->module;
  for (size_t i = 0; i < m->blocks.count; i++) {
    constant *c = constants_find(table, m->blocks.items[i].memory);
    if (c) c->is_owned = true;
  }
  for (constant *c = table->entries; c < table->entries + table->count; c = group_end(table, c))
    if (c->reads && !c->is_owned) TRY(take_over(table, c));
  module_collect(m);
  module_unmap_files(m);
  return NULL;
}
