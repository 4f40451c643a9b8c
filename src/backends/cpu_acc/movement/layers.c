/* Movement layers on CpuAcc: shared memory where that is possible, and else one step of copies. */
#include "backends/cpu_acc/movement/copy.h"
#include "backends/cpu_acc/movement/interleave.h"
#include "backends/cpu_acc/reduction/attention.h"
#include "layers/movement.h"

typedef struct move_planner {
  mover mover;
  schedule *s;
  copy_job *jobs; /* NULL while they are being counted */
  size_t count;
  const uint64_t *zero;
} move_planner;

/* A span that is the whole of one tensor can lie in the other. */
static bool shares_memory(const tensor *to, const tensor *from, const strided_copy *c) {
  if (!from || !copy_is_span(c)) return false;
  return copy_count(c) == ulna_tensor_count(to) || copy_count(c) == ulna_tensor_count(from);
}

static void note_move(mover *self, const tensor *to, const tensor *from, const strided_copy *copy) {
  move_planner *m = (move_planner *)self;
  strided_copy c = *copy;
  if (!copy_simplify(&c)) return;
  buffer_id target = (buffer_id)(to - m->s->tensors);
  buffer_id source = from ? (buffer_id)(from - m->s->tensors) : ULNA_NONE;
  size_t size = type_size(to->type);
  if (!shares_memory(to, from, &c)) {
    if (m->jobs) m->jobs[m->count] = (copy_job){target, source, m->zero, c};
    m->count++;
  } else if (m->jobs && copy_count(&c) == ulna_tensor_count(to)) {
    schedule_view(m->s, target, source, (size_t)c.from * size);
  } else if (m->jobs) {
    schedule_place(m->s, source, target, (size_t)c.to * size);
  }
}

static ulna_status plan_moves(planner *p, const layer_call *call, const void *packed) {
  (void)packed;
  const tensor *output = output_of(call, 0);
  if (!type_size(output->type)) return schedule_reference(p->s, call->layer);
  move_planner m = {{note_move}, p->s};
  TRY(layer_moves(call, &m.mover));
  uint64_t *zero = SCHEDULE_NEW(p->s, uint64_t, 1);
  m = (move_planner){{note_move}, p->s, SCHEDULE_NEW(p->s, copy_job, m.count), 0, zero};
  if (!zero || !m.jobs) return out_of_memory();
  *zero = zero_element(output);
  TRY(layer_moves(call, &m.mover));
  plan_copies(p, type_size(output->type), m.jobs, m.count);
  return NULL;
}

static ulna_status plan_concat(planner *p, const layer_call *call, const void *packed) {
  return plan_interleave(p, call) ? NULL : plan_moves(p, call, packed);
}

static ulna_status plan_broadcast(planner *p, const layer_call *call, const void *packed) {
  return attention_absorbs_repeats(p, call->layer) ? NULL : plan_moves(p, call, packed);
}

static ulna_status plan_view(planner *p, const layer_call *call, const void *packed) {
  (void)packed;
  schedule_view(p->s, call->layer->outputs[0], call->layer->inputs[0], 0);
  return NULL;
}

const acc_layer acc_movement_layers[] = {
    {LAYER_RESHAPE, plan_view},
    {LAYER_SQUEEZE, plan_view},
    {LAYER_UNSQUEEZE, plan_view},
    {LAYER_FLATTEN, plan_view},
    {LAYER_IDENTITY, plan_view},
    {LAYER_BITCAST, plan_view},
    {LAYER_TRANSPOSE, plan_moves},
    {LAYER_SLICE, plan_moves},
    {LAYER_CONCAT, plan_concat},
    {LAYER_SPLIT, plan_moves},
    {LAYER_TILE, plan_moves},
    {LAYER_BROADCAST_TO, plan_broadcast},
    {LAYER_FILL, plan_moves},
    {LAYER_REVERSE, plan_moves},
    {LAYER_PAD, plan_moves},
    {LAYER_DILATE, plan_moves},
    {LAYER_SPACE_TO_DEPTH, plan_moves},
    {LAYER_DEPTH_TO_SPACE, plan_moves},
    {LAYER_SPACE_TO_BATCH, plan_moves},
    {LAYER_BATCH_TO_SPACE, plan_moves},
    {LAYER_CHANNEL_SHUFFLE, plan_moves},
    {LAYER_FRAME, plan_moves},
    {LAYER_SHAPE, plan_reference},
    {0},
};
