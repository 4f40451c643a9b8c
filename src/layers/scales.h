/* Per-axis and per-block scales that follow their elements through a movement layer. */
#pragma once

#include "layers/common.h"

/* The input that an output element is copied from, and its row-major position there. */
typedef const tensor *element_source(const void *context, const int64_t *coordinates,
                                     size_t *position);

/* Infers the output shapes during the check, and refuses the layer unless all shapes are known. */
ULNA_MUST_CHECK ulna_status scales_need_shapes(layer_call *call);

/* Gives `output` the first input's type, with scales along `axis` for each `block` (or 0). Each is
 * that of the first element that it covers. Refuses an output that declares others. */
ULNA_MUST_CHECK ulna_status scales_follow(const layer_call *call, tensor *output, int axis,
                                          int block, element_source *source, const void *context);

/* The error for a layer that would mix elements of different scales along the quantised axis. */
ULNA_MUST_CHECK ulna_status scales_cannot_follow(const tensor *t) __attribute__((returns_nonnull));
