/* Choosing a filter's method and layout from the layer's types and shapes and the CPU. */
#include "backends/cpu_acc/products/filter.h"

#include <stdlib.h>

/* Float sums of this many byte products are exact. */
#define MOST_FLOAT_TAPS 256
/* Depthwise weights are repeated over at most this many blocks so that a line is one run. */
#define LONGEST_PERIOD 32
#define FEWEST_COMPACT_WEIGHTS 32768
#define MOST_PHASES 4096

static size_t greatest_divisor(size_t a, size_t b) { return b ? greatest_divisor(b, a % b) : a; }

/* ---- What integers can hold ---- */

static int64_t largest_size(const tensor *t, size_t entry) {
  return MAX(type_max(t->type) - zero_point_of(t, entry),
             zero_point_of(t, entry) - type_min(t->type));
}

static void matrix_shape(const layer_call *call, filter_layout *l) {
  const ulna_shape *shape = &input_of(call, 1)->shape;
  l->matrices = l->element_stride = 1;
  if (call->layer->kind != LAYER_MAT_MUL) {
    l->outputs = (size_t)shape->dims[0];
    l->inputs = (size_t)shape_last(shape);
    l->channel_stride = (size_t)shape_product(shape, 1, shape->rank);
    return;
  }
  size_t last = (size_t)shape_last(shape),
         other = shape->rank > 1 ? (size_t)shape->dims[shape->rank - 2] : 1;
  bool by_rows = shape->rank == 1 || call->params->mat_mul.transpose_b;
  l->matrices = (size_t)shape_product(shape, 0, shape->rank - 2);
  l->outputs = by_rows ? other : last;
  l->inputs = by_rows ? last : other;
  l->channel_stride = by_rows ? last : 1;
  l->element_stride = by_rows ? 1 : last;
}

/* A bound on the size of any sum of products. It reads the weights only if their type's range gives
 * one that is too large for int32. */
static double sum_bound(const layer_call *call, bool may_read) {
  const tensor *input = input_of(call, 0), *weights = input_of(call, 1);
  filter_layout l;
  matrix_shape(call, &l);
  size_t count = ulna_tensor_count(weights), depth = count / l.outputs / l.matrices;
  double x = type_is_float(input->type) ? UINT8_MAX : (double)largest_size(input, 0);
  double w = weights->quantization.count > 1 && weights->quantization.zero_points
                 ? UINT8_MAX
                 : (double)largest_size(weights, 0);
  if (x * w * (double)depth <= INT32_MAX || !may_read || !weights->data)
    return x * w * (double)depth;
  int64_t most = 0;
  for (size_t column = 0; column < count / depth; column++) {
    size_t n = column % l.outputs, start = (column - n) * depth + n * l.channel_stride;
    int64_t sum = 0;
    for (size_t k = 0; k < depth; k++)
      sum += llabs(load_int(weights, start + k * l.element_stride) - zero_point_of(weights, n));
    most = MAX(most, sum);
  }
  return x * (double)most;
}

static bool bias_fits(const layer_call *call) {
  const tensor *bias = input_of(call, 2);
  if (!bias) return true;
  double room = INT32_MAX - sum_bound(call, false);
  for (size_t i = 0; bias->data && i < ulna_tensor_count(bias); i++)
    if (fabs((double)load_int(bias, i)) > room) return false;
  return bias->data != NULL;
}

