/* Adding tensors and layers to a network, and folding layers into constants. */
#include "graph/network.h"

#include "graph/copy.h"
#include "graph/element.h"
#include "graph/work.h"

#define WORTH_DROPPING ((size_t)256 << 10)

ulna_status network_add_tensor(network *net, const tensor *t, ulna_id *id) {
  static const tensor blank = {.shape.rank = ULNA_OPEN};
  *id = ULNA_NONE;
  if (!t) t = &blank;
  if (t->type != ULNA_TYPE_UNSET || t->data || is_quantized(t))
    TRY(status_prefix(tensor_check(t), "tensor '%s'", t->name ? t->name : ""));
  REQUIRE(!t->data || shape_is_known(&t->shape), "constant '%s' has the open shape %s",
          t->name ? t->name : "", shape_text(&t->shape).text);
  region *r = &net->module->region;
  tensor copy;
  TRY(copy_tensor(r, t, &copy));
  tensor *entry = LIST_PUSH(r, &net->tensors);
  if (!entry) return out_of_memory();
  *entry = copy;
  *id = (ulna_id)net->tensors.count - 1;
  return NULL;
}

ulna_status network_push_id(network *net, id_list *list, ulna_id id) {
  ulna_id *entry = LIST_PUSH(&net->module->region, list);
  if (!entry) return out_of_memory();
  *entry = id;
  return NULL;
}

static ulna_status check_operands(const network *net, const char *role,
                                  const ulna_operand *operands, size_t declared, const ulna_id *ids,
                                  size_t count) {
  bool repeats = declared && (operands[declared - 1].flags & ULNA_OPERAND_REPEATED);
  REQUIRE(count <= declared || repeats, "it has %zu %ss, and takes at most %zu", count, role,
          declared);
  for (size_t i = 0; i < MAX(count, declared); i++) {
    const ulna_operand *operand = &operands[MIN(i, declared - 1)];
    if (i >= count || ids[i] == ULNA_NONE) {
      bool gap = i < count && (operand->flags & ULNA_OPERAND_REPEATED);
      REQUIRE((operand->flags & ULNA_OPERAND_OPTIONAL) && !gap, "%s '%s' is missing", role,
              operand->name);
    } else {
      REQUIRE(ids[i] >= 0 && (size_t)ids[i] < net->tensors.count,
              "%s '%s' is tensor %d, which does not exist", role, operand->name, (int)ids[i]);
    }
  }
  return NULL;
}

static ulna_status check_layer(const network *net, const layer *l) {
  const layer_def *def = layer_def_of(l->kind);
  const ulna_layer_type *type = &def->type;
  TRY(check_operands(net, "input", type->inputs, type->input_count, l->inputs,
                     (size_t)l->input_count));
  TRY(check_operands(net, "output", type->outputs, type->output_count, l->outputs,
                     (size_t)l->output_count));
  layer_call call = network_call(net, l);
  for (int i = 0; i < l->input_count; i++) {
    const tensor *input = input_of(&call, i);
    REQUIRE(!input || input->type != ULNA_TYPE_UNSET, "input '%s' is used before it is made",
            input->name);
  }
  for (int i = 0; i < l->output_count; i++) {
    const tensor *output = output_of(&call, i);
    REQUIRE(!output || !output->data, "output '%s' is a constant", output->name);
  }
  TRY(def->check(&call));
  return layer_infer_shapes(&call);
}

ulna_status network_add_layer(network *net, const layer *l) {
  if (net->layers.count >= MAX_LAYERS)
    return over_limit("the network has more than %d layers", MAX_LAYERS);
  region *r = &net->module->region;
  layer copy;
  TRY(copy_layer(r, l, &copy));
  if (!copy.name) copy.name = "";
  TRY(layer_blame(&copy, check_layer(net, &copy)));
  layer *entry = LIST_PUSH(r, &net->layers);
  if (!entry) return out_of_memory();
  *entry = copy;
  for (int i = 0; i < copy.output_count; i++)
    if (copy.outputs[i] != ULNA_NONE && !*tensor_at(net, copy.outputs[i])->name)
      tensor_at(net, copy.outputs[i])->name = copy.name;
  return NULL;
}

bool network_can_fold(const network *net, const layer *l, size_t limit) {
  if (layer_has(l, BY_RUNTIME)) return false;
  layer_call call = network_call(net, l);
  for (int i = 0; i < l->input_count; i++) {
    const tensor *input = input_of(&call, i);
    if (input &&
        !(layer_has(l, READS_SHAPE_ONLY) ? shape_is_known(&input->shape) : input->data != NULL))
      return false;
  }
  size_t size = 0;
  for (int i = 0; i < l->output_count; i++) {
    const tensor *output = output_of(&call, i);
    if (!output) continue;
    if (!shape_is_known(&output->shape)) return false;
    size = size_add(size, ulna_tensor_size(output));
  }
  return (size <= limit || layer_has(l, VIEW)) && layer_work(&call) <= net->module->folding_left;
}

/* Making the weights of a 1 by 1 or depthwise convolution channels-last moves only axes of 1. */
static bool keeps_bytes(const layer_call *call) {
  const tensor *order = call->layer->kind == LAYER_TRANSPOSE ? input_of(call, 1) : NULL;
  if (!order) return layer_has(call->layer, VIEW);
  const ulna_shape *shape = &input_of(call, 0)->shape;
  int64_t axes[ULNA_MAX_RANK];
  for (int i = 0; i < shape->rank; i++) axes[i] = load_int(order, (size_t)i);
  return shape_keeps_order(shape, axes);
}

static ulna_status compute(module *m, layer_call *call) {
  TRY(layer_infer_shapes(call));
  if (keeps_bytes(call)) {
    output_of(call, 0)->data = input_of(call, 0)->data;
    return NULL;
  }
  for (int i = 0; i < call->layer->output_count; i++) {
    tensor *output = output_of(call, i);
    if (output && !(output->data = module_allocate(m, ulna_tensor_size(output))))
      return out_of_memory();
  }
  if (call->scratch_size &&
      !(call->scratch = memory_allocate(&m->region.allocator, call->scratch_size)))
    return out_of_memory();
  ulna_status status = layer_run_reference(call);
  memory_release(&m->region.allocator, call->scratch);
  return status;
}

ulna_status network_fold(network *net, const layer *l) {
  layer_call call = network_call(net, l);
  net->module->folding_left -= MIN(layer_work(&call), net->module->folding_left);
  ulna_status status = compute(net->module, &call);
  for (int i = 0; status && i < l->output_count; i++)
    if (output_of(&call, i)) output_of(&call, i)->data = NULL;
  /* The inputs are seldom needed again, and come back from the file if they are. */
  for (int i = 0; !status && !keeps_bytes(&call) && i < l->input_count; i++)
    for (size_t f = 0; input_of(&call, i) && f < net->module->files.count; f++)
      if (ulna_tensor_size(input_of(&call, i)) >= WORTH_DROPPING)
        file_drop_pages(&net->module->files.items[f], input_of(&call, i)->data,
                        ulna_tensor_size(input_of(&call, i)));
  return layer_blame(l, status);
}
