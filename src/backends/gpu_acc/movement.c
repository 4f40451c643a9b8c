/* Layers that move elements: views where that is possible, and else one launch of copies. */
#include "layers/movement.h"
#include "backends/gpu_acc/chain.h"
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/view.h"
#include "layers/indexing.h"

enum { WIDEST_UNIT = 16, MOST_COPY_GROUPS = 1 << 16 };

/* ---- Copies ---- */

static bool moves_in_pairs(const strided_copy *c) {
  const copy_axis *inner = &c->axes[MAX(c->rank - 1, 0)];
  if (!c->rank || inner->from != 1 || inner->to != 1) return false;
  int64_t all = inner->count | c->from | c->to;
  for (const copy_axis *a = c->axes; a < inner; a++) all |= a->from | a->to;
  return all % 2 == 0;
}

/* The copy's offsets count from the two buffers' starts. */
static void describe_copy(gpu_planner *p, gpu_launch *l, gpu_copy *described, gpu_view to,
                          gpu_view from, strided_copy c) {
  from.offset = c.from;
  to.offset = c.to;
  to.shape = from.shape = (ulna_shape){1, {(int64_t)copy_count(&c)}};
  to.strides[0] = from.strides[0] = 1;
  gpu_set_place(p, l, &described->from, &from, false);
  gpu_set_place(p, l, &described->to, &to, false);
  size_t unit = gpu_storage_size(to.storage);
  for (; unit < WIDEST_UNIT && moves_in_pairs(&c); unit *= 2) {
    c.from /= 2;
    c.to /= 2;
    c.axes[c.rank - 1].count /= 2;
    for (int i = 0; i < c.rank - 1; i++)
      c.axes[i] = (copy_axis){c.axes[i].count, c.axes[i].from / 2, c.axes[i].to / 2};
  }
  described->unit = (unsigned)unit;
  described->count = (unsigned)copy_count(&c);
  described->rank = (unsigned)c.rank;
  for (int i = 0; i < c.rank; i++) {
    const copy_axis *a = &c.axes[c.rank - 1 - i];
    described->axes[i].count = gpu_divisor_of((size_t)a->count);
    described->axes[i].from = (int)a->from;
    described->axes[i].to = (int)a->to;
  }
}

static void push_copies(gpu_planner *p, gpu_launch *l, const gpu_copy *copies, size_t count) {
  size_t largest = 0;
  for (size_t i = 0; i < count; i++) largest = MAX(largest, copies[i].count);
  size_t groups = CLAMP(MOST_COPY_GROUPS / count, 1, divide_up(largest, l->group));
  l->args.copy =
      (gpu_copy_args){gpu_table(p, copies, count * sizeof *copies), gpu_divisor_of(groups)};
  l->groups = groups * count;
  gpu_launch_push(p, l);
}

gpu_view gpu_view_of(gpu_planner *p, ulna_id id) {
  const tensor *t = &p->tensors[id];
  gpu_view *v = &p->views[id];
  size_t resident = p->partition->resident[id];
  if (v->exists) return *v;
  if (resident)
    return *v = gpu_dense_view(GPU_CONSTANTS, resident - 1, gpu_own_storage(t), &t->shape);
  unsigned table = gpu_table(p, t->data, t->data ? ulna_tensor_size(t) : 0); /* or it is empty */
  return *v = gpu_dense_view(GPU_TABLES, table, gpu_own_storage(t), &t->shape);
}

gpu_view gpu_dense(gpu_planner *p, const gpu_view *v, gpu_storage storage) {
  size_t count = view_count(v);
  if (!count || (v->storage == storage && view_is_dense(v))) {
    gpu_view same = gpu_dense_view(v->space, v->base, storage, &v->shape);
    same.offset = count ? v->offset : 0;
    return same;
  }
  gpu_view dense = gpu_temporary(p, storage, &v->shape);
  if (v->storage != storage) {
    chain_builder c = chain_start(p, count, count);
    chain_store(&c, &dense, chain_load(&c, v));
    chain_end_alone(&c);
    return dense;
  }
  strided_copy c = {.from = v->offset};
  for (int i = 0; i < v->shape.rank; i++)
    copy_add_axis(&c, v->shape.dims[i], v->strides[i], dense.strides[i]);
  (void)copy_simplify(&c);
  gpu_launch *l = gpu_launch_start(p, KERNEL_COPY);
  gpu_copy *described = gpu_array(p, 1, sizeof *described);
  if (!described) return dense;
  describe_copy(p, l, described, dense, *v, c);
  push_copies(p, l, described, 1);
  return dense;
}

gpu_view gpu_dense_tensor(gpu_planner *p, ulna_id id) {
  gpu_view v = gpu_view_of(p, id);
  return p->views[id] = gpu_dense(p, &v, v.storage);
}

