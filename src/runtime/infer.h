/* Following shapes, and the arithmetic on them, through a copy of a network's tensors. */
#pragma once

#include "graph/network.h"

/* The copy, in which the caller sets the inputs' shapes; NULL on failure. */
tensor *infer_start(const network *net, region *r);

/* Computes the outputs of a layer whose shapes were just inferred, into memory from `r`. */
ULNA_MUST_CHECK ulna_status infer_values(layer_call *call, region *r);

/* Infers one layer's shapes, and its values too if they are few and its inputs are known. */
ULNA_MUST_CHECK ulna_status infer_layer(const network *net, const layer *l, tensor *tensors,
                                        region *r);
/* The same, but a layer that refuses its inputs keeps the network's own shapes. Only memory can
 * fail. */
ULNA_MUST_CHECK ulna_status infer_layer_guess(const network *net, const layer *l, tensor *tensors,
                                              region *r);
/* That for every layer. */
ULNA_MUST_CHECK ulna_status infer_guess(const network *net, tensor *tensors, region *r);
