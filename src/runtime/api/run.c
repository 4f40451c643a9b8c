/* Preparing and running a signature: from the caller's buffers to a routine's slots, and back. */
#include <string.h>

#include "runtime/compile/infer.h"
#include "runtime/execute/context.h"

/* ---- Checking what the caller gave ---- */

static ulna_status describe_input(size_t index, port_state *port) {
  static const _Alignas(CACHE_LINE) char nothing[1];
  const tensor *t = &port->tensor;
  if (port->kept) return NULL;
  if (!shape_is_known(&t->shape))
    return bad_argument("input %zu ('%s') has the open shape %s; resize it first", index, t->name,
                        shape_text(&t->shape).text);
  port->value = value_of(t);
  port->value.data = port->value.size ? port->bound.data : (void *)nothing;
  return NULL;
}

static ulna_status wrong_size(const char *role, size_t index, const port_state *port) {
  const tensor *t = &port->tensor;
  return bad_argument("%s %zu ('%s') is %s %s, which takes %zu bytes, but its buffer has %zu", role,
                      index, t->name, ulna_type_name(t->type), shape_text(&t->shape).text,
                      ulna_tensor_size(t), port->bound.size);
}

/* Steps may write to an output that overlaps no input, or that is the memory of just one. */
static destination destination_of(signature_state *s, span output) {
  destination d = {output};
  uintptr_t start = (uintptr_t)output.data;
  for (size_t i = 0; output.data && i < s->input_count; i++) {
    span input = s->inputs[i].bound;
    if (start >= (uintptr_t)input.data + input.size || (uintptr_t)input.data >= start + output.size)
      continue;
    if (d.is_input || input.data != output.data) d.memory = (span){0};
    s->overlaps = d.is_input = true;
  }
  return d;
}

static ulna_status check_bindings(signature_state *s) {
  for (size_t i = 0; i < s->input_count; i++) {
    port_state *port = &s->inputs[i];
    TRY(describe_input(i, port));
    if (port->kept) continue;
    if (!port->value.data)
      return bad_argument("input %zu ('%s') is not bound", i, port->tensor.name);
    if (port->bound.size != port->value.size) return wrong_size("input", i, port);
  }
  const network *net = s->activation->routine->net;
  s->overlaps = false;
  for (size_t i = 0; i < s->output_count; i++) {
    port_state *port = &s->outputs[i];
    /* A size that is sure is checked before the run can change any state. */
    if (port->bound.data &&
        port->bound.size < ulna_tensor_size(tensor_at(net, net->outputs.items[i])))
      return wrong_size("output", i, port);
    port->destination = destination_of(s, port->bound);
    if (port->is_imported && port->destination.is_input)
      return bad_argument("output %zu ('%s') is bound to the same imported buffer as an input", i,
                          port->tensor.name);
  }
  s->checked = true;
  return NULL;
}

/* ---- Running ---- */

static ulna_status claim(ulna_context *c) {
  if (c->is_busy)
    return bad_argument("another thread is using the context, or was when the process forked; "
                        "create another context");
  c->is_busy = true;
  return NULL;
}

static ulna_status enter(ulna_context *c, signature_state *s) {
  activation *a = s->activation;
  const routine *p = a->routine;
  if (c->needs_reset) TRY(reset_variables(c));
  if (c->kept.states.count) TRY(kept_feed(c, s));
  for (size_t i = 0; i < s->input_count; i++)
    if (p->inputs.items[i] != ULNA_NONE) a->slots[p->inputs.items[i]] = s->inputs[i].value;
  /* Backwards, so that the outputs get the same blocks again. */
  output_set wanted = EFFECTS;
  bool skips = false;
  for (size_t i = s->output_count; i-- > 0;) {
    port_state *port = &s->outputs[i];
    value_release(&c->blocks, &port->value);
    port->tensor.data = port->is_imported ? NULL : port->bound.data;
    skips |= port->is_skipped;
    if (port->is_skipped) continue;
    wanted |= output_bit(i);
    a->destinations[p->outputs.items[i]] = port->destination;
  }
  a->wanted = skips ? wanted : 0;
  return NULL;
}

/* Does all that can fail for an output. An unbound one gets a block that nothing else holds, so
 * that the caller may write to it. */
static ulna_status secure_output(ulna_context *c, const signature_state *s, size_t index) {
  port_state *port = &s->outputs[index];
  value *v = &port->value;
  if (port->is_skipped) return NULL;
  if (port->kept) return kept_secure(c, port);
  if (!port->bound.data) {
    if (!v->block || v->block->holders > 1) TRY(value_copy(&c->blocks, v));
    port->tensor.data = v->data;
    return NULL;
  }
  if (v->size > port->bound.size) return wrong_size("output", index, port);
  /* It may be an input that another output is about to overwrite. */
  bool at_risk = s->overlaps && !v->block && v->data != port->bound.data;
  return at_risk ? value_copy(&c->blocks, v) : NULL;
}

