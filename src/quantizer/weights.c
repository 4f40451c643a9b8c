/* Finding the weights that can be quantised, evening them out, and rounding them. */
#include <string.h>

#include "graph/element.h"
#include "layers/blocks.h"
#include "layers/products.h"
#include "quantizer/quantizer.h"

/* Fewer weights than this save too little, unless the activations become integers too. */
enum { FEWEST_WEIGHTS = 1024 };
#define MOST_GAIN 8.0F

/* ---- Candidates ---- */

static bool is_table(const candidate *c) { return c->layer->kind == LAYER_GATHER; }
static const tensor *weights_of(const candidate *c) {
  return tensor_at(c->net, c->layer->inputs[!is_table(c)]);
}

static const tensor *bias_of(const candidate *c) {
  layer_call call = network_call(c->net, c->layer);
  return is_table(c) ? NULL : input_of(&call, 2);
}

static size_t row_size(const candidate *c) { return c->taps * c->depth; }

/* Which of the input's channels weight `k` of an output's row meets. */
static size_t channel_of(const candidate *c, size_t output, size_t k) {
  return output / (c->outputs / c->groups) * c->depth + k % c->depth;
}

static bool is_by_columns(const candidate *c) {
  return c->layer->kind == LAYER_MAT_MUL && !c->layer->params.mat_mul.transpose_b;
}

static void read_row(const candidate *c, size_t output, float *row) {
  for (size_t k = 0; k < row_size(c); k++)
    row[k] = (float)load_real(weights_of(c), is_by_columns(c) ? k * c->outputs + output
                                                              : output * row_size(c) + k);
}

/* The statistics of the input's channels, or NULL. */
static const tensor_study *input_channels(const quantizer *q, const candidate *c) {
  const tensor_study *s = study_of(q, c->net, c->layer->inputs[0]);
  return !is_table(c) && !s->is_unbounded && s->channel_count == c->groups * c->depth ? s : NULL;
}

static bool are_finite(const tensor *t) {
  for (size_t i = 0, count = t ? ulna_tensor_count(t) : 0; i < count; i++)
    if (!isfinite(load_real(t, i))) return false;
  return true;
}

static bool has_float_weights(const candidate *c) {
  const layer *l = c->layer;
  const tensor *weights = weights_of(c), *bias = bias_of(c);
  if (!weights->data || !type_is_float(weights->type) || !ulna_tensor_count(weights) ||
      (bias && !bias->data) || tensor_at(c->net, l->outputs[0])->type != ULNA_FLOAT32 ||
      !are_finite(weights) || !are_finite(bias))
    return false;
  if (is_table(c))
    return weights->shape.rank == 2 && !l->params.gather.axis && !l->params.gather.batch_dims &&
           weights->shape.dims[1] % GROUP_SIZE == 0;
  return tensor_at(c->net, l->inputs[0])->type == ULNA_FLOAT32 &&
         (l->kind != LAYER_MAT_MUL || (weights->shape.rank == 2 && !l->params.mat_mul.transpose_a));
}

static bool describe(const quantizer *q, candidate *c) {
  const layer *l = c->layer;
  if ((!is_product(l) && !is_table(c)) || !has_float_weights(c)) return false;
  const ulna_shape *shape = &weights_of(c)->shape;
  layer_call call = network_call(c->net, l);
  size_t count = ulna_tensor_count(weights_of(c));
  c->outputs = (size_t)shape->dims[is_by_columns(c)];
  c->depth = is_by_columns(c) ? (size_t)shape->dims[0] : (size_t)shape_last(shape);
  c->taps = count / c->outputs / c->depth;
  c->groups = is_product(l) ? (size_t)product_options_of(&call).groups : 1;
  double elements = study_of(q, c->net, l->outputs[0])->elements;
  c->cost = is_product(l) ? elements * (double)row_size(c) : (double)count;
  if (elements == 0) return false;
  if (is_product(l) && q->options->mode == ULNA_STATIC_INT8) return true;
  return count >= FEWEST_WEIGHTS && c->depth > 1;
}

