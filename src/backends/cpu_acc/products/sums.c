/* What the kernels' 32-bit sums can hold, and so which layers they take and how they finish them.
 */
#include "backends/cpu_acc/products/sums.h"

#include <stdlib.h>
#include <string.h>

/* Phases multiply the size of the weights. */
#define MOST_PHASES 4096
#define MOST_WINDOW_CELLS 0x1p18
#define LARGE_BIAS (1 << 21)

/* How far an element can be from its zero point. */
static double largest_size(const tensor *t) {
  int32_t low = zero_point_of(t, 0), high = low;
  for (size_t i = 1; t->quantization.zero_points && i < t->quantization.count; i++) {
    low = MIN(low, t->quantization.zero_points[i]);
    high = MAX(high, t->quantization.zero_points[i]);
  }
  return (double)MAX(type_max(t->type) - low, high - type_min(t->type));
}

static double largest_input(const layer_call *call) {
  const tensor *input = input_of(call, 0);
  return type_is_float(input->type) ? UINT8_MAX : largest_size(input);
}

/* Runs of a fixed length become vector code. */
int64_t column_size(const tensor *weights, size_t at, size_t stride, size_t depth, int32_t zero) {
  enum { RUN = 16 };
  uint8_t flip = byte_flip(weights), middle = (uint8_t)(zero + flip);
  int64_t sum = 0;
  for (; type_is_byte(weights->type) && stride == 1 && depth >= RUN; depth -= RUN, at += RUN) {
    const uint8_t *bytes = (const uint8_t *)weights->data + at;
    int part = 0;
    for (int i = 0; i < RUN; i++) part += abs((uint8_t)(bytes[i] ^ flip) - middle);
    sum += part;
  }
  for (; depth; depth--, at += stride)
    sum += llabs(
        (weights->type == ULNA_INT8 ? ((const int8_t *)weights->data)[at] : load_int(weights, at)) -
        zero);
  return sum;
}

bool byte_pairs_fit(const layer_call *call) {
  const tensor *weights = input_of(call, 1);
  if (!type_is_byte(weights->type)) return true;
  if (!weights->data) return false;
  filter_layout l;
  filter_matrix_shape(call, &l);
  const char *start = weights->data, *end = start + ulna_tensor_count(weights);
  size_t column = l.element_stride == 1 ? l.channel_stride : SIZE_MAX, last = SIZE_MAX;
  int least = weights->type == ULNA_INT8 ? 0x80 : 0;
  for (const char *at = start; (at = memchr(at, least, (size_t)(end - at))); at++) {
    if ((size_t)(at - start) / column == last) return false;
    last = (size_t)(at - start) / column;
  }
  return true;
}

/* The largest column_size over all columns. */
static double largest_column(const layer_call *call) {
  const tensor *weights = input_of(call, 1);
  filter_layout l;
  filter_matrix_shape(call, &l);
  size_t columns = l.outputs * l.matrices, depth = ulna_tensor_count(weights) / columns;
  int64_t most = 0;
  for (size_t column = 0; column < columns; column++) {
    size_t n = column % l.outputs, start = (column - n) * depth + n * l.channel_stride;
    int64_t sum = column_size(weights, start, l.element_stride, depth, zero_point_of(weights, n));
    most = MAX(most, sum);
  }
  return (double)most;
}

/* A bound on the size of any sum of products, from the types alone. */
static double sum_bound(const layer_call *call) {
  const tensor *weights = input_of(call, 1);
  filter_layout l;
  filter_matrix_shape(call, &l);
  size_t depth = ulna_tensor_count(weights) / l.outputs / l.matrices;
  return largest_input(call) * largest_size(weights) * (double)depth;
}

bool sums_stay_below(const layer_call *call, double limit, bool stored_inputs) {
  if (stored_inputs) limit *= largest_input(call) / UINT8_MAX;
  return sum_bound(call) < limit ||
         (input_of(call, 1)->data && largest_input(call) * largest_column(call) < limit);
}

/* The largest magnitude in an integer bias: 0 if there is no bias, and infinity if it is not
 * constant. */
