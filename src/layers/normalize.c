/* Softmax, Normalize and LocalResponseNorm. */
#include "layers/exact_math.h"
#include "layers/reduction.h"

/* ---- Softmax ---- */

ulna_status softmax_check(layer_call *call) {
  REQUIRE(isfinite(call->params->softmax.beta), "beta is not finite");
  return reduction_check_types(call, false);
}

ulna_status softmax_shape(layer_call *call) {
  axis_split split;
  output_of(call, 0)->shape = input_of(call, 0)->shape;
  return reduction_split(call, &split);
}

/* 2^exponent in fixed point, for an exponent up to 0. */
static int32_t softmax_weight(float exponent) {
  exponent = MAX(exponent, SOFTMAX_LEAST_EXPONENT);
  float whole = rintf(exponent), power = softmax_series[0];
  for (size_t i = 1; i < COUNT_OF(softmax_series); i++)
    power = power * (exponent - whole) + softmax_series[i];
  return (int32_t)rintf(ldexpf(power, (int)whole + SOFTMAX_POINT));
}

/* The natural logarithm, in float32 alone so that vectors can give the same bits. The total is a
 * power of two times a mantissa near 1, whose logarithm is the series of 2 atanh(s). */
static float softmax_log_total(float total) {
  int twos;
  (void)frexpf(total * (float)M_SQRT2, &twos);
  float mantissa = ldexpf(total, 1 - twos), s = (mantissa - 1) / (mantissa + 1), series = 0;
  for (int power = 9; power > 0; power -= 2) series = series * (s * s) + 2.0F / (float)power;
  return series * s + (float)(twos - 1 - SOFTMAX_POINT) * (float)M_LN2;
}

static void softmax_of_steps(const layer_call *call, size_t start, size_t end, size_t stride) {
  const tensor *input = input_of(call, 0);
  int64_t sign = call->params->softmax.beta < 0 ? -1 : 1, top = INT32_MIN, high = 0, low = 0;
  float rate = softmax_rate(call), unit = steps_in_one(call);
  for (size_t i = start; i < end; i += stride) top = MAX(top, sign * load_int(input, i));
  for (size_t i = start; i < end; i += stride) {
    int32_t weight = softmax_weight((float)(sign * load_int(input, i) - top) * rate);
    high += weight >> SOFTMAX_HALF_BITS;
    low += weight & ((1 << SOFTMAX_HALF_BITS) - 1);
  }
  float total = (float)high * (1 << SOFTMAX_HALF_BITS) + (float)low;
  float log_total = softmax_log_total(total);
  for (size_t i = start; i < end; i += stride) {
    float exponent = (float)(sign * load_int(input, i) - top) * rate;
    store_in_steps(output_of(call, 0), i,
                   call->params->softmax.log ? (exponent * (float)M_LN2 - log_total) * unit
                                             : (float)softmax_weight(exponent) * (unit / total));
  }
}

static void softmax_of_reals(const layer_call *call, size_t start, size_t end, size_t stride) {
  const tensor *input = input_of(call, 0);
  double beta = call->params->softmax.beta, top = -INFINITY, ties = 0, rest = 0;
  for (size_t i = start; i < end; i += stride) top = fmax(top, beta * load_real(input, i));
  /* The largest elements weigh 1 and are counted apart, so that a tiny rest is not rounded away. */
  for (size_t i = start; i < end; i += stride) {
    double x = beta * load_real(input, i) - top;
    if (x == 0) ties++;
    else rest += exp(x);
  }
  rest += ties - 1;
  for (size_t i = start; i < end; i += stride) {
    double x = beta * load_real(input, i) - top;
    store_real(output_of(call, 0), i,
               call->params->softmax.log ? x - log1p(rest) : exp(x) / (1 + rest));
  }
}

ulna_status softmax_reference(layer_call *call) {
  axis_split s;
  TRY(reduction_split(call, &s));
  for (size_t line = 0; line < s.outer * s.inner; line++) {
    size_t start = line_start(s, line), end = start + s.length * s.inner;
    (works_in_steps(call) ? softmax_of_steps : softmax_of_reals)(call, start, end, s.inner);
  }
  return NULL;
}

/* ---- Normalize ---- */

ulna_status normalize_check(layer_call *call) {
  TRY(require_reals(input_of(call, 1)));
  TRY(require_reals(input_of(call, 2)));
  return reduction_check_types(call, false);
}

