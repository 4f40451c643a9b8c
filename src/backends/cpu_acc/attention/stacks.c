/* Attention reads and writes through strides, so the Transposes that split and join heads cost
 * nothing, nor does repeating keys and values for a group of heads. */
#include "backends/cpu_acc/attention/stacks.h"

#include <string.h>

#include "layers/movement.h"

/* The strides of a Transpose's output in its input or, `inverse`, of its input in its output. */
static void permuted_strides(const schedule *s, const layer *transpose, bool inverse,
                             int64_t strides[ULNA_MAX_RANK]) {
  layer_call call = schedule_call(s, transpose);
  const ulna_shape *stored = inverse ? &output_of(&call, 0)->shape : &input_of(&call, 0)->shape;
  int64_t dense[ULNA_MAX_RANK];
  shape_strides(stored, dense);
  for (int i = 0; i < stored->rank; i++) {
    int64_t axis = input_of(&call, 1) ? load_int(input_of(&call, 1), (size_t)i) : -1 - i;
    if (axis < 0) axis += stored->rank;
    strides[inverse ? axis : i] = dense[inverse ? i : axis];
  }
}

static bool keeps_rows_whole(const schedule *s, const layer *transpose, bool inverse) {
  int64_t strides[ULNA_MAX_RANK];
  permuted_strides(s, transpose, inverse, strides);
  return strides[s->tensors[transpose->inputs[0]].shape.rank - 1] == 1;
}

bool has_empty_input(const schedule *s, const layer *attention) {
  for (int i = QUERY; i <= VALUE; i++)
    if (!ulna_tensor_count(&s->tensors[attention->inputs[i]])) return true;
  return false;
}

static bool absorbs_transpose(planner *p, const layer *transpose) {
  ulna_id id = transpose->outputs[0];
  const layer *reader = planner_only_reader(p, id);
  if (!reader || reader->kind != LAYER_ATTENTION || has_empty_input(p->s, reader)) return false;
  if (id != reader->inputs[KEY] && id != reader->inputs[VALUE] &&
      (id != reader->inputs[QUERY] || !keeps_rows_whole(p->s, transpose, false)))
    return false;
  planner_absorb(p, transpose);
  return true;
}

/* How often a BroadcastTo, followed by this reshape, repeats each matrix in turn; or 0. */
static size_t repeats_of(const schedule *s, const layer *broadcast, const layer *reshape) {
  const ulna_shape *wide = &s->tensors[broadcast->outputs[0]].shape;
  ulna_shape once = *wide, joined = *wide;
  int axis = wide->rank - 3;
  if (axis < 1) return 0;
  once.dims[axis] = 1;
  joined.dims[axis - 1] *= wide->dims[axis];
  shape_remove(&joined, axis);
  bool fits = shape_equal(&once, &s->tensors[broadcast->inputs[0]].shape) &&
              shape_equal(&joined, &s->tensors[reshape->outputs[0]].shape);
  return fits ? (size_t)wide->dims[axis] : 0;
}

static bool absorbs_repeats(planner *p, const layer *broadcast) {
  const layer *reshape = planner_only_reader(p, broadcast->outputs[0]);
  if (!reshape || reshape->kind != LAYER_RESHAPE || !repeats_of(p->s, broadcast, reshape))
    return false;
  ulna_id id = reshape->outputs[0];
  const layer *reader = planner_only_reader(p, id);
  if (!reader || reader->kind != LAYER_ATTENTION || has_empty_input(p->s, reader) ||
      (id != reader->inputs[KEY] && id != reader->inputs[VALUE]))
    return false;
  planner_absorb(p, reshape);
  return true;
}

bool attention_absorbs(planner *p, const layer *l) {
  return l->kind == LAYER_TRANSPOSE ? absorbs_transpose(p, l)
                                    : l->kind == LAYER_BROADCAST_TO && absorbs_repeats(p, l);
}

/* The BroadcastTo that attention_absorbs left undone for this tensor, or NULL. */
static const layer *absorbed_repeats(const planner *p, ulna_id id) {
  const layer *maker = planner_maker(p, id), *first = maker ? planner_absorber(p, maker) : NULL;
  return first && first->kind == LAYER_BROADCAST_TO ? first : NULL;
}

/* The Transpose that attention_absorbs left undone for this tensor, or NULL. */
static const layer *absorbed_maker(const planner *p, ulna_id id) {
  const layer *maker = planner_maker(p, id);
  if (!maker) return NULL;
  bool is_undone = planner_absorber(p, maker) == maker;
  return maker->kind == LAYER_TRANSPOSE && is_undone ? maker : NULL;
}

ulna_id find_stack(planner *p, ulna_id id, bool is_output, int rank, stack *found) {
  const ulna_shape *shape = &p->s->tensors[id].shape;
  const layer *transpose = is_output ? planner_only_reader(p, id) : absorbed_maker(p, id);
  if (is_output && transpose &&
      (transpose->kind != LAYER_TRANSPOSE || !keeps_rows_whole(p->s, transpose, true)))
    transpose = NULL;
  int64_t own[ULNA_MAX_RANK] = {0}, strides[ULNA_MAX_RANK] = {0};
  const layer *broadcast = absorbed_repeats(p, id);
  ulna_shape stored = *shape;
  if (broadcast) {
    found->repeats = repeats_of(p->s, broadcast, planner_maker(p, id));
    ASSUME(found->repeats > 0); /* or it would not have been absorbed */
    stored.dims[stored.rank - 3] /= (int64_t)found->repeats;
  }
  if (transpose) permuted_strides(p->s, transpose, is_output, own);
  else shape_strides(&stored, own);
  for (int i = 0; i < shape->rank; i++)
    strides[rank - shape->rank + i] = shape->dims[i] == 1 ? 0 : own[i];
  memcpy(found->batch, strides, sizeof strides);
  found->row = strides[rank - 2];
  found->column = strides[rank - 1];
  if (!transpose) return broadcast ? broadcast->inputs[0] : id;
  if (is_output) planner_absorb(p, transpose);
  return is_output ? transpose->outputs[0] : transpose->inputs[0];
}
