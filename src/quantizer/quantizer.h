/* What the parts of the quantiser share. docs/quantizing.md describes the method. */
#pragma once

#include "graph/network.h"

/* A larger value is taken for a mask, such as attention's, and its tensor stays in float. */
#define LARGEST_QUANTITY 1e8F

/* The scale and zero point of an 8-bit range that includes 0. */
typedef struct byte_encoding {
  float scale;
  int32_t zero_point;
} byte_encoding;

typedef struct channel_stats {
  float min, max;
  double sum, squares;
} channel_stats;

/* What the samples and the graph tell about one tensor of the float network. */
typedef struct tensor_study {
  int32_t readers;
  const layer *reader; /* the last */
  bool is_given;       /* it is an output, or is measured as one */
  struct candidate *maker;
  double elements; /* over all samples; 0 if none reached it */
  bool is_unbounded;
  float min, max;
  size_t channel_count;    /* its last dimension, if that is always the same; else 0 */
  channel_stats *channels; /* one for each */
  double *histogram;       /* from `min` to `max` */
  byte_encoding encoding;  /* with a scale of 0 if it cannot be quantised */
  float *gains;            /* by which its channels were evened out, or NULL */
} tensor_study;

/* A layer with float weights that can be quantised: a product, or a Gather from a table. Its
 * weights are seen as [outputs, taps, depth]. */
typedef struct candidate {
  network *net;
  layer *layer;
  size_t outputs, taps, depth, groups;
  double cost; /* in multiply-adds, over all samples */
  double harm; /* the square of the error that it alone causes */
  bool is_chosen;
  /* Its quantised form, once that is made. With `scales`, the codes are in blocks. */
  tensor codes, scales, zero_points;
  float *biases;
} candidate;

typedef struct quantizer {
  const ulna_quantize_options *options;
  const ulna_tensor *samples;
  size_t sample_count, input_count;
  region region;
  module *base;           /* the float network, optimised */
  tensor_study **studies; /* by network and tensor */
  LIST(candidate) candidates;
  bool has_gains;
  id_list measured;      /* the tensors of the first network whose error counts */
  size_t rebuilt_layers; /* the candidates that the last rebuild quantised */
} quantizer;

static inline tensor_study *study_of(const quantizer *q, const network *net, ulna_id id) {
  return &q->studies[net->index][id];
}

/* Every fourth sample is held aside for judging, or the last if there are fewer. */
static inline bool is_held_aside(const quantizer *q, size_t sample) {
  return sample % 4 == 3 || (q->sample_count < 4 && sample + 1 == q->sample_count);
}

static inline ulna_status report_progress(const quantizer *q, const char *stage, size_t done,
                                          size_t total) {
  return q->options->progress ? q->options->progress(q->options->progress_user, stage, done, total)
                              : NULL;
}

/* ---- statistics.c ---- */

byte_encoding encoding_of_range(double low, double high);

/* Runs the samples that are not held aside, for each tensor's extremes and its channels' moments.
 */
ULNA_MUST_CHECK ulna_status survey_tensors(quantizer *q);
/* Runs them again, and gives each tensor the encoding that errs least. */
ULNA_MUST_CHECK ulna_status choose_encodings(quantizer *q);

/* ---- candidates.c, equalize.c and weights.c ---- */

ULNA_MUST_CHECK ulna_status find_candidates(quantizer *q);
/* Evens out the channels of each tensor that only passes between products. It edits the base. */
ULNA_MUST_CHECK ulna_status equalize_channels(quantizer *q);
/* Makes the quantised form, unless it is there. */
ULNA_MUST_CHECK ulna_status quantize_weights(quantizer *q, candidate *c);

/* ---- rebuild.c ---- */

/* Makes a copy of the base in which the chosen candidates are quantised. It borrows its constants.
 * If `only` is set, just that candidate is quantised, with the input and output encodings that it
 * would have if all were. With `measures`, the outputs are the measured tensors. */
ULNA_MUST_CHECK ulna_status rebuild(quantizer *q, const candidate *only, bool measures,
                                    module **built);

/* ---- trial.c ---- */

/* A model that runs samples. */
typedef struct trial {
  const quantizer *quantizer;
  ulna_model *model;
  ulna_context *context;
  region inputs; /* those that had to be quantised */
} trial;

/* The trial is the caller's to end, even after an error. */
ULNA_MUST_CHECK ulna_status trial_start(const quantizer *q, const module *m, ulna_options options,
                                        trial *t);
ULNA_MUST_CHECK ulna_status trial_run(trial *t, size_t sample);
void trial_end(trial *t);

/* The float network's results for some samples. */
typedef LIST(struct answer {
  size_t sample;
  tensor *outputs;
}) answer_list;

ULNA_MUST_CHECK ulna_status answer_add(trial *t, size_t sample, region *r, answer_list *answers);
/* The relative RMS error of the worst output. */
ULNA_MUST_CHECK ulna_status trial_error(trial *t, const answer_list *answers, double *error);
ULNA_MUST_CHECK ulna_status trial_milliseconds(trial *t, size_t sample, double *median);
