/* Reading and setting a layer's parameters through the table. */
#pragma once

#include "graph/network.h"

/* False if no layer has this name. */
bool layer_kind_find(const char *name, layer_kind *kind);

/* Sets the parameter of that name. Text is borrowed, and `net` owns any body. */
ULNA_MUST_CHECK ulna_status params_set(const network *net, layer_kind kind, layer_params *params,
                                       const ulna_param *value);
/* `net` may be NULL, which leaves bodies NULL. */
ulna_param params_get(const network *net, const param_def *def, const layer_params *params);

/* Where a parameter is stored. */
static inline void *param_field(const param_def *def, const layer_params *params) {
  return (char *)params + def->offset;
}
