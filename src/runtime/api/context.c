/* A context's life, and the shapes and buffers that its caller gives it. */
#include "runtime/execute/context.h"

/* NULL on failure. */
static port_state *new_ports(region *r, const ulna_port *ports, size_t count) {
  port_state *states = REGION_NEW(r, port_state, count);
  for (size_t i = 0; states && i < count; i++) states[i].tensor = ports[i].tensor;
  return states;
}

static ulna_status fill(ulna_context *c) {
  const module *m = c->model->module;
  region *r = &c->region;
  c->activations = REGION_NEW(r, activation *, m->networks.count);
  c->variables = REGION_NEW(r, value, m->variables.count);
  c->selected = c->signatures = REGION_NEW(r, signature_state, m->signatures.count);
  if (!c->activations || !c->variables || !c->signatures) return out_of_memory();
  for (size_t i = 0; i < m->signatures.count; i++) {
    const ulna_signature *declared = &c->model->signatures[i];
    signature_state *s = &c->signatures[i];
    *s = (signature_state){.activation = NULL,
                           .inputs = new_ports(r, declared->inputs, declared->input_count),
                           .outputs = new_ports(r, declared->outputs, declared->output_count),
                           .input_count = declared->input_count,
                           .output_count = declared->output_count};
    if (!s->inputs || !s->outputs) return out_of_memory();
    TRY(activation_get(c, m->signatures.items[i].network, &s->activation));
  }
  return NULL;
}

ulna_status ulna_context_create(const ulna_model *model, ulna_context **context) {
  *context = NULL;
  region r = {.allocator = model->allocator};
  ulna_context *c = REGION_NEW(&r, ulna_context, 1);
  if (!c) return budget_explain(&model->budget, out_of_memory());
  c->model = model;
  c->needs_reset = true;
  c->profile.region.allocator = model->allocator;
  c->kept.pages.allocator = model->allocator;
  c->blocks.allocator = &model->allocator;
  c->blocks.remote = model->remote;
  c->region = r;
  ulna_status status = fill(c);
  if (status) region_clear(&c->region);
  else *context = c;
  return budget_explain(&model->budget, status);
}

void ulna_context_destroy(ulna_context *c) {
  if (!c || c->is_busy) return; /* a fork caught it halfway, and it cannot be taken apart */
  const module *m = c->model->module;
  for (signature_state *s = c->signatures; s < c->signatures + m->signatures.count; s++) {
    for (size_t i = 0; i < s->input_count; i++) block_release(&c->blocks, s->inputs[i].borrowed);
    for (size_t i = 0; i < s->output_count; i++) value_release(&c->blocks, &s->outputs[i].value);
  }
  for (size_t i = 0; i < m->variables.count; i++) value_release(&c->blocks, &c->variables[i]);
  kept_clear(c);
  ulna_context_trim(c);
  ulna_status_free(c->job.status);
  region_clear(&c->profile.region);
  region_clear(&c->region);
}

static ulna_status check_index(const char *role, size_t index, size_t count) {
  return index < count ? NULL
                       : bad_argument("there is no %s %zu; the model has %zu", role, index, count);
}

ulna_status ulna_context_select(ulna_context *c, size_t index) {
  TRY(check_index("signature", index, c->model->module->signatures.count));
  c->selected = &c->signatures[index];
  return NULL;
}

/* ---- Shapes ---- */

static ulna_status check_input_shape(const tensor *declared, const ulna_shape *shape) {
  bool valid = shape->rank >= 0 && shape->rank <= ULNA_MAX_RANK && shape_is_known(shape);
  if (!valid || !shape_fits(shape, &declared->shape))
    return bad_argument("it takes shape %s, not %s", shape_text(&declared->shape).text,
                        shape_text(shape).text);
  tensor resized = *declared;
  resized.shape = *shape;
  return has_many_scales(&resized) ? tensor_check(&resized) : shape_check(shape);
}

