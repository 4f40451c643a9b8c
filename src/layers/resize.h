/* Resize as passes along one axis each, which every backend makes in the same order.
 *
 * A pass sums weight * value over its taps in order, in float32, and rounds each product. Integers
 * enter as steps, and the last pass is multiplied by steps_factor and rounded. So an integer Resize
 * has the same bits wherever it runs. A tap of weight 0 is left out, whatever it holds. */
#pragma once

#include "layers/reduction.h"

typedef struct resize_pass {
  int axis;
  size_t input, output;
  float scale;
  size_t taps;                   /* how many neighbouring input cells make an output cell */
  double numerator, denominator; /* the scale as a fraction of whole numbers */
} resize_pass;

/* Axes that shrink come first, outermost first; then the others, innermost first. That keeps what
 * lies between passes small, and gives the most work to the passes with long contiguous runs. */
typedef struct resize_passes {
  int count;
  resize_pass items[ULNA_MAX_RANK];
} resize_passes;

/* For a call whose shapes are known and not empty. Axes that do not change get no pass. */
ULNA_MUST_CHECK ulna_status resize_passes_of(const layer_call *call, resize_passes *passes);

/* For a pass of a filter other than the nearest. */
size_t resize_taps(const resize_params *p, const resize_pass *pass);

/* Fills in the `taps` weights of an output cell, and returns the first input cell. */
size_t resize_weights(const resize_params *p, const resize_pass *pass, size_t cell, float *weights);
