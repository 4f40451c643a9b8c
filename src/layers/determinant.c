/* Determinant, by Gaussian elimination in float64. */
#include "layers/reals.h"

ulna_status determinant_check(layer_call *call) {
  TRY(require_float(input_of(call, 0)));
  return output_match(output_of(call, 0), input_of(call, 0));
}

ulna_status determinant_shape(layer_call *call) {
  ulna_shape shape = input_of(call, 0)->shape;
  REQUIRE(shape.rank >= 2 && dims_agree(shape.dims[shape.rank - 2], shape_last(&shape)),
          "shape %s is no stack of square matrices", shape_text(&shape).text);
  size_t side = (size_t)MAX(shape_last(&shape), 0);
  call->scratch_size = size_multiply(size_multiply(side, side), sizeof(double));
  shape.rank -= 2;
  output_of(call, 0)->shape = shape;
  return NULL;
}

/* Each pass clears a column with its largest entry, or with a NaN, which so reaches the result. */
static double eliminate(double *m, size_t side) {
  double product = 1;
  for (size_t left = side; left; left--, m += side + 1) {
    double *best = m, *end = m + left * side;
    for (double *row = m + side; row < end; row += side)
      if (fabs(*row) > fabs(*best) || isnan(*row)) best = row;
    for (size_t i = 0; best != m && i < left; i++) {
      double kept = m[i];
      m[i] = best[i];
      best[i] = kept;
    }
    product *= best == m ? *m : -*m;
    for (double *row = m + side; *m != 0 && row < end; row += side) {
      double factor = *row / *m;
      for (size_t i = 1; i < left; i++) row[i] -= factor * m[i];
    }
  }
  return product;
}

ulna_status determinant_reference(layer_call *call) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  size_t side = (size_t)shape_last(&input->shape), at = 0;
  double *matrix = call->scratch;
  for (size_t index = 0, count = ulna_tensor_count(output); index < count; index++) {
    for (size_t i = 0; i < side * side; i++, at++)
      matrix[i] = input->type == ULNA_FLOAT32 ? load_float(input, at) : load_real(input, at);
    store_real(output, index, eliminate(matrix, side));
  }
  return NULL;
}
