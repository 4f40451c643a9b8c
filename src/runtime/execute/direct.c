/* Running a layer that is never planned: its shapes are found anew in every run. */
#include <string.h>

#include "base/os/clock.h"
#include "layers/control.h"
#include "layers/indexing.h"
#include "runtime/execute/context.h"

/* True if the phase is the last to need its first input's block. */
static bool may_overwrite_input(const activation *a, const phase *ph) {
  const block *b = a->slots[ph->inputs.items[0]].block;
  for (size_t i = 0; b && b->holders == 1 && i < ph->dying.count; i++)
    if (ph->dying.items[i] == ph->inputs.items[0]) return true;
  return false;
}

/* Unique needs its scratch to find its output's shape, so this asks for the size without data. */
static ulna_status provide_scratch_early(ulna_context *c, layer_call *call) {
  tensor *input = &call->tensors[call->layer->inputs[0]];
  void *data = input->data;
  input->data = NULL;
  ulna_status status = layer_infer_shapes(call);
  input->data = data;
  if (!status) status = arena_reserve(c, call->scratch_size);
  call->scratch = c->arena.data;
  return status;
}

layer_call direct_call(const activation *a, const phase *ph, tensor *tensors) {
  const network *net = &ph->segment->net;
  layer_call call = network_call(net, net->layers.items);
  call.tensors = tensors;
  for (size_t i = 0; i < ph->inputs.count; i++) {
    tensors[net->inputs.items[i]].shape = a->slots[ph->inputs.items[i]].shape;
    tensors[net->inputs.items[i]].data = a->slots[ph->inputs.items[i]].data;
  }
  for (size_t i = 0; i < ph->outputs.count; i++) tensors[net->outputs.items[i]].data = NULL;
  return call;
}

ulna_id operand_slot(const phase *ph, bool is_output, int index) {
  const network *net = &ph->segment->net;
  const layer *l = net->layers.items;
  const id_list *ends = is_output ? &net->outputs : &net->inputs;
  if (index >= (is_output ? l->output_count : l->input_count)) return ULNA_NONE;
  for (size_t i = 0; i < ends->count; i++)
    if (ends->items[i] == (is_output ? l->outputs : l->inputs)[index])
      return (is_output ? ph->outputs : ph->inputs).items[i];
  return ULNA_NONE;
}

static ulna_status compute_direct(ulna_context *c, activation *a, const phase *ph,
                                  tensor *tensors) {
  const network *net = &ph->segment->net;
  layer_call call = direct_call(a, ph, tensors);
  if (ph->layer->kind == LAYER_UNIQUE) TRY(provide_scratch_early(c, &call));
  TRY(layer_infer_shapes(&call));
  TRY(require_known_outputs(&call));
  for (size_t i = 0; i < ph->outputs.count; i++) {
    tensor *t = &tensors[net->outputs.items[i]];
    const tensor *declared = tensor_at(net, net->outputs.items[i]);
    if (!shape_fits(&t->shape, &declared->shape))
      return shape_misfit("output", declared, &t->shape);
    value described = value_of(t);
    if (ph->layer->kind == LAYER_UPDATE_SLICE && may_overwrite_input(a, ph))
      value_share(&c->blocks, &a->slots[ph->outputs.items[i]], &a->slots[ph->inputs.items[0]]);
    else TRY(place_output(c, a, ph->outputs.items[i], &described, ULNA_NONE));
    t->data = a->slots[ph->outputs.items[i]].data;
  }
  if (ph->custom) return custom_invoke(&call, ph->custom->run, ph->custom->user);
  TRY(arena_reserve(c, call.scratch_size));
  call.scratch = c->arena.data;
  return layer_run_reference(&call);
}

static tensor *direct_input(const phase *ph, const phase_state *state, int index) {
  return &state->tensors[ph->segment->net.layers.items->inputs[index]];
}

static bool is_one_span(const tensor *update, const tensor *list) {
  strided_copy c = copy_of_block(&update->shape, &update->shape, &list->shape);
  return type_size(list->type) && copy_simplify(&c) && copy_is_span(&c);
}

/* A loop sets an entry of its list with one memcpy, while the shapes stay those last checked. */
static bool update_span(ulna_context *c, activation *a, const phase *ph, const phase_state *state) {
  if (!state->updates_span || !may_overwrite_input(a, ph)) return false;
  for (size_t i = 0; i < ph->inputs.count; i++) {
    tensor *t = &state->tensors[ph->segment->net.inputs.items[i]];
    const value *given = &a->slots[ph->inputs.items[i]];
    if (!shape_equal(&t->shape, &given->shape)) return false;
    t->data = given->data;
  }
  const tensor *list = direct_input(ph, state, 0), *update = direct_input(ph, state, 1);
  int64_t first = block_position(&list->shape, &update->shape, direct_input(ph, state, 2));
  memcpy((char *)list->data + (size_t)first * type_size(list->type), update->data,
         ulna_tensor_size(update));
  value_share(&c->blocks, &a->slots[ph->outputs.items[0]], &a->slots[ph->inputs.items[0]]);
  return true;
}

ulna_status run_direct(ulna_context *c, activation *a, const phase *ph, phase_state *state) {
  TRY(check_cancelled(c));
  uint64_t start = c->profile.enabled ? clock_nanoseconds() : 0;
  bool updates = ph->layer->kind == LAYER_UPDATE_SLICE;
  if (!update_span(c, a, ph, state)) {
    state->updates_span = false;
    TRY(layer_blame(ph->layer, compute_direct(c, a, ph, state->tensors)));
    state->updates_span =
        updates && is_one_span(direct_input(ph, state, 1), direct_input(ph, state, 0));
  }
  if (!c->profile.enabled) return NULL;
  const char *kernel = state->updates_span ? "update_in_place" : "reference";
  state->described.kernel = ph->custom ? ph->custom->name : kernel;
  state->described.layer = ph->layer;
  return profile_count(&c->profile, &state->described, seconds_since(start));
}