/* Whether the sums with a constant bias, which int32 holds, still fit once they are scaled. */
static bool steps_fit(const layer_call *call) {
  double most = sum_bound(call, false);
  const tensor *bias = input_of(call, 2);
  for (size_t i = 0;
       i < (bias ? ulna_tensor_count(bias) : MAX(input_of(call, 1)->quantization.count, 1)); i++) {
    double factor = fabsf(product_factor(call, i));
    if (factor > 0.5 && factor * (most + (bias ? fabs((double)load_int(bias, i)) : 0)) > 0x1p30)
      return false;
  }
  return true;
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

/* Whether the packed window differs from the layer's even for weights that come at run time. */
static bool has_large_phases(const layer_call *call) {
  if (call->layer->kind != LAYER_TRANSPOSED_CONV) return false;
  const window *w = &call->params->transposed_conv.window;
  double phases = 1;
  for (int i = 0; i < MAX_SPATIAL_RANK; i++)
    phases *= w->strides[i] > 1 ? (double)w->strides[i] * w->dilations[i] : 1;
  return phases > MOST_PHASES;
}

const char *filter_declines(const layer_call *call) {
  const tensor *input = input_of(call, 0), *weights = input_of(call, 1),
               *output = output_of(call, 0);
  if (has_large_phases(call)) return "its strides and dilations are too large";
  if (type_is_float(input->type)) {
    if (input->type != ULNA_FLOAT32 || output->type != ULNA_FLOAT32)
      return "it computes float products in float32 only";
  } else if (declines_exact(call)) {
    return declines_exact(call);
  }
  if (!ulna_tensor_count(weights)) return NULL;
  product_arithmetic arithmetic = product_arithmetic_of(call);
  if (arithmetic == PRODUCT_REAL) return NULL;
  if (arithmetic == PRODUCT_ROUNDED && call->layer->kind != LAYER_MAT_MUL &&
      weights->shape.rank > 4)
    return "it rounds the inputs of convolutions over at most two dimensions";
  bool wraps = output->type == ULNA_INT32;
  if (!wraps && sum_bound(call, true) > INT32_MAX) return "the sums may not fit 32 bits";
  if (arithmetic == PRODUCT_EXACT && output->type == ULNA_FLOAT32 && !bias_fits(call))
    return "the sums with the bias may not fit 32 bits";
  return NULL;
}

/* ---- Windows ---- */

static tap_map forward_taps(size_t size, size_t stride, size_t dilation) {
  return (tap_map){size, size, 1, stride, dilation, .tap_step = 1, .divisor = 1};
}

/* Output cell q * stride + p takes its taps from input cells q and those before. */
static tap_map transposed_taps(size_t size, size_t stride, size_t dilation) {
  if (stride == 1) return (tap_map){size, size, 1, 1, dilation, (ptrdiff_t)size - 1, -1, 0, 1};
  size_t taps = (size - 1) * dilation / stride + 1;
  return (tap_map){size,
                   taps,
                   stride,
                   1,
                   1,
                   (ptrdiff_t)((taps - 1) * stride),
                   -(ptrdiff_t)stride,
                   1,
                   (ptrdiff_t)dilation};
}

static tap_map folded_taps(tap_map axis, size_t fold) {
  return (tap_map){axis.size, axis.size + (fold - 1) * axis.stride,
                   fold,      fold * axis.stride,
                   1,         0,
                   1,         -(ptrdiff_t)axis.stride,
                   1};
}

static ulna_status describe_window(const layer_call *call, filter *f) {
  filter_layout *l = &f->layout;
  const ulna_shape *shape = &input_of(call, 1)->shape;
  matrix_shape(call, l);
  for (int i = 0; i < MAX_SPATIAL_RANK; i++) l->axes[i] = forward_taps(1, 1, 1);
  if (call->layer->kind == LAYER_MAT_MUL) return NULL;

  bool transposed = call->layer->kind == LAYER_TRANSPOSED_CONV;
  const window *w = transposed ? &call->params->transposed_conv.window : &call->params->conv.window;
  f->groups = l->matrices =
      (size_t)(transposed ? call->params->transposed_conv.groups : call->params->conv.groups);
  int spatial = shape->rank - 2;
  REQUIRE(spatial >= 1 && spatial <= MAX_SPATIAL_RANK && l->outputs % f->groups == 0,
          "weights of shape %s do not make %zu groups of windows", shape_text(shape).text,
          f->groups);
  l->outputs /= f->groups;
  for (int i = 0; i < spatial; i++) {
    size_t size = (size_t)shape->dims[i + 1];
    l->axes[MAX_SPATIAL_RANK - spatial + i] = (transposed ? transposed_taps : forward_taps)(
        size, (size_t)w->strides[i], size > 1 ? (size_t)w->dilations[i] : 1);
  }
  return NULL;
}

/* ---- Arithmetic ---- */

static finish choose_finish(const layer_call *call, product_arithmetic arithmetic) {
  const tensor *output = output_of(call, 0);
  finish f = {.range = product_options_of(call).range, .element_size = type_size(output->type)};
  if (type_is_float(output->type)) {
    f.kind = arithmetic == PRODUCT_REAL ? FINISH_FLOATS : FINISH_SCALED;
  } else if (!is_quantized(output)) {
    f.kind = FINISH_SUMS;
  } else {
    f.in_double = !type_is_byte(input_of(call, 0)->type);
    f.kind = type_is_byte(output->type) && !f.in_double && bias_fits(call) && steps_fit(call)
                 ? FINISH_BYTES
                 : FINISH_WIDE;
    if (type_is_byte(output->type)) f.bytes = byte_output_of(output, f.range.min, f.range.max);
    int_range range = quantized_range(output, f.range.min, f.range.max);
    f.word_zero_point = zero_point_of(output, 0);
    f.words = (int_range){range.min - f.word_zero_point, range.max - f.word_zero_point};
  }
  return f;
}

/* The least and greatest zero point of the weights, seen as int8. */
static int_range weight_zeros(const tensor *weights) {
  int32_t shift = weights->type == ULNA_UINT8 ? 128 : 0;
  int_range zeros = {INT32_MAX, INT32_MIN};
  for (size_t i = 0; i < MAX(weights->quantization.count, 1); i++) {
    zeros.min = MIN(zeros.min, zero_point_of(weights, i) - shift);
    zeros.max = MAX(zeros.max, zero_point_of(weights, i) - shift);
  }
  return zeros;
}

/* Says how the input becomes elements of `size` bytes: quads, pairs or floats. */
static void stage_input(const tensor *input, size_t size, filter *f) {
  bool rounded = f->arithmetic == PRODUCT_ROUNDED && f->finish.kind != FINISH_FLOATS;
  f->staged_size = size;
  f->input_size = rounded ? 1 : type_size(input->type);
  if (f->input_size > 1) return;
  uint8_t signed_quads = size == 1 && gemm_kernels_for(f->isa)->quad_type == ULNA_INT8 ? 0x80 : 0;
  f->flip = byte_flip(input) ^ signed_quads;
  f->input_zero = unsigned_zero_point(input) - signed_quads;
  if (size > 1) f->conversion = size == 2 ? CONVERT_BYTES_TO_INT16 : CONVERT_BYTES_TO_FLOATS;
  else if (f->flip && !rounded) f->conversion = CONVERT_FLIP;
}

/* ---- Methods ---- */

static bool choose_depthwise(const layer_call *call, filter *f) {
  filter_layout *l = &f->layout;
  size_t taps = l->axes[HEIGHT].taps * l->axes[WIDTH].taps, lanes = gemm_kernels_for(f->isa)->lanes;
  if (f->groups == 1 || l->channels != 1 || l->columns != 1) return false;
  if (f->arithmetic == PRODUCT_ROUNDED) f->finish.kind = FINISH_FLOATS;
  bool bytes = f->finish.kind == FINISH_BYTES;
  int_range zeros = bytes ? weight_zeros(input_of(call, 1)) : (int_range){0};
  /* Two int8 planes reach 254, and only a zero point of -128 gives 255. */
  bool quads = bytes && quad_depthwise_kernels_for(f->isa)->convolve && zeros.min > INT8_MIN;
  if (bytes ? !quads && taps > MOST_FLOAT_TAPS : f->finish.kind != FINISH_FLOATS) return false;

  l->method = quads ? METHOD_QUAD_DEPTHWISE : METHOD_DEPTHWISE;
  l->runs = 1;
  l->run_length = taps;
  l->planes = zeros.min || zeros.max ? 2 : 1;
  const tap_map *y = &l->axes[HEIGHT];
  if (y->taps == l->axes[WIDTH].taps && y->dilation == 1 && y->stride <= 2)
    l->order = y->taps == 3                     ? QUADS_3X3
               : y->taps == 5 && l->planes == 1 ? QUADS_5X5
                                                : QUADS_IN_TURN;
  l->width = quads ? 4 * lanes : lanes;
  size_t blocks = divide_up(f->groups, l->width),
         period = f->groups / greatest_divisor(f->groups, l->width);
  bool wasteful = 8 * blocks * l->width > 9 * f->groups;
  l->period = wasteful && l->axes[WIDTH].stride == 1 && period <= LONGEST_PERIOD ? period : blocks;
  size_t rows = header_rows(f->finish.kind) + (quads ? divide_up(taps, 4) * l->planes : taps);
  l->matrix_size = rows * l->width * sizeof(float);
  f->weights_size = l->period * l->matrix_size;
  stage_input(input_of(call, 0), quads ? 1 : sizeof(float), f);
  return true;
}

/* Larger tiles save more products, but make the weights larger, and small maps reuse them less. */
static size_t winograd_side(const layer_call *call, const filter *f) {
  const filter_layout *l = &f->layout;
  size_t lanes = gemm_kernels_for(f->isa)->lanes;
  for (int i = HEIGHT; i <= WIDTH; i++)
    if (l->axes[i].taps != 3 || l->axes[i].stride != 1 || l->axes[i].dilation != 1) return 0;
  /* The transforms cost about as much for each channel as multiplying it with 12 others. */
  if (l->format != WORD_FLOAT || f->groups > 1 || l->columns < lanes ||
      l->channels * l->columns < 8 * (l->channels + l->columns))
    return 0;
  const ulna_shape *hint = &output_of(call, 0)->shape;
  if (hint->rank < 4 || hint->dims[hint->rank - 3] < 0 || hint->dims[hint->rank - 2] < 0) return 4;
  size_t height = (size_t)hint->dims[hint->rank - 3], width = (size_t)hint->dims[hint->rank - 2];
  if (MIN(height, width) >= 4 && divide_up(height, 4) * divide_up(width, 4) >= 9) return 4;
  return MIN(height, width) >= 2 && divide_up(height, 2) * divide_up(width, 2) >= 9 ? 2 : 0;
}

/* Neighbouring pixels share a vector if that saves more than their wider window costs. */
static void fold_pixels(filter *f, size_t per_word) {
  filter_layout *l = &f->layout;
  tap_map axis = l->axes[WIDTH];
  if (f->groups * l->merged > 1 || axis.dilation > 1 || axis.size <= axis.stride) return;
  double best = INFINITY;
  for (size_t fold = 1; fold * l->outputs <= gemm_kernels_for(f->isa)->lanes; fold++) {
    tap_map folded = folded_taps(axis, fold);
    double cost =
        (double)(l->axes[HEIGHT].taps * divide_up(folded.taps * l->channels, per_word) + 4) /
        (double)fold;
    if (cost > 0.9 * best) continue;
    best = cost;
    f->fold = fold;
    l->axes[WIDTH] = folded;
    l->columns = fold * l->outputs;
  }
}

/* Narrow integer groups become one matrix with blocks on its diagonal. */
static void merge_groups(filter *f) {
  filter_layout *l = &f->layout;
  size_t merged = MIN(gemm_kernels_for(f->isa)->lanes / l->columns, f->groups);
  while (merged > 1 && f->groups % merged) merged--;
  if (merged < 2) return;
  l->merged = merged;
  l->channels *= merged;
  l->columns *= merged;
  l->matrices = f->groups /= merged;
}

/* Large quantised weights stay as they are, since reading them is most of the work. */
static void keep_compact(const tensor *weights, filter_layout *l) {
  const ulna_quantization *q = &weights->quantization;
  size_t bits = (size_t)ulna_type_bits(weights->type);
  if (bits > 8 || ulna_tensor_count(weights) < FEWEST_COMPACT_WEIGHTS) return;
  bool along_column =
      q->count > 1 && split_around(&weights->shape, q->axis, q->axis).inner == l->element_stride;
  if (q->count > 1 && along_column != (q->block > 0)) return;
  size_t block = greatest_divisor(greatest_divisor(along_column ? (size_t)q->block : 0, l->inputs),
                                  LONGEST_COMPACT_BLOCK);
  if (block < 16) return;
  int32_t middle = type_min(weights->type) ? 0 : 1 << (bits - 1);
  l->compact.bits = bits;
  l->compact.block = block;
  for (size_t i = 0; i < (q->zero_points ? q->count : 1); i++)
    l->compact.has_zeros |= zero_point_of(weights, i) != middle;
  l->panel_rows = l->inputs / block * compact_block_rows(&l->compact);
}

static void choose_dense(const layer_call *call, bool constant, filter *f) {
  const gemm_kernels *kernels = gemm_kernels_for(f->isa);
  filter_layout *l = &f->layout;
  if (f->arithmetic != PRODUCT_REAL) {
    int_range zeros = weight_zeros(input_of(call, 1));
    bool quads = kernels->multiply[WORD_QUAD] && input_of(call, 0)->type != ULNA_INT16 &&
                 zeros.min == zeros.max;
    l->format = quads ? WORD_QUAD : WORD_PAIR;
    f->weight_zero = quads ? (int32_t)zeros.min : 0;
    merge_groups(f);
  }
  size_t per_word = (size_t)1 << l->format;
  stage_input(input_of(call, 0), 4 / per_word, f);
  l->side = constant ? winograd_side(call, f) : 0;
  if (constant && !l->side && call->layer->kind == LAYER_CONV) fold_pixels(f, per_word);

  /* A line of the window is one run if its pixels follow each other in memory. */
  size_t across = f->groups == 1 && l->axes[WIDTH].dilation == 1 ? l->axes[WIDTH].taps : 1;
  l->method = l->side ? METHOD_WINOGRAD : METHOD_DENSE;
  l->runs = l->axes[HEIGHT].taps * l->axes[WIDTH].taps / across;
  l->run_length = across * l->channels;
  l->steps = divide_up(l->run_length, per_word);
  l->panel_rows = l->side ? (l->side + 2) * (l->side + 2) * l->channels : l->runs * l->steps;
  if (constant && call->layer->kind == LAYER_MAT_MUL && l->format == WORD_FLOAT)
    keep_compact(input_of(call, 1), l);
  size_t row_size = round_up(l->columns, kernels->lanes) * sizeof(float);
  l->matrix_size = size_multiply(l->panel_rows + (l->format != WORD_FLOAT), row_size);
  f->weights_size = size_multiply(l->matrices, l->matrix_size);
  f->header_stride = l->matrices * row_size;
  f->headers_size = header_rows(f->finish.kind) * f->header_stride;
}

ulna_status filter_choose(const layer_call *call, isa level, bool constant, filter *f) {
  memset(f, 0, sizeof *f); /* layouts are compared as bytes */
  filter_layout *l = &f->layout;
  f->isa = level;
  f->groups = f->fold = l->merged = 1;
  f->arithmetic = product_arithmetic_of(call);
  f->finish = choose_finish(call, f->arithmetic);
  TRY(describe_window(call, f));
  l->channels = l->axes[DEPTH].taps * l->inputs;
  l->columns = filter_phases(l) * l->outputs;
  if (!choose_depthwise(call, f)) choose_dense(call, constant, f);
  return NULL;
}
