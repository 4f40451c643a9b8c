/* What the provider's parts all ask of ONNX Runtime. */
#include "provider/host.h"

ulna_status status_from_host(const OrtApi *api, OrtStatus *status) {
  if (!status) return NULL;
  ulna_status own = ulna_status_create(ULNA_ERROR_SYSTEM, "%s", api->GetErrorMessage(status));
  api->ReleaseStatus(status);
  return own;
}

OrtStatus *status_for_host(const OrtApi *api, ulna_status status) {
  if (!status) return NULL;
  bool is_argument = ulna_status_code(status) == ULNA_ERROR_ARGUMENT;
  OrtStatus *theirs = api->CreateStatus(is_argument ? ORT_INVALID_ARGUMENT : ORT_EP_FAIL,
                                        ulna_status_message(status));
  ulna_status_free(status);
  return theirs;
}

ulna_status host_values_read(const OrtApi *api, region *r, const OrtNode *node,
                             value_list *values) {
  value_list implicit;
  HOST_LIST(api, r, Node, Inputs, node, values);
  HOST_LIST(api, r, Node, ImplicitInputs, node, &implicit);
  for (size_t i = 0; i < implicit.count; i++) TRY(LIST_APPEND(r, values, implicit.items[i]));
  return NULL;
}

ulna_status host_tensor_data(const OrtApi *api, const OrtValue *tensor, file_view *data) {
  *data = (file_view){0};
  HOST(api, GetTensorData, tensor, (const void **)&data->bytes);
  HOST(api, GetTensorSizeInBytes, tensor, &data->size);
  return NULL;
}
