/* Layers that move elements: views where that is possible, and else one launch of copies. */
#include "layers/movement.h"
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/view.h"

/* ---- Reshapes ---- */

static ulna_status plan_reshape(gpu_planner *p, const layer_call *call) {
  p->views[call->layer->outputs[0]] = gpu_elements_of(p, call->layer->inputs[0]);
  return NULL;
}

const gpu_layer gpu_reshape = {.plan = plan_reshape};

/* ---- Movement layers ---- */

typedef struct move_planner {
  mover mover;
  gpu_planner *p;
  gpu_launch *launch;
  gpu_storage storage;
  gpu_copy *copies; /* NULL while they are being counted */
  size_t count;
} move_planner;

/* The view that a copy reads, with the copy restated for it. */
static gpu_view source_of(move_planner *m, const tensor *to, const tensor *from, strided_copy *c) {
  gpu_planner *p = m->p;
  if (!from) {
    uint64_t *zero = gpu_array(p, 1, sizeof *zero);
    if (zero) *zero = zero_element(to);
    return gpu_dense_view(GPU_TABLES, gpu_table(p, zero, sizeof *zero), m->storage,
                          &(ulna_shape){0});
  }
  ulna_id id = (ulna_id)(from - p->tensors);
  gpu_view v = gpu_elements_of(p, id);
  if (v.storage == m->storage && !view_is_dense(&v) && view_compose(&v, c)) return v;
  v = v.storage == m->storage ? gpu_dense_tensor(p, id) : gpu_dense(p, &v, m->storage);
  c->from += v.offset;
  return v;
}

static void note_move(mover *self, const tensor *to, const tensor *from, const strided_copy *copy) {
  move_planner *m = (move_planner *)self;
  strided_copy c = *copy;
  if (!copy_simplify(&c)) return;
  if (!m->copies) {
    m->count++;
    return;
  }
  gpu_view source = source_of(m, to, from, &c), *target = &m->p->views[to - m->p->tensors];
  if (copy_count(&c) == ulna_tensor_count(to) && view_of_copy(&source, &c)) {
    *target = source;
    return;
  }
  if (!target->exists) *target = gpu_temporary(m->p, m->storage, &to->shape);
  gpu_describe_copy(m->p, m->launch, &m->copies[m->count++], *target, source, c);
}

/* Halves stay halves, unless they are joined or padded with floats. */
static gpu_storage storage_to_move(gpu_planner *p, const layer_call *call) {
  const layer *l = call->layer;
  gpu_storage own = gpu_own_storage(output_of(call, 0));
  if ((l->kind == LAYER_PAD || l->kind == LAYER_DILATE) && input_of(call, 2)) return own;
  for (int i = 0; i < (l->kind == LAYER_CONCAT ? l->input_count : 1); i++) {
    const gpu_view *v = &p->views[l->inputs[l->kind == LAYER_FILL ? 1 : i]];
    if (!v->exists || v->storage == own) return own;
  }
  return GPU_F16;
}

static ulna_status plan_moves(gpu_planner *p, const layer_call *call) {
  if (call->layer->kind == LAYER_CONCAT && gpu_join_in_place(p, call)) return NULL;
  move_planner m = {.mover = {note_move},
                    .p = p,
                    .launch = gpu_launch_start(p, KERNEL_COPY),
                    .storage = storage_to_move(p, call)};
  TRY(layer_moves(call, &m.mover));
  if (!(m.copies = gpu_array(p, m.count, sizeof *m.copies))) return NULL;
  m.count = 0;
  TRY(layer_moves(call, &m.mover));
  if (m.count) gpu_push_copies(p, m.launch, m.copies, m.count);
  return NULL;
}

const gpu_layer gpu_moves = {.plan = plan_moves};
