/* Pipelines: a few convolutions run depth first, a band of rows at a time, as one step.
 *
 * Each stage but the first reads from a buffer in the thread's scratch, which the stage before
 * fills and which holds the padding too. So no kernel knows about edges, and what passes between
 * stages stays in cache. Where the first convolution needs padding or another type, a stage that
 * copies goes in front of it. */
#pragma once

#include "backends/cpu_acc/elementwise/chain.h"
#include "backends/cpu_acc/products/method.h"

#define MOST_IN_A_RUN 64
#define MOST_FUSED 4
#define MOST_STAGES (2 * MOST_FUSED)

typedef struct interval {
  ptrdiff_t first, end;
} interval;

static inline interval interval_clip(interval i, size_t size) {
  i.first = CLAMP(i.first, 0, (ptrdiff_t)size);
  i.end = CLAMP(i.end, i.first, (ptrdiff_t)size);
  return i;
}

static inline size_t interval_length(interval i) { return (size_t)(i.end - i.first); }

/* Along one axis, output i reads `span` inputs from i * stride - before. Outputs are made `align`
 * at a time, so the inputs of those that round a range up must be there too. */
typedef struct reach {
  size_t input, output;
  size_t stride, span, align;
  ptrdiff_t before;
} reach;

/* How many inputs a range of outputs reads. */
static inline size_t reach_inputs(const reach *r, size_t outputs) {
  return ((r->align > 1 ? round_up(outputs, r->align) : outputs) - 1) * r->stride + r->span;
}

typedef struct spreading spreading;

/* Where a filter's runs or taps lie, from the corner of a window. */
typedef struct tap_places {
  const ptrdiff_t *offsets;
  const struct panel_runs {
    const ptrdiff_t *offsets;
    size_t count;
  } * kept_runs; /* for each panel, if it drops some */
} tap_places;

typedef struct stage {
  const filter *filter;
  bool converts; /* it only brings the input of the filter, which the next stage applies */
  reach y, x;
  size_t channels;                  /* of an output pixel */
  epilogue epilogue;                /* the filter's, with any clamp that was fused while planning */
  chain *chain;                     /* or NULL */
  buffer_id weights_id, headers_id; /* if they are packed while running */
  ulna_id addend_id;                /* a float tensor to add before the clamp, or ULNA_NONE */
  ulna_id output_id;
  size_t pitch;         /* of that tensor's pixels if it is strided, or 0 */
  spreading *spreading; /* if set, each band's phases move on into that tensor */
  const layer *layer;

  /* Set by pipeline_tile. */
  bool copies_edges; /* only windows that meet padding go through the stage before, which copies */
  bool reads_slice;  /* its input holds only the task's channels */
  size_t buffer, capacity; /* where its input lies in the scratch, and how many lines fit there */
  ptrdiff_t pixel, line;   /* the strides of its input */
  /* Set by pipeline_schedule, with the method. */
  tap_places taps, lone_taps; /* in its input, and in a copy of one window */
  tap_places source_taps;     /* in the pipeline's input, if it copies only edges */
  bool skips_padding;         /* it multiplies tap by tap, each where it meets the input */
  const char *weights, *headers, *addend;
  size_t threads; /* that run it at once */
} stage;

static inline size_t input_channels(const stage *s) {
  return s->filter->groups * s->filter->layout.channels;
}

static inline size_t input_element(const stage *s) {
  return s->converts ? s->filter->input_size : s->filter->staged_size;
}

/* Whether a stage that reads a tensor itself may read past its last element. */
static inline bool reads_ahead(const stage *s) { return !s->converts && s->filter->reads_ahead; }

/* A task makes a rectangle of one image, for a slice of the channels. */
typedef struct tiling {
  size_t parts, strips, slices; /* of the rows, the width and the channels */
  size_t band;                  /* the rows that pass through the stages together */
  bool cold_bands;              /* the weights do not stay in cache from one band to the next */
  bool looks_ahead; /* the tensors are too large for the cache, so each band fetches the next */
} tiling;

