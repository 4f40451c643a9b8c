/* What a model declares of its inputs and outputs, and the shapes that follow from that. */

#include "runtime/compile/infer.h"
#include "runtime/compile/model.h"

/* ---- Ports ---- */

/* The notes on each tensor, in order. A tensor that is several ports has a note for each, or one
 * for all. */
typedef struct note_index {
  const signature *signature;
  const port_note **first;     /* for each tensor */
  const port_note **next;      /* for each note */
  dimension_names *dimensions; /* of the next port */
} note_index;

static ulna_port *describe_list(network *net, const id_list *ids, note_index *notes) {
  ulna_port *ports = REGION_NEW(&net->module->region, ulna_port, ids->count);
  for (size_t i = 0; ports && i < ids->count; i++, notes->dimensions++) {
    ulna_id id = ids->items[i];
    const port_note *note = notes->first[id];
    const tensor *t = tensor_at(net, id);
    ports[i].tensor = *t;
    if (t->quantization.block) { /* its scales may be collected with it */
      ulna_status status = copy_tensor(&net->module->region, t, &ports[i].tensor);
      ulna_status_free(status);
      if (status) return NULL;
    }
    ports[i].tensor.data = NULL;
    if (!note) continue;
    *notes->dimensions = note->dimensions;
    ports[i].alias = note->alias;
    ports[i].has_scaling = note->has_scaling;
    ports[i].scaling = note->scaling;
    ports[i].labels = note->labels;
    if (note->has_shape && shape_fits(&note->shape, &ports[i].tensor.shape))
      ports[i].tensor.shape = note->shape;
    const port_note *next = notes->next[note - notes->signature->notes.items];
    if (next) notes->first[id] = next;
  }
  return ports;
}

/* NULL on failure. */
static tensor *with_declared_inputs(const network *net, const ulna_port *inputs, region *scratch) {
  tensor *tensors = infer_start(net, scratch);
  for (size_t i = 0; tensors && i < net->inputs.count; i++)
    tensors[net->inputs.items[i]].shape = inputs[i].tensor.shape;
  return tensors;
}

/* Where the declared inputs say more than the network's own, the outputs may too. */
static ulna_status close_outputs(const network *net, const ulna_port *inputs, ulna_port *outputs,
                                 region *scratch) {
  bool narrower = false, open = false;
  for (size_t i = 0; i < net->inputs.count; i++)
    narrower |= !shape_equal(&inputs[i].tensor.shape, &tensor_at(net, net->inputs.items[i])->shape);
  for (size_t i = 0; i < net->outputs.count; i++) open |= !shape_is_known(&outputs[i].tensor.shape);
  if (!narrower || !open) return NULL;
  tensor *tensors = with_declared_inputs(net, inputs, scratch);
  if (!tensors) return out_of_memory();
  TRY(only_memory_errors(infer_network(net, tensors, NULL, scratch)));
  for (size_t i = 0; i < net->outputs.count; i++)
    if (shape_is_known(&tensors[net->outputs.items[i]].shape))
      outputs[i].tensor.shape = tensors[net->outputs.items[i]].shape;
  return NULL;
}

static ulna_status describe_signature(const ulna_model *model, const signature *s, region *scratch,
                                      ulna_signature *described) {
  network *net = model->module->networks.items[s->network];
  note_index notes = {
      s, REGION_NEW(scratch, const port_note *, net->tensors.count),
      REGION_NEW(scratch, const port_note *, s->notes.count),
      REGION_NEW(&net->module->region, dimension_names, net->inputs.count + net->outputs.count)};
  if (!notes.first || !notes.next || !notes.dimensions) return out_of_memory();
  model->dimensions[described - model->signatures] = notes.dimensions;
  for (size_t i = s->notes.count; i-- > 0;) {
    const port_note *note = &s->notes.items[i];
    notes.next[i] = notes.first[note->id];
    notes.first[note->id] = note;
  }
  ulna_port *inputs = describe_list(net, &net->inputs, &notes);
  ulna_port *outputs = describe_list(net, &net->outputs, &notes);
  if (!inputs || !outputs) return out_of_memory();
  /* Scales along an axis that the network leaves open have met no shape yet. */
  for (size_t i = 0; i < net->inputs.count; i++)
    TRY(status_prefix(tensor_check(&inputs[i].tensor), "input '%s'", inputs[i].tensor.name));
  *described = (ulna_signature){.name = s->name,
                                .inputs = inputs,
                                .outputs = outputs,
                                .input_count = net->inputs.count,
                                .output_count = net->outputs.count};
  /* A precompiled module's notes are the ports as they were before the passes. */
  return model->is_precompiled ? NULL : close_outputs(net, inputs, outputs, scratch);
}

