/* Cutting an ordered network into phases. */
#include "runtime/compile/routine.h"

#include "graph/prune.h"
#include "layers/control.h"

typedef struct tensor_use {
  size_t read_until; /* one past the last layer that reads it */
  bool is_output, captured;
  int32_t readers; /* as in a routine */
  ulna_id slot;
  size_t last_phase;    /* to use the slot */
  const segment *owner; /* the segment that `local` is an id in */
  ulna_id local;
} tensor_use;

typedef struct cutter {
  network *net;
  const layer_place *places;
  bool apart;
  region *region; /* the module's */
  routine *routine;
  tensor_use *uses;
} cutter;

/* Appends a tensor's slot to a list, and keeps the slot alive until the newest phase. */
static ulna_status push_slot(cutter *c, id_list *list, ulna_id id) {
  tensor_use *use = &c->uses[id];
  if (use->slot == ULNA_NONE) {
    use->slot = (ulna_id)c->routine->slots.count;
    TRY(network_push_id(c->net, &c->routine->slots, id));
  }
  use->last_phase = c->routine->phases.count - 1;
  return network_push_id(c->net, list, use->slot);
}

static ulna_status fill_control(cutter *c, phase *ph) {
  const layer *l = ph->layer;
  for (int i = 0; i < l->input_count; i++) TRY(push_slot(c, &ph->inputs, l->inputs[i]));
  for (int i = 0; i < l->output_count; i++) TRY(push_slot(c, &ph->outputs, l->outputs[i]));
  return NULL;
}

/* Turns an id of the whole network into the segment's. Returns whether the tensor is new there. */
static bool localize(cutter *c, segment *seg, ulna_id *id) {
  if (*id == ULNA_NONE) return false;
  tensor_use *use = &c->uses[*id];
  bool is_new = use->owner != seg;
  if (is_new) {
    use->owner = seg;
    use->local = (ulna_id)seg->net.tensors.count++;
    use->captured = false;
    seg->origins[use->local] = *id;
  }
  *id = use->local;
  return is_new;
}

static ulna_status copy_into_segment(cutter *c, phase *ph, size_t at, size_t end, layer *copy) {
  const layer *l = &c->net->layers.items[at];
  segment *seg = ph->segment;
  *copy = *l;
  copy->inputs = region_copy(c->region, l->inputs, (size_t)l->input_count * sizeof(ulna_id));
  copy->outputs = region_copy(c->region, l->outputs, (size_t)l->output_count * sizeof(ulna_id));
  if (!copy->inputs || !copy->outputs) return out_of_memory();
  bool computes = c->places[at].role == ROLE_PLANNED && !layer_has(l, READS_SHAPE_ONLY);
  for (int i = 0; i < l->input_count; i++) {
    ulna_id id = l->inputs[i];
    if (localize(c, seg, &copy->inputs[i]) && !tensor_at(c->net, id)->data) {
      TRY(network_push_id(c->net, &seg->net.inputs, copy->inputs[i]));
      TRY(push_slot(c, &ph->inputs, id));
    }
    if (id != ULNA_NONE && (computes || (layer_input_flags(l, i) & ULNA_OPERAND_SIZING)))
      c->uses[id].captured = true;
  }
  for (int i = 0; i < l->output_count; i++) {
    ulna_id id = l->outputs[i];
    if (!localize(c, seg, &copy->outputs[i])) continue;
    bool leaves = c->uses[id].is_output || c->uses[id].read_until > end;
    if (!leaves && !c->apart && ph->role != ROLE_DIRECT) continue;
    TRY(network_push_id(c->net, &seg->net.outputs, copy->outputs[i]));
    TRY(push_slot(c, &ph->outputs, id));
  }
  return NULL;
}

static ulna_status describe_tensors(cutter *c, segment *seg) {
  network *net = &seg->net;
  net->tensors.items = region_data(c->region, net->tensors.count * sizeof(tensor));
  seg->captures = REGION_NEW(c->region, bool, net->inputs.count);
  seg->exposes = REGION_NEW(c->region, bool, net->outputs.count);
  if (!net->tensors.items || !seg->captures || !seg->exposes) return out_of_memory();
  for (size_t i = 0; i < net->tensors.count; i++)
    net->tensors.items[i] = *tensor_at(c->net, seg->origins[i]);
  for (size_t i = 0; i < net->inputs.count; i++)
    seg->captures[i] = c->uses[seg->origins[net->inputs.items[i]]].captured;
  for (size_t i = 0; i < net->outputs.count; i++)
    seg->exposes[i] = c->uses[seg->origins[net->outputs.items[i]]].is_output;
  return NULL;
}

