/* Resize. */
#include "layers/resize.h"

enum { SIZES = 1, SCALES, AXES };

ulna_status resize_check(layer_call *call) {
  REQUIRE(input_of(call, SIZES) || input_of(call, SCALES), "it needs `sizes` or `scales`");
  REQUIRE(isfinite(call->params->resize.cubic_a), "`cubic_a` is not finite");
  TRY(require_indices(input_of(call, SIZES)));
  TRY(require_float(input_of(call, SCALES)));
  TRY(require_indices(input_of(call, AXES)));
  /* The pixels of a plain picture are real values too. */
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  if (type_is_integer(input->type) && holds_reals(output)) {
    TRY(require_one_scale(input));
    return require_one_scale(output);
  }
  return reduction_check_types(call, true);
}

/* ---- Sizes ---- */

/* The axes that the sizes and scales are for. */
static ulna_status read_axes(const layer_call *call, int_list *axes) {
  int rank = input_of(call, 0)->shape.rank;
  TRY(int_list_read(input_of(call, AXES), rank, axes));
  int64_t count = input_of(call, AXES) ? axes->count : ULNA_OPEN;
  for (int i = SIZES; i <= SCALES; i++) {
    const tensor *t = input_of(call, i);
    int64_t given = t ? shape_count(&t->shape) : ULNA_OPEN;
    REQUIRE(given <= rank && dims_agree(given, count),
            "'%s' has %" PRId64 " values, but there are %" PRId64 " axes", t->name, given,
            count == ULNA_OPEN ? rank : count);
    count = MAX(count, given);
  }
  if (!input_of(call, AXES)) {
    *axes = (int_list){.count = (int)count, .known = count != ULNA_OPEN};
    for (int i = 0; i < count; i++) axes->values[i] = i + (count < rank);
  }
  unsigned mask;
  return axes->known ? axes_mask(axes, rank, false, &mask) : NULL;
}

/* The output size and scale of the axis at `position` in the list, as far as they are known. */
static ulna_status read_size(const layer_call *call, size_t position, int64_t input,
                             int64_t *output, float *scale) {
  const tensor *sizes = input_of(call, SIZES), *scales = input_of(call, SCALES);
  *output = ULNA_OPEN;
  if (scales && scales->data) {
    *scale = (float)load_real(scales, position);
    REQUIRE(*scale > 0 && isfinite(*scale), "scale %g is not a positive number", (double)*scale);
    if (!sizes && input != ULNA_OPEN)
      *output = *scale == 1 ? input : (int64_t)MIN((float)input * *scale, 0x1p62F);
  }
  if (sizes && sizes->data) {
    *output = load_int(sizes, position);
    REQUIRE(*output >= 0, "size %" PRId64 " is negative", *output);
    REQUIRE(input != 0 || *output == 0, "an empty axis cannot be resized to %" PRId64, *output);
    if (!scales) *scale = (float)*output / (float)MAX(input, 1);
  }
  return NULL;
}

static ulna_status read_target(const layer_call *call, ulna_shape *shape,
                               float scales[ULNA_MAX_RANK]) {
  int_list axes;
  TRY(read_axes(call, &axes));
  *shape = axes.known ? input_of(call, 0)->shape : shape_open(input_of(call, 0)->shape.rank);
  for (int i = 0; i < ULNA_MAX_RANK; i++) scales[i] = 1;
  for (int i = 0; axes.known && i < axes.count; i++) {
    int64_t axis = axis_from_front(axes.values[i], shape->rank);
    TRY(read_size(call, (size_t)i, shape->dims[axis], &shape->dims[axis], &scales[axis]));
  }
  return NULL;
}

/* No pass leaves more elements than the larger of the input and the output has. */
static size_t most_elements(const layer_call *call) {
  return MAX(ulna_tensor_count(input_of(call, 0)), ulna_tensor_count(output_of(call, 0)));
}

ulna_status resize_shape(layer_call *call) {
  float scales[ULNA_MAX_RANK];
  TRY(read_target(call, &output_of(call, 0)->shape, scales));
  call->scratch_size = size_multiply(most_elements(call), 2 * sizeof(double) + sizeof(float));
  return NULL;
}

/* ---- Weights ---- */

/* How much antialiasing widens the filter. */
static double filter_stretch(const resize_params *p, const resize_pass *pass) {
  return p->antialias ? CLAMP(1.0 / pass->scale, 1, 2.0 * (double)pass->input) : 1;
}

/* How many cells on each side of a position the filter can reach. */
static int64_t filter_reach(const resize_params *p, const resize_pass *pass) {
  return (int64_t)ceil(filter_stretch(p, pass) * (p->filter == RESIZE_CUBIC ? 2 : 1));
}

