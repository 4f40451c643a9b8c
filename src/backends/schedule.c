/* Recording steps and the buffers that they use. */
#include "backends/schedule.h"

#include <string.h>

/* The lengths of tasks, in handoffs. Soon after a large shared step the data is spread over the
 * cores, and shorter tasks beat gathering it. Beyond one task a thread, more only help to even out
 * unequal cores. */
#define SHORTEST_TASK 3.0
#define SHORTEST_FOLLOWING_TASK 0.7
#define BALANCED_TASK 40.0
#define MOST_TASKS_A_THREAD 8
#define RECENT_STEPS 4

ulna_status schedule_start(schedule *s) {
  /* Enough for most plans, since a list that grows leaves its old memory behind. */
  size_t tensors = s->network->tensors.count, layers = s->network->layers.count;
  if (!LIST_RESERVE(s->scratch, &s->buffers, tensors + layers) ||
      !LIST_RESERVE(s->scratch, &s->steps, layers) ||
      !LIST_RESERVE(s->scratch, &s->uses, 2 * tensors))
    return out_of_memory();
  while (s->buffers.count < tensors)
    s->buffers.items[s->buffers.count++] = (buffer){.base = ULNA_NONE};
  return NULL;
}

static void *noted(schedule *s, void *allocation) {
  if (!allocation) s->failed = true;
  return allocation;
}

void *schedule_array(schedule *s, size_t count, size_t size) {
  return noted(s, region_array(s->region, count, size));
}

void *schedule_step(schedule *s, step description, size_t args_size) {
  description.args = s->failed ? NULL : schedule_array(s, 1, args_size);
  step *entry = description.args ? noted(s, LIST_PUSH(s->scratch, &s->steps)) : NULL;
  if (!entry) return NULL;
  description.layer = s->layer;
  description.tasks = MAX(description.tasks, 1);
  *entry = description;
  return entry->args;
}

static bool is_tensor(const schedule *s, buffer_id id) {
  return (size_t)id < s->network->tensors.count;
}

static char *known_data(const schedule *s, buffer_id id) {
  return is_tensor(s, id) ? s->tensors[id].data : NULL;
}

static buffer *sized(schedule *s, buffer_id id) {
  buffer *b = &s->buffers.items[id];
  if (is_tensor(s, id)) b->size = ulna_tensor_size(&s->tensors[id]);
  return b;
}

void schedule_add_use(schedule *s, buffer_use use) {
  if (use.buffer == ULNA_NONE || s->failed) return;
  schedule_last(s)->bytes += sized(s, use.buffer)->size;
  char *data = known_data(s, use.buffer);
  if (data) {
    data += use.offset;
    memcpy(use.pointer_address, &data, sizeof data);
    return;
  }
  use.step = s->steps.count - 1;
  buffer_use *entry = noted(s, LIST_PUSH(s->scratch, &s->uses));
  if (entry) *entry = use;
}

buffer_id schedule_temporary(schedule *s, size_t size) {
  buffer *b = noted(s, LIST_PUSH(s->scratch, &s->buffers));
  if (!b) return ULNA_NONE;
  *b = (buffer){.size = size, .base = ULNA_NONE};
  return (buffer_id)s->buffers.count - 1;
}

buffer_id schedule_root(schedule *s, buffer_id id, size_t *offset) {
  buffer *buffers = s->buffers.items;
  for (buffer *b; (b = &buffers[id])->base != ULNA_NONE; id = b->base) {
    /* Each search halves its path, or a chain of views or joins would take quadratic time. */
    const buffer *outer = &buffers[b->base];
    if (outer->base != ULNA_NONE) {
      b->base = outer->base;
      b->offset += outer->offset;
    }
    *offset += b->offset;
  }
  return id;
}

static bool follows_shared_step(const schedule *s) {
  for (size_t i = 0; i < MIN(s->steps.count, RECENT_STEPS); i++) {
    const step *recent = &s->steps.items[s->steps.count - 1 - i];
    if (recent->tasks > 1 && recent->bytes >= cpu_cache_share(s->cpu) / 3) return true;
  }
  return false;
}

