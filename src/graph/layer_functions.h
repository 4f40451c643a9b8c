/* Declares the functions that the table expects of each layer. The families define them. */
#pragma once

#include "graph/layer.h"

#define ENUM(...)
#define LAYER(kind, prefix, ...) layer_function prefix##_check, prefix##_shape, prefix##_reference;
#include "graph/table.def"
#undef LAYER
#undef ENUM
