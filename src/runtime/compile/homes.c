/* Finding the tensors that can stay on a device from one phase to the next. */
#include "layers/cached_attention.h"
#include "runtime/compile/routine.h"

/* The host checks an attention's lengths and positions, and holds the caches that are not kept. */
static bool host_reads(const layer *l, int input) {
  if (l->kind == LAYER_CACHED_ATTENTION) return input > CACHED_VALUE && input != CACHED_MASK;
  return layer_input_flags(l, input) & ULNA_OPERAND_SIZING;
}

static void mark_host_tensors(const network *net, const backend *remote, bool *on_host) {
  for (const layer *l = net->layers.items; l < LIST_END(&net->layers); l++) {
    bool is_remote = l->backend == remote->name;
    for (int i = 0; i < l->input_count && !layer_has(l, READS_SHAPE_ONLY); i++)
      if (l->inputs[i] != ULNA_NONE) on_host[l->inputs[i]] |= !is_remote || host_reads(l, i);
    for (int i = 0; i < l->output_count; i++)
      if (l->outputs[i] != ULNA_NONE)
        on_host[l->outputs[i]] |= !is_remote || (i && l->kind == LAYER_CACHED_ATTENTION);
  }
}

/* An input or output may stay on the device if the caller binds a buffer to it. A tensor that is
 * two ports may not, since the host copies from one to the other. */
static void mark_ports(routine *p, const id_list *slots) {
  for (size_t i = 0; i < slots->count; i++) {
    if (slots->items[i] == ULNA_NONE) continue;
    slot_home *home = &p->homes[slots->items[i]];
    *home = *home == HOME_REMOTE ? HOME_PORT : HOME_HOST;
  }
}

ulna_status routine_find_homes(routine *p, const backend *remote, region *scratch) {
  bool *on_host = REGION_NEW(scratch, bool, p->net->tensors.count);
  p->homes = REGION_NEW(&p->net->module->region, slot_home, p->slots.count);
  if (!on_host || !p->homes) return out_of_memory();
  mark_host_tensors(p->net, remote, on_host);
  for (size_t slot = 0; slot < p->slots.count; slot++) {
    ulna_id id = p->slots.items[slot];
    p->homes[slot] = on_host[id] || tensor_at(p->net, id)->data ? HOME_HOST : HOME_REMOTE;
  }
  mark_ports(p, &p->inputs);
  mark_ports(p, &p->outputs);
  return NULL;
}
