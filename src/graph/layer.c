/* Calling a layer's functions. */
#include "graph/layer.h"

unsigned layer_input_flags(const layer *l, int index) {
  const ulna_layer_type *type = &layer_def_of(l->kind)->type;
  return type->inputs[MIN((size_t)index, type->input_count - 1)].flags;
}

ulna_status layer_infer_shapes(layer_call *call) {
  const layer *l = call->layer;
  call->scratch_size = 0;
  for (int i = 0; i < l->output_count; i++)
    if (output_of(call, i)) output_of(call, i)->shape.rank = ULNA_OPEN;
  for (int i = 0; i < l->input_count; i++)
    if (input_of(call, i) && input_of(call, i)->shape.rank == ULNA_OPEN) return NULL;
  TRY(layer_def_of(l->kind)->shape(call));
  for (int i = 0; i < l->output_count; i++) {
    const tensor *output = output_of(call, i);
    if (output) TRY(has_many_scales(output) ? tensor_check(output) : shape_check(&output->shape));
  }
  return NULL;
}

bool layer_outputs_are_empty(const layer_call *call) {
  for (int i = 0; i < call->layer->output_count; i++)
    if (output_of(call, i) && ulna_tensor_count(output_of(call, i))) return false;
  return true;
}

bool layer_can_run_now(const layer_call *call) {
  const layer *l = call->layer;
  if (layer_has(l, BY_RUNTIME)) return false;
  for (int i = 0; i < l->input_count; i++) {
    const tensor *t = input_of(call, i);
    if (t && (layer_has(l, READS_SHAPE_ONLY) ? !shape_is_known(&t->shape) : !t->data)) return false;
  }
  for (int i = 0; i < l->output_count; i++)
    if (output_of(call, i) && !shape_is_known(&output_of(call, i)->shape)) return false;
  return true;
}

/* An odd number of 4-bit elements leaves half a byte, which must not show what the memory held. */
static void clear_spare_bits(const tensor *t) {
  if (t && !type_size(t->type) && ulna_tensor_count(t) % 2)
    ((uint8_t *)t->data)[ulna_tensor_count(t) / 2] &= 0x0F;
}

ulna_status layer_run_reference(layer_call *call) {
  if (layer_outputs_are_empty(call)) return NULL;
  /* Empty scratch still has an address, to which a reference may add 0. */
  _Alignas(CACHE_LINE) char nothing[1];
  layer_call with_scratch = *call;
  if (!call->scratch) with_scratch.scratch = nothing;
  TRY(layer_def_of(call->layer->kind)->reference(&with_scratch));
  for (int i = 0; i < call->layer->output_count; i++) clear_spare_bits(output_of(call, i));
  return NULL;
}

ulna_status layer_blame(const layer *l, ulna_status status) {
  const char *type = layer_def_of(l->kind)->type.name;
  return *l->name ? status_prefix(status, "%s layer '%s'", type, l->name)
                  : status_prefix(status, "%s layer", type);
}