static double largest_bias(const tensor *bias) {
  if (bias && !bias->data) return INFINITY;
  int64_t low = 0, high = 0;
  for (size_t i = 0, count = bias ? ulna_tensor_count(bias) : 0; i < count; i++) {
    int32_t word;
    if (bias->type == ULNA_INT32) memcpy(&word, (const char *)bias->data + 4 * i, sizeof word);
    int64_t value = bias->type == ULNA_INT32 ? word : load_int(bias, i);
    low = MIN(low, value);
    high = MAX(high, value);
  }
  return MAX(-(double)low, (double)high);
}

static double total_bound(const layer_call *call) {
  return sum_bound(call) + largest_bias(input_of(call, 2));
}

/* Whether the two words that EPILOGUE_WIDE has for a bias hold it. */
static bool wide_bias_fits(const tensor *bias) {
  return !bias || type_size(bias->type) <= 4 || largest_bias(bias) < ldexp(1, 31 + WIDE_BIAS_SHIFT);
}

/* How far a channel's sums can be from its bias. */
static double channel_spread(const layer_call *call, size_t channel) {
  const tensor *weights = input_of(call, 1);
  filter_layout l;
  filter_matrix_shape(call, &l);
  if (l.matrices > 1) return sum_bound(call);
  return largest_input(call) * (double)column_size(weights, channel * l.channel_stride,
                                                   l.element_stride,
                                                   ulna_tensor_count(weights) / l.outputs,
                                                   zero_point_of(weights, channel));
}

static float byte_steps(double sum, float factor) {
  float steps = (float)sum * factor;
  return rintf(CLAMP(steps, -256, 256));
}

channel_terms byte_channel_terms(const layer_call *call, size_t channel, channel_terms given) {
  if (llabs(given.bias) < LARGE_BIAS || llabs(given.bias) > 1LL << 52 || !input_of(call, 1)->data)
    return given;
  double spread = channel_spread(call, channel);
  float steps = byte_steps((double)given.bias - spread, given.factor);
  int shift = ilogb(2.5 * spread + 1) + 1;
  if (steps != byte_steps((double)given.bias + spread, given.factor) ||
      ldexp(fabsf(steps) + 1, shift) > 0x1p30)
    return given;
  return (channel_terms){(int64_t)ldexp(steps, shift), ldexpf(1, -shift)};
}

static double largest_byte_bias(const layer_call *call) {
  const tensor *bias = input_of(call, 2);
  double most = 0;
  for (size_t i = 0; i < ulna_tensor_count(bias); i++) {
    channel_terms terms =
        byte_channel_terms(call, i, (channel_terms){load_int(bias, i), product_factor(call, i)});
    most = MAX(most, fabs((double)terms.bias));
  }
  return most;
}

static bool bias_fits(const layer_call *call, double total) {
  return !input_of(call, 2) || total <= INT32_MAX;
}

/* Whether the sums with their bias fit int32, and still do once they are scaled. */
static bool steps_fit(const layer_call *call) {
  const tensor *weights = input_of(call, 1);
  size_t largest = 0;
  float most = 0;
  for (size_t i = 0; i < weights->quantization.count; i++) {
    if (fabsf(weights->quantization.scales[i]) <= most) continue;
    most = fabsf(weights->quantization.scales[i]);
    largest = i;
  }
  double factor = fabsf(product_factor(call, largest)), total = total_bound(call);
  if (!bias_fits(call, total) && isfinite(total)) total = sum_bound(call) + largest_byte_bias(call);
  return bias_fits(call, total) && (factor <= 0.5 || factor * total <= 0x1p30);
}

static const char *declines_exact(const layer_call *call) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  output_range range = product_options_of(call).range;
  if (!type_is_byte(input->type) && (input->type != ULNA_INT16 || zero_point_of(input, 0)))
    return "it multiplies 8-bit inputs, and int16 ones with zero point 0";
  if (ulna_type_bits(input_of(call, 1)->type) > 8)
    return "it multiplies integers by weights of at most 8 bits";
  if (is_quantized(output))
    return type_is_byte(output->type) || output->type == ULNA_INT16
               ? NULL
               : "it requantises to 8 or 16 bits";
  if (output->type == ULNA_FLOAT32) return NULL;
  return output->type == ULNA_INT32 && isinf(range.min) && isinf(range.max)
             ? NULL
             : "it gives plain sums as unclamped int32";
}

