/* Adding tensors and layers to a network. */
#include "graph/network.h"

#include <string.h>

static const void *collectable_copy(module *m, const void *values, size_t size) {
  void *copy = module_allocate(m, size);
  return copy ? memcpy(copy, values, size) : NULL;
}

/* The scales of blocks are a good part of a model, so they are freed with their last tensor. */
static ulna_status own_blocks(module *m, const tensor *t, ulna_quantization *q) {
  *q = t->quantization;
  if (!(q->scales = collectable_copy(m, q->scales, q->count * sizeof *q->scales)))
    return out_of_memory();
  if (!q->zero_points) return NULL;
  q->zero_points = collectable_copy(m, q->zero_points, q->count * sizeof *q->zero_points);
  return q->zero_points ? NULL : out_of_memory();
}

ulna_status network_add_tensor(network *net, const tensor *t, ulna_id *id) {
  static const tensor blank = {.shape.rank = ULNA_OPEN};
  *id = ULNA_NONE;
  if (!t) t = &blank;
  if (t->type != ULNA_TYPE_UNSET || t->data || is_quantized(t))
    TRY(status_prefix(tensor_check(t), "tensor '%s'", t->name ? t->name : ""));
  REQUIRE(!t->data || shape_is_known(&t->shape), "constant '%s' has the open shape %s",
          t->name ? t->name : "", shape_text(&t->shape).text);
  region *r = &net->module->region;
  tensor copy, described = *t;
  if (t->quantization.block && has_many_scales(t)) described.quantization.count = 0;
  TRY(copy_tensor(r, &described, &copy));
  if (is_quantized(t) && !is_quantized(&copy)) TRY(own_blocks(net->module, t, &copy.quantization));
  TRY(LIST_APPEND(r, &net->tensors, copy));
  *id = (ulna_id)net->tensors.count - 1;
  return NULL;
}

ulna_status network_push_id(network *net, id_list *list, ulna_id id) {
  return LIST_APPEND(&net->module->region, list, id);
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
  TRY(LIST_APPEND(r, &net->layers, copy));
  for (int i = 0; i < copy.output_count; i++)
    if (copy.outputs[i] != ULNA_NONE && !*tensor_at(net, copy.outputs[i])->name)
      tensor_at(net, copy.outputs[i])->name = copy.name;
  return NULL;
}
