/* Pruning modules and sweeping networks. */
#include "graph/prune.h"

#include <string.h>

enum { IS_INPUT = 1, IS_NEEDED = 2, IS_MADE = 4 };

static void add_facts(network_facts *sum, network_facts part, int deeper) {
  sum->depth = MAX(sum->depth, part.depth + deeper);
  sum->reads |= part.reads;
  sum->writes |= part.writes;
}

network_facts layer_facts(const network *net, const layer *l) {
  network_facts facts = {.reads = l->kind == LAYER_READ_VARIABLE,
                         .writes = layer_has(l, HAS_EFFECT)};
  int32_t bodies[MAX_BODIES];
  for (int i = layer_bodies(l, bodies); i-- > 0;)
    add_facts(&facts, network_body(net, bodies[i])->facts, 1);
  return facts;
}

/* ---- Sweeping ---- */

static void mark(uint8_t *marks, const ulna_id *ids, size_t count, uint8_t flag) {
  for (size_t i = 0; i < count; i++)
    if (ids[i] != ULNA_NONE) marks[ids[i]] |= flag;
}

/* A tensor that has become an input no longer needs the layer that made it. */
static bool is_needed(const network *net, const layer *l, const uint8_t *marks) {
  for (int i = 0; i < l->output_count; i++)
    if (l->outputs[i] != ULNA_NONE && marks[l->outputs[i]] == IS_NEEDED) return true;
  return layer_facts(net, l).writes;
}

ulna_status network_sweep(network *net) {
  const ulna_allocator *allocator = &net->module->region.allocator;
  uint8_t *marks = memory_allocate(allocator, net->tensors.count);
  if (!marks) return out_of_memory();
  memset(marks, 0, net->tensors.count);
  mark(marks, net->inputs.items, net->inputs.count, IS_INPUT);
  mark(marks, net->outputs.items, net->outputs.count, IS_NEEDED);

  layer *layers = net->layers.items;
  size_t first = net->layers.count;
  for (size_t at = net->layers.count; at-- > 0;) {
    if (!is_needed(net, &layers[at], marks)) continue;
    mark(marks, layers[at].inputs, (size_t)layers[at].input_count, IS_NEEDED);
    if (--first != at) layers[first] = layers[at];
  }
  net->layers.count -= first;
  if (first) memmove(layers, layers + first, net->layers.count * sizeof *layers);

  for (size_t i = 0; i < net->tensors.count; i++)
    if (marks[i] != IS_NEEDED) net->tensors.items[i].data = NULL;
  memory_release(allocator, marks);
  return NULL;
}

/* ---- Pruning ---- */

typedef struct pruner {
  region *scratch;
  enum progress { UNREACHED, IN_ITS_BODIES, REACHED } * progress; /* for each network */
} pruner;

static ulna_status require_made(const network *net, ulna_id id, const uint8_t *marks) {
  REQUIRE(id == ULNA_NONE || (marks[id] & (IS_INPUT | IS_MADE)) || tensor_at(net, id)->data,
          "tensor '%s' is needed, but is not an input and no layer makes it",
          tensor_at(net, id)->name);
  return NULL;
}

static ulna_status refresh_layer(network *net, layer *l, uint8_t *marks) {
  for (int i = 0; i < l->input_count; i++) TRY(require_made(net, l->inputs[i], marks));
  for (int i = 0; i < l->output_count; i++) {
    ulna_id id = l->outputs[i];
    if (id == ULNA_NONE) continue;
    REQUIRE(!(marks[id] & IS_MADE), "tensor '%s' is made twice", tensor_at(net, id)->name);
    marks[id] |= IS_MADE;
    /* The layer is needed for another output, so this one goes to a tensor that nothing reads. */
    if (marks[id] & IS_INPUT) {
      tensor unread = *tensor_at(net, id);
      TRY(network_add_tensor(net, &unread, &l->outputs[i]));
    }
  }
  layer_call call = network_call(net, l);
  /* A body may have been edited, or the runtime changed, since the layer was added. */
  if (layer_has(l, BY_RUNTIME)) TRY(layer_def_of(l->kind)->check(&call));
  return layer_infer_shapes(&call);
}

static ulna_status prune_layers(network *net, region *scratch) {
  uint8_t *marks = REGION_NEW(scratch, uint8_t, net->tensors.count);
  if (!marks) return out_of_memory();
  for (size_t i = 0; i < net->inputs.count; i++) {
    ulna_id id = net->inputs.items[i];
    REQUIRE(!marks[id], "input '%s' stands twice", tensor_at(net, id)->name);
    marks[id] = IS_INPUT;
  }
  TRY(network_sweep(net));
  for (size_t at = 0; at < net->layers.count; at++) {
    layer *l = &net->layers.items[at];
    TRY(layer_blame(l, refresh_layer(net, l, marks)));
    add_facts(&net->facts, layer_facts(net, l), 0);
  }
  for (size_t i = 0; i < net->outputs.count; i++)
    TRY(require_made(net, net->outputs.items[i], marks));
  return NULL;
}

static ulna_status prune_network(const pruner *p, network *net, int depth) {
  enum progress *progress = &p->progress[net->index];
  REQUIRE(*progress != IN_ITS_BODIES, "graph %d is a body within itself", (int)net->index);
  if (depth + net->facts.depth > MAX_NESTING)
    return over_limit("bodies are nested more than %d deep", MAX_NESTING);
  if (*progress == REACHED) return NULL;
  *progress = IN_ITS_BODIES;
  for (size_t at = 0; at < net->layers.count; at++) {
    const layer *l = &net->layers.items[at];
    if (l->kind == LAYER_WHILE) network_body(net, l->params.loop.body)->facts.repeats = true;
    int32_t bodies[MAX_BODIES];
    for (int i = layer_bodies(l, bodies); i-- > 0;)
      TRY(prune_network(p, network_body(net, bodies[i]), depth + 1));
  }
  *progress = REACHED;
  return prune_layers(net, p->scratch);
}

ulna_status module_prune(module *m, region *scratch) {
  pruner p = {scratch, REGION_NEW(scratch, enum progress, m->networks.count)};
  if (!p.progress) return out_of_memory();
  for (size_t i = 0; i < m->networks.count; i++) m->networks.items[i]->facts = (network_facts){0};
  for (size_t i = 0; i < m->signatures.count; i++)
    TRY(prune_network(&p, m->networks.items[m->signatures.items[i].network], 0));
  for (size_t i = 0; i < m->networks.count; i++)
    if (p.progress[i] == UNREACHED)
      *m->networks.items[i] = (network){.module = m, .index = (int32_t)i};
  return NULL;
}