static ulna_status deliver(ulna_context *c, const signature_state *s) {
  activation *a = s->activation;
  for (size_t i = 0; i < s->output_count; i++) {
    if (s->outputs[i].is_skipped) continue;
    const value *result = &a->slots[a->routine->outputs.items[i]];
    value_share(&c->blocks, &s->outputs[i].value, result);
    s->outputs[i].tensor.shape = result->shape;
  }
  activation_finish(c, a);
  for (size_t i = 0; i < s->output_count; i++) TRY(secure_output(c, s, i));
  for (size_t i = 0; i < s->output_count; i++) {
    port_state *port = &s->outputs[i];
    if (port->is_skipped || !port->bound.data || port->value.data == port->bound.data) continue;
    memmove(port->bound.data, port->value.data, port->value.size);
    value_release(&c->blocks, &port->value);
  }
  if (c->kept.states.count) kept_commit(c, s);
  return NULL;
}

static ulna_status run(ulna_context *c, signature_state *s) {
  if (!s->checked) TRY(check_bindings(s));
  activation *a = s->activation;
  TRY(enter(c, s));
  TRY(activation_run(c, a));
  return deliver(c, s);
}

ulna_status context_run(ulna_context *c) {
  TRY(claim(c));
  c->profile.run++;
  if (c->profile.enabled) c->profile.listed.count = 0;
  uint64_t mode = float_mode_flush();
  ulna_status status = run(c, c->selected);
  float_mode_restore(mode);
  if (c->asked_for_pool) {
    pool_leave(c->pool);
    c->pool = NULL;
    c->asked_for_pool = false;
  }
  for (size_t i = 0; status && i < c->model->module->networks.count; i++)
    if (c->activations[i]) activation_abandon(c, c->activations[i]);
  c->is_busy = false;
  return status ? budget_explain(&c->model->budget, status) : NULL;
}

ulna_status ulna_context_run(ulna_context *c) {
  atomic_store_explicit(&c->cancelled, false, memory_order_relaxed);
  return context_run(c);
}

/* ---- Preparing ---- */

/* Where planning has to wait for data, the shapes of the inputs may still decide some outputs. */
static ulna_status infer_outputs(const signature_state *s, region *scratch) {
  const network *net = s->activation->routine->net;
  bool known = true;
  for (size_t i = 0; i < s->output_count; i++) {
    s->outputs[i].expected = tensor_at(net, net->outputs.items[i])->shape;
    known &= shape_is_known(&s->outputs[i].expected);
  }
  if (known) return NULL;
  tensor *tensors = infer_start(net, scratch);
  if (!tensors) return out_of_memory();
  for (size_t i = 0; i < s->input_count; i++)
    tensors[net->inputs.items[i]].shape = s->inputs[i].value.shape;
  TRY(infer_network(net, tensors, NULL, scratch));
  for (size_t i = 0; i < s->output_count; i++)
    s->outputs[i].expected = tensors[net->outputs.items[i]].shape;
  return NULL;
}

static ulna_status prepare(ulna_context *c, signature_state *s, region *scratch) {
  for (size_t i = 0; i < s->input_count; i++) TRY(describe_input(i, &s->inputs[i]));
  activation *a = s->activation;
  TRY(enter(c, s));
  for (size_t i = 0; i < s->output_count; i++) /* the buffers may yet change */
    a->destinations[a->routine->outputs.items[i]].memory = (span){0};
  bool complete;
  TRY(activation_plan(c, a, &complete));
  if (!complete) return infer_outputs(s, scratch);
  for (size_t i = 0; i < s->output_count; i++)
    s->outputs[i].expected = a->slots[a->routine->outputs.items[i]].shape;
  return NULL;
}

ulna_status ulna_context_prepare(ulna_context *c) {
  signature_state *s = c->selected;
  if (!s->prepared) {
    TRY(claim(c));
    region scratch = {.allocator = c->model->allocator};
    uint64_t mode = float_mode_flush();
    ulna_status status = prepare(c, s, &scratch);
    float_mode_restore(mode);
    activation_abandon(c, s->activation);
    region_clear(&scratch);
    c->is_busy = false;
    if (status) return budget_explain(&c->model->budget, status);
    s->prepared = true;
  }
  for (size_t i = 0; i < s->output_count; i++) s->outputs[i].tensor.shape = s->outputs[i].expected;
  return NULL;
}
