/* Choosing the state that a context keeps, by the names of its ports. */
#include <string.h>

#include "layers/cached_attention.h"
#include "runtime/execute/context.h"

/* True if the name matches the pattern. `*wild` gets the part that the pattern's '*' stands for. */
static bool matches(const char *pattern, const char *name, text *wild) {
  const char *star = strchr(pattern, '*');
  *wild = (text){"", 0};
  if (!name || !star) return name && strcmp(pattern, name) == 0;
  size_t before = (size_t)(star - pattern), after = strlen(star + 1), length = strlen(name);
  if (length < before + after || strncmp(pattern, name, before) != 0 ||
      strcmp(star + 1, name + length - after) != 0)
    return false;
  *wild = (text){name + before, length - before - after};
  return true;
}

/* An output, and one input that it is to feed. */
typedef struct connection {
  port_state *output, *input;
  const char *name; /* the input's */
} connection;

typedef struct matcher {
  ulna_context *context;
  const char *outputs, *inputs;
  region scratch;
  LIST(connection) connections;
} matcher;

/* The port's name or alias, if it is the pattern with `wild` in place of the '*'; else NULL. */
static const char *named_by(const char *pattern, const ulna_port *port, text wild) {
  const char *names[] = {port->alias, port->tensor.name};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    text found;
    if (matches(pattern, names[i], &found) && found.size == wild.size &&
        memcmp(found.bytes, wild.bytes, wild.size) == 0)
      return names[i];
  }
  return NULL;
}

static ulna_status connect_output(matcher *m, port_state *output, text wild) {
  const ulna_model *model = m->context->model;
  size_t before = m->connections.count;
  for (size_t n = 0; n < model->module->signatures.count; n++) {
    for (size_t i = 0; i < model->signatures[n].input_count; i++) {
      connection link = {output, &m->context->signatures[n].inputs[i],
                         named_by(m->inputs, &model->signatures[n].inputs[i], wild)};
      if (!link.name) continue;
      if (!same_encoding(&output->tensor, &link.input->tensor))
        return bad_argument(
            "output '%s' cannot feed input '%s', whose type or quantisation differs",
            output->tensor.name, link.name);
      if (output->kept != link.input->kept)
        return bad_argument("output '%s' cannot feed input '%s', since one of them is kept already",
                            output->tensor.name, link.name);
      TRY(LIST_APPEND(&m->scratch, &m->connections, link));
    }
  }
  if (m->connections.count > before) return NULL;
  const char *star = strchr(m->inputs, '*');
  return bad_argument("there is no input '%.*s%.*s%s' for output '%s' to feed",
                      (int)(star ? (size_t)(star - m->inputs) : strlen(m->inputs)), m->inputs,
                      (int)wild.size, wild.bytes, star ? star + 1 : "", output->tensor.name);
}

static ulna_status find_connections(matcher *m) {
  const char *first = strchr(m->outputs, '*'), *second = strchr(m->inputs, '*');
  if (!first != !second || first != strrchr(m->outputs, '*') || second != strrchr(m->inputs, '*'))
    return bad_argument("'%s' and '%s' must have one '*' each, or none", m->outputs, m->inputs);
  const ulna_model *model = m->context->model;
  for (size_t n = 0; n < model->module->signatures.count; n++) {
    for (size_t i = 0; i < model->signatures[n].output_count; i++) {
      const ulna_port *port = &model->signatures[n].outputs[i];
      text wild;
      if (matches(m->outputs, port->alias, &wild) || matches(m->outputs, port->tensor.name, &wild))
        TRY(connect_output(m, &m->context->signatures[n].outputs[i], wild));
    }
  }
  return m->connections.count ? NULL : bad_argument("no output is named '%s'", m->outputs);
}

/* ---- Pages ---- */

/* The kept state that is both the past and the present of one side of a CachedAttention, if nothing
 * else reads either; else NULL. Only such a cache can lie in pages. */
