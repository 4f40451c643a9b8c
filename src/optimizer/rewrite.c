/* Running a pass over a network. */
#include "optimizer/rewrite.h"

#include "graph/prune.h"

void *rewriter_array(rewriter *r, size_t count, size_t size) {
  void *memory = region_array(&r->scratch, count, size);
  if (!memory) emit_fail(&r->e, out_of_memory());
  return memory;
}

static ulna_status cover_tensors(rewriter *r) {
  for (size_t id = r->facts.count; id < r->net->tensors.count; id++)
    TRY(LIST_APPEND(&r->scratch, &r->facts, (tensor_facts){.replacement = (ulna_id)id}));
  return NULL;
}

static void count_reads(rewriter *r, const ulna_id *ids, size_t count, size_t first_counted) {
  for (size_t i = 0; i < count; i++)
    if (ids[i] != ULNA_NONE && (size_t)ids[i] >= first_counted) r->facts.items[ids[i]].readers++;
}

/* Records the layers from `first` on. Only new tensors gain readers: a read of an older one stands
 * in for a read by the layers that were replaced. */
static ulna_status record_layers(rewriter *r, size_t first, size_t first_new_tensor) {
  TRY(cover_tensors(r));
  for (size_t i = first; i < r->net->layers.count; i++) {
    const layer *l = &r->net->layers.items[i];
    count_reads(r, l->inputs, (size_t)l->input_count, first_new_tensor);
    for (int k = 0; k < l->output_count; k++)
      if (l->outputs[k] != ULNA_NONE) r->facts.items[l->outputs[k]].maker = (int32_t)i + 1;
  }
  return NULL;
}

bool replace_all(rewriter *r, const layer *l, const ulna_id *replacements) {
  if (!r->e.status) r->e.status = cover_tensors(r);
  if (r->e.status) return false;
  for (int i = 0; i < l->output_count; i++)
    if (!same_encoding(tensor_of(r, l->outputs[i]), tensor_of(r, replacements[i]))) return false;
  for (int i = 0; i < l->output_count; i++) {
    if (l->outputs[i] == ULNA_NONE) continue;
    tensor_facts *old = &r->facts.items[l->outputs[i]];
    old->replacement = replacements[i];
    r->facts.items[replacements[i]].readers += old->readers;
  }
  return true;
}

bool replace(rewriter *r, const layer *l, ulna_id replacement) {
  return replacement != ULNA_NONE && l->output_count == 1 && replace_all(r, l, &replacement);
}

void replace_earlier(rewriter *r, ulna_id id, ulna_id replacement, ulna_id spare) {
  tensor_facts *old = &r->facts.items[id];
  r->net->layers.items[old->maker - 1].outputs[0] = spare;
  old->replacement = replacement;
  r->facts.items[replacement].readers += old->readers;
}

static void follow_replacements(const rewriter *r, ulna_id *ids, int count) {
  for (int i = 0; i < count; i++)
    if (ids[i] != ULNA_NONE) ids[i] = r->facts.items[ids[i]].replacement;
}

static ulna_status visit(rewriter *r, const pass *p, layer *l, bool *changed) {
  network *net = r->net;
  size_t first = net->layers.count, first_new_tensor = net->tensors.count;
  follow_replacements(r, l->inputs, l->input_count);
  for (rule *const *each = p->rules; *each; each++) {
    r->e.name = l->name;
    if ((*each)(r, l)) {
      *changed = true;
      return record_layers(r, first, first_new_tensor);
    }
    net->layers.count = first;
    if (r->e.status) TRY(only_memory_errors(emit_finish(&r->e)));
  }
  TRY(LIST_APPEND(&net->module->region, &net->layers, *l));
  return record_layers(r, first, first_new_tensor);
}

/* The network's outputs keep their ids and names. A layer that makes a replacement for one writes
 * the output instead; any other replacement is copied to it. */
