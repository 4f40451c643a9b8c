/* Running CachedAttention, which its backend does directly. Its caches may be updated in place, in
 * the caller's memory or in pages that the context keeps. */
#include "base/os/clock.h"
#include "layers/cached_attention.h"
#include "runtime/execute/context.h"

/* Either both sides are kept in pages, or neither. */
static kept_state *paged_side(const activation *a, const phase *ph, int side) {
  ulna_id slot = operand_slot(ph, true, CACHED_PRESENT_KEY + side);
  return slot == ULNA_NONE ? NULL : a->destinations[slot].cache;
}

static tensor *past_of(const layer_call *call, int side) {
  return (tensor *)input_of(call, CACHED_PAST_KEY + side);
}

/* Tells the call whether its caches lie in pages, and gives them the type that pages are stored in,
 * which may be float16. */
static void choose_storage(const activation *a, const phase *ph, layer_call *call) {
  for (int side = 0; side < CACHE_SIDES; side++) {
    const kept_state *cache = paged_side(a, ph, side);
    tensor *present = output_of(call, CACHED_PRESENT_KEY + side);
    if (!present || !past_of(call, side)) continue;
    ulna_type declared =
        tensor_at(call->network, call->layer->outputs[CACHED_PRESENT_KEY + side])->type;
    past_of(call, side)->type = present->type = cache && cache->storage ? cache->storage : declared;
    call->page_rows = cache ? PAGE_ROWS : 0;
  }
}

static ulna_status size_layer(ulna_context *c, const phase *ph, layer_call *call) {
  TRY(layer_infer_shapes(call));
  const ulna_runtime *runtime = c->model->runtime;
  for (int i = 0; i < call->layer->output_count; i++)
    if (output_of(call, i) && !shape_is_known(&output_of(call, i)->shape)) return NULL;
  if (ph->backend->direct_scratch)
    call->scratch_size =
        ph->backend->direct_scratch(call, &runtime->cpu, pool_threads(runtime->pool));
  TRY(arena_reserve(c, call->scratch_size));
  call->scratch = c->arena.data;
  return NULL;
}

/* A kept cache only ever grows, so that a run which fails leaves it as it was. */
static ulna_status require_growth(const layer_call *call) {
  attention_sizes s = attention_sizes_of(call);
  if (s.present == s.past + s.new_keys) return NULL;
  return bad_argument("the context keeps %" PRId64 " positions and the run adds %" PRId64
                      ", but its inputs, such as the attention mask, do not come to %" PRId64,
                      s.past, s.new_keys, s.past + s.new_keys);
}

static ulna_status place_outputs(ulna_context *c, activation *a, const phase *ph,
                                 layer_call *call) {
  if (call->page_rows) TRY(require_growth(call));
  for (int i = 0; i < call->layer->output_count; i++) {
    tensor *t = output_of(call, i);
    if (!t) continue;
    ulna_id slot = operand_slot(ph, true, i);
    int side = i - CACHED_PRESENT_KEY;
    value described = value_of(t);
    if (i && call->page_rows) {
      a->slots[slot] = described;
      TRY(kept_make_room(c, ph->backend, paged_side(a, ph, side), t));
      past_of(call, side)->data = t->data;
      continue;
    }
    TRY(place_output(c, a, slot, &described,
                     i ? operand_slot(ph, false, CACHED_PAST_KEY + side) : ULNA_NONE));
    t->data = a->slots[slot].data;
  }
  return NULL;
}

static ulna_status compute(ulna_context *c, activation *a, const phase *ph, phase_state *state) {
  layer_call call = direct_call(a, ph, state->tensors);
  choose_storage(a, ph, &call);
  TRY(size_layer(c, ph, &call));
  TRY(place_outputs(c, a, ph, &call));
  direct_request request = {.backend = ph->backend,
                            .cpu = &c->model->runtime->cpu,
                            .pool = ph->backend->is_remote ? NULL : context_pool(c),
                            .described = &state->described,
                            .is_timed = c->profile.enabled};
  return ph->backend->run_directly(&call, &request);
}

ulna_status run_unplanned(ulna_context *c, activation *a, const phase *ph, phase_state *state) {
  TRY(check_cancelled(c));
  uint64_t start = c->profile.enabled ? clock_nanoseconds() : 0;
  state->described.kernel = "reference";
  state->described.layer = ph->layer;
  TRY(layer_blame(ph->layer, compute(c, a, ph, state)));
  return c->profile.enabled ? profile_count(&c->profile, &state->described, seconds_since(start))
                            : NULL;
}

/* The presents get a shape but no memory, since the run may update the caches in place. */
ulna_status prepare_unplanned(ulna_context *c, activation *a, const phase *ph, phase_state *state,
                              bool *can) {
  layer_call call = direct_call(a, ph, state->tensors);
  choose_storage(a, ph, &call);
  ulna_id total = operand_slot(ph, false, CACHED_TOTAL);
  if (total != ULNA_NONE && !a->slots[total].is_planned)
    ((tensor *)input_of(&call, CACHED_TOTAL))->data = NULL;
  TRY(layer_blame(ph->layer, size_layer(c, ph, &call)));
  *can = call.scratch != NULL;
  for (int i = 0; *can && i < call.layer->output_count; i++) {
    if (!output_of(&call, i)) continue;
    ulna_id slot = operand_slot(ph, true, i);
    value described = a->slots[slot] = value_of(output_of(&call, i));
    if (!i) TRY(place_output(c, a, slot, &described, ULNA_NONE));
  }
  return NULL;
}
