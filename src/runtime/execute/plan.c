/* Making plans. */
#include "runtime/execute/plan.h"

#include <string.h>

#include "base/placement.h"
#include "runtime/compile/infer.h"

typedef struct drafter {
  const segment *segment;
  plan *plan;
  tensor *tensors;
  schedule schedule;
  region scratch;
} drafter;

void binding_move(binding *b, void *address) {
  b->address = address;
  for (size_t i = 0; i < b->patch_count; i++) {
    char *pointer = b->address + b->patches[i].offset;
    memcpy(b->patches[i].pointer_address, &pointer, sizeof pointer);
  }
}

/* ---- Shapes and steps ---- */

static ulna_status take_inputs(drafter *d, const phase *ph, const value *slots) {
  for (size_t i = 0; i < ph->inputs.count; i++) {
    const value *given = &slots[ph->inputs.items[i]];
    tensor *t = &d->tensors[d->segment->net.inputs.items[i]];
    t->shape = given->shape;
    if (d->segment->captures[i]) {
      if (!(t->data = region_data(&d->plan->region, given->size))) return out_of_memory();
      memcpy(t->data, given->data, given->size);
    }
    d->plan->inputs[i].value = value_of(t);
    d->plan->inputs[i].value.has_slack = given->has_slack;
  }
  return NULL;
}

ulna_status require_known_outputs(const layer_call *call) {
  for (int i = 0; i < call->layer->output_count; i++) {
    const tensor *t = output_of(call, i);
    REQUIRE(!t || shape_is_known(&t->shape), "output %d is left with the open shape %s", i,
            shape_text(&t->shape).text);
  }
  return NULL;
}

static ulna_status infer_shapes(drafter *d) {
  const segment *seg = d->segment;
  for (size_t i = 0; i < seg->net.layers.count; i++) {
    const layer *l = &seg->net.layers.items[seg->order[i]];
    layer_call call = {
        .layer = l, .params = &l->params, .network = &seg->net, .tensors = d->tensors};
    ulna_status status = layer_infer_shapes(&call);
    if (!status) status = require_known_outputs(&call);
    if (!status && (size_t)seg->order[i] >= seg->backend_count)
      status = infer_values(&call, &d->plan->region);
    if (status) return layer_blame(l, status);
  }
  return NULL;
}

static buffer external(size_t size, bool has_slack) {
  return (buffer){.size = size,
                  .base = ULNA_NONE,
                  .external = true,
                  .has_slack = has_slack,
                  .updates = ULNA_NONE};
}

static ulna_status write_steps(drafter *d, const ulna_runtime *runtime) {
  const segment *seg = d->segment;
  const network *net = &seg->net;
  schedule *s = &d->schedule;
  *s = (schedule){.region = &d->plan->region,
                  .scratch = &d->scratch,
                  .network = net,
                  .tensors = d->tensors,
                  .cpu = &runtime->cpu,
                  .threads = pool_threads(runtime->pool),
                  .lag = pool_lag(runtime->pool)};
  TRY(schedule_start(s));
  for (size_t i = 0; i < net->inputs.count; i++) {
    const value *v = &d->plan->inputs[i].value;
    s->buffers.items[net->inputs.items[i]] = external(v->size, v->has_slack);
  }
  for (size_t i = 0; i < net->outputs.count; i++) {
    d->plan->outputs[i].value = value_of(&d->tensors[net->outputs.items[i]]);
    s->buffers.items[net->outputs.items[i]] =
        external(d->plan->outputs[i].value.size, !seg->exposes[i]);
  }
  for (size_t i = 0; i < seg->parts.count && !s->failed; i++) {
    const compiled_part *part = &seg->parts.items[i];
    TRY(part->backend->plan(&part->partition, part->compiled, s));
  }
  schedule_finish(s);
  return s->failed ? out_of_memory() : NULL;
}

/* A step is needed for the outputs that need a buffer which it may write. */
static ulna_status trace_outputs(drafter *d) {
  schedule *s = &d->schedule;
  const id_list *outputs = &d->segment->net.outputs;
  output_set *feeds = REGION_NEW(&d->scratch, output_set, s->buffers.count);
  if (!feeds) return out_of_memory();
  for (size_t i = 0; i < outputs->count; i++) feeds[outputs->items[i]] |= d->segment->feeds[i];
  const buffer_use *uses = s->uses.items;
  for (size_t at = s->steps.count, first = s->uses.count; at-- > 0;) {
    step *current = &s->steps.items[at];
    size_t end = first;
    for (; first && uses[first - 1].step == at; first--)
      if (!uses[first - 1].only_reads) current->feeds |= feeds[uses[first - 1].buffer];
    for (size_t i = first; i < end; i++) feeds[uses[i].buffer] |= current->feeds;
  }
  return NULL;
}

static ulna_status keep_steps(drafter *d) {
  const schedule *s = &d->schedule;
  step *steps = d->plan->steps = region_data(s->region, s->steps.count * sizeof *steps);
  if (!steps) return out_of_memory();
  for (size_t i = 0; i < s->steps.count; i++)
    if (s->steps.items[i].tasks) steps[d->plan->step_count++] = s->steps.items[i];
  return NULL;
}