size_t resize_taps(const resize_params *p, const resize_pass *pass) {
  return MIN(2 * (size_t)filter_reach(p, pass), pass->input);
}

/* Finds the fraction that a float32 scale was rounded from: the ratio of the sizes if that is it,
 * and else the first convergent of its continued fraction that rounds to it. */
static void find_fraction(resize_pass *pass) {
  pass->numerator = (double)pass->output;
  pass->denominator = (double)pass->input;
  if ((float)pass->output / (float)pass->input == pass->scale) return;
  double dividend = pass->scale, divisor = 1, earlier[] = {0, 1}, latest[] = {1, 0};
  do {
    double rest = fmod(dividend, divisor), term = round((dividend - rest) / divisor);
    for (int i = 0; i < 2; i++) {
      double next = term * latest[i] + earlier[i];
      earlier[i] = latest[i];
      latest[i] = next;
    }
    dividend = divisor;
    divisor = rest;
  } while (divisor != 0 && (float)(latest[0] / latest[1]) != pass->scale);
  pass->numerator = latest[0];
  pass->denominator = latest[1];
}

ulna_status resize_passes_of(const layer_call *call, resize_passes *passes) {
  const resize_params *p = &call->params->resize;
  const ulna_shape *input = &input_of(call, 0)->shape;
  ulna_shape output;
  float scales[ULNA_MAX_RANK];
  TRY(read_target(call, &output, scales));
  passes->count = 0;
  for (int i = 0; i < 2 * input->rank; i++) {
    bool shrinking = i < input->rank;
    int axis = shrinking ? i : 2 * input->rank - 1 - i;
    resize_pass pass = {.axis = axis,
                        .input = (size_t)input->dims[axis],
                        .output = (size_t)output.dims[axis],
                        .scale = scales[axis],
                        .taps = 1};
    if (shrinking != (pass.output < pass.input) || (pass.output == pass.input && pass.scale == 1))
      continue;
    if (p->filter == RESIZE_NEAREST) find_fraction(&pass);
    else pass.taps = resize_taps(p, &pass);
    passes->items[passes->count++] = pass;
  }
  return NULL;
}

static float input_position(const resize_params *p, const resize_pass *pass, size_t cell) {
  float i = (float)cell, input = (float)pass->input, output = (float)pass->output;
  if (p->grid == GRID_ALIGN_CORNERS || p->grid == GRID_PYTORCH_HALF_PIXEL) {
    if (pass->output == 1) return 0;
    if (p->grid == GRID_ALIGN_CORNERS)
      return p->by_step ? i * ((input - 1) / (output - 1)) : i * (input - 1) / (output - 1);
  }
  if (p->grid != GRID_ASYMMETRIC) i += 0.5F;
  float position = p->by_step ? i * (input / output) : i / pass->scale;
  if (p->grid == GRID_HALF_PIXEL_SYMMETRIC)
    position += input / 2 * (1 - output / (pass->scale * input));
  return p->grid == GRID_ASYMMETRIC || p->grid == GRID_HALF_PIXEL_UNSHIFTED ? position
                                                                            : position - 0.5F;
}

/* The same position as one division of whole numbers, which neither makes nor misses a tie. */
static double exact_position(const resize_params *p, const resize_pass *pass, size_t cell) {
  double i = (double)cell, input = (double)pass->input, output = (double)pass->output;
  double a = pass->numerator, b = pass->denominator;
  if (pass->output == 1 && (p->grid == GRID_ALIGN_CORNERS || p->grid == GRID_PYTORCH_HALF_PIXEL))
    return 0;
  switch (p->grid) {
  case GRID_ALIGN_CORNERS: return i * (input - 1) / (output - 1);
  case GRID_ASYMMETRIC: return i * b / a;
  case GRID_HALF_PIXEL_UNSHIFTED: return (2 * i + 1) * b / (2 * a);
  case GRID_HALF_PIXEL_SYMMETRIC: return ((2 * i + 1 - output) * b + (input - 1) * a) / (2 * a);
  default: return ((2 * i + 1) * b - a) / (2 * a);
  }
}

static int64_t nearest_cell(resize_rounding rounding, double position) {
  switch (rounding) {
  case NEAREST_FLOOR: return (int64_t)floor(position);
  case NEAREST_CEIL: return (int64_t)ceil(position);
  case NEAREST_HALF_DOWN: return (int64_t)ceil(position - 0.5);
  default: return (int64_t)floor(position + 0.5);
  }
}

