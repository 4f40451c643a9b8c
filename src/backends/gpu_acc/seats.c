/* Zero-copy Concat. The kernel that makes an input writes it straight into its seat, which is its
 * slice of the output's memory. */
#include <string.h>

#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/view.h"

static int axis_of(const layer_call *concat) {
  return axis_from_front(concat->params->concat.axis, output_of(concat, 0)->shape.rank);
}

static bool adds_axis(const layer_call *concat) {
  return input_of(concat, 0)->shape.rank != output_of(concat, 0)->shape.rank;
}

/* True if every input's slice stays aligned to a word. Otherwise its other readers would have to
 * load one element at a time. */
static bool keeps_words_whole(const layer_call *concat) {
  for (int i = 0; i < concat->layer->input_count; i++) {
    const tensor *t = input_of(concat, i);
    size_t run = (size_t)shape_product(&t->shape, axis_of(concat), t->shape.rank);
    if (run * MIN(type_size(t->type), sizeof(uint16_t)) % GPU_WORD_SIZE) return false;
  }
  return true;
}

void gpu_assign_seats(gpu_planner *p, const layer_call *concat) {
  if (adds_axis(concat) || !keeps_words_whole(concat)) return;
  ulna_id output = concat->layer->outputs[0];
  gpu_seat next = p->facts[output].seat.exists ? p->facts[output].seat : (gpu_seat){true, output};
  const ulna_shape *whole = &p->tensors[next.whole].shape;
  int axis = axis_of(concat);
  for (int i = 0; i < concat->layer->input_count; i++) {
    gpu_seat *seat = &p->facts[concat->layer->inputs[i]].seat;
    if (!seat->exists) *seat = next;
    next.offset +=
        input_of(concat, i)->shape.dims[axis] * shape_product(whole, axis + 1, whole->rank);
  }
}

gpu_view gpu_memory_for(gpu_planner *p, ulna_id id, gpu_storage storage) {
  const gpu_seat *seat = &p->facts[id].seat;
  const ulna_shape *shape = &p->tensors[id].shape;
  if (!seat->exists) return gpu_temporary(p, storage, shape);
  gpu_view **joined = &p->facts[seat->whole].joined;
  if (!*joined && (*joined = gpu_array(p, 1, sizeof **joined)))
    **joined = gpu_temporary(p, storage, &p->tensors[seat->whole].shape);
  gpu_view v = *joined ? **joined : (gpu_view){0};
  v.shape = *shape;
  v.offset = seat->offset;
  return v.exists && v.storage == storage && view_fits_walk(&v) ? v
                                                                : gpu_temporary(p, storage, shape);
}

static bool is_same_view(const gpu_view *a, const gpu_view *b) {
  return a->exists && a->space == b->space && a->base == b->base && a->storage == b->storage &&
         a->offset == b->offset && shape_equal(&a->shape, &b->shape) &&
         memcmp(a->strides, b->strides, (size_t)a->shape.rank * sizeof *a->strides) == 0;
}

bool gpu_join_in_place(gpu_planner *p, const layer_call *concat) {
  if (adds_axis(concat)) return false;
  const layer *l = concat->layer;
  gpu_view first = p->views[l->inputs[0]], next = first;
  int axis = axis_of(concat);
  for (int i = 0; i < l->input_count; i++) {
    next.shape = input_of(concat, i)->shape;
    if (!is_same_view(&p->views[l->inputs[i]], &next)) return false;
    next.offset += next.shape.dims[axis] * next.strides[axis];
  }
  first.shape = output_of(concat, 0)->shape;
  p->views[l->outputs[0]] = first;
  return true;
}
