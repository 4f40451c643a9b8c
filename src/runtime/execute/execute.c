/* Running a routine's phases, and the steps of those that are segments. */
#include <string.h>

#include "base/os/clock.h"
#include "runtime/compile/infer.h"
#include "runtime/execute/context.h"

ulna_status activation_get(ulna_context *c, int32_t network_index, activation **result) {
  if ((*result = c->activations[network_index])) return NULL;
  const routine *p = &c->model->routines[network_index];
  region *r = &c->region;
  activation *a = REGION_NEW(r, activation, 1);
  if (!a) return out_of_memory();
  *a = (activation){.routine = p,
                    .slots = REGION_NEW(r, value, p->slots.count),
                    .destinations = REGION_NEW(r, destination, p->slots.count),
                    .phases = REGION_NEW(r, phase_state, p->phases.count)};
  if (!a->slots || !a->destinations || !a->phases) return out_of_memory();
  for (size_t i = 0; i < p->slots.count; i++) {
    a->slots[i] = value_of(tensor_at(p->net, p->slots.items[i]));
    a->slots[i].has_slack = true;
  }
  for (size_t i = 0; i < p->phases.count; i++) {
    const phase *ph = &p->phases.items[i];
    if (ph->role == ROLE_DIRECT && !(a->phases[i].tensors = infer_start(&ph->segment->net, r)))
      return out_of_memory();
  }
  *result = c->activations[network_index] = a;
  return NULL;
}

static void release_slots(ulna_context *c, activation *a, const id_list *slots) {
  for (size_t i = 0; i < slots->count; i++) value_release(&c->blocks, &a->slots[slots->items[i]]);
}

void activation_finish(ulna_context *c, activation *a) {
  const id_list *outputs = &a->routine->outputs;
  release_slots(c, a, outputs);
  a->wanted = 0;
  for (size_t i = 0; i < outputs->count; i++) a->destinations[outputs->items[i]] = (destination){0};
}

void activation_abandon(ulna_context *c, activation *a) {
  for (size_t i = 0; i < a->routine->slots.count; i++) value_release(&c->blocks, &a->slots[i]);
  activation_finish(c, a);
}

ulna_status place_output(ulna_context *c, activation *a, ulna_id slot, const value *described,
                         ulna_id updated) {
  value *v = &a->slots[slot];
  const destination *wanted = &a->destinations[slot];
  *v = (value){.size = described->size, .shape = described->shape};
  bool fits = wanted->memory.data && wanted->memory.size >= v->size;
  if (wanted->is_input)
    fits &= updated != ULNA_NONE && a->routine->readers[updated] == 1 &&
            a->slots[updated].data == wanted->memory.data && a->slots[updated].size == v->size;
  if (!fits)
    return home_of(a->routine, slot) == HOME_REMOTE ? value_allocate_remote(&c->blocks, v)
                                                    : value_allocate(&c->blocks, v);
  v->data = wanted->memory.data;
  return NULL;
}

thread_pool *context_pool(ulna_context *c) {
  if (!c->asked_for_pool) c->pool = pool_enter(c->model->runtime->pool);
  c->asked_for_pool = true;
  return c->pool;
}

static bool is_skipped(const activation *a, output_set feeds) {
  return a->wanted && !(a->wanted & feeds);
}

/* ---- Segments ---- */

typedef struct shared_step {
  const step *step;
  char *scratch;
  size_t scratch_stride;
} shared_step;

static void run_task(void *user, size_t task, int thread) {
  const shared_step *shared = user;
  shared->step->run(shared->step->args, task,
                    shared->scratch + (size_t)thread * shared->scratch_stride);
}

static inline ulna_status run_step(const ulna_context *c, const plan *p, const step *s,
                                   char *scratch) {
  TRY(check_cancelled(c));
  if (s->checked) {
    ulna_status status = s->checked(s->args, scratch);
    return status ? layer_blame(s->layer, status) : NULL;
  }
  if (s->parts) return s->parts->run(s->args, NULL);
  if (s->leading) s->leading(s->args, scratch, c->pool);
  else if (s->tasks == 1) s->run(s->args, 0, scratch);
  else pool_for(c->pool, run_task, &(shared_step){s, scratch, p->scratch_stride}, s->tasks);
  return NULL;
}

static ulna_status run_profiled(ulna_context *c, const plan *p, step *s, char *scratch) {
  if (!s->parts || !s->parts->count) {
    uint64_t start = clock_nanoseconds();
    TRY(run_step(c, p, s, scratch));
    return profile_count(&c->profile, s, seconds_since(start));
  }
  TRY(s->parts->run(s->args, s->parts->seconds));
  for (size_t i = 0; i < s->parts->count; i++)
    TRY(profile_count(&c->profile, &s->parts->steps[i], s->parts->seconds[i]));
  return NULL;
}

