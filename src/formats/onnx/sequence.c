/* The operators on sequences. */
#include "formats/onnx/sequence.h"

#include <string.h>

#include "formats/onnx/scope.h"
#include "graph/element.h"

onnx_value sequence_value(onnx_node *n, onnx_sequence s, ulna_type type) {
  onnx_sequence *kept = onnx_scratch(n, 1, sizeof *kept);
  if (s.before && s.before->form == SEQUENCE_EMPTY) s.before = NULL;
  if (kept) *kept = s;
  return (onnx_value){.id = ULNA_NONE, .type = type, .computed = ULNA_NONE, .sequence = kept};
}

/* A copy of a sequence's runs, from first to last. It is empty after an error. */
static onnx_sequence *runs_of(onnx_node *n, const onnx_value *value, int *count) {
  if (!value->sequence) onnx_malformed(n, "a tensor stands where a sequence must");
  *count = 0;
  for (const onnx_sequence *s = value->sequence; s && s->form != SEQUENCE_EMPTY; s = s->before) {
    if (s->form == SEQUENCE_EARLIER) onnx_refuse(n, "a loop may only append to a sequence");
    ++*count;
  }
  n->importer->work += (size_t)*count;
  onnx_sequence *runs = onnx_scratch(n, (size_t)*count, sizeof *runs);
  if (!runs) *count = 0;
  const onnx_sequence *s = value->sequence;
  for (int i = *count; i-- > 0; s = s->before) runs[i] = *s;
  return runs;
}

onnx_value *sequence_elements(onnx_node *n, const onnx_value *value, int *count) {
  const onnx_sequence *runs = runs_of(n, value, count);
  emit_fail(n->e, onnx_charge(&n->importer->tensors, (size_t)*count * sizeof *value));
  onnx_value *elements = onnx_scratch(n, (size_t)*count, sizeof *elements);
  for (int i = 0; elements && i < *count; i++) {
    if (runs[i].form != SEQUENCE_ONE)
      onnx_refuse(n, "its sequences must list their tensors, not come from a split or a loop");
    elements[i] = onnx_value_of(runs[i].whole, value->type);
  }
  return n->e->status ? NULL : elements;
}

/* The bounds of stretches with these sizes. */
static ulna_id running_totals(emitter *e, ulna_id sizes) {
  return emit(e, LAYER_CUMULATE, NULL, IDS(JOIN(e, LIST_OF(e, 0), sizes), emit_int(e, 0)), NEW);
}

/* ---- Through bodies ---- */

onnx_value sequence_capture(onnx_body *body, const onnx_value *outer) {
  int count;
  onnx_sequence *runs = runs_of(body->node, outer, &count);
  onnx_value inner = *outer;
  for (int i = 0; i < count; i++) {
    runs[i].whole = body_capture(body, runs[i].whole);
    if (runs[i].form == SEQUENCE_CUT) runs[i].bounds = body_capture(body, runs[i].bounds);
    runs[i].before = i ? &runs[i - 1] : NULL;
    inner.sequence = &runs[i];
  }
  return inner;
}

static int64_t written_int(const node_message *node, const char *name) {
  for (int i = 0; i < node->attributes.count; i++) {
    const onnx_attribute *a = &node->attributes.items[i];
    if (a->kind == ATTRIBUTE_INT && a->count && strcmp(a->name, name) == 0) return a->ints[0];
  }
  return 0;
}

/* The first node to join the sequence that is this node's output `index`, or NULL. */
static const node_message *next_joiner(const onnx_node *n, int index) {
  const graph_message *graph = n->scope->graph;
  for (const node_message *m = n->message; m < LIST_END(&graph->nodes); m++) {
    n->importer->work++;
    if (strcmp(m->type, "ConcatFromSequence") == 0 && m->inputs.count &&
        strcmp(m->inputs.items[0], n->message->outputs.items[index]) == 0)
      return m;
  }
  return NULL;
}