ulna_status find_candidates(quantizer *q) {
  for (size_t n = 0; n < q->base->networks.count; n++) {
    network *net = q->base->networks.items[n];
    for (size_t i = 0; i < net->layers.count; i++) {
      candidate c = {.net = net, .layer = &net->layers.items[i], .is_chosen = true};
      if (describe(q, &c)) TRY(LIST_APPEND(&q->region, &q->candidates, c));
    }
  }
  for (candidate *c = q->candidates.items; c < q->candidates.items + q->candidates.count; c++)
    study_of(q, c->net, c->layer->outputs[0])->maker = c;
  return NULL;
}

/* ---- Equalising ---- */

static float magnitude(const channel_stats *c) { return MAX(-c->min, c->max); }

/* A channel goes halfway, in ratio, to the size of the largest, which leaves it room for inputs
 * that the samples lack. */
static ulna_status choose_gains(quantizer *q, tensor_study *s) {
  float top = MAX(-s->min, s->max);
  q->has_gains = true;
  if (!(s->gains = REGION_NEW(&q->region, float, s->channel_count))) return out_of_memory();
  for (size_t i = 0; i < s->channel_count; i++) {
    channel_stats *c = &s->channels[i];
    float gain = s->gains[i] = magnitude(c) > 0 ? MIN(sqrtf(top / magnitude(c)), MOST_GAIN) : 1;
    *c = (channel_stats){c->min * gain, c->max * gain, c->sum * gain, c->squares * gain * gain};
    s->min = MIN(s->min, c->min);
    s->max = MAX(s->max, c->max);
  }
  return NULL;
}

/* Replaces a constant operand with new floats, which the caller fills. */
static ulna_status renew_operand(candidate *c, int index, ulna_shape shape, float **values) {
  tensor t = {.type = ULNA_FLOAT32, .shape = shape};
  if (!(t.data = *values = module_allocate(c->net->module, ulna_tensor_size(&t))))
    return out_of_memory();
  return network_add_tensor(c->net, &t, &c->layer->inputs[index]);
}

static ulna_status apply_gains(const quantizer *q, candidate *c) {
  const float *in = study_of(q, c->net, c->layer->inputs[0])->gains,
              *out = study_of(q, c->net, c->layer->outputs[0])->gains;
  if (!in && !out) return NULL;
  tensor weights = *weights_of(c), bias = bias_of(c) ? *bias_of(c) : (tensor){0};
  float *values;
  TRY(renew_operand(c, 1, weights.shape, &values));
  for (size_t o = 0; o < c->outputs; o++)
    for (size_t k = 0; k < row_size(c); k++) {
      size_t at = is_by_columns(c) ? k * c->outputs + o : o * row_size(c) + k;
      values[at] =
          (float)load_real(&weights, at) * (out ? out[o] : 1) / (in ? in[channel_of(c, o, k)] : 1);
    }
  if (!out || !bias.data) return NULL;
  TRY(renew_operand(c, 2, bias.shape, &values));
  for (size_t o = 0; o < c->outputs; o++) values[o] = (float)load_real(&bias, o) * out[o];
  return NULL;
}

/* A clamp must not change with the gain. An upper bound is never passed on the samples, and
 * rebuild.c restores it where a layer gives floats. */
static bool may_have_gains(const quantizer *q, const candidate *c) {
  const tensor_study *s = study_of(q, c->net, c->layer->outputs[0]);
  if (is_table(c) || s->is_given || s->is_unbounded || s->channel_count != c->outputs) return false;
  layer_call call = network_call(c->net, c->layer);
  output_range range = product_options_of(&call).range;
  int32_t products = 0;
  for (const candidate *next = c;
       next < q->candidates.items + q->candidates.count && products < s->readers; next++)
    products += next->net == c->net && next->layer->inputs[0] == c->layer->outputs[0] &&
                input_channels(q, next);
  return products == s->readers && (is_whole_range(range) || range.min == 0);
}

