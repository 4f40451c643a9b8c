/* BlockMatMul and BlockGather: weights that are quantised in blocks along K. */
#include "layers/blocks.h"

#include "layers/indexing.h"

block_geometry block_geometry_of(const layer_call *call) {
  const ulna_shape *codes = &input_of(call, BLOCKS_CODES)->shape;
  size_t k = (size_t)shape_last(codes);
  return (block_geometry){.matrices = (size_t)shape_product(codes, 0, codes->rank - 2),
                          .n = (size_t)codes->dims[codes->rank - 2],
                          .k = k,
                          .block = k / (size_t)shape_last(&input_of(call, BLOCKS_SCALES)->shape)};
}

static ulna_status check_weights(layer_call *call) {
  const tensor *codes = input_of(call, BLOCKS_CODES), *zeros = input_of(call, BLOCKS_ZERO_POINTS);
  if (!type_is_integer(codes->type) || ulna_type_bits(codes->type) > 8 || is_quantized(codes))
    return wrong_type(codes, "a plain integer type of 4 or 8 bits");
  TRY(require_same_encoding(zeros, codes));
  TRY(require_float(input_of(call, BLOCKS_SCALES)));
  return output_type(output_of(call, 0), ULNA_FLOAT32);
}

static ulna_status check_weight_shapes(const layer_call *call, int rank) {
  const ulna_shape *codes = &input_of(call, BLOCKS_CODES)->shape;
  const ulna_shape *scales = &input_of(call, BLOCKS_SCALES)->shape;
  REQUIRE(codes->rank == rank, "the codes have shape %s, and must have rank %d",
          shape_text(codes).text, rank);
  bool fits = scales->rank == rank;
  for (int i = 0; fits && i < rank - 1; i++) fits = dims_agree(codes->dims[i], scales->dims[i]);
  int64_t k = shape_last(codes), blocks = shape_last(scales);
  if (k != ULNA_OPEN && blocks != ULNA_OPEN)
    fits &= k > 0 && blocks > 0 && k % (blocks * (int64_t)GROUP_SIZE) == 0;
  REQUIRE(fits, "scales %s do not cut codes %s into blocks of a multiple of %zu",
          shape_text(scales).text, shape_text(codes).text, GROUP_SIZE);
  const tensor *zeros = input_of(call, BLOCKS_ZERO_POINTS);
  REQUIRE(!zeros || dims_agree(shape_count(&zeros->shape), 1) ||
              dims_agree(shape_count(&zeros->shape), shape_count(scales)),
          "zero points %s do not fit scales %s", shape_text(&zeros->shape).text,
          shape_text(scales).text);
  return NULL;
}

/* ---- BlockMatMul ---- */

ulna_status block_mat_mul_check(layer_call *call) {
  const tensor *input = input_of(call, BLOCKS_INPUT);
  if (input->type != ULNA_FLOAT32) return wrong_type(input, "float32");
  TRY(require_float(input_of(call, BLOCKS_BIAS)));
  TRY(require_indices(input_of(call, BLOCKS_PICKS)));
  return check_weights(call);
}

ulna_status block_mat_mul_shape(layer_call *call) {
  const tensor *bias = input_of(call, BLOCKS_BIAS), *picks = input_of(call, BLOCKS_PICKS);
  TRY(check_weight_shapes(call, picks ? 3 : 2));
  ulna_shape shape = input_of(call, BLOCKS_INPUT)->shape;
  ulna_shape columns = input_of(call, BLOCKS_CODES)->shape;
  int64_t k = columns.dims[--columns.rank];
  REQUIRE(shape.rank > 0 && dims_agree(shape_last(&shape), k),
          "the input has shape %s, and the weights take rows of %" PRId64, shape_text(&shape).text,
          k);
  REQUIRE(!bias || dims_agree(shape_count(&bias->shape), shape_count(&columns)),
          "the bias has shape %s, where the weights need %s", shape_text(&bias->shape).text,
          shape_text(&columns).text);
  shape.rank--;
  REQUIRE(!picks || dims_agree(shape_count(&picks->shape), shape_count(&shape)),
          "the picks have shape %s, and the input's rows %s", shape_text(&picks->shape).text,
          shape_text(&shape).text);
  shape.dims[shape.rank++] = shape_last(&columns);
  output_of(call, 0)->shape = shape;
  call->scratch_size = (size_t)MAX(k, 0) * sizeof(double);
  return NULL;
}

