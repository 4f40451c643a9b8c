/* Rounding a layer's weights to int8 or to blocks, and correcting its bias for the errors. */
#include <string.h>

#include "graph/element.h"
#include "layers/blocks.h"
#include "layers/products.h"
#include "quantizer/candidates.h"

/* ---- Rounding to bytes ---- */

/* Rounds the taps of one input channel so that their errors sum to at most half a step.
 * Neighbouring pixels are alike, so those errors then nearly cancel. */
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

/* Rounds one output's weights to int8, and replaces each in `row` with its rounding error. */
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
    for (size_t k = 0; k < row_size(c); k++)
      row[k] = (float)load_real(weights_of(c), weight_index(c, o, k));
    if (c->scales.data) round_to_blocks(c, o, inputs, row);
    else round_to_bytes(c, o, MAX(least_scale, 0x1p-40F), row);
    c->biases[o] = bias - (inputs ? (float)mean_shift(c, o, inputs, row) : 0);
  }
  return NULL;
}
