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
  bool thin;                          /* each stretch is known to have one index */
  const struct onnx_sequence *before; /* or NULL */
} onnx_sequence;

/* A value for this sequence, whose elements have an ONNX type. */
onnx_value sequence_value(onnx_node *n, onnx_sequence s, ulna_type type);
/* The sequence as a body sees it. */
onnx_value sequence_capture(onnx_body *body, const onnx_value *outer);

/* The elements of a sequence that lists them one by one, or NULL after an error. */
onnx_value *sequence_elements(onnx_node *n, const onnx_value *value, int *count);

/* What the passes of a Loop append to a sequence. It stacks them, unless their sizes may differ
 * along an axis that they are later joined on: then it joins them, and stacks those sizes. */
typedef struct appended_run {
  ulna_id stacked, joined; /* in the body, and then after it; `joined` may be ULNA_NONE */
  int axis;
} appended_run;

/* What a pass appended to `start`, which becomes the Loop's output `index`. */
appended_run sequence_appended(onnx_body *body, int index, const onnx_value *start,
                               const onnx_value *end);
/* The sequence after the loop. */
onnx_value sequence_extended(onnx_node *n, const onnx_value *first, appended_run run);