static double filter_at(const resize_params *p, double distance) {
  double x = fabs(distance), a = p->cubic_a;
  if (p->filter == RESIZE_LINEAR) return MAX(1 - x, 0);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

size_t resize_weights(const resize_params *p, const resize_pass *pass, size_t cell,
                      float *weights) {
  int64_t last = (int64_t)pass->input - 1;
  bool exact = p->filter == RESIZE_NEAREST && !p->by_step;
  double position = exact ? exact_position(p, pass, cell) : input_position(p, pass, cell);
  position = fmin(fmax(position, -1), (double)pass->input);
  if (p->filter == RESIZE_NEAREST) {
    int64_t nearest = nearest_cell(p->rounding, position);
    weights[0] = 1;
    return (size_t)CLAMP(nearest, 0, last);
  }
  int64_t reach = filter_reach(p, pass), start = (int64_t)floor(position) - reach + 1;
  int64_t first = CLAMP(start, 0, last + 1 - (int64_t)pass->taps);
  double narrowing = 1 / filter_stretch(p, pass), total = 0;
  memset(weights, 0, pass->taps * sizeof *weights);
  /* A cell outside the input repeats the edge, so the edge takes its weight. */
  for (int64_t i = start; i < start + 2 * reach; i++) {
    if (p->exclude_outside && (i < 0 || i > last)) continue;
    double weight = filter_at(p, ((double)i - position) * narrowing);
    weights[CLAMP(i, 0, last) - first] += (float)weight;
    total += weight;
  }
  for (size_t i = 0; total != 0 && i < pass->taps; i++) weights[i] = (float)(weights[i] / total);
  return (size_t)first;
}

/* ---- Reference ---- */

static void run_pass(const layer_call *call, const resize_pass *pass, axis_split s,
                     const double *from, double *to, float *weights) {
  ulna_type type = input_of(call, 0)->type;
  bool in_float32 = type == ULNA_FLOAT32 || type_size(type) <= 2;
  for (size_t cell = 0; cell < pass->output; cell++) {
    size_t first = resize_weights(&call->params->resize, pass, cell, weights);
    for (size_t line = 0; line < s.outer * s.inner; line++) {
      const double *x = from + line_start(s, line) + first * s.inner;
      double sum = -0.0;
      for (size_t tap = 0; tap < pass->taps; tap++) {
        if (weights[tap] == 0) continue;
        double term = weights[tap] * x[tap * s.inner];
        sum = in_float32 ? (float)sum + (float)term : sum + term;
      }
      to[(line / s.inner * pass->output + cell) * s.inner + line % s.inner] =
          in_float32 ? (float)sum : sum;
    }
  }
}

static double load_value(const tensor *t, size_t index) {
  return is_quantized(t) ? (double)load_in_steps(t, index) : load_real(t, index);
}

static void store_value(const layer_call *call, size_t index, double value) {
  const tensor *output = output_of(call, 0);
  float factor = steps_factor(call, 1);
  if (factor != 1) value = (float)value * factor;
  (is_quantized(output) ? store_in_steps : store_real)(output, index, value);
}

/* Picks elements without passing them through a float. */
static void copy_nearest(const layer_call *call, const resize_passes *passes) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  int64_t at[ULNA_MAX_RANK] = {0}, strides[ULNA_MAX_RANK];
  shape_strides(&input->shape, strides);
  size_t index = 0, size = type_size(input->type);
  do {
    int64_t from = (int64_t)shape_position(&input->shape, at);
    for (const resize_pass *pass = passes->items; pass < passes->items + passes->count; pass++) {
      int64_t cell = at[pass->axis];
      size_t nearest = resize_weights(&call->params->resize, pass, (size_t)cell, &(float){0});
      from += ((int64_t)nearest - cell) * strides[pass->axis];
    }
    memcpy((char *)output->data + index++ * size, (char *)input->data + (size_t)from * size, size);
  } while (shape_next_index(&output->shape, at));
}

ulna_status resize_reference(layer_call *call) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  resize_passes passes;
  TRY(resize_passes_of(call, &passes));
  if (call->params->resize.filter == RESIZE_NEAREST && same_encoding(input, output) &&
      type_size(input->type)) {
    copy_nearest(call, &passes);
    return NULL;
  }
  double *values = call->scratch, *spare = values + most_elements(call);
  float *weights = (float *)(spare + most_elements(call));
  ulna_shape shape = input->shape;
  for (size_t i = 0, n = ulna_tensor_count(input); i < n; i++) values[i] = load_value(input, i);
  for (const resize_pass *pass = passes.items; pass < passes.items + passes.count; pass++) {
    double *from = values;
    run_pass(call, pass, split_around(&shape, pass->axis, pass->axis), from, spare, weights);
    shape.dims[pass->axis] = (int64_t)pass->output;
    values = spare;
    spare = from;
  }
  for (size_t i = 0, n = ulna_tensor_count(output); i < n; i++) store_value(call, i, values[i]);
  return NULL;
}
