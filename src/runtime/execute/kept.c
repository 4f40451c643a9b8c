/* Starting, feeding, replacing and rewinding kept state. */
#include <string.h>

#include "backends/plugin.h"
#include "layers/cached_attention.h"
#include "layers/control.h"
#include "runtime/execute/context.h"

static void drop_pages(kept_set *set) {
  for (size_t i = 0; i < set->states.count; i++) {
    kept_state *state = set->states.items[i];
    memset(&state->pages, 0, sizeof state->pages);
    if (state->remote.buffer) backend_release_buffer(state->remote.keeper, state->remote.buffer);
    state->remote = (struct remote_pages){0};
  }
  region_clear(&set->pages);
}

void kept_clear(ulna_context *c) {
  if (!c->kept.states.count) return;
  for (size_t i = 0; i < c->kept.states.count; i++) {
    kept_state *state = c->kept.states.items[i];
    value_release(&c->blocks, &state->value);
    state->has_value = state->has_run = false;
  }
  drop_pages(&c->kept);
  c->kept.length = 0;
  forget_preparations(c);
}

/* ---- Starting ---- */

static const char *dimension_name(const ulna_context *c, const signature_state *s, size_t port,
                                  int axis) {
  return c->model->dimensions[s - c->signatures][port].axes[axis];
}

/* The size of a dimension with this name among the inputs that the caller gives, or ULNA_OPEN. */
static int64_t size_by_name(const ulna_context *c, const signature_state *s, const char *name) {
  for (size_t i = 0; i < s->input_count; i++) {
    const ulna_shape *shape = &s->inputs[i].tensor.shape;
    for (int axis = 0; !s->inputs[i].kept && axis < shape->rank; axis++) {
      const char *other = dimension_name(c, s, i, axis);
      if (other && strcmp(other, name) == 0) return shape->dims[axis];
    }
  }
  return ULNA_OPEN;
}

/* The size that an open dimension of a state starts with. It is 0 if the state grows along it,
 * which is assumed if the output names it differently, or if it has no name and is not the first.
 * Otherwise it is the size of a dimension of that name among the given inputs, or 1. */
static int64_t first_size(const ulna_context *c, const signature_state *s, size_t input, int axis) {
  const kept_state *state = s->inputs[input].kept;
  const char *name = dimension_name(c, s, input, axis);
  if (!name) return !axis;
  for (size_t i = 0; i < s->output_count; i++) {
    const char *later = dimension_name(c, s, s->input_count + i, axis);
    if (s->outputs[i].kept == state && later && strcmp(later, name) != 0) return 0;
  }
  int64_t size = size_by_name(c, s, name);
  return size == ULNA_OPEN ? 1 : size;
}

static ulna_status start(ulna_context *c, const signature_state *s, size_t input) {
  kept_state *state = s->inputs[input].kept;
  tensor t = s->inputs[input].tensor;
  if (t.shape.rank == ULNA_OPEN)
    return bad_argument("the kept input '%s' has no declared shape; resize it first", state->name);
  for (int axis = 0; axis < t.shape.rank; axis++)
    if (t.shape.dims[axis] == ULNA_OPEN) t.shape.dims[axis] = first_size(c, s, input, axis);
  if (state->is_paged) t.shape.dims[CACHE_ROWS_AXIS] = 0;
  if (state->has_value && shape_equal(&t.shape, &state->value.shape)) return NULL;
  TRY(shape_check(&t.shape));
  state->has_value = false;
  value_release(&c->blocks, &state->value);
  TRY(value_of_zeros(&c->blocks, &t, &state->value));
  state->has_value = true;
  return NULL;
}

/* The run borrows the values, as it does the caller's buffers. */
ulna_status kept_feed(ulna_context *c, signature_state *s) {
  const network *net = s->activation->routine->net;
  if (!c->kept.length) drop_pages(&c->kept); /* a run that failed may have had another batch */
  for (size_t i = 0; i < s->input_count; i++) {
    port_state *port = &s->inputs[i];
    if (!port->kept) continue;
    if (!port->kept->has_run) TRY(start(c, s, i));
    const tensor *declared = tensor_at(net, net->inputs.items[i]);
    if (!shape_fits(&port->kept->value.shape, &declared->shape))
      return shape_misfit("the kept input", declared, &port->kept->value.shape);
    port->value = port->kept->value;
    port->value.block = NULL;
    port->value.has_slack = false;
  }
  for (size_t i = 0; i < s->output_count; i++) {
    kept_state *state = s->outputs[i].kept;
    if (!state) continue;
    const value *v = &state->value;
    bool may_update = state->has_value && v->block && v->block->holders == 1;
    s->outputs[i].destination = (destination){.memory = {may_update ? v->data : NULL, v->size},
                                              .is_input = true,
                                              .cache = state->is_paged ? state : NULL};
  }
  return NULL;
}

/* ---- Growing ---- */

static ulna_status check_capacity(const kept_set *set, int64_t length) {
  if (!set->capacity || (uint64_t)length <= set->capacity) return NULL;
  return over_limit("the cache is full: it holds %zu of at most %zu positions, and the run needs "
                    "%" PRId64 "; rewind it or reset it",
                    set->length, set->capacity, length);
}

static ulna_status grow_remote(const backend *keeper, struct remote_pages *pages, size_t count,
                               size_t page_size) {
  if (pages->buffer && count <= pages->count) return NULL;
  struct remote_pages grown = {keeper, .count = MAX(count, 2 * pages->count)};
  ulna_buffer_request request = {ULNA_MEMORY_DEVICE, size_multiply(grown.count, page_size),
                                 .source = pages->buffer};
  TRY(backend_create_buffer(keeper, &request, &grown.buffer));
  if (pages->buffer) backend_release_buffer(keeper, pages->buffer);
  *pages = grown;
  return NULL;
}

