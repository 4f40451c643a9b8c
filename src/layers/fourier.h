/* The geometry of a Fourier layer, shared by its reference and by backends. */
#pragma once

#include "layers/common.h"

/* The input as [outer, given, inner, parts], and the output as [outer, wanted, inner, its own]. */
typedef struct fourier_lines {
  size_t outer, inner;
  size_t length; /* of the transform */
  size_t given, wanted;
  size_t used; /* the input values that count: the rest are cut off, or 0 */
  size_t input_parts, output_parts;
  bool inverse;
  bool mirrored; /* the second half of the input is the conjugate of the first, backwards */
} fourier_lines;

/* For a layer whose shapes are known and have been checked. */
fourier_lines fourier_lines_of(const layer_call *call);
