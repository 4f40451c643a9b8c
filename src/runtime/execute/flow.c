/* Running branches, loops and variables. Values pass into and out of them by reference. */
#include "graph/element.h"
#include "layers/control.h"
#include "runtime/compile/infer.h"
#include "runtime/execute/context.h"

/* What is open becomes empty. */
static ulna_shape closed_shape(ulna_shape shape) {
  if (shape.rank == ULNA_OPEN) shape = shape_open(1);
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = MAX(shape.dims[i], 0);
  return shape;
}

/* ---- Variables ---- */

static ulna_status reset_variable(ulna_context *c, const tensor *declared, value *v) {
  tensor t = *declared;
  t.shape = closed_shape(t.shape);
  value_release(&c->blocks, v);
  if (!declared->data) return value_of_zeros(&c->blocks, &t, v);
  *v = value_of(&t);
  return value_copy(&c->blocks, v);
}

ulna_status reset_variables(ulna_context *c) {
  const module *m = c->model->module;
  for (size_t i = 0; i < m->variables.count; i++)
    TRY(reset_variable(c, &m->variables.items[i], &c->variables[i]));
  c->era++;
  c->needs_reset = false;
  return NULL;
}

static ulna_status write_variable(ulna_context *c, int32_t index, value *given) {
  const tensor *declared = &c->model->module->variables.items[index];
  if (!shape_fits(&given->shape, &declared->shape))
    return shape_misfit("variable", declared, &given->shape);
  if (given->block) {
    value_share(&c->blocks, &c->variables[index], given);
    return NULL;
  }
  value copy = *given;
  TRY(value_copy(&c->blocks, &copy));
  value_release(&c->blocks, &c->variables[index]);
  c->variables[index] = copy;
  return NULL;
}

/* ---- Bodies ---- */

static ulna_status is_true(const activation *a, ulna_id slot, bool *result) {
  const value *v = &a->slots[slot];
  const tensor *declared = tensor_at(a->routine->net, a->routine->slots.items[slot]);
  if (declared->type == ULNA_BOOL && v->size == 1) {
    *result = *(const uint8_t *)v->data != 0;
    return NULL;
  }
  tensor t = *declared;
  t.shape = v->shape;
  t.data = v->data;
  REQUIRE(ulna_tensor_count(&t) == 1, "the condition has shape %s, but needs one element",
          shape_text(&t.shape).text);
  *result = load_real(&t, 0) != 0;
  return NULL;
}

static inline ulna_status check_input(const activation *body, size_t index, const value *given) {
  const network *net = body->routine->net;
  const tensor *declared = tensor_at(net, net->inputs.items[index]);
  return shape_fits(&given->shape, &declared->shape)
             ? NULL
             : shape_misfit("the body's input", declared, &given->shape);
}

static inline void pass_input(ulna_context *c, activation *body, size_t index, const value *given) {
  ulna_id slot = body->routine->inputs.items[index];
  if (slot != ULNA_NONE) value_share(&c->blocks, &body->slots[slot], given);
}

static inline const value *output_value(const activation *body, size_t index) {
  return &body->slots[body->routine->outputs.items[index]];
}

static ulna_status run_branch(ulna_context *c, activation *a, const phase *ph) {
  const branch_params *params = &ph->layer->params.branch;
  TRY(check_cancelled(c));
  bool condition = false;
  TRY(is_true(a, ph->inputs.items[0], &condition));
  activation *body;
  TRY(activation_get(c, condition ? params->then_body : params->else_body, &body));
  for (size_t i = 1; i < ph->inputs.count; i++) {
    TRY(check_input(body, i - 1, &a->slots[ph->inputs.items[i]]));
    pass_input(c, body, i - 1, &a->slots[ph->inputs.items[i]]);
  }
  for (size_t i = 0; i < ph->outputs.count; i++) {
    const destination *wanted = &a->destinations[ph->outputs.items[i]];
    if (!wanted->is_input) body->destinations[body->routine->outputs.items[i]] = *wanted;
  }
  TRY(activation_run(c, body));
  for (size_t i = 0; i < ph->outputs.count; i++)
    value_share(&c->blocks, &a->slots[ph->outputs.items[i]], output_value(body, i));
  activation_finish(c, body);
  return NULL;
}