ulna_status equalize_channels(quantizer *q) {
  candidate *end = q->candidates.items + q->candidates.count;
  for (candidate *c = q->candidates.items; c < end; c++)
    if (may_have_gains(q, c)) TRY(choose_gains(q, study_of(q, c->net, c->layer->outputs[0])));
  for (candidate *c = q->candidates.items; c < end; c++)
    if (!is_table(c)) TRY(apply_gains(q, c));
  return NULL;
}

/* ---- Rounding to bytes ---- */

/* Neighbouring pixels are alike, so the errors of one channel's taps are made to cancel. */
static void round_taps(const float *steps, size_t taps, size_t stride, int8_t *codes) {
  float excess = 0;
  for (size_t i = 0; i < taps * stride; i += stride) {
    codes[i] = (int8_t)rintf(steps[i]);
    excess += (float)codes[i] - steps[i];
  }
  int change = excess > 0 ? -1 : 1;
  for (int left = (int)rintf(fabsf(excess)); left > 0; left--) {
    size_t worst = 0;
    for (size_t i = 0; i < taps * stride; i += stride)
      if ((steps[i] - (float)codes[i]) * (float)change >
          (steps[worst] - (float)codes[worst]) * (float)change)
        worst = i;
    codes[worst] = (int8_t)CLAMP(codes[worst] + change, -INT8_MAX, INT8_MAX);
  }
}

/* `row` becomes each weight's error. */
static void round_to_bytes(const candidate *c, size_t output, float least_scale, float *row) {
  int8_t *codes = (int8_t *)c->codes.data + output * row_size(c);
  float top = 0;
  for (size_t k = 0; k < row_size(c); k++) top = MAX(top, fabsf(row[k]));
  float scale = ((float *)c->codes.quantization.scales)[output] = MAX(top / INT8_MAX, least_scale);
  for (size_t k = 0; k < row_size(c); k++) row[k] /= scale;
  for (size_t k = 0; k < c->depth; k++) round_taps(row + k, c->taps, c->depth, codes + k);
  for (size_t k = 0; k < row_size(c); k++) row[k] = ((float)codes[k] - row[k]) * scale;
}

/* ---- Rounding in blocks ---- */

static float block_code(float weight, byte_encoding e, float most) {
  float code = rintf(weight / e.scale) + (float)e.zero_point;
  return CLAMP(code, 0, most);
}

/* Tries ranges inside the block's own, and weighs each error by how large its input is. */
static byte_encoding fit_block(const float *weights, const channel_stats *inputs, float most) {
  float low = 0, high = 0;
  for (size_t k = 0; k < GROUP_SIZE; k++) low = MIN(low, weights[k]), high = MAX(high, weights[k]);
  byte_encoding best = {1, 0};
  double least = INFINITY;
  for (int i = 0; high - low > 0x1p-100F && i < (most < UINT8_MAX ? 12 : 1); i++) {
    byte_encoding e = {.scale = (high - low) / most * (1 - 0.02F * (float)i)};
    e.zero_point = (int32_t)rintf(most * -low / (high - low));
    double error = 0;
    for (size_t k = 0; k < GROUP_SIZE; k++) {
      float gap = (block_code(weights[k], e, most) - (float)e.zero_point) * e.scale - weights[k];
      error += (double)gap * gap * (inputs ? inputs[k].squares : 1);
    }
    if (error < least) least = error, best = e;
  }
  return best;
}

