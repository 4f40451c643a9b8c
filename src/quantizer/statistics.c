/* What values the float network's tensors take on the samples, and the ranges that suit them. */
#include <stdlib.h>

#include "graph/element.h"
#include "layers/elementwise.h"
#include "quantizer/quantizer.h"

enum { BINS = 2048, MOST_CHANNELS = 1 << 16, TRIED_ENDS = 96 };
/* Rounding errors cancel in the next layer's sums, while those of clipping all point one way. */
#define CLIPPING_WEIGHT 10

/* ---- Watching ---- */

typedef ulna_status tensor_watcher(quantizer *q, tensor_study *study, const tensor *t);

typedef struct watch {
  quantizer *quantizer;
  tensor_watcher *watcher;
} watch;

/* Finds the study of an observed tensor by the name that name_by_place gave it. */
static ulna_status observe(void *user, const ulna_observation *seen) {
  const watch *w = user;
  char *end;
  long index = strtol(seen->output->name, &end, 10), id = strtol(end, &end, 10);
  if (seen->output->type != ULNA_FLOAT32 || *end || end == seen->output->name) return NULL;
  return w->watcher(w->quantizer, &w->quantizer->studies[index][id], seen->output);
}

static ulna_status name_by_place(module *m) {
  for (size_t n = 0; n < m->networks.count; n++) {
    const network *net = m->networks.items[n];
    for (size_t id = 0; id < net->tensors.count; id++)
      if (!(net->tensors.items[id].name = region_format(&m->region, "%zu %zu", n, id)))
        return out_of_memory();
  }
  return NULL;
}

static ulna_status watch_sample(watch *w, trial *t, size_t sample) {
  quantizer *q = w->quantizer;
  const network *net = q->base->networks.items[0];
  TRY(trial_run(t, sample));
  for (size_t i = 0; i < q->input_count; i++) {
    const tensor *input = &q->samples[sample * q->input_count + i];
    if (input->type == ULNA_FLOAT32)
      TRY(w->watcher(q, study_of(q, net, net->inputs.items[i]), input));
  }
  return NULL;
}

static ulna_status watch_samples(quantizer *q, const char *stage, tensor_watcher *watcher) {
  watch w = {q, watcher};
  module *named;
  trial t = {0};
  TRY(module_clone(q->base, &q->region.allocator, q->base->runtime, &named));
  ulna_status status = name_by_place(named);
  if (!status)
    status = trial_start(
        q, named, (ulna_options){.keep_layers = true, .observe = observe, .observe_user = &w}, &t);
  for (size_t i = 0; !status && i < q->sample_count; i++) {
    if (!is_held_aside(q, i)) status = watch_sample(&w, &t, i);
    if (!status) status = report_progress(q, stage, i + 1, q->sample_count);
  }
  trial_end(&t);
  module_destroy(named);
  return status;
}

/* ---- Extremes and moments ---- */

static ulna_status survey(quantizer *q, tensor_study *s, const tensor *t) {
  size_t count = ulna_tensor_count(t), channels = t->shape.rank ? (size_t)shape_last(&t->shape) : 1;
  if (!count) return NULL;
  if (s->elements == 0 && channels <= MOST_CHANNELS) {
    s->channel_count = channels;
    if (!(s->channels = REGION_NEW(&q->region, channel_stats, channels))) return out_of_memory();
  }
  if (channels != s->channel_count) s->channel_count = 0;
  s->elements += (double)count;
  const float *x = t->data;
  for (size_t i = 0; i < count; i++) {
    s->is_unbounded |= !(fabsf(x[i]) < LARGEST_QUANTITY);
    s->min = MIN(s->min, x[i]);
    s->max = MAX(s->max, x[i]);
  }
  for (const float *row = x; s->channel_count && row < x + count; row += channels)
    for (size_t i = 0; i < channels; i++) {
      channel_stats *c = &s->channels[i];
      *c = (channel_stats){MIN(c->min, row[i]), MAX(c->max, row[i]), c->sum + row[i],
                           c->squares + (double)row[i] * row[i]};
    }
  return NULL;
}

