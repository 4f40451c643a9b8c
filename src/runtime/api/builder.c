/* The public calls that make and edit networks. */
#include <string.h>

#include "graph/params.h"
#include "layers/emit.h"
#include "runtime/compile/infer.h"
#include "runtime/shared/runtime.h"

ulna_status ulna_network_create(ulna_runtime *runtime, ulna_network **net) {
  *net = NULL;
  ulna_allocator allocator = runtime_allocator(runtime);
  module *m;
  TRY(module_create(&allocator, runtime, &m));
  *net = m->networks.items[0];
  return NULL;
}

void ulna_network_destroy(ulna_network *net) {
  if (net && net->index == 0) module_destroy(net->module);
}

ulna_status ulna_network_add_body(ulna_network *net, ulna_network **body) {
  *body = NULL;
  network *added;
  TRY(module_add_network(net->module, &added));
  *body = added;
  return NULL;
}

/* ---- Tensors ---- */

static const char *name_of(const tensor *t) { return t->name ? t->name : ""; }

/* Checks a description and gives it a copy of its data, if it has any. */
static ulna_status own_data(module *m, const char *role, tensor *t) {
  TRY(status_prefix(tensor_check(t), "%s '%s'", role, name_of(t)));
  if (!t->data) return NULL;
  if (!shape_is_known(&t->shape))
    return bad_argument("%s '%s' has data, but the open shape %s", role, name_of(t),
                        shape_text(&t->shape).text);
  void *copy = module_allocate(m, ulna_tensor_size(t));
  if (!copy) return out_of_memory();
  t->data = memcpy(copy, t->data, ulna_tensor_size(t));
  module_allow_folding(m, ulna_tensor_size(t));
  return NULL;
}

ulna_status ulna_network_add_input(ulna_network *net, const ulna_tensor *description, ulna_id *id) {
  *id = ULNA_NONE;
  tensor t = *description;
  t.data = NULL;
  TRY(own_data(net->module, "input", &t));
  ulna_id added;
  TRY(network_add_tensor(net, &t, &added));
  ulna_status status = network_push_id(net, &net->inputs, added);
  if (status) net->tensors.count--;
  else *id = added;
  return status;
}

ulna_status ulna_network_add_constant(ulna_network *net, const ulna_tensor *description,
                                      ulna_id *id) {
  *id = ULNA_NONE;
  tensor t = *description;
  if (!t.data && ulna_tensor_count(&t))
    return bad_argument("constant '%s' has no data", name_of(&t));
  if (!t.data) t.data = "";
  TRY(own_data(net->module, "constant", &t));
  return network_add_tensor(net, &t, id);
}

ulna_status ulna_network_add_variable(ulna_network *net, const ulna_tensor *description,
                                      int *variable) {
  tensor t = *description;
  TRY(own_data(net->module, "variable", &t));
  return module_add_variable(net->module, &t, variable);
}

static ulna_status check_ids(const network *net, const ulna_id *ids, size_t count, bool optional) {
  if (count > MAX_LAYERS) return over_limit("a list of %zu tensors is too long", count);
  for (size_t i = 0; i < count; i++) {
    if (optional && ids[i] == ULNA_NONE) continue;
    const tensor *t = ulna_network_tensor(net, ids[i]);
    if (!t) return bad_argument("tensor %d does not exist", (int)ids[i]);
    if (t->type == ULNA_TYPE_UNSET) return bad_argument("nothing makes tensor %d", (int)ids[i]);
  }
  return NULL;
}

/* ---- Layers ---- */

static ulna_status read_params(const network *net, const ulna_layer_spec *spec, layer *l,
                               bool *channels_first) {
  l->params = layer_defaults(l->kind);
  for (const ulna_param *p = spec->params; p && p < spec->params + spec->param_count; p++) {
    if (!layer_has(l, SPATIAL) || !p->name || strcmp(p->name, "channels_first") != 0)
      TRY(params_set(net, l->kind, &l->params, p));
    else if (p->kind == ULNA_PARAM_BOOL) *channels_first = p->ints[0] != 0;
    else return bad_argument("%s parameter 'channels_first': it must be a flag", spec->type);
  }
  return NULL;
}

static size_t fewest_outputs(layer_kind kind) {
  const ulna_layer_type *type = &layer_def_of(kind)->type;
  size_t count = type->output_count;
  while (count && (type->outputs[count - 1].flags & ULNA_OPERAND_OPTIONAL)) count--;
  return count;
}

static ulna_status add_outputs(network *net, const tensor *described, ulna_id *ids, int count) {
  for (int i = 0; i < count; i++) {
    tensor t = described ? described[i] : (tensor){0};
    t.shape.rank = ULNA_OPEN;
    t.data = NULL;
    TRY(network_add_tensor(net, &t, &ids[i]));
  }
  return NULL;
}