static ulna_status fill_segment(cutter *c, phase *ph, size_t first, size_t end) {
  segment *seg = ph->segment = REGION_NEW(c->region, segment, 1);
  if (!seg) return out_of_memory();
  size_t count = end - first, operands = 0;
  for (size_t at = first; at < end; at++) {
    const layer *l = &c->net->layers.items[at];
    operands += (size_t)l->input_count + (size_t)l->output_count;
    seg->backend_count += c->places[at].role == ROLE_BACKEND;
  }
  seg->net = (network){.module = c->net->module,
                       .index = c->net->index,
                       .layers = {region_data(c->region, count * sizeof(layer)), count, count}};
  seg->order = REGION_NEW(c->region, int32_t, count);
  seg->origins = REGION_NEW(c->region, ulna_id, operands);
  if (!seg->net.layers.items || !seg->order || !seg->origins) return out_of_memory();
  size_t next_backend = 0, next_other = seg->backend_count;
  for (size_t at = first; at < end; at++) {
    size_t position = c->places[at].role == ROLE_BACKEND ? next_backend++ : next_other++;
    seg->order[at - first] = (int32_t)position;
    TRY(copy_into_segment(c, ph, at, end, &seg->net.layers.items[position]));
  }
  return describe_tensors(c, seg);
}

static ulna_status add_phases(cutter *c) {
  const network *net = c->net;
  for (size_t first = 0, end = 1; first < net->layers.count; first = end++) {
    layer_place place = c->places[first];
    bool is_segment = place.level & 1;
    while (is_segment && !c->apart && end < net->layers.count &&
           c->places[end].level == place.level)
      end++;
    phase *ph = LIST_PUSH(c->region, &c->routine->phases);
    if (!ph) return out_of_memory();
    *ph =
        (phase){.role = is_segment ? ROLE_BACKEND : place.role, .layer = &net->layers.items[first]};
    layer_call call = network_call(net, ph->layer);
    if (ph->layer->kind == LAYER_CUSTOM) ph->custom = custom_operator(&call);
    TRY(ph->role == ROLE_CONTROL ? fill_control(c, ph) : fill_segment(c, ph, first, end));
  }
  return NULL;
}

static ulna_status connect_ends(cutter *c) {
  network *net = c->net;
  routine *p = c->routine;
  for (size_t i = 0; i < net->outputs.count; i++)
    TRY(push_slot(c, &p->outputs, net->outputs.items[i]));
  for (size_t i = 0; i < net->inputs.count; i++)
    TRY(network_push_id(net, &p->inputs, c->uses[net->inputs.items[i]].slot));
  if (!(p->readers = REGION_NEW(c->region, int32_t, p->slots.count))) return out_of_memory();
  for (size_t slot = 0; slot < p->slots.count; slot++) {
    const tensor_use *use = &c->uses[p->slots.items[slot]];
    p->readers[slot] = use->readers;
    if (!use->is_output)
      TRY(network_push_id(net, &p->phases.items[use->last_phase].dying, (ulna_id)slot));
  }
  return NULL;
}

/* A phase that runs at all needs every input, if only for its shape. */
static ulna_status trace_outputs(cutter *c, region *scratch) {
  routine *p = c->routine;
  output_set *feeds = REGION_NEW(scratch, output_set, p->slots.count);
  if (!feeds) return out_of_memory();
  for (size_t i = 0; i < p->outputs.count; i++) feeds[p->outputs.items[i]] |= output_bit(i);
  for (size_t at = p->phases.count; at-- > 0;) {
    phase *ph = &p->phases.items[at];
    segment *seg = ph->segment;
    if (seg && !(seg->feeds = REGION_NEW(c->region, output_set, ph->outputs.count)))
      return out_of_memory();
    if (layer_facts(c->net, ph->layer).writes) ph->feeds = EFFECTS;
    for (size_t i = 0; i < ph->outputs.count; i++) {
      ph->feeds |= feeds[ph->outputs.items[i]];
      if (seg) seg->feeds[i] = feeds[ph->outputs.items[i]];
    }
    for (size_t i = 0; i < ph->inputs.count; i++) feeds[ph->inputs.items[i]] |= ph->feeds;
  }
  return NULL;
}

ulna_status routine_build(network *net, const layer_place *places, bool apart, region *scratch,
                          routine *p) {
  *p = (routine){.net = net};
  cutter c = {.net = net,
              .places = places,
              .apart = apart,
              .region = &net->module->region,
              .routine = p,
              .uses = REGION_NEW(scratch, tensor_use, net->tensors.count)};
  if (!c.uses) return out_of_memory();
  for (size_t i = 0; i < net->tensors.count; i++) c.uses[i].slot = ULNA_NONE;
  for (size_t i = 0; i < net->outputs.count; i++) {
    c.uses[net->outputs.items[i]].is_output = true;
    c.uses[net->outputs.items[i]].readers++;
  }
  for (size_t at = 0; at < net->layers.count; at++) {
    const layer *l = &net->layers.items[at];
    for (int i = 0; i < l->input_count; i++) {
      if (l->inputs[i] == ULNA_NONE) continue;
      c.uses[l->inputs[i]].read_until = at + 1;
      c.uses[l->inputs[i]].readers += !layer_has(l, READS_SHAPE_ONLY);
    }
  }
  TRY(add_phases(&c));
  TRY(connect_ends(&c));
  return trace_outputs(&c, scratch);
}