static ulna_status restore_outputs(rewriter *r) {
  network *net = r->net;
  tensor_facts *facts = r->facts.items;
  for (size_t i = 0; i < r->facts.count; i++) facts[i].note = 0;
  for (size_t i = 0; i < net->outputs.count; i++) facts[net->outputs.items[i]].note = 1;
  for (size_t i = 0; i < net->outputs.count; i++) {
    ulna_id output = net->outputs.items[i], source = facts[output].replacement;
    facts[output].replacement = output;
    if (source == output) continue;
    r->e.name = tensor_at(net, output)->name;
    if (facts[source].note || !facts[source].maker) {
      emit(&r->e, LAYER_IDENTITY, NULL, IDS(source), output);
    } else {
      facts[source].note = 1;
      facts[source].replacement = output;
    }
  }
  for (layer *l = net->layers.items; l < LIST_END(&net->layers); l++) {
    follow_replacements(r, l->inputs, l->input_count);
    follow_replacements(r, l->outputs, l->output_count);
  }
  return emit_finish(&r->e);
}

static ulna_status run_pass(rewriter *r, const pass *p) {
  network *net = r->net;
  r->facts.capacity = net->tensors.count;
  r->facts.items = REGION_NEW(&r->scratch, tensor_facts, r->facts.capacity);
  if (!r->facts.items) return out_of_memory();
  TRY(record_layers(r, 0, 0));
  count_reads(r, net->outputs.items, net->outputs.count, 0);
  if (p->study) p->study(r);
  TRY(emit_finish(&r->e));
  size_t count = net->layers.count;
  layer *old = region_copy(&r->scratch, net->layers.items, count * sizeof *old);
  if (!old) return out_of_memory();
  net->layers.count = 0;
  for (size_t i = 0; i < r->facts.count; i++) r->facts.items[i].maker = 0;
  bool changed = false;
  for (size_t i = 0; i < count; i++) TRY(visit(r, p, &old[i], &changed));
  if (!changed) return NULL;
  TRY(restore_outputs(r));
  return network_sweep(net);
}

ulna_status rewrite_network(network *net, const pass *p, module_state *shared) {
  for (int round = 0; round <= MAX_NESTING; round++) {
    rewriter r = {.e = {net},
                  .net = net,
                  .shared = shared,
                  .scratch = {.allocator = net->module->region.allocator}};
    ulna_status status = run_pass(&r, p);
    region_clear(&r.scratch);
    if (status || !r.repeat) return status;
  }
  return NULL;
}

layer *draft(rewriter *r, const layer *l) {
  int inputs = MAX(l->input_count, (int)layer_def_of(l->kind)->type.input_count);
  size_t ids = (size_t)inputs + (size_t)l->output_count;
  layer *d = rewriter_array(r, 1, sizeof *d + ids * sizeof(ulna_id));
  if (!d) return NULL;
  *d = *l;
  d->inputs = (ulna_id *)(d + 1);
  d->outputs = d->inputs + inputs;
  d->input_count = inputs;
  for (size_t i = 0; i < ids; i++) d->inputs[i] = operand(l, (int)i);
  return d;
}

ulna_id emit_draft(rewriter *r, layer *d, ulna_id like) {
  if (!d) return ULNA_NONE;
  for (int i = 0; like != ULNA_NONE && i < d->output_count; i++)
    d->outputs[i] = emit_like(&r->e, like);
  while (d->input_count && d->inputs[d->input_count - 1] == ULNA_NONE) d->input_count--;
  r->e.name = d->name;
  emit_many(&r->e, d->kind, &d->params, d->inputs, d->input_count, d->outputs, d->output_count);
  return result(d);
}

ulna_id emit_on(rewriter *r, const layer *l, ulna_id input, ulna_id like) {
  layer *d = draft(r, l);
  if (d) d->inputs[0] = input;
  return emit_draft(r, d, like);
}

bool replace_with_fused(rewriter *r, const layer *l, fusion_target target, layer *d) {
  ulna_id fused = emit_draft(r, d, result(l));
  return replace(r, l, target.reshape ? emit_on(r, target.reshape, fused, ULNA_NONE) : fused);
}

bool shape_is_expressible(const ulna_shape *shape) {
  int open = 0, empty = 0;
  for (int i = 0; i < shape->rank; i++) {
    open += shape->dims[i] == ULNA_OPEN;
    empty += shape->dims[i] == 0;
  }
  return shape->rank != ULNA_OPEN && (open == 0 || (open == 1 && !empty));
}

ulna_id emit_shaped(rewriter *r, ulna_id x, const ulna_shape *shape) {
  if (!shape_is_expressible(shape)) return ULNA_NONE;
  if (shape_equal(shape_of(r, x), shape)) return x;
  return emit_reshape(&r->e, x, shape->dims, shape->rank, NEW);
}
