/* Inputs that have initialisers. Old exporters make every weight one. ONNX Runtime passes them in
 * each run, and does not say whether the caller overrode them. */
#pragma once

#include <stdatomic.h>

#include "provider/host.h"

typedef struct input_default {
  size_t index; /* among the fused node's inputs */
  uintptr_t address;
  size_t size;
  uint64_t shape_checksum, data_checksum;
  atomic_bool stays; /* a run has found the initialiser at `address`, where ONNX Runtime keeps it */
} input_default;

typedef LIST(input_default) default_list;

/* Lists input `index` of the fused node, if it has an initialiser. */
ULNA_MUST_CHECK ulna_status defaults_add(const OrtApi *api, const OrtValueInfo *input, size_t index,
                                         region *r, default_list *defaults);

ULNA_MUST_CHECK ulna_status defaults_are_overridden(const OrtApi *api, const default_list *defaults,
                                                    const OrtKernelContext *call, bool *overridden);
