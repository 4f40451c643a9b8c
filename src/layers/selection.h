/* Selections: outputs whose axes each walk one input axis at an even pace. */
#pragma once

#include "layers/movement.h"

/* For an axis of the output that the input lacks. */
#define NO_AXIS (-1)

typedef struct selection {
  const tensor *input;
  ulna_shape shape;             /* of the output */
  int source[ULNA_MAX_RANK];    /* for each output axis, the input axis that it walks */
  int64_t step[ULNA_MAX_RANK];  /* and how fast */
  int64_t start[ULNA_MAX_RANK]; /* the input coordinates of the first element */
} selection;

/* The whole input as it is. */
selection select_all(const tensor *input);
void selection_remove_axis(selection *s, int axis);

void selection_move(const selection *s, const tensor *output, mover *m);
/* Gives the output the encoding of an input that has several scales. */
ULNA_MUST_CHECK ulna_status selection_scales(const selection *s, const layer_call *call,
                                             tensor *output);
