/* Svdf: filters over the recent history of each feature. */
#include "layers/elementwise.h"
#include "layers/recurrent.h"

ulna_status svdf_check(layer_call *call) {
  const tensor *features = input_of(call, SVDF_FEATURES), *weights = input_of(call, SVDF_WEIGHTS);
  const tensor *bias = input_of(call, SVDF_BIAS);
  const svdf_params *p = &call->params->svdf;
  tensor *output = output_of(call, 0);
  REQUIRE(p->rank > 0, "rank %d is not positive", (int)p->rank);
  TRY(require_range(p->range));
  TRY(require_same_encoding(input_of(call, SVDF_HISTORY), features));
  TRY(output_match(output_of(call, 1), features));
  output_default(output, features);
  if (type_is_float(features->type)) {
    TRY(require_reals(weights));
    TRY(require_float(bias));
    return require_float(output);
  }
  const tensor *const narrow[] = {features, weights, output};
  for (size_t i = 0; i < COUNT_OF(narrow); i++)
    if (!is_narrow_quantized(narrow[i]) || !type_size(narrow[i]->type))
      return wrong_type(narrow[i], "8 or 16 bits with one scale");
  return !bias || bias->type == ULNA_INT32 ? NULL : wrong_type(bias, "int32");
}

ulna_status svdf_shape(layer_call *call) {
  const ulna_shape *features = &input_of(call, SVDF_FEATURES)->shape;
  const ulna_shape *weights = &input_of(call, SVDF_WEIGHTS)->shape;
  const ulna_shape *history = &input_of(call, SVDF_HISTORY)->shape;
  const tensor *bias = input_of(call, SVDF_BIAS);
  int64_t rank = call->params->svdf.rank, filters = weights->dims[0];
  ulna_shape whole = {3, {features->dims[0], filters, weights->dims[1]}};
  REQUIRE(features->rank == 2 && weights->rank == 2 && weights->dims[1] != 0 &&
              dims_agree(features->dims[1], filters) &&
              dims_agree(shape_count(history), shape_product(&whole, 0, 3)),
          "features %s, weights %s and history %s do not fit each other", shape_text(features).text,
          shape_text(weights).text, shape_text(history).text);
  REQUIRE(filters == ULNA_OPEN || filters % rank == 0,
          "rank %" PRId64 " does not divide %" PRId64 " filters", rank, filters);
  int64_t units = filters == ULNA_OPEN ? ULNA_OPEN : filters / rank;
  REQUIRE(!bias || dims_agree(shape_count(&bias->shape), units),
          "the bias has shape %s, but there are %" PRId64 " outputs", shape_text(&bias->shape).text,
          units);
  output_of(call, 0)->shape = (ulna_shape){2, {features->dims[0], units}};
  output_of(call, 1)->shape = *history;
  return NULL;
}

float svdf_factor(const layer_call *call) {
  double scale = (double)scale_of(input_of(call, SVDF_FEATURES), 0) *
                 scale_of(input_of(call, SVDF_WEIGHTS), 0);
  return rescale_factor(scale, scale_of(output_of(call, 0), 0));
}

static void store_unit(const layer_call *call, size_t index, size_t unit, size_t length) {
  const tensor *weights = input_of(call, SVDF_WEIGHTS), *bias = input_of(call, SVDF_BIAS);
  const tensor *output = output_of(call, 0), *history = output_of(call, 1);
  output_range range = call->params->svdf.range;
  if (type_is_float(output->type)) {
    double sum = bias ? load_real(bias, unit) : 0;
    for (size_t k = 0; k < length; k++)
      sum += load_real(history, index * length + k) * load_real(weights, unit * length + k);
    store_clamped(output, index, sum, range);
    return;
  }
  int64_t sum = bias ? load_int(bias, unit) : 0;
  for (size_t k = 0; k < length; k++)
    sum += load_in_steps(history, index * length + k) * load_in_steps(weights, unit * length + k);
  store_int(output, index,
            requantize_wide(sum, svdf_factor(call), zero_point_of(output, 0),
                            quantized_range(output, range.min, range.max)));
}

ulna_status svdf_reference(layer_call *call) {
  const tensor *features = input_of(call, SVDF_FEATURES), *output = output_of(call, 0);
  size_t memory = (size_t)input_of(call, SVDF_WEIGHTS)->shape.dims[1];
  svdf_advance(input_of(call, SVDF_HISTORY)->data, features->data, ulna_tensor_count(features),
               memory, type_size(features->type), output_of(call, 1)->data);
  for (size_t i = 0, count = ulna_tensor_count(output); i < count; i++)
    store_unit(call, i, i % (size_t)output->shape.dims[1],
               memory * (size_t)call->params->svdf.rank);
  return NULL;
}