static ulna_status run_once(ulna_context *c, const phase *ph) {
  activation *body;
  TRY(activation_get(c, ph->layer->params.once.body, &body));
  if (body->era == c->era) return NULL;
  TRY(activation_run(c, body));
  body->era = c->era;
  return NULL;
}

/* ---- Loops ---- */

typedef struct loop {
  value *slots; /* of the network that holds it; the values that change wait in its outputs' */
  const phase *phase;
  size_t changing;
  activation *test, *body;
  bool reshaped; /* no pass has yet had the values' present shapes */
} loop;

static ulna_status pass_values(ulna_context *c, const loop *l, activation *body) {
  const phase *ph = l->phase;
  for (size_t i = 0; i < ph->inputs.count; i++) {
    const value *v = &l->slots[i < l->changing ? ph->outputs.items[i] : ph->inputs.items[i]];
    if (l->reshaped) TRY(check_input(body, i, v));
    pass_input(c, body, i, v);
  }
  return NULL;
}

static bool body_changes(const loop *l, size_t index) {
  const routine *p = l->body->routine;
  return p->outputs.items[index] != p->inputs.items[index];
}

static ulna_status run_body(ulna_context *c, const loop *l) {
  TRY(pass_values(c, l, l->body));
  /* The body is left as their only holder, and may reuse them. */
  for (size_t i = 0; i < l->changing; i++)
    if (body_changes(l, i)) value_release(&c->blocks, &l->slots[l->phase->outputs.items[i]]);
  return activation_run(c, l->body);
}

static ulna_status start_loop(ulna_context *c, activation *a, const phase *ph) {
  for (size_t i = 0; i < ph->outputs.count; i++) {
    value *v = &a->slots[ph->outputs.items[i]];
    if (i < unstacked_outputs(ph->layer)) {
      value_share(&c->blocks, v, &a->slots[ph->inputs.items[i]]);
    } else {
      *v = (value){.shape = closed_shape(tensor_at(a->routine->net, ph->layer->outputs[i])->shape)};
      TRY(value_allocate(&c->blocks, v));
    }
  }
  return NULL;
}

static ulna_status push_entry(ulna_context *c, value *stack, const value *entry, bool joins) {
  int64_t earlier = stack->shape.dims[0];
  stack->shape.dims[0] += joins && entry->shape.rank ? entry->shape.dims[0] : 1;
  ulna_shape shape;
  TRY((joins ? shape_join : shape_stack)(&entry->shape, stack->shape.dims[0], &shape));
  if (earlier && !shape_equal(&shape, &stack->shape))
    return bad_model("a stacked output changes its shape to %s", shape_text(&entry->shape).text);
  stack->shape = shape;
  return value_append(&c->blocks, stack, entry);
}

static ulna_status take_results(ulna_context *c, loop *l) {
  l->reshaped = false;
  for (size_t i = 0; i < l->phase->outputs.count; i++) {
    value *v = &l->slots[l->phase->outputs.items[i]];
    const value *result = output_value(l->body, i);
    if (i >= l->changing) {
      TRY(push_entry(c, v, result, is_joined_output(l->phase->layer, i)));
    } else if (body_changes(l, i)) {
      l->reshaped |= !shape_equal(&v->shape, &result->shape);
      value_share(&c->blocks, v, result);
    }
  }
  activation_finish(c, l->body);
  return NULL;
}

/* Fills in `operands`, the loop's inputs and then its outputs, with the shapes that a pass would
 * have. What depends on data, or follows a layer that refuses these shapes, stays as declared. */