/* Preparing makes no room for an output that the run may well update in place. */
static ulna_status bind_plan(ulna_context *c, activation *a, const phase *ph, plan *p,
                             bool prepares) {
  TRY(arena_reserve(c, p->arena->value.size));
  binding_set(p->arena, c->arena.data);
  for (size_t i = 0; i < ph->inputs.count; i++)
    binding_set(&p->inputs[i], a->slots[ph->inputs.items[i]].data);
  for (size_t i = 0; i < ph->outputs.count; i++) {
    binding *output = &p->outputs[i];
    value *v = &a->slots[ph->outputs.items[i]];
    ulna_id updated = output->updates ? ph->inputs.items[output->updates - p->inputs] : ULNA_NONE;
    if (prepares && updated != ULNA_NONE && !a->slots[updated].has_slack) {
      *v = a->slots[updated];
      v->block = NULL;
      v->shape = output->value.shape;
    } else {
      TRY(place_output(c, a, ph->outputs.items[i], &output->value, updated));
    }
    if (output->value.data) memcpy(v->data, output->value.data, v->size);
    v->is_planned = prepares && output->value.data;
    binding_set(output, v->data);
  }
  return NULL;
}

static ulna_status run_segment(ulna_context *c, activation *a, const phase *ph,
                               phase_state *state) {
  TRY(cache_select(&state->plans, c->model, ph, a->slots));
  plan *p = state->plans.current;
  TRY(bind_plan(c, a, ph, p, false));
  if (p->shares_work) (void)context_pool(c);
  char *scratch = (char *)c->arena.data + p->scratch_offset;
  for (step *s = p->steps; s < p->steps + p->step_count; s++)
    if (!is_skipped(a, s->feeds))
      TRY(c->profile.enabled ? run_profiled(c, p, s, scratch) : run_step(c, p, s, scratch));
  return NULL;
}

/* ---- Routines ---- */

static ulna_status observe(const ulna_context *c, const activation *a, const phase *ph) {
  const layer *l = ph->layer;
  for (size_t i = 0, made = 0; i < (size_t)l->output_count; i++) {
    if (l->outputs[i] == ULNA_NONE) continue;
    const value *v = &a->slots[ph->outputs.items[made++]];
    tensor output = *tensor_at(a->routine->net, l->outputs[i]);
    output.shape = v->shape;
    output.data = v->data;
    ulna_observation seen = {.context = c,
                             .layer = l->name,
                             .layer_type = layer_def_of(l->kind)->type.name,
                             .backend = l->backend,
                             .output = &output,
                             .output_index = i};
    TRY(layer_blame(l, c->model->options.observe(c->model->options.observe_user, &seen)));
  }
  return NULL;
}

static ulna_status run_phase(ulna_context *c, activation *a, const phase *ph, phase_state *state) {
  if (ph->role == ROLE_BACKEND) TRY(run_segment(c, a, ph, state));
  else if (ph->backend) TRY(run_unplanned(c, a, ph, state));
  else if (ph->role == ROLE_DIRECT) TRY(run_direct(c, a, ph, state));
  else TRY(run_control(c, a, ph));
  return c->model->options.observe ? observe(c, a, ph) : NULL;
}

ulna_status activation_run(ulna_context *c, activation *a) {
  for (size_t i = 0; i < a->routine->phases.count; i++) {
    const phase *ph = &a->routine->phases.items[i];
    if (!is_skipped(a, ph->feeds)) TRY(run_phase(c, a, ph, &a->phases[i]));
    release_slots(c, a, &ph->dying);
  }
  return NULL;
}

static bool needs_data(const activation *a, const phase *ph) {
  for (size_t i = 0; i < ph->inputs.count; i++)
    if (ph->segment->captures[i] && !a->slots[ph->inputs.items[i]].is_planned) return true;
  return false;
}

ulna_status activation_plan(ulna_context *c, activation *a, bool *complete) {
  *complete = false;
  for (size_t i = 0; i < a->routine->phases.count; i++) {
    const phase *ph = &a->routine->phases.items[i];
    if (ph->layer->kind == LAYER_READ_VARIABLE) {
      /* Earlier phases may yet give an open variable another shape. */
      if (!shape_is_known(&tensor_at(a->routine->net, ph->layer->outputs[0])->shape)) return NULL;
      TRY(run_control(c, a, ph));
    } else if (ph->role == ROLE_BACKEND && !needs_data(a, ph)) {
      TRY(cache_select(&a->phases[i].plans, c->model, ph, a->slots));
      TRY(bind_plan(c, a, ph, a->phases[i].plans.current, true));
    } else if (ph->backend) {
      bool can;
      TRY(prepare_unplanned(c, a, ph, &a->phases[i], &can));
      if (!can) return NULL;
    } else if (ph->outputs.count) {
      return NULL;
    }
    release_slots(c, a, &ph->dying);
  }
  *complete = true;
  return NULL;
}