appended_run sequence_appended(onnx_body *body, int index, const onnx_value *start,
                               const onnx_value *end) {
  emitter *e = &body->e;
  const onnx_sequence *s = end ? end->sequence : NULL;
  if (!s || s->form != SEQUENCE_ONE || s->before != start->sequence) {
    emit_fail(e, unsupported("each pass must append one tensor to a sequence that it carries"));
    return (appended_run){ULNA_NONE, ULNA_NONE};
  }
  appended_run run = {s->whole, ULNA_NONE};
  ulna_shape shape = emitted(e, s->whole).shape;
  const node_message *joiner = shape.rank > 0 && !e->status ? next_joiner(body->node, index) : NULL;
  if (!joiner || written_int(joiner, "new_axis")) return run;
  onnx_node inner = *body->node;
  inner.e = e;
  run.axis = onnx_axis(&inner, s->whole, written_int(joiner, "axis"));
  if (e->status || shape.dims[run.axis] != ULNA_OPEN) return run;
  run.stacked = as_scalar(e, emit_dim(e, s->whole, run.axis));
  run.joined = onnx_move_axis(&inner, s->whole, run.axis, 0);
  return run;
}

onnx_value sequence_extended(onnx_node *n, const onnx_value *first, appended_run run) {
  onnx_sequence s = {.form = SEQUENCE_STACKED, .whole = run.stacked};
  if (run.joined != ULNA_NONE)
    s = (onnx_sequence){.form = SEQUENCE_CUT,
                        .whole = onnx_move_axis(n, run.joined, 0, run.axis),
                        .bounds = running_totals(n->e, run.stacked),
                        .axis = run.axis};
  s.before = first->sequence;
  return sequence_value(n, s, first->type);
}

/* ---- Making ---- */

static ulna_id give(onnx_node *n, onnx_value sequence) {
  if (n->output_count) n->outputs[0] = sequence;
  return ULNA_NONE;
}

static onnx_value append_input(onnx_node *n, const onnx_sequence *before, int index) {
  onnx_sequence s = {.form = SEQUENCE_ONE, .whole = onnx_input(n, index), .before = before};
  return sequence_value(n, s, onnx_input_type(n, index));
}

static ulna_id lower_empty(onnx_node *n) {
  ulna_type type = onnx_type(n, "dtype", ULNA_FLOAT32);
  return give(n, sequence_value(n, (onnx_sequence){SEQUENCE_EMPTY}, type));
}

static ulna_id lower_construct(onnx_node *n) {
  onnx_value s = {0};
  for (int i = 0; i < n->input_count; i++) s = append_input(n, s.sequence, i);
  return give(n, s);
}

static ulna_id lower_insert(onnx_node *n) {
  if (!n->inputs[0]->sequence) return onnx_malformed(n, "input 0 is not a sequence");
  if (onnx_has_input(n, 2)) return onnx_refuse(n, "a sequence may grow only at its end");
  return give(n, append_input(n, n->inputs[0]->sequence, 1));
}

/* `sizes` is a list, or one size for all parts but the last. */
static ulna_id bounds_of(onnx_node *n, ulna_id sizes, ulna_id length) {
  emitter *e = n->e;
  sizes = emit_cast(e, sizes, ULNA_INT64);
  if (onnx_rank(n, sizes) > 0) return running_totals(e, sizes);
  ulna_id starts =
      emit(e, LAYER_RANGE, NULL, IDS(emit_int(e, 0), as_scalar(e, length), sizes), NEW);
  return JOIN(e, starts, length);
}

/* For repeat_interleave, PyTorch splits by a list of ones that is made while the model runs. */
static bool splits_by_ones(onnx_node *n) {
  if (!onnx_has_input(n, 1)) return true;
  onnx_node *maker = onnx_made_by(n->inputs[1], "ConstantOfShape");
  const onnx_attribute *a = maker ? onnx_attribute_of(maker, "value", ATTRIBUTE_TENSOR) : NULL;
  if (!a) return false;
  tensor t;
  emit_fail(n->e, onnx_read_tensor(&n->importer->tensors, a->tensor, &t));
  return !n->e->status && type_is_integer(t.type) && load_int(&t, 0) == 1;
}

static ulna_id lower_split(onnx_node *n) {
  ulna_id x = onnx_input(n, 0), sizes = onnx_input(n, 1);
  onnx_sequence s = {.form = SEQUENCE_STACKED, .whole = x, .axis = onnx_int(n, "axis", 0)};
  if (emitted(n->e, x).shape.rank != ULNA_OPEN) s.axis = onnx_axis(n, x, s.axis);
  if (onnx_flag(n, "keepdims", true) && sizes == ULNA_NONE) sizes = emit_int(n->e, 1);
  if (sizes != ULNA_NONE) {
    s.form = SEQUENCE_CUT;
    s.thin = splits_by_ones(n);
    s.bounds = bounds_of(n, sizes, emit_dim(n->e, x, s.axis));
  }
  return give(n, sequence_value(n, s, onnx_input_type(n, 0)));
}