ulna_status survey_tensors(quantizer *q) { return watch_samples(q, "Measuring tensors", survey); }

/* ---- Ranges ---- */

/* Zeros are left out, since every range holds them exactly. */
static ulna_status count_values(quantizer *q, tensor_study *s, const tensor *t) {
  if (s->is_unbounded || s->max - s->min < 0x1p-60F) return NULL;
  if (!s->histogram && !(s->histogram = REGION_NEW(&q->region, double, BINS)))
    return out_of_memory();
  const float *x = t->data, low = s->min, density = BINS / (s->max - s->min);
  uint32_t counts[BINS] = {0};
  for (size_t i = 0, count = ulna_tensor_count(t); i < count; i++)
    counts[(int)fminf(fmaxf((x[i] - low) * density, 0), BINS - 1)] += x[i] != 0;
  for (size_t i = 0; i < BINS; i++) s->histogram[i] += counts[i];
  return NULL;
}

/* A histogram with a value and a slope for each bin. If a Unary layer is the only reader, they are
 * those of its function, so that the range spends no steps where the function is flat. */
typedef struct weighted_bins {
  const double *counts;
  double width, values[BINS], slopes[BINS];
} weighted_bins;

/* The squared error when the bins from `first` to `last` are kept. */
static double range_error(const weighted_bins *b, size_t first, size_t last) {
  double step = (double)(last + 1 - first) * b->width / UINT8_MAX, error = 0;
  for (size_t i = 0; i < BINS; i++) {
    double clipped = b->values[i] - b->values[CLAMP(i, first, last)], rounded = step * b->slopes[i];
    error += b->counts[i] * (CLIPPING_WEIGHT * clipped * clipped + rounded * rounded / 12);
  }
  return error;
}

/* Moves `*end`, one of `ends`, to the best place between `from` and the bin of 0. */
static void improve_end(const weighted_bins *b, size_t ends[2], size_t *end, size_t from,
                        size_t zero) {
  double least = INFINITY;
  size_t best = from;
  for (int i = 0; i < TRIED_ENDS; i++) {
    *end = (size_t)((double)zero + ((double)from - (double)zero) * exp2(-i / 16.0));
    double error = range_error(b, ends[0], ends[1]);
    if (error < least) least = error, best = *end;
  }
  *end = best;
}

byte_encoding encoding_of_range(double low, double high) {
  float scale = (float)((fmax(high, 0) - fmin(low, 0)) / UINT8_MAX);
  return (byte_encoding){
      scale, (int32_t)quantize((float)-fmin(low, 0), scale, INT8_MIN, whole_int_range(ULNA_INT8))};
}

static byte_encoding best_encoding(const tensor_study *s) {
  weighted_bins b = {.counts = s->histogram, .width = ((double)s->max - s->min) / BINS};
  bool has_function = s->readers == 1 && !s->is_given && s->reader->kind == LAYER_UNARY;
  double edge = 0;
  for (size_t i = 0; i <= BINS; i++) {
    double x = s->min + (double)i * b.width,
           next = has_function ? unary_real(&s->reader->params.unary, x) : x;
    if (i) b.values[i - 1] = (edge + next) / 2, b.slopes[i - 1] = (next - edge) / b.width;
    edge = next;
  }
  size_t ends[] = {0, BINS - 1}, zero = (size_t)MIN(-s->min / b.width, BINS - 1);
  for (int round = 0; round < 2; round++) {
    improve_end(&b, ends, &ends[1], BINS - 1, zero);
    improve_end(&b, ends, &ends[0], 0, zero);
  }
  return encoding_of_range(s->min + (double)ends[0] * b.width,
                           s->min + (double)(ends[1] + 1) * b.width);
}

ulna_status choose_encodings(quantizer *q) {
  TRY(watch_samples(q, "Choosing ranges", count_values));
  for (size_t n = 0; n < q->base->networks.count; n++)
    for (size_t id = 0; id < q->base->networks.items[n]->tensors.count; id++) {
      tensor_study *s = &q->studies[n][id];
      if (s->histogram) s->encoding = best_encoding(s);
    }
  return NULL;
}