static void round_to_blocks(const candidate *c, size_t output, const tensor_study *inputs,
                            float *row) {
  float most = (float)type_max(c->codes.type);
  for (size_t first = 0; first < c->depth; first += GROUP_SIZE) {
    byte_encoding e = fit_block(row + first, inputs ? inputs->channels + first : NULL, most);
    size_t at = output * c->depth + first;
    store_real(&c->scales, at / GROUP_SIZE, e.scale);
    store_int(&c->zero_points, at / GROUP_SIZE, e.zero_point);
    for (size_t k = 0; k < GROUP_SIZE; k++) {
      float code = block_code(row[first + k], e, most);
      store_int(&c->codes, at + k, (int64_t)code);
      row[first + k] = (code - (float)e.zero_point) * e.scale - row[first + k];
    }
  }
}

/* ---- A layer's weights ---- */

static bool allocate(region *r, tensor *t, ulna_type type, ulna_shape shape) {
  *t = (tensor){.type = type, .shape = shape};
  return (t->data = region_data(r, ulna_tensor_size(t))) && memset(t->data, 0, ulna_tensor_size(t));
}

static ulna_status make_room(quantizer *q, candidate *c) {
  region *r = &q->region;
  bool is_4_bit = q->options->mode == ULNA_4_BIT_WEIGHTS,
       is_matrix = c->layer->kind == LAYER_MAT_MUL;
  ulna_shape matrix = {2, {(int64_t)c->outputs, (int64_t)c->depth}},
             blocks = {2, {matrix.dims[0], (int64_t)(c->depth / GROUP_SIZE)}};
  if (!(c->biases = REGION_NEW(r, float, c->outputs))) return out_of_memory();
  if (is_table(c) || (is_4_bit && is_matrix && c->depth % GROUP_SIZE == 0)) {
    ulna_type type = is_4_bit ? ULNA_UINT4 : ULNA_UINT8;
    return allocate(r, &c->codes, type, matrix) && allocate(r, &c->scales, ULNA_FLOAT32, blocks) &&
                   allocate(r, &c->zero_points, type, blocks)
               ? NULL
               : out_of_memory();
  }
  if (!allocate(r, &c->codes, ULNA_INT8, is_matrix ? matrix : weights_of(c)->shape))
    return out_of_memory();
  c->codes.quantization = (ulna_quantization){c->outputs, REGION_NEW(r, float, c->outputs)};
  return c->codes.quantization.scales ? NULL : out_of_memory();
}

/* What the weights' errors add to an output on average. */
static double mean_shift(const candidate *c, size_t output, const tensor_study *inputs,
                         const float *errors) {
  double shift = 0;
  for (size_t k = 0; k < row_size(c); k++)
    shift += errors[k] * inputs->channels[channel_of(c, output, k)].sum;
  for (int i = 0; c->layer->kind == LAYER_TRANSPOSED_CONV && i < MAX_SPATIAL_RANK; i++)
    shift /= c->layer->params.transposed_conv.window.strides[i];
  return shift * (double)inputs->channel_count / inputs->elements;
}

ulna_status quantize_weights(quantizer *q, candidate *c) {
  if (c->biases) return NULL;
  TRY(make_room(q, c));
  float *row = REGION_NEW(&q->region, float, row_size(c));
  if (!row) return out_of_memory();
  const tensor_study *inputs = input_channels(q, c);
  float input_scale = is_table(c) ? 0 : study_of(q, c->net, c->layer->inputs[0])->encoding.scale;
  for (size_t o = 0; o < c->outputs; o++) {
    float bias = bias_of(c) ? (float)load_real(bias_of(c), o) : 0;
    /* An integer bias must fit 32 bits, even if the input comes with a finer scale than its own. */
    float least_scale = input_scale > 0 ? fabsf(bias) / input_scale * 0x1p-22F : 0;
    read_row(c, o, row);
    if (c->scales.data) round_to_blocks(c, o, inputs, row);
    else round_to_bytes(c, o, MAX(least_scale, 0x1p-40F), row);
    c->biases[o] = bias - (inputs ? (float)mean_shift(c, o, inputs, row) : 0);
  }
  return NULL;
}
