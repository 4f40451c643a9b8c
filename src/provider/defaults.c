/* Telling whether a run's inputs are still their initialisers. */
#include "provider/defaults.h"

#include "base/checksum.h"

/* ONNX Runtime moves small initialisers as a session starts, so a caller's array may come to lie
 * where one was. Their addresses prove nothing. */
enum { LARGEST_MOVED = 127 };

static ulna_status describe(const OrtApi *api, const OrtValue *value, file_view *data,
                            uint64_t *shape_checksum) {
  ONNXTensorElementDataType type;
  const int64_t *dims;
  size_t rank;
  HOST(api, GetTensorElementTypeAndShapeDataReference, value, &type, &dims, &rank);
  *shape_checksum = checksum(dims, rank * sizeof *dims, 0);
  return host_tensor_data(api, value, data);
}

ulna_status defaults_add(const OrtApi *api, const OrtValueInfo *input, size_t index, region *r,
                         default_list *defaults) {
  const OrtValue *value;
  HOST(api, ValueInfo_GetInitializerValue, input, &value);
  if (!value) return NULL;
  input_default *d = LIST_PUSH(r, defaults);
  if (!d) return out_of_memory();
  file_view data;
  TRY(describe(api, value, &data, &d->shape_checksum));
  d->index = index;
  d->address = (uintptr_t)data.bytes;
  d->size = data.size;
  d->data_checksum = checksum(data.bytes, data.size, 0);
  return NULL;
}

ulna_status defaults_are_overridden(const OrtApi *api, const default_list *defaults,
                                    const OrtKernelContext *call, bool *overridden) {
  *overridden = true;
  for (input_default *d = defaults->items; d < LIST_END(defaults); d++) {
    const OrtValue *value;
    file_view data;
    uint64_t shape_checksum;
    HOST(api, KernelContext_GetInput, call, d->index, &value);
    TRY(describe(api, value, &data, &shape_checksum));
    if (shape_checksum != d->shape_checksum) return NULL;
    bool is_in_place = (uintptr_t)data.bytes == d->address && d->size > LARGEST_MOVED;
    if (is_in_place && d->stays) continue;
    if (checksum(data.bytes, data.size, 0) != d->data_checksum) return NULL;
    if (is_in_place) d->stays = true;
  }
  *overridden = false;
  return NULL;
}
