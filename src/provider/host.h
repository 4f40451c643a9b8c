/* ONNX Runtime, as the provider calls it, and errors in both directions. */
#pragma once

#include <onnxruntime_c_api.h>

#include "base/os/file.h"

/* That of ONNX Runtime 1.24. Later releases still serve it. */
enum { HOST_API_VERSION = 24 };

/* Both take the status, and pass success on. */
ULNA_MUST_CHECK ulna_status status_from_host(const OrtApi *api, OrtStatus *status);
OrtStatus *status_for_host(const OrtApi *api, ulna_status status);

/* Calls one of the API's functions, and returns early with its error. */
#define HOST(api, function, ...) TRY(status_from_host(api, (api)->function(__VA_ARGS__)))

/* A value that is left out of a node is NULL. */
typedef LIST(const OrtValueInfo *) value_list;
typedef LIST(const OrtNode *) node_list;

/* Fills a list in a region from a pair of calls, such as Node_GetNumInputs and Node_GetInputs. */
#define HOST_LIST(api, r, kind, what, owner, list)                                                 \
  do {                                                                                             \
    HOST(api, kind##_GetNum##what, owner, &(list)->count);                                         \
    if (!LIST_RESERVE(r, list, (list)->count)) return out_of_memory();                             \
    HOST(api, kind##_Get##what, owner, (list)->items, (list)->count);                              \
  } while (0)

/* A node's inputs, and then the values that its subgraphs take from outside. */
ULNA_MUST_CHECK ulna_status host_values_read(const OrtApi *api, region *r, const OrtNode *node,
                                             value_list *values);

ULNA_MUST_CHECK ulna_status host_tensor_data(const OrtApi *api, const OrtValue *tensor,
                                             file_view *data);