/* ---- Reading ---- */

static ulna_id length_of(emitter *e, const onnx_sequence *run) {
  if (run->form == SEQUENCE_ONE) return emit_int(e, 1);
  if (run->form == SEQUENCE_STACKED) return emit_dim(e, run->whole, run->axis);
  return combine_with(e, BINARY_SUB, emit_dim(e, run->bounds, 0), 1);
}

static ulna_id lower_length(onnx_node *n) {
  emitter *e = n->e;
  int count;
  const onnx_sequence *runs = runs_of(n, n->inputs[0], &count);
  ulna_id total = emit_int(e, 0);
  for (int i = 0; i < count; i++) total = plus(e, total, length_of(e, &runs[i]));
  return as_scalar(e, total);
}

static ulna_id element_of(emitter *e, const onnx_sequence *run, ulna_id position) {
  if (run->form == SEQUENCE_STACKED)
    return emit_gather(e, run->whole, as_scalar(e, position), run->axis, NEW);
  position = spread(e, position, 0);
  ulna_id start = emit_gather(e, emit_slice(e, run->bounds, 0, 0, -1, NEW), position, 0, NEW);
  if (run->thin) return emit_gather(e, run->whole, start, run->axis, NEW);
  ulna_id end = emit_gather(e, emit_slice(e, run->bounds, 0, 1, INT64_MAX, NEW), position, 0, NEW);
  return slice_between(e, run->whole, run->axis, start, end);
}

static ulna_id lower_at(onnx_node *n) {
  int count, singles = 0;
  const onnx_sequence *runs = runs_of(n, n->inputs[0], &count);
  for (int i = 0; i < count; i++) singles += runs[i].form == SEQUENCE_ONE;
  if (count == 1 && !singles) return element_of(n->e, runs, onnx_input(n, 1));
  double position;
  if (singles < count || !onnx_constant_input(n, 1, &position))
    return onnx_refuse(n, "which tensor it picks must be known before the model runs");
  if (!(position >= -count && position < count))
    return onnx_malformed(n, "position %g is outside a sequence of %d", position, count);
  return runs[((int)position + count) % count].whole;
}

/* A run's elements, joined along an axis or stacked along a new one. */
static ulna_id joined(onnx_node *n, const onnx_sequence *run, int axis, bool stacks) {
  emitter *e = n->e;
  ulna_id x = run->whole;
  if (run->form == SEQUENCE_ONE) return stacks ? emit_unsqueeze(e, x, axis, NEW) : x;
  if (run->form == SEQUENCE_CUT)
    return !stacks && (axis == run->axis || onnx_axis(n, x, axis) == run->axis)
               ? x
               : onnx_refuse(n, "the parts of a split can be joined only along the same axis");
  if (stacks) return onnx_move_axis(n, x, run->axis, axis);
  int place = axis < 0 ? axis - 1 : axis;
  x = onnx_move_axis(n, x, run->axis, place);
  ulna_id length = times(e, emit_dim(e, x, place), emit_dim(e, x, place + 1));
  ulna_id after = dims_of(e, x, axis == -1 ? INT64_MAX : (int64_t)place + 2, INT64_MAX);
  return reshaped(e, x, JOIN(e, dims_of(e, x, 0, place), length, after));
}

static ulna_id lower_concat(onnx_node *n) {
  int count, axis = onnx_required_int(n, "axis");
  bool stacks = onnx_flag(n, "new_axis", false);
  const onnx_sequence *runs = runs_of(n, n->inputs[0], &count);
  ulna_id *parts = onnx_scratch(n, (size_t)count, sizeof *parts);
  if (!parts || !count) return onnx_malformed(n, "its sequence is empty");
  for (int i = 0; i < count; i++) parts[i] = joined(n, &runs[i], axis, stacks);
  return emit_concat(n->e, parts, count, axis, NEW);
}

const onnx_operator onnx_sequence_operators[] = {
    {"SequenceEmpty", lower_empty, 0, 0},
    {"SequenceConstruct", lower_construct, 1, ANY_COUNT},
    {"SequenceInsert", lower_insert, 2, 3},
    {"SplitToSequence", lower_split, 1, 2},
    {"SequenceLength", lower_length, 1, 1},
    {"SequenceAt", lower_at, 2, 2},
    {"ConcatFromSequence", lower_concat, 1, 1},
    {0},
};