/* ---- Reshapes ---- */

static const char *moves_anything(const gpu_device *d, const layer_call *call) {
  (void)d, (void)call;
  return NULL;
}

static ulna_status plan_reshape(gpu_planner *p, const layer_call *call) {
  const ulna_shape *shape = &output_of(call, 0)->shape;
  gpu_view v = gpu_view_of(p, call->layer->inputs[0]);
  if (!view_reshape(&v, shape)) {
    v = gpu_dense_tensor(p, call->layer->inputs[0]);
    (void)view_reshape(&v, shape);
  }
  p->views[call->layer->outputs[0]] = v;
  return NULL;
}

const gpu_layer gpu_reshape = {moves_anything, plan_reshape};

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
  gpu_view v = gpu_view_of(p, id);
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
  if (copy_count(&c) == ulna_tensor_count(to) && view_of_copy(&source, &c, &to->shape)) {
    *target = source;
    return;
  }
  if (!target->exists) *target = gpu_temporary(m->p, m->storage, &to->shape);
  describe_copy(m->p, m->launch, &m->copies[m->count++], *target, source, c);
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
  move_planner m = {{note_move}, p, gpu_launch_start(p, KERNEL_COPY), storage_to_move(p, call)};
  TRY(layer_moves(call, &m.mover));
  if (!(m.copies = gpu_array(p, m.count, sizeof *m.copies))) return NULL;
  m.count = 0;
  TRY(layer_moves(call, &m.mover));
  if (m.count) push_copies(p, m.launch, m.copies, m.count);
  return NULL;
}

const gpu_layer gpu_moves = {moves_anything, plan_moves};

/* ---- Gathering ---- */

/* One index that is known makes a slice. */
static bool gather_view(gpu_planner *p, const layer_call *call, const lookup *k) {
  const tensor *indices = input_of(call, 1);
  size_t row;
  if (!indices->data || k->batches * k->count != 1) return false;
  ulna_status bad_index = lookup_row(k, indices, 0, &row);
  ulna_status_free(bad_index);
  if (bad_index) return false;
  strided_copy c = {.from = (int64_t)(row * k->inner)};
  copy_add_axis(&c, (int64_t)k->outer, (int64_t)(k->rows * k->inner), (int64_t)k->inner);
  copy_add_axis(&c, (int64_t)k->inner, 1, 1);
  (void)copy_simplify(&c);
  gpu_view v = gpu_view_of(p, call->layer->inputs[0]);
  if (!view_compose(&v, &c) || !view_of_copy(&v, &c, &output_of(call, 0)->shape)) return false;
  p->views[call->layer->outputs[0]] = v;
  return true;
}

static ulna_status plan_gather(gpu_planner *p, const layer_call *call) {
  lookup k = lookup_of(call);
  if (gather_view(p, call, &k)) return NULL;
  gpu_view table = gpu_dense_tensor(p, call->layer->inputs[0]);
  gpu_view indices = gpu_dense_tensor(p, call->layer->inputs[1]);
  gpu_view *output = &p->views[call->layer->outputs[0]];
  *output = gpu_temporary(p, table.storage, &output_of(call, 0)->shape);
  size_t unit = gpu_storage_size(table.storage), inner = k.inner;
  for (int64_t offset = table.offset; unit < WIDEST_UNIT && ((int64_t)inner | offset) % 2 == 0;
       offset /= 2) {
    unit *= 2;
    inner /= 2;
  }
  gpu_launch *l = gpu_launch_start(p, KERNEL_GATHER);
  gpu_gather_args *a = &l->args.gather;
  *a = (gpu_gather_args){.inner = gpu_divisor_of(inner),
                         .count = gpu_divisor_of(k.count),
                         .outer = gpu_divisor_of(k.outer),
                         .unit = (unsigned)unit,
                         .total = (unsigned)(k.batches * k.outer * k.count * inner),
                         .rows = (unsigned)k.rows,
                         .depth = (unsigned)k.depth,
                         .counts_back = input_of(call, 1)->type != ULNA_UINT64,
                         .report = gpu_fault_report(p, call->layer)};
  for (int i = 0; i < k.depth; i++) a->lengths[i] = (unsigned)k.lengths[i];
  table.shape = output->shape; /* for the count of bytes */
  gpu_set_place(p, l, &a->table, &table, false);
  gpu_set_place(p, l, &a->indices, &indices, false);
  gpu_set_place(p, l, &a->output, output, false);
  gpu_define(l, "WIDE", 1);
  l->groups = divide_up(a->total, l->group);
  gpu_launch_push(p, l);
  return NULL;
}

const gpu_layer gpu_gather = {moves_anything, plan_gather};
