/* Sequences within a graph, as exporters write them for a split or for a list that a loop fills.
 * They exist only while the file is read, and their operators become layers on tensors. */
#pragma once

#include "formats/onnx/loop.h"

/* The last run of a sequence's elements, all of which lie in one tensor. */
typedef struct onnx_sequence {
  enum {
    SEQUENCE_EMPTY,
    SEQUENCE_ONE,     /* the tensor itself */
    SEQUENCE_STACKED, /* each index along `axis` */
    SEQUENCE_CUT,     /* the stretches of `axis` between neighbouring `bounds` */
    SEQUENCE_EARLIER, /* in a loop: whatever the sequence held when this pass began */
  } form;
  ulna_id whole, bounds;
  int axis;
  const struct onnx_sequence *before; /* or NULL */
} onnx_sequence;

/* A value for this sequence, whose elements have an ONNX type. */
onnx_value sequence_value(onnx_node *n, onnx_sequence s, ulna_type type);
/* The sequence as a body sees it. */
onnx_value sequence_capture(onnx_body *body, const onnx_value *outer);

/* A loop carries a sequence by stacking what its passes append. The first gives the tensor that a
 * pass appended to `start`, and the second the sequence after the loop. */
ulna_id sequence_appended(emitter *e, const onnx_value *start, const onnx_value *end);
onnx_value sequence_extended(onnx_node *n, const onnx_value *first, ulna_id stacked);
