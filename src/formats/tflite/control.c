/* Control flow, variables, and the user's own operators. */
#include <string.h>

#include "formats/formulas.h"
#include "formats/tflite/node.h"

static void emit_call(tflite_node *n, layer_kind kind, const layer_params *params) {
  emit_many(n->e, kind, params, n->inputs, n->input_count, n->outputs, n->output_count);
}

static void lower_if(tflite_node *n) {
  layer_params p = {.branch.then_body = n->scope->body(n, n->options.body, 1)};
  p.branch.else_body = n->scope->body(n, n->options.else_body, 1);
  emit_call(n, LAYER_IF, &p);
}

static void lower_case(tflite_node *n) {
  int32_t bodies[MAX_NESTING];
  size_t count = n->options.branches.count;
  NODE_REQUIRE(n, count > 0, "it has no branches");
  NODE_FAIL_UNLESS(n, count < MAX_NESTING, over_limit("it has %d branches or more", MAX_NESTING));
  for (size_t i = 0; i < count; i++)
    bodies[i] = n->scope->body(n, (int32_t)option_at(n->options.branches, i), 1);
  emit_switch(n->e, n->inputs[0], bodies, (int)count, n->inputs + 1, n->input_count - 1, n->outputs,
              n->output_count);
}

static void lower_while(tflite_node *n) {
  NODE_REQUIRE(n, n->input_count == n->output_count, "it has %d inputs, but %d outputs",
               n->input_count, n->output_count);
  layer_params p = {.loop.condition = n->scope->body(n, n->options.condition, 0)};
  p.loop.body = n->scope->body(n, n->options.body, 0);
  emit_call(n, LAYER_WHILE, &p);
  for (int i = 0; i < n->output_count; i++)
    n->output_notes[i].variable = n->input_notes[i].variable;
}

static void lower_call_once(tflite_node *n) {
  emit_call(n, LAYER_ONCE, &(layer_params){.once = {n->scope->body(n, n->options.body, 0)}});
}

/* Handles are resolved here, so their tensors carry nothing. */
static void lower_var_handle(tflite_node *n) {
  NODE_REQUIRE(n, n->output_count == 1, "it must have one output");
  n->output_notes[0].variable = n->scope->variable(n);
  emit(n->e, LAYER_IDENTITY, NULL, IDS(emit_scalar(n->e, n->outputs[0], 0)), n->outputs[0]);
}

/* A tensor in the encoding of the variable that input 0 names. The first use decides that. */
static ulna_id variable_like(tflite_node *n, ulna_id value) {
  int32_t index = n->input_notes[0].variable;
  if (index < 0) return emit_fail(n->e, unsupported("its handle is chosen while running"));
  tensor *variable = &n->e->net->module->variables.items[index], used = emitted(n->e, value);
  if (variable->type == ULNA_TYPE_UNSET) {
    variable->type = used.type;
    variable->shape.rank = ULNA_OPEN;
    variable->quantization = used.quantization;
    emit_fail(n->e, tensor_check(variable));
  }
  tensor like = {
      .type = variable->type, .shape = {ULNA_OPEN}, .quantization = variable->quantization};
  return emit_tensor(n->e, &like);
}

static void lower_read_variable(tflite_node *n) {
  NODE_REQUIRE(n, n->output_count == 1, "it must have one output");
  ulna_id out = n->outputs[0], stored = variable_like(n, out);
  if (n->e->status) return;
  /* Assignments may differ in shape, so the first read says what all of them have in common. */
  ulna_shape *shape = &n->e->net->module->variables.items[n->input_notes[0].variable].shape;
  if (shape->rank == ULNA_OPEN && n->output_notes[0].shape.rank)
    *shape = n->output_notes[0].open_shape;
  tensor from = emitted(n->e, stored), to = emitted(n->e, out);
  bool relabels = from.type == to.type && !same_encoding(&from, &to);
  layer_params p = {.read_variable = {n->input_notes[0].variable}};
  emit(n->e, LAYER_READ_VARIABLE, &p, NULL, 0, relabels ? stored : out);
  if (relabels) emit(n->e, LAYER_BITCAST, NULL, IDS(stored), out);
}

static void lower_assign_variable(tflite_node *n) {
  ulna_id value = n->inputs[1];
  tflite_write_state(n, 0, tflite_relabel(n, value, variable_like(n, value)));
}

static void lower_user_operator(tflite_node *n) {
  layer_params p = {.custom = {{n->custom_name, strlen(n->custom_name)},
                               {n->custom_options.items, n->custom_options.count}}};
  emit_call(n, LAYER_CUSTOM, &p);
}

const tflite_operator tflite_user_operator = {
    .name = "CUSTOM", .code = TFLITE_CUSTOM, .lower = lower_user_operator};

const tflite_operator tflite_control[] = {
    {"IF", 118, 1, lower_if, 0, IF_OPTIONS},
    {"STABLEHLO_CASE", 209, 1, lower_case, 0, HLO_CASE_OPTIONS},
    {"WHILE", 119, 1, lower_while, 0, WHILE_OPTIONS},
    {"STABLEHLO_WHILE", 200, 1, lower_while, 0, HLO_WHILE_OPTIONS},
    {"CALL_ONCE", 129, 0, lower_call_once, 0, CALL_ONCE_OPTIONS},
    {"STABLEHLO_COMPOSITE", 206, 0, tflite_lower_composite, 0, HLO_COMPOSITE_OPTIONS},
    {"VAR_HANDLE", 142, 0, lower_var_handle, 0, VAR_HANDLE_OPTIONS},
    {"READ_VARIABLE", 143, 1, lower_read_variable},
    {"ASSIGN_VARIABLE", 144, 2, lower_assign_variable},
    {0},
};