/* Adds the channels-last layer between transposes. */
static ulna_status add_channels_first(network *net, const layer *l) {
  if (!l->input_count) return network_add_layer(net, l);
  region *r = &net->module->region;
  ulna_id *inputs = region_copy(r, l->inputs, (size_t)l->input_count * sizeof *inputs);
  ulna_id *outputs = REGION_NEW(r, ulna_id, (size_t)l->output_count);
  if (!inputs || !outputs) return out_of_memory();
  emitter e = {.net = net, .name = l->name};
  int rank = emitted(&e, inputs[0]).shape.rank;
  inputs[0] = emit_channels_last(&e, inputs[0], rank, NEW);
  if ((l->kind == LAYER_CONV || l->kind == LAYER_TRANSPOSED_CONV) && l->input_count > 1) {
    e.fold_limit = SIZE_MAX; /* constant weights stay constant */
    inputs[1] = emit_channels_last(&e, inputs[1], emitted(&e, inputs[1]).shape.rank, NEW);
    e.fold_limit = 0;
  }
  for (int i = 0; i < l->output_count; i++) outputs[i] = emit_like(&e, l->outputs[i]);
  emit_many(&e, l->kind, &l->params, inputs, l->input_count, outputs, l->output_count);
  for (int i = 0; i < l->output_count; i++)
    emit_channels_first(&e, outputs[i], rank, l->outputs[i]);
  return emit_finish(&e);
}

ulna_status ulna_network_add_layer(ulna_network *net, const ulna_layer_spec *spec,
                                   ulna_id *outputs) {
  layer l = {.name = spec->name, .inputs = (ulna_id *)spec->inputs};
  l.outputs = outputs;
  if (!spec->type || !layer_kind_find(spec->type, &l.kind))
    return bad_argument("there is no layer type '%s'", spec->type ? spec->type : "");
  TRY(status_prefix(check_ids(net, spec->inputs, spec->input_count, true), "%s input", spec->type));
  if (spec->output_count > MAX_LAYERS)
    return over_limit("%zu outputs are too many", spec->output_count);
  l.input_count = (int)spec->input_count;
  l.output_count = (int)(spec->output_count ? spec->output_count : fewest_outputs(l.kind));
  bool channels_first = false;
  TRY(read_params(net, spec, &l, &channels_first));

  size_t tensor_count = net->tensors.count, layer_count = net->layers.count;
  ulna_status status = add_outputs(net, spec->outputs, outputs, l.output_count);
  if (!status) status = channels_first ? add_channels_first(net, &l) : network_add_layer(net, &l);
  if (status) {
    net->tensors.count = tensor_count;
    net->layers.count = layer_count;
    for (int i = 0; i < l.output_count; i++) outputs[i] = ULNA_NONE;
  }
  return status;
}

/* ---- Inputs and outputs ---- */

static ulna_status replace_list(network *net, id_list *list, const ulna_id *ids, size_t count) {
  ulna_id *copy = region_copy(&net->module->region, ids, count * sizeof *ids);
  if (!copy) return out_of_memory();
  *list = (id_list){copy, count, count};
  return NULL;
}

/* An inner tensor that becomes an input starts with the shape that the declared inputs give it. */
static ulna_status note_shapes(network *net, signature *s, const ulna_id *ids, size_t count,
                               region *scratch) {
  tensor *tensors = infer_start(net, scratch);
  bool *noted = REGION_NEW(scratch, bool, net->tensors.count);
  if (!tensors || !noted) return out_of_memory();
  for (size_t i = 0; i < s->notes.count; i++) {
    const port_note *note = &s->notes.items[i];
    noted[note->id] = true;
    if (note->has_shape) tensors[note->id].shape = note->shape;
  }
  TRY(only_memory_errors(infer_network(net, tensors, NULL, scratch)));
  for (size_t i = 0; i < count; i++) {
    const ulna_shape *shape = &tensors[ids[i]].shape;
    if (noted[ids[i]] || shape_equal(shape, &tensor_at(net, ids[i])->shape)) continue;
    TRY(LIST_APPEND(&net->module->region, &s->notes,
                    (port_note){.id = ids[i], .has_shape = true, .shape = *shape}));
  }
  return NULL;
}

static ulna_status prepare_inputs(network *net, const ulna_id *ids, size_t count, region *scratch) {
  bool *listed = REGION_NEW(scratch, bool, net->tensors.count);
  if (!listed) return out_of_memory();
  for (size_t i = 0; i < count; i++) {
    if (listed[ids[i]]) return bad_argument("tensor %d stands twice among the inputs", (int)ids[i]);
    listed[ids[i]] = true;
  }
  module *m = net->module;
  for (signature *s = m->signatures.items; s < LIST_END(&m->signatures); s++)
    if (s->network == net->index && s->notes.count) TRY(note_shapes(net, s, ids, count, scratch));
  return NULL;
}

ulna_status ulna_network_set_inputs(ulna_network *net, const ulna_id *ids, size_t count) {
  TRY(check_ids(net, ids, count, false));
  region scratch = {.allocator = net->module->region.allocator};
  ulna_status status = prepare_inputs(net, ids, count, &scratch);
  region_clear(&scratch);
  return status ? status : replace_list(net, &net->inputs, ids, count);
}

ulna_status ulna_network_set_outputs(ulna_network *net, const ulna_id *ids, size_t count) {
  TRY(check_ids(net, ids, count, false));
  return replace_list(net, &net->outputs, ids, count);
}

ulna_status ulna_network_set_scaling(ulna_network *net, ulna_id input,
                                     const ulna_pixel_scaling *scaling) {
  if (net->index || !ulna_network_tensor(net, input))
    return bad_argument("tensor %d is not in a first network", (int)input);
  return module_set_scaling(net->module, net->module->signatures.items, input, scaling);
}