static size_t tasks_of_at_least(double shortest, const cpu_info *cpu, double threads,
                                double nanoseconds, size_t limit) {
  double handoffs = nanoseconds / cpu->core.rates.handoff,
         tasks = MIN(handoffs / shortest, threads);
  if (threads > 1 && tasks == threads)
    tasks *= (int)CLAMP(handoffs / threads / BALANCED_TASK, 1, MOST_TASKS_A_THREAD);
  return MAX(MIN((size_t)tasks, limit), 1);
}

size_t schedule_tasks(const schedule *s, double nanoseconds, size_t limit) {
  double shortest = follows_shared_step(s) ? SHORTEST_FOLLOWING_TASK : SHORTEST_TASK;
  return tasks_of_at_least(shortest, s->cpu, s->threads, nanoseconds, limit);
}

size_t direct_tasks(const cpu_info *cpu, int threads, double nanoseconds, size_t limit) {
  return tasks_of_at_least(SHORTEST_TASK, cpu, threads, nanoseconds, limit);
}

typedef struct copy_args {
  char *to;
  const char *from;
  size_t size, tasks;
} copy_args;

static void copy_task(const void *args, size_t task, void *scratch) {
  (void)scratch;
  const copy_args *a = args;
  size_t start = part_start(a->size, a->tasks, task), end = part_start(a->size, a->tasks, task + 1);
  if (a->to != a->from) memcpy(a->to + start, a->from + start, end - start);
}

static void add_copy(schedule *s, buffer_id to, size_t to_offset, buffer_id from,
                     size_t from_offset, size_t size) {
  size_t tasks = schedule_tasks(s, CPU_TIME(s->cpu, .copied_bytes = (double)size), size);
  copy_args *a =
      size ? schedule_step(s, (step){"copy", copy_task, .tasks = tasks}, sizeof *a) : NULL;
  if (!a) return;
  *a = (copy_args){.size = size, .tasks = tasks};
  schedule_use_at(s, &a->to, to, to_offset);
  schedule_use_at(s, &a->from, from, from_offset);
}

buffer_id schedule_with_slack(schedule *s, buffer_id id) {
  if (id == ULNA_NONE || known_data(s, id)) return id;
  size_t offset = 0, size = sized(s, id)->size;
  buffer *root = sized(s, schedule_root(s, id, &offset));
  root->has_slack |= !root->external;
  if (root->has_slack || offset + size + SLACK <= root->size) return id;
  buffer_id copy = schedule_temporary(s, size);
  add_copy(s, copy, 0, id, 0, size);
  return copy;
}

/* Moves the whole of `id`'s storage into `into`, if nothing else holds it in place. */
static bool move_into(schedule *s, buffer_id id, buffer_id into, size_t offset) {
  if (known_data(s, id)) return false;
  size_t unused = 0;
  buffer_id root = schedule_root(s, id, &unused), target = schedule_root(s, into, &unused);
  buffer *b = sized(s, root);
  if (b->external || root == target || b->size != sized(s, id)->size) return false;
  /* A step that was promised slack must not lose it by moving to the end of the caller's memory. */
  const buffer *outer = sized(s, target);
  if (b->has_slack && outer->external && !outer->has_slack) return false;
  s->buffers.items[target].has_slack |= b->has_slack && !outer->external;
  b->base = into;
  b->offset = offset;
  return true;
}

void schedule_view(schedule *s, buffer_id view, buffer_id base, size_t offset) {
  buffer *b = sized(s, view);
  size_t size = b->size;
  if (!b->external && !known_data(s, base)) {
    b->base = base;
    b->offset = offset;
    sized(s, base);
  } else if (size != sized(s, base)->size || !move_into(s, base, view, 0)) {
    add_copy(s, view, 0, base, offset, size);
  }
}

void schedule_place(schedule *s, buffer_id part, buffer_id whole, size_t offset) {
  if (!move_into(s, part, whole, offset)) add_copy(s, whole, offset, part, 0, sized(s, part)->size);
}

static void offer(schedule *s, overwrite o) {
  if (s->failed || known_data(s, o.input) || sized(s, o.input)->size != sized(s, o.output)->size)
    return;
  o.step = s->steps.count - 1;
  overwrite *entry = noted(s, LIST_PUSH(s->scratch, &s->overwrites));
  if (entry) *entry = o;
}

void schedule_overwrite(schedule *s, buffer_id output, buffer_id input) {
  offer(s, (overwrite){.output = output, .input = input});
}