static void round_group(double *x) {
  float top = 0;
  for (size_t i = 0; i < GROUP_SIZE; i++)
    if (fabs(x[i]) > top || isnan(x[i])) top = (float)fabs(x[i]);
  float factor = top >= SMALLEST_TOP ? LARGEST_CODE / top : 0;
  float scale = isfinite(top) ? top / LARGEST_CODE : NAN;
  for (size_t i = 0; i < GROUP_SIZE; i++) x[i] = (double)rintf((float)x[i] * factor) * scale;
}

ulna_status block_mat_mul_reference(layer_call *call) {
  block_geometry g = block_geometry_of(call);
  const tensor *input = input_of(call, BLOCKS_INPUT), *codes = input_of(call, BLOCKS_CODES);
  const tensor *bias = input_of(call, BLOCKS_BIAS), *picks = input_of(call, BLOCKS_PICKS);
  double *x = call->scratch;
  for (size_t row = 0; row < ulna_tensor_count(input) / g.k; row++) {
    int64_t matrix = 0;
    if (picks) TRY(index_read(picks, row, (int64_t)g.matrices, &matrix));
    for (size_t k = 0; k < g.k; k++) x[k] = load_real(input, row * g.k + k);
    for (size_t k = 0; !call->params->block_mat_mul.exact && k < g.k; k += GROUP_SIZE)
      round_group(x + k);
    for (size_t n = 0; n < g.n; n++) {
      size_t column = (size_t)matrix * g.n + n;
      double total = bias ? load_real(bias, column) : 0;
      for (size_t k = 0; k < g.k; k += g.block) {
        size_t at = column * g.k + k;
        int64_t zero = block_zero_point(call, at / g.block);
        double sum = 0;
        for (size_t i = 0; i < g.block; i++)
          sum += x[k + i] * (double)(load_int(codes, at + i) - zero);
        total += sum * load_real(input_of(call, BLOCKS_SCALES), at / g.block);
      }
      store_real(output_of(call, 0), row * g.n + n, total);
    }
  }
  return NULL;
}

/* ---- BlockGather ---- */

ulna_status block_gather_check(layer_call *call) {
  TRY(require_indices(input_of(call, BLOCKS_INPUT)));
  return check_weights(call);
}

ulna_status block_gather_shape(layer_call *call) {
  TRY(check_weight_shapes(call, 2));
  ulna_shape shape = input_of(call, BLOCKS_INPUT)->shape;
  if (shape.rank == ULNA_MAX_RANK)
    return over_limit("the output would have a rank over %d", ULNA_MAX_RANK);
  shape.dims[shape.rank++] = shape_last(&input_of(call, BLOCKS_CODES)->shape);
  output_of(call, 0)->shape = shape;
  return NULL;
}

ulna_status block_gather_reference(layer_call *call) {
  block_geometry g = block_geometry_of(call);
  const tensor *indices = input_of(call, BLOCKS_INPUT);
  for (size_t i = 0; i < ulna_tensor_count(indices); i++) {
    int64_t row;
    TRY(index_read(indices, i, (int64_t)g.n, &row));
    for (size_t k = 0; k < g.k; k++) {
      size_t at = (size_t)row * g.k + k;
      int64_t steps =
          load_int(input_of(call, BLOCKS_CODES), at) - block_zero_point(call, at / g.block);
      float scale = (float)load_real(input_of(call, BLOCKS_SCALES), at / g.block);
      store_real(output_of(call, 0), i * g.k + k, (float)steps * scale);
    }
  }
  return NULL;
}
