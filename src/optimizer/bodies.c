/* Constants that reach a body: a condition that picks it, and weights that it is passed. */
#include "layers/control.h"
#include "optimizer/passes.h"

void count_calls(module_state *shared, const layer *l) {
  int32_t bodies[MAX_BODIES];
  for (int i = layer_bodies(l, bodies); i-- > 0;) shared->callers[bodies[i]]++;
}

/* ---- An If with a constant condition becomes the body that it takes ---- */

/* Turns a body's ids into the network's, adding each tensor when it is first met. */
static void import_tensors(rewriter *r, const network *body, ulna_id *imported, const ulna_id *ids,
                           int count, ulna_id *results) {
  for (int i = 0; i < count; i++) {
    ulna_id id = ids[i];
    if (id != ULNA_NONE && imported[id] == ULNA_NONE && !r->e.status)
      r->e.status = network_add_tensor(r->net, tensor_at(body, id), &imported[id]);
    results[i] = id == ULNA_NONE ? ULNA_NONE : imported[id];
  }
}

static void import_layers(rewriter *r, const network *body, ulna_id *imported) {
  for (size_t i = 0; !r->e.status && i < body->layers.count; i++) {
    const layer *l = &body->layers.items[i];
    layer *d = draft(r, l);
    if (!d) return;
    d->input_count = l->input_count;
    import_tensors(r, body, imported, l->inputs, l->input_count, d->inputs);
    import_tensors(r, body, imported, l->outputs, l->output_count, d->outputs);
    if (!r->e.status) r->e.status = network_add_layer(r->net, d);
    if (r->shared->callers[body->index] > 1) count_calls(r->shared, l);
  }
}

bool inline_branch(rewriter *r, const layer *l) {
  double condition = l->kind == LAYER_IF ? scalar_value(r, l->inputs[0]) : NAN;
  if (isnan(condition)) return false;
  const branch_params *p = &l->params.branch;
  const network *body = network_body(r->net, condition != 0 ? p->then_body : p->else_body);
  if (body == r->net || !spend(&r->shared->layers, body->layers.count + body->tensors.count / 8))
    return false;
  ulna_id *imported = rewriter_array(r, body->tensors.count, sizeof *imported);
  ulna_id *results = rewriter_array(r, (size_t)l->output_count, sizeof *results);
  if (!imported || !results) return false;
  for (size_t i = 0; i < body->tensors.count; i++) imported[i] = ULNA_NONE;
  for (size_t i = 0; i < body->inputs.count; i++) {
    ulna_id input = body->inputs.items[i];
    if (!same_encoding(tensor_at(body, input), tensor_of(r, l->inputs[i + 1]))) return false;
    imported[input] = l->inputs[i + 1];
  }
  import_layers(r, body, imported);
  import_tensors(r, body, imported, body->outputs.items, l->output_count, results);

  if (!replace_all(r, l, results)) return false;
  r->repeat = true;
  return true;
}

/* ---- Weights that are passed to a body become its own, so that they can be packed ---- */

/* An If or While that alone calls its bodies, which may therefore be edited. */
typedef struct caller {
  const layer *layer;
  network *bodies[MAX_BODIES]; /* a While's second gives its outputs */
  int first;                   /* the layer's input that is the bodies' first */
  int changing;                /* how many of those a While feeds back */
} caller;

static bool can_bind(const rewriter *r, const caller *c, int index) {
  const tensor *constant = tensor_of(r, c->layer->inputs[c->first + index]);
  if (!constant->data || !holds_reals(constant)) return false;
  for (int i = 0; i < MAX_BODIES; i++) {
    const tensor *input = tensor_at(c->bodies[i], c->bodies[i]->inputs.items[index]);
    if (!same_encoding(input, constant) || !shape_fits(&constant->shape, &input->shape))
      return false;
  }
  /* A While keeps at least its first value. */
  if (c->layer->kind == LAYER_WHILE && index == 0) return false;
  return index >= c->changing ||
         (c->bodies[1]->outputs.items[index] == c->bodies[1]->inputs.items[index] &&
          same_encoding(constant, tensor_of(r, c->layer->outputs[index])));
}

/* Removes the ids whose index is marked, among the first `marks`, and gives how many are left. */
static size_t remove_marked(ulna_id *ids, size_t count, const bool *marked, int marks) {
  size_t kept = 0;
  for (size_t i = 0; i < count; i++)
    if (i >= (size_t)marks || !marked[i]) ids[kept++] = ids[i];
  return kept;
}

static void bind_in_body(const rewriter *r, const caller *c, network *body, const bool *bound) {
  int count = (int)body->inputs.count;
  for (int i = 0; i < count; i++)
    if (bound[i])
      *tensor_at(body, body->inputs.items[i]) = *tensor_of(r, c->layer->inputs[c->first + i]);
  body->inputs.count = remove_marked(body->inputs.items, body->inputs.count, bound, count);
}

static bool replace_bound(rewriter *r, const caller *c, const bool *bound) {
  const layer *l = c->layer;
  layer *d = draft(r, l);
  ulna_id *results = rewriter_array(r, (size_t)l->output_count, sizeof *results);
  if (!d || !results) return false;
  for (int i = 0; i < l->output_count; i++)
    d->outputs[i] = results[i] =
        i < c->changing && bound[i] ? l->inputs[i] : emit_like(&r->e, l->outputs[i]);
  int count = l->input_count - c->first;
  d->input_count = c->first + (int)remove_marked(d->inputs + c->first, (size_t)count, bound, count);
  d->output_count = (int)remove_marked(d->outputs, (size_t)l->output_count, bound, c->changing);
  for (int i = 0; i < MAX_BODIES; i++) bind_in_body(r, c, c->bodies[i], bound);
  id_list *outputs = &c->bodies[1]->outputs;
  outputs->count = remove_marked(outputs->items, outputs->count, bound, c->changing);
  emit_draft(r, d, ULNA_NONE);
  return replace_all(r, l, results);
}

bool bind_constants(rewriter *r, const layer *l) {
  int32_t indices[MAX_BODIES];
  if (layer_bodies(l, indices) != MAX_BODIES) return false;
  bool loops = l->kind == LAYER_WHILE, any = false;
  caller c = {l, .first = !loops, .changing = loops ? (int)unstacked_outputs(l) : 0};
  for (int i = 0; i < MAX_BODIES; i++) {
    if (r->shared->callers[indices[i]] != 1) return false;
    c.bodies[i] = network_body(r->net, indices[i]);
  }
  bool *bound = rewriter_array(r, (size_t)l->input_count, sizeof *bound);
  for (int i = 0; bound && i < l->input_count - c.first; i++) any |= bound[i] = can_bind(r, &c, i);
  return any && replace_bound(r, &c, bound);
}
