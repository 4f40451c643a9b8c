/* What the runtime shares with the control layers. */
#pragma once

#include "graph/network.h"

/* The error for a shape that does not fit a tensor. */
ULNA_MUST_CHECK ulna_status shape_misfit(const char *role, const tensor *declared,
                                         const ulna_shape *shape) __attribute__((returns_nonnull));

/* The shape of `count` entries along a new first axis. */
ULNA_MUST_CHECK ulna_status shape_stack(const ulna_shape *entry, int64_t count, ulna_shape *stack);
/* The shape of entries that have `rows` in all along their own first axis. */
ULNA_MUST_CHECK ulna_status shape_join(const ulna_shape *entry, int64_t rows, ulna_shape *joined);

/* How many of an If's or While's outputs are its body's as they are. */
static inline size_t unstacked_outputs(const layer *l) {
  return (size_t)(l->output_count - (l->kind == LAYER_WHILE ? l->params.loop.stacked : 0));
}

static inline bool is_joined_output(const layer *loop, size_t index) {
  return index >= (size_t)(loop->output_count - loop->params.loop.joined);
}

/* NULL if the module's runtime has no operator for this Custom layer. */
const ulna_operator *custom_operator(const layer_call *call);
/* Calls one of an operator's functions on a layer's operands. */
ULNA_MUST_CHECK ulna_status custom_invoke(const layer_call *call, ulna_operator_function *function,
                                          void *user);
