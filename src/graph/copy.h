/* Copying descriptions into a region. The data of constants is always borrowed. */
#pragma once

#include "graph/network.h"

ULNA_MUST_CHECK ulna_status copy_tensor(region *r, const tensor *source, tensor *copy);
ULNA_MUST_CHECK ulna_status copy_layer(region *r, const layer *source, layer *copy);
/* Into a module that has nothing yet. */
ULNA_MUST_CHECK ulna_status copy_module(module *copy, const module *source);
