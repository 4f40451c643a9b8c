/* Removing dead layers and constants. */
#include "optimizer/rewrite.h"

/* A body's only effects are on variables. */
static bool has_effect(const network *net, const layer *l) {
  bool runs_body = l->kind == LAYER_IF || l->kind == LAYER_WHILE;
  return layer_has(l, HAS_EFFECT) || (runs_body && net->module->variables.count);
}

static void mark(bool *needed, const ulna_id *ids, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (ids[i] != ULNA_NONE) needed[ids[i]] = true;
}

static bool any_marked(const bool *needed, const ulna_id *ids, int count) {
  for (int i = 0; i < count; i++)
    if (ids[i] != ULNA_NONE && needed[ids[i]]) return true;
  return false;
}

ulna_status sweep_network(network *net) {
  const ulna_allocator *allocator = &net->module->region.allocator;
  bool *needed = memory_allocate(allocator, net->tensors.count);
  if (!needed) return out_of_memory();
  memset(needed, 0, net->tensors.count);
  mark(needed, net->outputs.items, net->outputs.count);
  layer *layers = net->layers.items;
  size_t first = net->layers.count;
  for (size_t i = net->layers.count; i-- > 0;) {
    const layer *l = &layers[i];
    if (!has_effect(net, l) && !any_marked(needed, l->outputs, l->output_count)) continue;
    mark(needed, l->inputs, (size_t)l->input_count);
    layers[--first] = *l;
  }
  net->layers.count -= first;
  if (first) memmove(layers, layers + first, net->layers.count * sizeof *layers);
  for (size_t i = 0; i < net->tensors.count; i++)
    if (!needed[i]) net->tensors.items[i].data = NULL;
  memory_release(allocator, needed);
  return NULL;
}
