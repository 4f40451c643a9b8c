/* Giving each layer to a backend. */
#include "runtime/compile/model.h"

enum { MOST_REFUSALS = 12 };

typedef struct assigner {
  const ulna_runtime *runtime;
  const backend_list *backends;
  region *scratch;
  size_t refused;       /* layers that every backend declines */
  const char *refusals; /* a line on each of the first */
} assigner;

const backend *backend_of(const backend_list *backends, const layer *l) {
  for (size_t i = 0; i < backends->count; i++)
    if (backends->items[i]->name == l->backend) return backends->items[i];
  return NULL;
}

static ulna_status assign_layer(assigner *a, const network *net, layer *l) {
  layer_call call = network_call(net, l);
  const char *type = layer_def_of(l->kind)->type.name;
  for (size_t i = 0; i < a->backends->count; i++) {
    const backend *b = a->backends->items[i];
    const char *reason = backend_declines(b, &call);
    if (!reason) {
      l->backend = b->name;
      return NULL;
    }
    if (!l->fallback) l->fallback = reason;
    runtime_log(a->runtime, ULNA_LOG_INFO, "%s declines %s layer '%s': %s", b->name, type, l->name,
                reason);
  }
  if (a->refused++ >= MOST_REFUSALS) return NULL;
  a->refusals = region_format(a->scratch, "%s\n  %s layer '%s': %s declines it: %s", a->refusals,
                              type, l->name, a->backends->items[0]->name, l->fallback);
  return a->refusals ? NULL : out_of_memory();
}

static layer_side side_of(const assigner *a, const layer *l) {
  const backend *b = backend_of(a->backends, l);
  return !b ? SIDE_EITHER : b->is_remote ? SIDE_REMOTE : SIDE_HOST;
}

static void bring_home(const assigner *a, const network *net, layer *l) {
  layer_call call = network_call(net, l);
  for (size_t i = 0; i < a->backends->count && side_of(a, l) == SIDE_REMOTE; i++) {
    const backend *b = a->backends->items[i];
    if (b->is_remote || backend_declines(b, &call)) continue;
    l->backend = b->name;
    l->fallback = "its data would only cross over and come back";
  }
}

/* Gives a remote partition of nothing but views back to the host, since its data would be copied to
 * the device and back for no work. */
static void keep_views_home(const assigner *a, network *net, const layer_place *places) {
  layer *layers = net->layers.items;
  for (size_t first = 0, end = 0; first < net->layers.count; first = MAX(end, first + 1)) {
    bool computes = false;
    for (end = first; end < net->layers.count && places[end].level == places[first].level &&
                      side_of(a, &layers[end]) != SIDE_HOST;
         end++)
      computes |= layers[end].backend && !layer_has(&layers[end], VIEW);
    for (size_t at = first; !computes && at < end; at++) bring_home(a, net, &layers[at]);
  }
}

static ulna_status assign_network(assigner *a, network *net, layer_place *places) {
  layer_side *sides = REGION_NEW(a->scratch, layer_side, net->layers.count);
  if (!sides) return out_of_memory();
  bool crosses = false;
  for (size_t i = 0; i < net->layers.count; i++) {
    layer *l = &net->layers.items[i];
    l->backend = l->fallback = NULL;
    if (places[i].role == ROLE_BACKEND || layer_has(l, UNPLANNED)) TRY(assign_layer(a, net, l));
    sides[i] = side_of(a, l);
    crosses |= sides[i] == SIDE_REMOTE;
  }
  if (!crosses) return NULL;
  TRY(network_group_sides(net, places, sides, a->scratch));
  keep_views_home(a, net, places);
  return NULL;
}

ulna_status model_assign(ulna_model *model, tensor *const *hints, region *scratch) {
  assigner a = {
      .runtime = model->runtime, .backends = &model->backends, .scratch = scratch, .refusals = ""};
  module *m = model->module;
  if (!(model->routines = REGION_NEW(&m->region, routine, m->networks.count)))
    return out_of_memory();
  for (size_t i = model->backends.count; i-- > 0;)
    if (model->backends.items[i]->has_buffers) model->remote = model->backends.items[i];
  layer_place **places;
  TRY(module_order(m, hints, scratch, &places));
  for (size_t n = 0; n < m->networks.count; n++) {
    network *net = m->networks.items[n];
    TRY(assign_network(&a, net, places[n]));
    TRY(routine_build(net, places[n], model->options.observe != NULL, scratch,
                      &model->routines[n]));
    if (model->remote && !model->options.observe)
      TRY(routine_find_homes(&model->routines[n], model->remote, scratch));
    for (size_t i = 0; i < model->routines[n].phases.count; i++) {
      phase *ph = &model->routines[n].phases.items[i];
      if (ph->role == ROLE_DIRECT) ph->backend = backend_of(&model->backends, ph->layer);
    }
  }
  if (!a.refused) return NULL;
  return unsupported("the chosen backends cannot run %zu layer%s; add CpuRef to the list%s%s",
                     a.refused, a.refused > 1 ? "s" : "", a.refusals,
                     a.refused > MOST_REFUSALS ? "\n  ..." : "");
}