/* The input of a pipeline: images of equal size, one after the other. */
typedef struct image_source {
  buffer_id id;
  size_t images;
  size_t pitch; /* of the pixels if they are strided, or 0 */
  /* For a MatMul with several matrices: the input image and the matrix for each output image. */
  const size_t *image_of, *matrix_of;
  /* With dynamic quantisation: its encodings, and whether there is one for each image, or row, or
   * all. */
  buffer_id encodings_id;
  size_t encodings_per_image;
  bool encoding_per_row;
} image_source;

typedef struct pipeline {
  image_source source;
  size_t count;
  tiling tiling;
  size_t slice_unit; /* slices are multiples of this many channels */
  /* The scratch holds any band to spread, the buffers, and from `work` on the kernels' memory. */
  size_t work, scratch_size;
  const char *input;
  char *output;
  const input_encoding *encodings;
  stage stages[MOST_STAGES];
} pipeline;

/* What a stage is to make: a rectangle of one image. */
typedef struct stage_job {
  grid input, output; /* at the corner of the first window, and at the first output */
  size_t image, y, x, rows, width;
  size_t first_channel, channels;
  bool cold;
  char *work;
  lookahead *ahead;
} stage_job;

/* ---- stages.c ---- */

/* The stage that applies a filter to inputs of this size, padded by `before`, for outputs of that.
 */
stage stage_for(const filter *f, const window_axis *y, const window_axis *x);
void stage_run(const pipeline *p, const stage *s, const stage_job *job);
/* The working memory that a job of this size needs. */
size_t stage_work_size(const stage *s, size_t rows, size_t width);
/* About how long one core takes for an output pixel. */
double stage_nanoseconds(const stage *s);
/* How much of that a matrix unit saves, if so many threads each make jobs of this size. */
double stage_unit_saving(const stage *s, size_t pixels, size_t channels, size_t threads);
/* The word that pads a filter's staged input, which has this zero point. */
uint32_t padding_word(const filter *f, int32_t zero_point);

/* The addend is laid out as the output, since only a pipeline's last stage has one. */
static inline const char *addend_for(const pipeline *p, const stage *s, const char *output) {
  return s->addend ? s->addend + (output - p->output) : NULL;
}

/* ---- phases.c ---- */

/* Moves the phases of some packed pixels, whose first is at `from`, to their pixels of the output.
 */
void spread_phases(const spreading *a, grid from, size_t image, interval rows, interval columns,
                   char *output);
/* Lists those pixels of the output. */
void spreading_fetch(const spreading *a, lookahead *ahead, size_t image, interval rows,
                     interval columns, char *output);
/* Makes the newest step use what a spreading needs, but for its input and output. */
void spreading_use(spreading *a, schedule *s);

/* ---- tiling.c ---- */

/* Makes a pipeline of these convolutions, chooses its tiling, and returns about how long it takes.
 */
double pipeline_tile(pipeline *p, const image_source *source, const stage *convolutions,
                     size_t count, const schedule *s);
/* Whether that tiling leaves a stage jobs that are large enough for a matrix unit. */
bool pipeline_takes_unit(const pipeline *p, const stage *s, size_t threads);
/* Lays out the scratch for that tiling. */
void pipeline_place_buffers(pipeline *p);

/* ---- pipeline_run.c ---- */

/* Its arguments are a pipeline. */
step_task pipeline_task;
/* Lists some pixels, of `size` bytes each, in each of these lines. */
void fetch_later(lookahead *ahead, grid g, interval lines, interval columns, size_t size);

/* ---- pipeline.c ---- */

/* Appends the steps for convolutions that each feed the next, cut into pipelines where that is
 * best. */
void pipeline_schedule(schedule *s, image_source source, const stage *convolutions, size_t count);