/* ---- Memory ---- */

/* Where an outermost buffer lies. */
typedef struct home {
  binding *binding;
  lifetime *lifetime; /* in the arena */
} home;

/* Makes each use name its outermost buffer, and lists those that the arena holds. */
static size_t trace_uses(drafter *d, home *homes, lifetime *lifetimes) {
  schedule *s = &d->schedule;
  const network *net = &d->segment->net;
  for (size_t i = 0; i < net->inputs.count; i++)
    homes[net->inputs.items[i]].binding = &d->plan->inputs[i];
  for (size_t i = 0; i < net->outputs.count; i++) {
    buffer_id updated = s->buffers.items[net->outputs.items[i]].updates;
    if (updated != ULNA_NONE && homes[updated].binding && homes[updated].binding < d->plan->outputs)
      d->plan->outputs[i].updates = homes[updated].binding;
    homes[net->outputs.items[i]].binding = &d->plan->outputs[i];
  }
  size_t count = 0;
  for (size_t i = 0; i < s->uses.count; i++) {
    buffer_use *use = &s->uses.items[i];
    use->buffer = schedule_root(s, use->buffer, &use->offset);
    home *h = &homes[use->buffer];
    if (!h->binding) {
      *h = (home){d->plan->arena, &lifetimes[count++]};
      *h->lifetime = (lifetime){.size = s->buffers.items[use->buffer].size, .first = use->step};
    }
    if (h->lifetime) h->lifetime->last = use->step;
    h->binding->patch_count++;
  }
  return count;
}

static ulna_status list_patches(drafter *d, const home *homes) {
  const schedule *s = &d->schedule;
  patch *patches = region_data(&d->plan->region, s->uses.count * sizeof *patches);
  if (!patches) return out_of_memory();
  for (binding *b = d->plan->inputs; b <= d->plan->arena; b++) {
    b->patches = patches;
    patches += b->patch_count;
    b->patch_count = 0;
  }
  for (size_t i = 0; i < s->uses.count; i++) {
    const buffer_use *use = &s->uses.items[i];
    const home *h = &homes[use->buffer];
    h->binding->patches[h->binding->patch_count++] =
        (patch){use->pointer_address, use->offset + (h->lifetime ? h->lifetime->offset : 0)};
  }
  return NULL;
}

static void add_scratch(plan *p, int threads) {
  size_t largest = 0;
  for (size_t i = 0; i < p->step_count; i++) {
    largest = MAX(largest, p->steps[i].scratch_size);
    p->shares_work |= (p->steps[i].tasks > 1 || p->steps[i].leading) && threads > 1;
  }
  /* The line after a thread's scratch is its SLACK, and keeps neighbours' prefetches apart. */
  p->scratch_stride = largest ? size_add(largest, 2 * CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE : 0;
  p->arena->value.size = size_add(
      p->scratch_offset, size_multiply(p->scratch_stride, p->shares_work ? (size_t)threads : 1));
}

static ulna_status lay_out(drafter *d) {
  const schedule *s = &d->schedule;
  home *homes = REGION_NEW(&d->scratch, home, s->buffers.count);
  lifetime *lifetimes = region_data(&d->scratch, s->buffers.count * sizeof *lifetimes);
  if (!homes || !lifetimes) return out_of_memory();
  size_t count = trace_uses(d, homes, lifetimes);
  TRY(trace_outputs(d));
  TRY(keep_steps(d));
  TRY(place_buffers(lifetimes, count, s->steps.count, &d->scratch, &d->plan->scratch_offset));
  add_scratch(d->plan, s->threads);
  return list_patches(d, homes);
}

static ulna_status draft(drafter *d, const phase *ph, const value *slots,
                         const ulna_runtime *runtime) {
  plan *p = d->plan;
  p->inputs = REGION_NEW(&p->region, binding, ph->inputs.count + ph->outputs.count + 1);
  d->tensors = infer_start(&d->segment->net, &d->scratch);
  if (!p->inputs || !d->tensors) return out_of_memory();
  p->outputs = p->inputs + ph->inputs.count;
  p->arena = p->outputs + ph->outputs.count;
  TRY(take_inputs(d, ph, slots));
  TRY(infer_shapes(d));
  TRY(write_steps(d, runtime));
  return lay_out(d);
}

ulna_status plan_create(const ulna_model *model, const phase *ph, const value *slots,
                        plan **created) {
  region r = {.allocator = model->allocator};
  plan *p = REGION_NEW(&r, plan, 1);
  if (!p) return out_of_memory();
  p->region = r;
  drafter d = {.segment = ph->segment, .plan = p, .scratch = {.allocator = model->allocator}};
  ulna_status status = draft(&d, ph, slots, model->runtime);
  region_clear(&d.scratch);
  if (status) {
    plan_destroy(p);
    return status;
  }
  runtime_log(model->runtime, ULNA_LOG_DEBUG, "planned %zu steps in an arena of %zu bytes",
              p->step_count, p->arena->value.size);
  *created = p;
  return NULL;
}