void schedule_copy(schedule *s, buffer_id output, buffer_id input, bool replaces) {
  add_copy(s, output, 0, input, 0, sized(s, output)->size);
  if (sized(s, output)->size)
    offer(s, (overwrite){.output = output, .input = input, .is_copy = true, .replaces = replaces});
}

/* The steps that use an outermost buffer. */
typedef struct usage {
  size_t first, last, uses_in_last;
} usage;

/* The rule for writing in place: the step is the input's last use and the output's first. Steps go
 * from the last back, so that an input's outermost buffer is still the one that was counted. */
void schedule_finish(schedule *s) {
  if (!s->overwrites.count || s->failed) return;
  usage *usages = noted(s, REGION_NEW(s->scratch, usage, s->buffers.count));
  for (const buffer_use *use = s->uses.items; usages && use < LIST_END(&s->uses); use++) {
    usage *u = &usages[schedule_root(s, use->buffer, &(size_t){0})];
    if (!u->uses_in_last) u->first = use->step;
    u->uses_in_last = use->step == u->last ? u->uses_in_last + 1 : 1;
    u->last = use->step;
  }
  for (size_t i = s->overwrites.count; usages && i-- > 0;) {
    const overwrite *o = &s->overwrites.items[i];
    buffer_id source = schedule_root(s, o->input, &(size_t){0});
    const usage *input = &usages[source];
    buffer_id output = schedule_root(s, o->output, &(size_t){0});
    buffer *b = &s->buffers.items[output];
    if (input->last != o->step || input->uses_in_last != 1 || usages[output].first != o->step)
      continue;
    /* The caller's memory may be misaligned, so only saving a copy is worth working there. */
    if (b->size != sized(s, o->output)->size || (b->external && !o->is_copy)) continue;
    const buffer *from = &s->buffers.items[source];
    if (o->replaces && b->external && from->external && from->size == b->size &&
        input->first == o->step)
      b->updates = source;
    if (!move_into(s, o->input, output, 0)) continue;
    usages[output].first = input->first;
    if (o->is_copy) s->steps.items[o->step].tasks = 0;
  }
}

typedef struct kept_call {
  layer_call call;
  layer layer;
} kept_call;

layer_call *schedule_keep_call(schedule *s, const layer *l,
                               bool (*needs)(const layer_call *, int)) {
  int count = l->input_count + l->output_count;
  kept_call *kept = SCHEDULE_NEW(s, kept_call, 1);
  tensor *operands = SCHEDULE_NEW(s, tensor, (size_t)count);
  ulna_id *ids = SCHEDULE_NEW(s, ulna_id, (size_t)count);
  if (s->failed) return NULL;
  *kept = (kept_call){{&kept->layer, &kept->layer.params, s->network, operands}, *l};
  kept->layer.inputs = ids;
  kept->layer.outputs = ids + l->input_count;
  const layer_call given = schedule_call(s, l);
  for (int i = 0; i < count; i++) {
    ulna_id id = i < l->input_count ? l->inputs[i] : l->outputs[i - l->input_count];
    ids[i] = id == ULNA_NONE ? ULNA_NONE : i;
    if (id == ULNA_NONE) continue;
    operands[i] = s->tensors[id];
    bool is_input = i < l->input_count;
    if (!needs || (is_input && needs(&given, i)))
      schedule_add_use(s, (buffer_use){&operands[i].data, id, .only_reads = is_input});
  }
  return &kept->call;
}

static ulna_status run_reference(void *args, void *scratch) {
  (void)scratch;
  return layer_run_reference(*(layer_call **)args);
}

ulna_status schedule_reference(schedule *s, const layer *l) {
  layer_call sizing = schedule_call(s, l);
  TRY(layer_infer_shapes(&sizing));
  layer_call **args =
      schedule_step(s, (step){"reference", .checked = run_reference}, sizeof(layer_call *));
  layer_call *call = schedule_keep_call(s, l, NULL);
  if (!call) return out_of_memory();
  *args = call;
  call->scratch_size = sizing.scratch_size;
  if (call->scratch_size)
    schedule_use(s, &call->scratch, schedule_temporary(s, call->scratch_size));
  return NULL;
}

bool layer_is_empty(const schedule *s, const layer *l) {
  layer_call call = schedule_call(s, l);
  return layer_outputs_are_empty(&call);
}