ulna_status normalize_shape(layer_call *call) {
  const ulna_shape *input = &input_of(call, 0)->shape;
  for (int i = 1; i <= 2; i++) {
    const tensor *t = input_of(call, i);
    for (int back = 1; t && back <= t->shape.rank; back++) {
      int64_t dim = t->shape.dims[t->shape.rank - back];
      REQUIRE(back <= input->rank && (dim == 1 || dims_agree(dim, input->dims[input->rank - back])),
              "'%s' of shape %s does not broadcast to the input's %s", t->name,
              shape_text(&t->shape).text, shape_text(input).text);
    }
  }
  TRY(same_shape(call));
  axis_split s;
  TRY(reduction_split(call, &s));
  size_t group = normalize_group(&call->params->normalize);
  REQUIRE(!shape_is_known(input) || s.inner % group == 0, "%zu cells do not make groups of %zu",
          s.inner, group);
  return NULL;
}

/* What a scale or bias has for element `index` of the input. */
static double load_affine(const layer_call *call, int operand, size_t index, double absent) {
  const tensor *t = input_of(call, operand);
  return t ? load_real(t, shape_broadcast_position(&t->shape, &input_of(call, 0)->shape, index))
           : absent;
}

static normalizer measure_group(const layer_call *call, size_t start, axis_split s) {
  const normalize_params *p = &call->params->normalize;
  const tensor *input = input_of(call, 0);
  bool in_steps = works_in_steps(call);
  /* Steps sum exactly. Reals are measured from one of them, which spares the variance. */
  double origin = !in_steps && p->op == NORMALIZE_STANDARD ? load_real(input, start) : 0;
  double sum = 0, squares = 0;
  size_t group = normalize_group(p), count = s.length * group;
  for (size_t k = 0; k < count; k++) {
    size_t i = start + k / group * s.inner + k % group;
    double x = in_steps ? (double)load_in_steps(input, i) : load_real(input, i) - origin;
    sum += x;
    squares += x * x;
  }
  normalizer n = normalizer_of(p, sum, squares, (double)count, in_steps ? scale_of(input, 0) : 1);
  n.mean += origin;
  return n;
}

static void store_normalized(const layer_call *call, normalizer n, size_t index) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  double scale = load_affine(call, 1, index, 1), bias = load_affine(call, 2, index, 0);
  if (works_in_steps(call)) {
    float x = ((float)load_in_steps(input, index) - (float)n.mean) * (float)n.gain;
    store_in_steps(output, index, (x * (float)scale + (float)bias) * steps_in_one(call));
  } else {
    store_real(output, index, (load_real(input, index) - n.mean) * n.gain * scale + bias);
  }
}

ulna_status normalize_reference(layer_call *call) {
  axis_split s;
  TRY(reduction_split(call, &s));
  normalizer n = {0};
  for (size_t line = 0; line < s.outer * s.inner; line++) {
    size_t start = line_start(s, line);
    if (line % normalize_group(&call->params->normalize) == 0) n = measure_group(call, start, s);
    for (size_t i = 0; i < s.length; i++) store_normalized(call, n, start + i * s.inner);
  }
  return NULL;
}

/* ---- LocalResponseNorm ---- */

ulna_status local_response_norm_check(layer_call *call) {
  const local_response_norm_params *p = &call->params->local_response_norm;
  REQUIRE(p->before >= 0 && p->after >= 0, "`before` or `after` is negative");
  return reduction_check_types(call, false);
}

ulna_status local_response_norm_shape(layer_call *call) {
  REQUIRE(input_of(call, 0)->shape.rank > 0, "a scalar has no channels");
  return same_shape(call);
}

/* The sum of squares in the window around the element at `centre`. */
static double squares_around(const layer_call *call, const int64_t *centre) {
  const local_response_norm_params *p = &call->params->local_response_norm;
  const tensor *input = input_of(call, 0);
  ulna_shape box = input->shape;
  int64_t corner[ULNA_MAX_RANK], at[ULNA_MAX_RANK] = {0};
  for (int i = 0; i < box.rank; i++) {
    bool slides = p->within_channel ? i > 0 && i < box.rank - 1 : i == box.rank - 1;
    corner[i] = MAX(centre[i] - (slides ? p->before : 0), 0);
    box.dims[i] = MIN(centre[i] + (slides ? p->after : 0) + 1, box.dims[i]) - corner[i];
  }
  double sum = 0;
  do {
    int64_t index = 0;
    for (int i = 0; i < box.rank; i++) index = index * input->shape.dims[i] + corner[i] + at[i];
    double x = load_real(input, (size_t)index);
    sum += x * x;
  } while (shape_next_index(&box, at));
  return sum;
}

ulna_status local_response_norm_reference(layer_call *call) {
  const local_response_norm_params *p = &call->params->local_response_norm;
  const tensor *input = input_of(call, 0);
  int64_t at[ULNA_MAX_RANK] = {0};
  size_t index = 0;
  do {
    double divisor = exact_pow(p->bias + p->alpha * squares_around(call, at), p->beta);
    store_real(output_of(call, 0), index, load_real(input, index) / divisor);
    index++;
  } while (shape_next_index(&input->shape, at));
  return NULL;
}
