/* Bodies, and counted loops as While layers. */
#include "formats/onnx/loop.h"

#include "formats/onnx/scope.h"

/* A While layer's values start with these. */
enum { STEP, ACTIVE, OWN_VALUES };

void body_begin(onnx_body *body, onnx_node *n) {
  network *net = NULL;
  emit_fail(n->e, module_add_network(n->e->net->module, &net));
  *body = (onnx_body){n, {net ? net : n->e->net, n->e->name, ONNX_FOLD_LIMIT}};
  body_take_error(body);
}

void body_take_error(onnx_body *body) { emit_fail(&body->e, emit_finish(body->node->e)); }

static ulna_id add_argument(onnx_body *body, ulna_id outer, const tensor *description) {
  body_take_error(body);
  ulna_id *argument = LIST_PUSH(&body->node->importer->scratch, &body->arguments);
  if (!argument) return emit_fail(&body->e, out_of_memory());
  *argument = outer;
  return emit_input(&body->e, description);
}

ulna_id body_capture(onnx_body *body, ulna_id outer) {
  tensor t = emitted(body->node->e, outer);
  return t.data ? emit_tensor(&body->e, &t) : add_argument(body, outer, &t);
}

int32_t body_end(onnx_body *body) {
  emit_fail(body->node->e, emit_finish(&body->e));
  return body->e.net->index;
}

ulna_id loop_carry(onnx_loop *loop, ulna_id first, bool changes_shape) {
  tensor t = emitted(loop->body.node->e, first);
  if (changes_shape) t.shape = shape_open(t.shape.rank);
  loop->carried++;
  return add_argument(&loop->body, first, &t);
}

void loop_begin(onnx_loop *loop, onnx_node *n, ulna_id trips, ulna_id condition) {
  emitter *e = n->e;
  *loop = (onnx_loop){.trips = trips == ULNA_NONE ? emit_int(e, INT64_MAX) : as_scalar(e, trips)};
  condition =
      condition == ULNA_NONE ? emit_cast(e, emit_int(e, 1), ULNA_BOOL) : as_scalar(e, condition);
  ulna_id zero = emit_int(e, 0);
  body_begin(&loop->body, n);
  loop->step = loop_carry(loop, zero, false);
  loop->active = loop_carry(loop, condition, false);
}

ulna_id loop_slice(onnx_loop *loop, ulna_id outer, int axis, bool backwards) {
  emitter *e = &loop->body.e;
  ulna_id index = backwards ? minus(e, emit_int(e, -1), loop->step) : loop->step;
  return emit_gather(e, body_capture(&loop->body, outer), index, axis, NEW);
}

/* Takes the same inputs as the body, of which the last is the number of trips. */
static int32_t add_condition(onnx_loop *loop) {
  onnx_body test;
  body_begin(&test, loop->body.node);
  emitter *e = &test.e;
  const network *body = loop->body.e.net;
  ulna_id trips = ULNA_NONE;
  for (size_t i = 0; i < body->inputs.count && !e->status; i++)
    trips = emit_input(e, tensor_at(body, body->inputs.items[i]));
  if (!e->status) {
    const ulna_id *inputs = e->net->inputs.items;
    ulna_id below = combine(e, BINARY_LESS, inputs[STEP], trips);
    emit_output(e, combine(e, BINARY_AND, below, inputs[ACTIVE]));
  }
  return body_end(&test);
}

/* The body was read for the ranks that its inputs start with. */
static void check_ranks(onnx_loop *loop) {
  emitter *e = &loop->body.e;
  for (int i = 0; i < loop->carried && !e->status; i++) {
    int before = emitted(e, e->net->inputs.items[i]).shape.rank;
    tensor after = emitted(e, e->net->outputs.items[i]);
    if (!dims_agree(before, after.shape.rank))
      emit_fail(e, unsupported("'%s' changes its rank from one pass to the next", after.name));
  }
}

void loop_end(onnx_loop *loop, ulna_id condition, ulna_id *results, int count) {
  onnx_body *body = &loop->body;
  onnx_node *n = body->node;
  emitter *e = &body->e;
  body_take_error(body);
  e->name = n->e->name;
  emit_output(e, combine_with(e, BINARY_ADD, loop->step, 1));
  emit_output(e, condition == ULNA_NONE ? loop->active : as_scalar(e, condition));
  for (int i = 0; i < count; i++) emit_output(e, results[i]);
  check_ranks(loop);
  tensor trips = emitted(n->e, loop->trips);
  add_argument(body, loop->trips, &trips);

  layer_params p = {.loop = {.body = body_end(body),
                             .stacked = OWN_VALUES + count - loop->carried,
                             .joined = loop->joined}};
  p.loop.condition = add_condition(loop);
  ulna_id *outputs = onnx_scratch(n, (size_t)count + OWN_VALUES, sizeof *outputs);
  for (int i = 0; outputs && i < OWN_VALUES + count; i++) outputs[i] = NEW;
  if (outputs)
    emit_many(n->e, LAYER_WHILE, &p, body->arguments.items, (int)body->arguments.count, outputs,
              OWN_VALUES + count);
  for (int i = 0; i < count; i++) results[i] = outputs ? outputs[OWN_VALUES + i] : ULNA_NONE;
}