ulna_status ulna_context_resize_input(ulna_context *c, size_t index, const ulna_shape *shape) {
  signature_state *s = c->selected;
  TRY(check_index("input", index, s->input_count));
  tensor *t = &s->inputs[index].tensor;
  if (shape_equal(&t->shape, shape) && shape_is_known(shape)) return NULL;
  const network *net = s->activation->routine->net;
  TRY(status_prefix(check_input_shape(tensor_at(net, net->inputs.items[index]), shape),
                    "input %zu ('%s')", index, t->name));
  t->shape = *shape;
  s->checked = s->prepared = false;
  return NULL;
}

const ulna_tensor *ulna_context_input(const ulna_context *c, size_t index) {
  return index < c->selected->input_count ? &c->selected->inputs[index].tensor : NULL;
}

const ulna_tensor *ulna_context_output(const ulna_context *c, size_t index) {
  return index < c->selected->output_count ? &c->selected->outputs[index].tensor : NULL;
}

/* ---- Buffers ---- */

static ulna_status bind_port(signature_state *s, const char *role, size_t index, port_state *port,
                             span memory) {
  if (memory.data == port->bound.data && memory.size == port->bound.size) return NULL;
  if (port->kept)
    return bad_argument("%s %zu ('%s') is kept by the context, and takes no buffer", role, index,
                        port->tensor.name);
  ulna_type type = port->tensor.type;
  size_t alignment = type == ULNA_COMPLEX64 ? sizeof(float) : MAX(type_size(type), 1);
  if (memory.size && ((uintptr_t)memory.data & (alignment - 1)))
    return bad_argument("the buffer of %s %zu ('%s') is not aligned to its type, %s", role, index,
                        port->tensor.name, ulna_type_name(type));
  port->bound = memory;
  port->is_imported = false;
  port->tensor.data = memory.data;
  s->checked = false;
  return NULL;
}

/* The block of the unbound output that this address lies in, or NULL. */
static block *output_block_at(const ulna_context *c, const void *address) {
  const signature_state *end = c->signatures + c->model->module->signatures.count;
  for (const signature_state *s = c->signatures; s < end; s++) {
    for (size_t i = 0; i < s->output_count; i++) {
      const value *v = &s->outputs[i].value;
      if (v->block && (uintptr_t)address - (uintptr_t)v->data < v->size) return v->block;
    }
  }
  return NULL;
}

ulna_status ulna_context_bind_input(ulna_context *c, size_t index, const void *data, size_t size) {
  TRY(check_index("input", index, c->selected->input_count));
  port_state *port = &c->selected->inputs[index];
  bool moves = data != port->bound.data;
  TRY(bind_port(c->selected, "input", index, port, (span){(void *)data, size}));
  if (!moves) return NULL;
  /* Holding an earlier output makes the next run write that output elsewhere. */
  block *borrowed = output_block_at(c, data);
  if (borrowed) borrowed->holders++;
  block_release(&c->blocks, port->borrowed);
  port->borrowed = borrowed;
  return NULL;
}

ulna_status ulna_context_bind_output(ulna_context *c, size_t index, void *data, size_t size) {
  TRY(check_index("output", index, c->selected->output_count));
  return bind_port(c->selected, "output", index, &c->selected->outputs[index],
                   (span){data, data ? size : 0});
}

ulna_status ulna_context_skip_output(ulna_context *c, size_t index, bool skip) {
  TRY(check_index("output", index, c->selected->output_count));
  port_state *port = &c->selected->outputs[index];
  if (skip && port->kept)
    return bad_argument("output %zu ('%s') is kept by the context, and cannot be skipped", index,
                        port->tensor.name);
  port->is_skipped = skip;
  return NULL;
}

void ulna_context_reset(ulna_context *c) {
  c->needs_reset = true;
  kept_clear(c);
}

void ulna_context_cancel(ulna_context *c) {
  atomic_store_explicit(&c->cancelled, true, memory_order_relaxed);
}

void ulna_context_set_poll(ulna_context *c, ulna_status (*poll)(void *user), void *user) {
  c->poll = poll;
  c->poll_user = user;
}