static bool has_large_phases(const layer_call *call) {
  if (call->layer->kind != LAYER_TRANSPOSED_CONV) return false;
  const window *w = &call->params->transposed_conv.window;
  double phases = 1;
  for (int i = 0; i < MAX_SPATIAL_RANK; i++)
    phases *= w->strides[i] > 1 ? (double)w->strides[i] * w->dilations[i] : 1;
  return phases > MOST_PHASES;
}

/* A pipeline's scratch holds a whole window, with the gaps between its taps. */
static bool has_vast_window(const layer_call *call) {
  const window *w = product_options_of(call).window;
  if (!w) return false;
  const ulna_shape *shape = &input_of(call, 1)->shape;
  double cells = 1;
  for (int i = 0; i < MIN(shape->rank - 2, MAX_SPATIAL_RANK); i++)
    cells *= (double)MAX(shape->dims[i + 1] - 1, 0) * w->dilations[i] + 1;
  return cells > MOST_WINDOW_CELLS;
}

/* The optimiser puts conversions around other products of 16-bit floats. The backend declines
 * float16 too unless it computes in that. */
static const char *declines_real(const layer_call *call) {
  ulna_type type = input_of(call, 0)->type;
  bool halves = type == ULNA_FLOAT16 && product_arithmetic_of(call) == PRODUCT_REAL;
  if ((halves || type == ULNA_FLOAT32) && output_of(call, 0)->type == type) return NULL;
  return "its float activations are float32";
}

const char *filter_declines(const layer_call *call) {
  const tensor *input = input_of(call, 0), *weights = input_of(call, 1),
               *output = output_of(call, 0);
  if (has_large_phases(call) || has_vast_window(call))
    return "its strides and dilations are too large";
  const char *reason = type_is_float(input->type) ? declines_real(call) : declines_exact(call);
  if (reason || !ulna_tensor_count(weights)) return reason;
  product_arithmetic arithmetic = product_arithmetic_of(call);
  if (arithmetic == PRODUCT_REAL) return NULL;
  if (arithmetic == PRODUCT_ROUNDED && call->layer->kind != LAYER_MAT_MUL &&
      weights->shape.rank > 4)
    return "it rounds the inputs of convolutions over at most two dimensions";
  if (is_quantized(output) && !wide_bias_fits(input_of(call, 2)))
    return "its bias may not fit 51 bits";
  bool any_length =
      output->type == ULNA_INT32 || (input->type == ULNA_INT16 && is_quantized(output));
  if (!any_length && !sums_stay_below(call, INT32_MAX, false))
    return "the sums may not fit 32 bits";
  if (arithmetic == PRODUCT_EXACT && output->type == ULNA_FLOAT32 &&
      !bias_fits(call, total_bound(call)))
    return "the sums with the bias may not fit 32 bits";
  return NULL;
}

epilogue filter_epilogue(const layer_call *call, product_arithmetic arithmetic) {
  const tensor *output = output_of(call, 0);
  epilogue f = {.range = product_options_of(call).range, .element_size = type_size(output->type)};
  if (type_is_float(output->type)) {
    f.kind = arithmetic == PRODUCT_REAL ? EPILOGUE_FLOATS : EPILOGUE_SCALED;
  } else if (!is_quantized(output)) {
    f.kind = EPILOGUE_SUMS;
  } else {
    f.in_double = !type_is_byte(input_of(call, 0)->type);
    f.kind = type_is_byte(output->type) && !f.in_double && steps_fit(call) ? EPILOGUE_BYTES
                                                                           : EPILOGUE_WIDE;
    if (type_is_byte(output->type)) f.bytes = byte_output_of(output, f.range.min, f.range.max);
    int_range range = quantized_range(output, f.range.min, f.range.max);
    f.word_zero_point = zero_point_of(output, 0);
    f.words = (int_range){range.min - f.word_zero_point, range.max - f.word_zero_point};
  }
  return f;
}