ulna_status model_describe_ports(ulna_model *model, region *scratch) {
  module *m = model->module;
  model->signatures = REGION_NEW(&m->region, ulna_signature, m->signatures.count);
  model->dimensions = REGION_NEW(&m->region, dimension_names *, m->signatures.count);
  if (!model->signatures || !model->dimensions) return out_of_memory();
  for (size_t i = 0; i < m->signatures.count; i++)
    TRY(describe_signature(model, &m->signatures.items[i], scratch, &model->signatures[i]));
  return NULL;
}

port_place port_place_of(const ulna_model *model, const ulna_port *port) {
  for (size_t i = 0; i < model->module->signatures.count; i++) {
    const ulna_signature *s = &model->signatures[i];
    size_t input = ((uintptr_t)port - (uintptr_t)s->inputs) / sizeof *port;
    size_t output = ((uintptr_t)port - (uintptr_t)s->outputs) / sizeof *port;
    if (input < s->input_count || output < s->output_count)
      return (port_place){.is_found = true,
                          .signature = i,
                          .index = input < s->input_count ? input : s->input_count + output};
  }
  return (port_place){0};
}

const dimension_names *port_dimensions(const ulna_model *model, const ulna_port *port) {
  port_place at = port_place_of(model, port);
  return at.is_found ? &model->dimensions[at.signature][at.index] : NULL;
}

static ulna_status note_ports(const ulna_model *model, signature *s, const id_list *ids,
                              const ulna_port *ports) {
  module *m = model->module;
  for (size_t i = 0; i < ids->count; i++) {
    const ulna_port *p = &ports[i];
    port_note *note = LIST_PUSH(&m->region, &s->notes);
    if (!note) return out_of_memory();
    *note = (port_note){.id = ids->items[i],
                        .alias = p->alias,
                        .labels = p->labels,
                        .has_shape = true,
                        .shape = p->tensor.shape,
                        .has_scaling = p->has_scaling,
                        .scaling = p->scaling,
                        .dimensions = *port_dimensions(model, p)};
  }
  return NULL;
}

ulna_status model_renew_notes(const ulna_model *model) {
  module *m = model->module;
  for (size_t i = 0; i < m->signatures.count; i++) {
    signature *s = &m->signatures.items[i];
    const network *net = m->networks.items[s->network];
    s->notes.count = 0;
    TRY(note_ports(model, s, &net->inputs, model->signatures[i].inputs));
    TRY(note_ports(model, s, &net->outputs, model->signatures[i].outputs));
  }
  return NULL;
}

/* ---- Hints ---- */

ulna_status model_hints(const ulna_model *model, region *scratch, tensor ***result) {
  const module *m = model->module;
  tensor **hints = *result = REGION_NEW(scratch, tensor *, m->networks.count);
  if (!hints) return out_of_memory();
  for (size_t i = 0; i < m->signatures.count; i++) {
    const network *net = m->networks.items[m->signatures.items[i].network];
    if (hints[net->index]) continue;
    if (!(hints[net->index] = with_declared_inputs(net, model->signatures[i].inputs, scratch)))
      return out_of_memory();
    TRY(only_memory_errors(infer_network(net, hints[net->index], hints, scratch)));
  }
  for (size_t n = 0; n < m->networks.count; n++) {
    const network *net = m->networks.items[n];
    if (!hints[n]) hints[n] = net->tensors.items;
    /* What was computed from the hinted shapes must not pass for a constant. */
    for (size_t i = 0; i < net->tensors.count; i++) hints[n][i].data = net->tensors.items[i].data;
  }
  return NULL;
}