static kept_state *private_cache(const signature_state *s, const phase *ph, int side) {
  const routine *p = s->activation->routine;
  ulna_id past = operand_slot(ph, false, CACHED_PAST_KEY + side);
  ulna_id present = operand_slot(ph, true, CACHED_PRESENT_KEY + side);
  if (past == ULNA_NONE || present == ULNA_NONE || p->readers[past] != 1 ||
      p->readers[present] != 1)
    return NULL;
  kept_state *state = NULL;
  for (size_t i = 0; i < s->input_count; i++) {
    const ulna_shape *shape = &tensor_at(p->net, p->net->inputs.items[i])->shape;
    if (p->inputs.items[i] == past && shape->rank == 4 && shape->dims[CACHE_ROWS_AXIS] == ULNA_OPEN)
      state = s->inputs[i].kept;
  }
  for (size_t i = 0; state && state->ports == 2 && i < s->output_count; i++)
    if (p->outputs.items[i] == present && s->outputs[i].kept == state) return state;
  return NULL;
}

/* Decides which caches lie in pages. None do in an observed model, since the observer needs each
 * output in one piece. */
static void choose_pages(ulna_context *c) {
  const signature_state *end = c->signatures + c->model->module->signatures.count;
  for (size_t i = 0; i < c->kept.states.count; i++) c->kept.states.items[i]->is_paged = false;
  for (const signature_state *s = c->signatures; s < end && !c->model->options.observe; s++) {
    const routine *p = s->activation->routine;
    for (const phase *ph = p->phases.items; ph < LIST_END(&p->phases); ph++) {
      if (!ph->backend) continue;
      kept_state *keys = private_cache(s, ph, KEY_SIDE), *values = private_cache(s, ph, VALUE_SIDE);
      if (keys && values) keys->is_paged = values->is_paged = true;
    }
  }
}

/* ---- The calls ---- */

static void keep_port(ulna_context *c, port_state *port, kept_state *state) {
  if (port->kept) return;
  block_release(&c->blocks, port->borrowed);
  value_release(&c->blocks, &port->value);
  port->borrowed = NULL;
  port->bound = (span){0};
  port->tensor.data = NULL;
  port->kept = state;
  port->is_skipped = port->is_imported = false;
  state->ports++;
}

static ulna_status connect(matcher *m, ulna_type storage) {
  ulna_context *c = m->context;
  size_t count = m->connections.count, most = c->kept.states.count + count;
  /* All the memory comes first, so that a failure changes nothing. */
  kept_state *fresh = REGION_NEW(&c->region, kept_state, count);
  kept_state **states = REGION_NEW(&c->region, kept_state *, most);
  if (!fresh || !states) return out_of_memory();
  for (size_t i = 0; i < c->kept.states.count; i++) states[i] = c->kept.states.items[i];
  c->kept.states.items = states;
  kept_clear(c);
  for (const connection *link = m->connections.items; count--; link++) {
    kept_state *state = link->input->kept ? link->input->kept : link->output->kept;
    if (!state) states[c->kept.states.count++] = state = fresh++;
    state->name = link->name;
    state->storage = storage;
    keep_port(c, link->input, state);
    keep_port(c, link->output, state);
  }
  return NULL;
}

ulna_status ulna_context_keep(ulna_context *c, const char *outputs, const char *inputs,
                              size_t capacity, ulna_type storage) {
  if (!outputs || !inputs) return bad_argument("the names of the outputs or inputs are NULL");
  if (storage != ULNA_TYPE_UNSET && storage != ULNA_FLOAT16)
    return bad_argument("a cache is stored in float16, or in its own type");
  matcher m = {c, outputs, inputs, .scratch.allocator = c->model->allocator};
  ulna_status status = find_connections(&m);
  if (!status) status = connect(&m, storage);
  region_clear(&m.scratch);
  if (status) return budget_explain(&c->model->budget, status);
  if (capacity) c->kept.capacity = capacity;
  choose_pages(c);
  for (size_t i = 0; i < c->model->module->signatures.count; i++)
    c->signatures[i].checked = c->signatures[i].prepared = false;
  return NULL;
}

bool ulna_context_keeps(const ulna_context *c, const ulna_port *port) {
  port_place at = port_place_of(c->model, port);
  if (!at.is_found) return false;
  const signature_state *s = &c->signatures[at.signature];
  return (at.index < s->input_count ? s->inputs[at.index] : s->outputs[at.index - s->input_count])
      .kept;
}

size_t ulna_context_length(const ulna_context *c) { return c->kept.length; }

ulna_status ulna_context_rewind(ulna_context *c, size_t length) {
  if (length) return budget_explain(&c->model->budget, kept_rewind(c, length));
  ulna_context_reset(c);
  return NULL;
}
