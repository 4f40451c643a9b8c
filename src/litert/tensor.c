/* The calls on tensors. */
#include <string.h>

#include "litert/api.h"

int TfLiteTensorType(const litert_tensor *t) { return t->type; }
const char *TfLiteTensorName(const litert_tensor *t) { return t->name; }
int32_t TfLiteTensorNumDims(const litert_tensor *t) { return t->dims->count; }
size_t TfLiteTensorByteSize(const litert_tensor *t) { return t->bytes; }
void *TfLiteTensorData(const litert_tensor *t) { return t->data; }

int32_t TfLiteTensorDim(const litert_tensor *t, int32_t axis) {
  return axis >= 0 && axis < t->dims->count ? t->dims->items[axis] : -1;
}

scale_and_zero TfLiteTensorQuantizationParams(const litert_tensor *t) {
  return (scale_and_zero){t->first_scale, t->first_zero_point};
}

static litert_status copy(const litert_tensor *t, void *to, const void *from, size_t size) {
  if (size != t->bytes || (size && (!to || !from))) return LITERT_ERROR;
  if (size) memmove(to, from, size);
  return LITERT_OK;
}

litert_status TfLiteTensorCopyFromBuffer(litert_tensor *t, const void *bytes, size_t size) {
  return copy(t, t->data, bytes, size);
}
litert_status TfLiteTensorCopyToBuffer(const litert_tensor *t, void *bytes, size_t size) {
  return copy(t, bytes, t->data, size);
}