ulna_status kept_make_room(ulna_context *c, const backend *reader, kept_state *cache,
                           tensor *present) {
  kept_set *set = &c->kept;
  tensor page = *present;
  page.shape.dims[CACHE_ROWS_AXIS] = PAGE_ROWS;
  TRY(shape_check(&page.shape));
  TRY(check_capacity(set, present->shape.dims[CACHE_ROWS_AXIS]));
  size_t size = ulna_tensor_size(&page);
  size_t count = divide_up((size_t)present->shape.dims[CACHE_ROWS_AXIS], PAGE_ROWS);
  if (reader->is_remote) {
    TRY(grow_remote(reader, &cache->remote, count, size));
    present->data = cache->remote.buffer;
    return NULL;
  }
  while (cache->pages.count < count) {
    /* The other caches are about to want a page too, and one block for all gets huge pages. */
    if (set->pages.left < size + CACHE_LINE &&
        !region_reserve(&set->pages, size_multiply(size + 8 * CACHE_LINE, set->states.count)))
      return out_of_memory();
    char *rows = region_data(&set->pages, size);
    if (!rows) return out_of_memory();
    TRY(LIST_APPEND(&set->pages, &cache->pages, memset(rows, 0, size)));
  }
  present->data = cache->pages.items;
  return NULL;
}

/* The one axis along which `after` is longer, or -1. */
static int growth_of(const kept_state *state, const ulna_shape *after) {
  if (state->is_paged) return CACHE_ROWS_AXIS;
  const ulna_shape *before = &state->value.shape;
  int axis = -1;
  for (int i = 0; state->has_value && before->rank == after->rank && i < after->rank; i++) {
    if (after->dims[i] == before->dims[i]) continue;
    if (axis >= 0 || after->dims[i] < before->dims[i]) return -1;
    axis = i;
  }
  return state->has_run && axis != state->growing_axis ? -1 : axis;
}

ulna_status kept_secure(ulna_context *c, port_state *output) {
  const kept_state *state = output->kept;
  value *v = &output->value;
  if (state->is_paged) return NULL;
  int axis = growth_of(state, &v->shape);
  if (axis >= 0) TRY(check_capacity(&c->kept, v->shape.dims[axis]));
  if (v->block) return NULL;
  if (!state->value.block || v->data != state->value.data) return value_copy(&c->blocks, v);
  v->block = state->value.block; /* it was updated in place */
  v->block->holders++;
  return NULL;
}

void kept_commit(ulna_context *c, const signature_state *s) {
  bool resized = false;
  for (size_t i = 0; i < s->output_count; i++) {
    port_state *port = &s->outputs[i];
    kept_state *state = port->kept;
    if (!state) continue;
    resized |= !state->has_value || !shape_equal(&state->value.shape, &port->value.shape);
    state->growing_axis = growth_of(state, &port->value.shape);
    state->has_value = state->has_run = true;
    value_share(&c->blocks, &state->value, &port->value);
    value_release(&c->blocks, &port->value);
    if (state->growing_axis >= 0)
      c->kept.length = (size_t)state->value.shape.dims[state->growing_axis];
  }
  if (resized) forget_preparations(c);
}

/* ---- Rewinding ---- */

static ulna_status check_rewind(const ulna_context *c, size_t length) {
  if (length > c->kept.length)
    return bad_argument("cannot rewind to %zu positions, since the context holds %zu", length,
                        c->kept.length);
  const char *fixed =
      c->model->module->variables.count ? c->model->module->variables.items->name : NULL;
  for (size_t i = 0; i < c->kept.states.count; i++) {
    const kept_state *state = c->kept.states.items[i];
    if (!state->has_run || state->growing_axis < 0 ||
        (size_t)state->value.shape.dims[state->growing_axis] != c->kept.length)
      fixed = state->name;
  }
  if (!fixed || length == c->kept.length) return NULL;
  return bad_argument("cannot rewind to %zu positions, since the state '%s' does not keep each "
                      "position apart; rewind to 0 and run them again",
                      length, fixed);
}

/* Gives a state's first `length` positions: a copy of a plain state, or only the shape of a paged
 * one. */
static ulna_status shortened(ulna_context *c, const kept_state *state, size_t length, value *v) {
  const value *whole = &state->value;
  *v = (value){.size = whole->size / c->kept.length * length, .shape = whole->shape};
  v->shape.dims[state->growing_axis] = (int64_t)length;
  if (state->is_paged) return NULL;
  size_t lines = (size_t)shape_product(&whole->shape, 0, state->growing_axis);
  if (lines && whole->size % (lines * c->kept.length))
    return unsupported("the positions of the state '%s' are not whole bytes", state->name);
  TRY(value_allocate(&c->blocks, v));
  for (size_t i = 0; i < lines; i++)
    memcpy((char *)v->data + i * (v->size / lines), (char *)whole->data + i * (whole->size / lines),
           v->size / lines);
  return NULL;
}

ulna_status kept_rewind(ulna_context *c, size_t length) {
  TRY(check_rewind(c, length));
  if (length == c->kept.length) return NULL;
  kept_state **states = c->kept.states.items;
  size_t count = c->kept.states.count;
  ulna_status status = NULL;
  for (size_t i = 0; !status && i < count; i++)
    status = shortened(c, states[i], length, &states[i]->rewound);
  for (size_t i = 0; i < count; i++) {
    if (!status) value_share(&c->blocks, &states[i]->value, &states[i]->rewound);
    value_release(&c->blocks, &states[i]->rewound);
  }
  if (status) return status;
  c->kept.length = length;
  forget_preparations(c);
  return NULL;
}
