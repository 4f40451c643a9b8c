/* Deep copies of tensors, layers and modules. */
#include "graph/network.h"

#include <string.h>

#include "graph/params.h"

/* Replaces a pointer with one to a copy, and leaves NULL as it is. */
static ulna_status own(region *r, void *pointer_address, size_t size) {
  void *pointer;
  memcpy(&pointer, pointer_address, sizeof pointer);
  if (pointer && !(pointer = region_copy(r, pointer, size))) return out_of_memory();
  memcpy(pointer_address, &pointer, sizeof pointer);
  return NULL;
}

static ulna_status own_text(region *r, const char **string) {
  return own(r, string, *string ? strlen(*string) + 1 : 0);
}

#define OWN_LIST(r, list)                                                                          \
  ((list).capacity = (list).count, own(r, &(list).items, (list).count * sizeof *(list).items))

ulna_status copy_tensor(region *r, const tensor *source, tensor *copy) {
  *copy = *source;
  if (!copy->name) copy->name = "";
  ulna_quantization *q = &copy->quantization;
  if (!q->count) *q = (ulna_quantization){0};
  if (q->count == 1) q->axis = q->block = 0;
  TRY(own_text(r, &copy->name));
  TRY(own(r, &q->scales, q->count * sizeof *q->scales));
  return own(r, &q->zero_points, q->count * sizeof *q->zero_points);
}

ulna_status copy_layer(region *r, const layer *source, layer *copy) {
  *copy = *source;
  TRY(own_text(r, &copy->name));
  TRY(own(r, &copy->inputs, (size_t)copy->input_count * sizeof *copy->inputs));
  TRY(own(r, &copy->outputs, (size_t)copy->output_count * sizeof *copy->outputs));
  const layer_def *def = layer_def_of(copy->kind);
  for (size_t i = 0; i < def->param_count; i++) {
    if (def->params[i].kind != ULNA_PARAM_TEXT) continue;
    text *field = param_field(&def->params[i], &copy->params);
    if (!(field->bytes = region_text(r, field->bytes, field->size))) return out_of_memory();
  }
  return NULL;
}

static ulna_status copy_network(module *m, const network *source) {
  region *r = &m->region;
  network *net;
  TRY(module_add_network(m, &net));
  *net = *source;
  net->module = m;
  TRY(OWN_LIST(r, net->tensors));
  TRY(OWN_LIST(r, net->layers));
  TRY(OWN_LIST(r, net->inputs));
  TRY(OWN_LIST(r, net->outputs));
  for (size_t i = 0; i < net->tensors.count; i++)
    TRY(copy_tensor(r, &source->tensors.items[i], &net->tensors.items[i]));
  for (size_t i = 0; i < net->layers.count; i++)
    TRY(copy_layer(r, &source->layers.items[i], &net->layers.items[i]));
  return NULL;
}

static ulna_status own_signature(region *r, signature *s) {
  TRY(own_text(r, &s->name));
  TRY(OWN_LIST(r, s->notes));
  for (size_t i = 0; i < s->notes.count; i++) {
    TRY(own_text(r, &s->notes.items[i].alias));
    TRY(own_text(r, &s->notes.items[i].labels));
    for (int axis = 0; axis < ULNA_MAX_RANK; axis++)
      TRY(own_text(r, &s->notes.items[i].dimensions.axes[axis]));
  }
  return NULL;
}

ulna_status copy_module(module *copy, const module *source) {
  region *r = &copy->region;
  for (size_t i = 0; i < source->networks.count; i++)
    TRY(copy_network(copy, source->networks.items[i]));
  copy->variables = source->variables;
  TRY(OWN_LIST(r, copy->variables));
  for (size_t i = 0; i < copy->variables.count; i++)
    TRY(copy_tensor(r, &source->variables.items[i], &copy->variables.items[i]));
  copy->signatures = source->signatures;
  TRY(OWN_LIST(r, copy->signatures));
  for (size_t i = 0; i < copy->signatures.count; i++)
    TRY(own_signature(r, &copy->signatures.items[i]));
  for (size_t i = 0; i < source->metadata.count; i++) {
    const ulna_metadata *from = &source->metadata.items[i];
    TRY(module_add_metadata(copy, (text){from->key, strlen(from->key)},
                            (text){from->value, from->size}, from->is_standard));
  }
  for (size_t i = 0; i < source->files.count; i++) {
    const source_file *from = &source->files.items[i];
    source_file file = {from->path, {.stamp = from->mapping.stamp}};
    TRY(own_text(r, &file.path));
    TRY(LIST_APPEND(r, &copy->files, file));
  }
  return NULL;
}