static ulna_status infer_pass(ulna_context *c, const loop *l, tensor *operands) {
  const network *body = l->body->routine->net;
  region scratch = {.allocator = c->region.allocator};
  tensor *tensors = infer_start(body, &scratch);
  if (!tensors) return out_of_memory();
  bool fits = true;
  for (size_t i = 0; i < body->inputs.count; i++) {
    ulna_shape *shape = &tensors[body->inputs.items[i]].shape;
    fits &= shape_fits(&operands[i].shape, shape);
    if (fits) *shape = operands[i].shape;
  }
  ulna_status status =
      fits ? only_memory_errors(infer_network(body, tensors, NULL, &scratch)) : NULL;
  for (size_t i = 0; i < body->outputs.count; i++)
    operands[body->inputs.count + i].shape = tensors[body->outputs.items[i]].shape;
  region_clear(&scratch);
  return status;
}

/* After no pass a stack is empty, but its entries still have a shape. */
static ulna_status shape_empty_stacks(ulna_context *c, const loop *l, phase_state *state) {
  const phase *ph = l->phase;
  if (l->changing == ph->outputs.count) return NULL;
  tensor *operands = state->tensors;
  if (!operands) operands = REGION_NEW(&c->region, tensor, ph->inputs.count + ph->outputs.count);
  if (!operands) return out_of_memory();
  bool seen = state->tensors != NULL;
  for (size_t i = 0; i < ph->inputs.count; i++) {
    seen &= shape_equal(&operands[i].shape, &l->slots[ph->inputs.items[i]].shape);
    operands[i].shape = l->slots[ph->inputs.items[i]].shape;
  }
  state->tensors = NULL;
  if (!seen) TRY(infer_pass(c, l, operands));
  state->tensors = operands;
  for (size_t i = l->changing; i < ph->outputs.count; i++) {
    const ulna_shape *entry = &operands[ph->inputs.count + i].shape;
    ulna_shape stack;
    TRY((is_joined_output(ph->layer, i) ? shape_join : shape_stack)(entry, 0, &stack));
    l->slots[ph->outputs.items[i]].shape = closed_shape(stack);
  }
  return NULL;
}

static ulna_status run_loop(ulna_context *c, activation *a, const phase *ph) {
  loop l = {
      .slots = a->slots, .phase = ph, .changing = unstacked_outputs(ph->layer), .reshaped = true};
  TRY(activation_get(c, ph->layer->params.loop.condition, &l.test));
  TRY(activation_get(c, ph->layer->params.loop.body, &l.body));
  TRY(start_loop(c, a, ph));
  for (bool is_first = true;; is_first = false) {
    TRY(check_cancelled(c));
    TRY(pass_values(c, &l, l.test));
    TRY(activation_run(c, l.test));
    bool goes_on = false;
    TRY(is_true(l.test, l.test->routine->outputs.items[0], &goes_on));
    activation_finish(c, l.test);
    if (!goes_on)
      return is_first ? shape_empty_stacks(c, &l, &a->phases[ph - a->routine->phases.items]) : NULL;
    TRY(run_body(c, &l));
    TRY(take_results(c, &l));
  }
}

/* ---- Any of them ---- */

ulna_status run_control(ulna_context *c, activation *a, const phase *ph) {
  const layer *l = ph->layer;
  ulna_status status = NULL;
  switch (l->kind) {
  case LAYER_IF: status = run_branch(c, a, ph); break;
  case LAYER_WHILE: status = run_loop(c, a, ph); break;
  case LAYER_ONCE: status = run_once(c, ph); break;
  case LAYER_WRITE_VARIABLE:
    status = write_variable(c, l->params.write_variable.variable, &a->slots[ph->inputs.items[0]]);
    break;
  default:
    value_share(&c->blocks, &a->slots[ph->outputs.items[0]],
                &c->variables[l->params.read_variable.variable]);
  }
  return status ? layer_blame(l, status) : NULL;
}
