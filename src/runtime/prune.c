/* Making a module ready to optimise or compile, whatever edits it has been through. */
#include "layers/control.h"
#include "runtime/program.h"

typedef struct pruner {
  module *module;
  region *scratch;
  network_facts *facts;
} pruner;

enum { IS_INPUT = 1, IS_NEEDED = 2, IS_MADE = 4 };

static ulna_status prune_network(pruner *p, network *net, int depth);

/* Adds what a layer does, with its bodies, to `facts`. */
static void add_facts(const pruner *p, const layer *l, network_facts *facts) {
  facts->reads |= l->kind == LAYER_READ_VARIABLE;
  facts->writes |= layer_has(l, HAS_EFFECT);
  int32_t bodies[MAX_BODIES];
  for (int i = layer_bodies(l, bodies); i-- > 0;) {
    const network_facts *inner = &p->facts[bodies[i]];
    facts->depth = MAX(facts->depth, inner->depth + 1);
    facts->reads |= inner->reads;
    facts->writes |= inner->writes;
  }
}

static ulna_status prune_bodies(pruner *p, const network *net, int depth) {
  for (size_t at = 0; at < net->layers.count; at++) {
    const layer *l = &net->layers.items[at];
    if (l->kind == LAYER_WHILE) p->facts[l->params.loop.body].repeats = true;
    int32_t bodies[MAX_BODIES];
    for (int i = layer_bodies(l, bodies); i-- > 0;)
      TRY(prune_network(p, network_body(net, bodies[i]), depth + 1));
  }
  return NULL;
}

static bool is_needed(const pruner *p, const layer *l, const uint8_t *marks) {
  network_facts facts = {0};
  add_facts(p, l, &facts);
  bool needed = facts.writes;
  for (int i = 0; i < l->output_count; i++)
    needed |= l->outputs[i] != ULNA_NONE && marks[l->outputs[i]] == IS_NEEDED;
  return needed;
}

static void drop_unneeded(const pruner *p, network *net, uint8_t *marks) {
  for (size_t i = 0; i < net->outputs.count; i++) marks[net->outputs.items[i]] |= IS_NEEDED;
  size_t first = net->layers.count;
  for (size_t at = net->layers.count; at-- > 0;) {
    const layer *l = &net->layers.items[at];
    if (!is_needed(p, l, marks)) continue;
    for (int i = 0; i < l->input_count; i++)
      if (l->inputs[i] != ULNA_NONE) marks[l->inputs[i]] |= IS_NEEDED;
    net->layers.items[--first] = *l;
  }
  if (!first) return;
  net->layers.items += first;
  net->layers.count -= first;
  net->layers.capacity -= first;
}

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

static ulna_status prune_layers(pruner *p, network *net) {
  uint8_t *marks = REGION_NEW(p->scratch, uint8_t, net->tensors.count);
  if (!marks) return out_of_memory();
  for (size_t i = 0; i < net->inputs.count; i++) {
    tensor *input = tensor_at(net, net->inputs.items[i]);
    REQUIRE(!marks[net->inputs.items[i]], "input '%s' stands twice", input->name);
    marks[net->inputs.items[i]] = IS_INPUT;
    input->data = NULL;
  }
  drop_unneeded(p, net, marks);
  for (size_t at = 0; at < net->layers.count; at++) {
    layer *l = &net->layers.items[at];
    TRY(layer_blame(l, refresh_layer(net, l, marks)));
    add_facts(p, l, &p->facts[net->index]);
  }
  for (size_t i = 0; i < net->outputs.count; i++)
    TRY(require_made(net, net->outputs.items[i], marks));
  return NULL;
}

static ulna_status prune_network(pruner *p, network *net, int depth) {
  network_facts *facts = &p->facts[net->index];
  REQUIRE(!facts->visiting, "graph %d is a body within itself", (int)net->index);
  if (depth + facts->depth > MAX_NESTING)
    return over_limit("bodies are nested more than %d deep", MAX_NESTING);
  if (facts->reached) return NULL;
  facts->visiting = true;
  TRY(prune_bodies(p, net, depth));
  facts->visiting = false;
  facts->reached = true;
  return prune_layers(p, net);
}

ulna_status module_prune(module *m, region *scratch, network_facts **facts) {
  pruner p = {m, scratch, REGION_NEW(scratch, network_facts, m->networks.count)};
  if (!(*facts = p.facts)) return out_of_memory();
  for (size_t i = 0; i < m->signatures.count; i++)
    TRY(prune_network(&p, m->networks.items[m->signatures.items[i].network], 0));
  for (size_t i = 0; i < m->networks.count; i++)
    if (!p.facts[i].reached) *m->networks.items[i] = (network){.module = m, .index = (int32_t)i};
  return NULL;
}
