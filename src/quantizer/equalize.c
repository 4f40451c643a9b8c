/* Cross-layer equalisation. Each channel of a tensor between two products is multiplied by a gain,
 * so that one scale suits all channels. The weights of the first product apply the gains, and those
 * of the second undo them. */
#include "graph/element.h"
#include "layers/products.h"
#include "quantizer/candidates.h"

#define MOST_GAIN 8.0F

static float magnitude(const channel_stats *c) { return MAX(-c->min, c->max); }

/* A channel's gain is the square root of the ratio of the largest channel's magnitude to its own.
 * The whole ratio would leave no headroom for inputs that the samples lack. */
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
      size_t at = weight_index(c, o, k);
      values[at] =
          (float)load_real(&weights, at) * (out ? out[o] : 1) / (in ? in[channel_of(c, o, k)] : 1);
    }
  if (!out || !bias.data) return NULL;
  TRY(renew_operand(c, 2, bias.shape, &values));
  for (size_t o = 0; o < c->outputs; o++) values[o] = (float)load_real(&bias, o) * out[o];
  return NULL;
}

/* True if only quantisable products read the output, and its fused clamp commutes with a gain. A
 * lower bound of 0 does. So does an upper bound on the samples, since no gain lifts a channel above
 * the largest; rebuild.c scales that bound where the layer gives floats. */
static bool may_have_gains(const quantizer *q, const candidate *c) {
  const tensor_study *s = study_of(q, c->net, c->layer->outputs[0]);
  if (is_table(c) || s->is_given || s->is_unbounded || s->channel_count != c->outputs) return false;
  layer_call call = network_call(c->net, c->layer);
  output_range range = product_options_of(&call).range;
  int32_t products = 0;
  for (const candidate *next = c; next < LIST_END(&q->candidates) && products < s->readers; next++)
    products += next->net == c->net && next->layer->inputs[0] == c->layer->outputs[0] &&
                input_channels(q, next);
  return products == s->readers && (is_whole_range(range) || range.min == 0);
}

ulna_status equalize_channels(quantizer *q) {
  candidate *end = LIST_END(&q->candidates);
  for (candidate *c = q->candidates.items; c < end; c++)
    if (may_have_gains(q, c)) TRY(choose_gains(q, study_of(q, c->net, c->layer->outputs[0])));
  for (candidate *c = q->candidates.items; c < end; c++)
    if (!is_table(c)) TRY(apply_gains(q, c));
  return NULL;
}
