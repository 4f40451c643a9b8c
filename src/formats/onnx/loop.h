/* Building the bodies of If and While layers. */
#pragma once

#include "formats/onnx/node.h"

/* A network within a node. Errors stick in its own emitter until body_end. */
typedef struct onnx_body {
  onnx_node *node;
  emitter e;
  id_list arguments; /* the outer tensor for each of its inputs */
} onnx_body;

void body_begin(onnx_body *body, onnx_node *n);
/* Takes over any error of the node, so that the body does nothing more and that error stays first.
 */
void body_take_error(onnx_body *body);
/* An outer tensor as the body sees it: a new input, or the same constant. */
ulna_id body_capture(onnx_body *body, ulna_id outer);
/* Hands any error to the node, and gives the body's index. */
int32_t body_end(onnx_body *body);

/* A counted loop. Carry all its values before capturing or slicing anything. */
typedef struct onnx_loop {
  onnx_body body;
  ulna_id trips;        /* outside the body */
  ulna_id step, active; /* inside: the int64 number of this pass, and the condition */
  int carried;
  int joined; /* how many of the last results are joined along their first axis, not stacked */
} onnx_loop;

/* It runs `trips` times, or while the condition holds. Either may be ULNA_NONE. */
void loop_begin(onnx_loop *loop, onnx_node *n, ulna_id trips, ulna_id condition);
/* Adds a value that each pass replaces, and gives it as the body sees it. */
ulna_id loop_carry(onnx_loop *loop, ulna_id first, bool changes_shape);
/* This pass's slice of an outer tensor. */
ulna_id loop_slice(onnx_loop *loop, ulna_id outer, int axis, bool backwards);
/* `results` are the next carried values, and then values to stack along a new first axis. They are
 * replaced by the layer's outputs. A `condition` of ULNA_NONE leaves it as it was. */
void loop_end(onnx_loop *loop, ulna_id condition, ulna_id *results, int count);
