/* Shape inference that also evaluates shape arithmetic. */
#include "runtime/infer.h"

/* Lists of sizes and axes are far smaller than this. */
enum { FEW_VALUES = 256 };

tensor *infer_start(const network *net, region *r) {
  return region_copy(r, net->tensors.items, net->tensors.count * sizeof(tensor));
}

ulna_status infer_values(layer_call *call, region *r) {
  const layer *l = call->layer;
  for (int i = 0; i < l->output_count; i++) {
    tensor *output = output_of(call, i);
    if (output && !(output->data = region_data(r, ulna_tensor_size(output))))
      return out_of_memory();
  }
  if (call->scratch_size && !(call->scratch = region_data(r, call->scratch_size)))
    return out_of_memory();
  return layer_run_reference(call);
}

static bool is_few(const tensor *t) {
  return !t || (shape_is_known(&t->shape) && ulna_tensor_count(t) <= FEW_VALUES);
}

static bool is_worth_computing(const layer_call *call) {
  const layer *l = call->layer;
  if (layer_has(l, BY_RUNTIME)) return false;
  for (int i = 0; i < l->input_count; i++) {
    const tensor *input = input_of(call, i);
    if (!input) continue;
    if (layer_has(l, READS_SHAPE_ONLY) ? !shape_is_known(&input->shape)
                                       : !input->data || !is_few(input))
      return false;
  }
  for (int i = 0; i < l->output_count; i++)
    if (!is_few(output_of(call, i))) return false;
  return true;
}

ulna_status infer_layer(const network *net, const layer *l, tensor *tensors, region *r) {
  layer_call call = network_call(net, l);
  call.tensors = tensors;
  ulna_status status = layer_infer_shapes(&call);
  if (!status && is_worth_computing(&call)) status = infer_values(&call, r);
  return layer_blame(l, status);
}

ulna_status infer_layer_guess(const network *net, const layer *l, tensor *tensors, region *r) {
  ulna_status status = infer_layer(net, l, tensors, r);
  if (!status || ulna_status_code(status) == ULNA_ERROR_MEMORY) return status;
  ulna_status_free(status);
  for (int i = 0; i < l->output_count; i++)
    if (l->outputs[i] != ULNA_NONE) tensors[l->outputs[i]] = *tensor_at(net, l->outputs[i]);
  return NULL;
}

ulna_status infer_guess(const network *net, tensor *tensors, region *r) {
  for (size_t i = 0; i < net->layers.count; i++)
    TRY(infer_layer_guess(net, &net->layers.items[i], tensors, r));
  return NULL;
}
