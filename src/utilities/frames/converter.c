/* A camera frame as an input tensor. Each row that is needed is sampled once, blended with its
 * neighbours and stored, so that only a quarter turn keeps more than a few lines. */
#include <string.h>

#include "backends/cpu_acc/kernels/copy_kernels.h"
#include "runtime/shared/options.h"
#include "runtime/shared/runtime.h"
#include "utilities/frames/sampler.h"
#include "utilities/frames/store.h"

enum { MOST_KEPT_LINES = 32 };

/* Everything that the tables depend on. Its padding bytes are zeroed, so that memcmp can compare
 * two. */
typedef struct conversion {
  ulna_pixel_format format;
  ulna_colour_space colours;
  int frame_width;
  placement placement;
  picture_layout picture;
  ulna_type type;
  float scale;
  int32_t zero_point;
  ulna_pixel_scaling scaling;
  bool antialias, bgr;
  uint8_t padding[3];
} conversion;

struct ulna_converter {
  cpu_info cpu;
  bool is_planned;
  conversion planned;
  region region; /* holds what follows */
  axis_filter rows;
  frame_sampler sampler;
  level_store store;
  size_t channels, line_size; /* of a sampled line, in floats */
  size_t kept_count, kept_rows[MOST_KEPT_LINES];
  float *kept_lines, *sums;
  uint8_t *levels, *turned; /* one line, or else the whole picture before and after its turn */
  size_t turned_width;
};

/* ---- Planning ---- */

static ulna_status make_buffers(ulna_converter *c) {
  region *r = &c->region;
  bool transposes = c->planned.placement.transposes;
  c->line_size = c->channels * c->sampler.cells;
  c->kept_count = MIN(c->rows.taps, MOST_KEPT_LINES);
  c->kept_lines = region_data(r, size_multiply(c->line_size, c->kept_count * sizeof(float)));
  c->sums = region_data(r, size_multiply(c->line_size, sizeof(float)));
  c->turned_width = transposes ? round_up(c->rows.cells, CACHE_LINE) : 1;
  size_t size = size_multiply(c->line_size, c->turned_width);
  c->levels = region_data(r, size);
  c->turned = region_data(r, size);
  return c->kept_lines && c->sums && c->levels && c->turned ? NULL : out_of_memory();
}

static ulna_status plan(ulna_converter *c, const frame_layout *frame,
                        const ulna_frame_options *options, const tensor *t) {
  const conversion *job = &c->planned;
  const placement *p = &job->placement;
  region *r = &c->region;
  size_t width = (size_t)p->content.width, height = (size_t)p->content.height;
  axis_filter columns;
  TRY(store_create(t, &job->picture, options, &c->cpu, r, &c->store));
  TRY(axis_filter_create(p->source.x, p->source.width, p->transposes ? height : width, p->flips_x,
                         job->antialias, r, &columns));
  TRY(axis_filter_create(p->source.y, p->source.height, p->transposes ? width : height, p->flips_y,
                         job->antialias, r, &c->rows));
  TRY(sampler_create(frame, job->colours, &columns, c->store.kernels->lanes, r, &c->sampler));
  c->channels = MIN(frame->format->channels, job->picture.channels);
  c->sampler.gives_grey = c->channels == 1;
  return make_buffers(c);
}

static ulna_status describe(const ulna_frame *frame, const frame_layout *layout,
                            const ulna_frame_options *options, const tensor *t, conversion *job) {
  memset(job, 0, sizeof *job);
  picture_layout picture = {0};
  TRY(picture_layout_of(t, &picture));
  job->picture.height = picture.height;
  job->picture.width = picture.width;
  job->picture.channels = picture.channels;
  job->picture.is_planar = picture.is_planar;
  job->format = frame->format;
  if (layout->format->is_yuv) job->colours = frame->colour_space;
  job->frame_width = frame->width;
  job->type = t->type;
  if (t->quantization.count) job->scale = t->quantization.scales[0];
  job->zero_point = zero_point_of(t, 0);
  job->scaling = options->scaling;
  job->antialias = options->antialias;
  job->bgr = options->bgr;
  memcpy(job->padding, options->padding, sizeof job->padding);
  return placement_of(frame, &picture, options, &job->placement);
}

/* ---- Converting ---- */

static const float *sampled_row(ulna_converter *c, const frame_layout *frame, size_t y) {
  size_t slot = y % c->kept_count;
  float *line = c->kept_lines + slot * c->line_size;
  if (c->kept_rows[slot] == y) return line;
  c->kept_rows[slot] = y;
  const uint8_t *rows[3] = {0};
  uint8_t short_rows[3][WINDOW_BYTES] = {0};
  for (size_t i = 0; i < frame->format->plane_count; i++) {
    const struct frame_plane *plane = &frame->planes[i];
    rows[i] = plane->data + (i ? y / 2 : y) * plane->stride;
    if (plane->row_size < WINDOW_BYTES) rows[i] = memcpy(short_rows[i], rows[i], plane->row_size);
  }
  c->store.kernels->sample(&c->sampler, rows, line);
  return line;
}

static void scale_row(ulna_converter *c, const frame_layout *frame, size_t cell, uint8_t *levels) {
  const frame_kernels *k = c->store.kernels;
  const float *weights = c->rows.weights + cell * c->rows.taps, *sums = NULL;
  size_t first = c->rows.first[cell], last = c->rows.taps - 1;
  while (last && weights[last] == 0) last--;
  for (size_t tap = 0; tap < last; tap++) {
    if (weights[tap] == 0) continue;
    k->add(sampled_row(c, frame, first + tap), weights[tap], sums, c->line_size, c->sums);
    sums = c->sums;
  }
  k->finish(sampled_row(c, frame, first + last), weights[last], sums, c->line_size, levels);
}

static void turn(ulna_converter *c, const frame_layout *frame) {
  for (size_t cell = 0; cell < c->rows.cells; cell++)
    scale_row(c, frame, cell, c->levels + cell * c->line_size);
  copy_tile tile = {.row_from = 1,
                    .row_to = (ptrdiff_t)c->turned_width,
                    .column_from = (ptrdiff_t)c->line_size,
                    .size = 1};
  copy_kernels_for(&c->cpu)->transpose(&tile, (char *)c->turned, (const char *)c->levels,
                                       c->line_size, c->turned_width);
}

static void convert(ulna_converter *c, const frame_layout *frame, char *data) {
  const conversion *job = &c->planned;
  const ulna_rectangle *content = &job->placement.content;
  size_t left = (size_t)content->x, width = (size_t)content->width, right = left + width;
  size_t stride = c->channels == 1 ? 0 : c->sampler.cells * c->turned_width;
  bool transposes = job->placement.transposes;
  memset(c->kept_rows, -1, sizeof c->kept_rows);
  if (transposes) turn(c, frame);
  for (size_t y = 0; y < job->picture.height; y++) {
    size_t cell = y - (size_t)content->y;
    if (cell >= (size_t)content->height) {
      store_padding(&c->store, 0, y, job->picture.width, data);
      continue;
    }
    if (!transposes) scale_row(c, frame, cell, c->levels);
    store_padding(&c->store, 0, y, left, data);
    store_levels(&c->store, transposes ? c->turned + cell * c->turned_width : c->levels, stride,
                 left, y, width, data);
    store_padding(&c->store, right, y, job->picture.width - right, data);
  }
}

/* ---- The calls ---- */

ulna_status ulna_converter_create(const ulna_runtime *runtime, ulna_converter **converter) {
  *converter = NULL;
  ulna_converter c = {.region.allocator = runtime_allocator(runtime)};
  if (runtime) c.cpu = runtime->cpu;
  else TRY(cpu_detect(&c.cpu));
  if (!(*converter = memory_allocate(&c.region.allocator, sizeof c))) return out_of_memory();
  **converter = c;
  return NULL;
}

void ulna_converter_destroy(ulna_converter *c) {
  if (!c) return;
  ulna_allocator allocator = c->region.allocator;
  region_clear(&c->region);
  memory_release(&allocator, c);
}

static ulna_status run(ulna_converter *c, const ulna_frame *frame,
                       const ulna_frame_options *options, const tensor *t,
                       ulna_frame_mapping *mapping) {
  if (!t || !frame) return bad_argument("the frame or the tensor is NULL");
  frame_layout layout;
  conversion job;
  TRY(frame_layout_of(frame, &layout));
  TRY(describe(frame, &layout, options, t, &job));
  /* If the struct's padding bytes did differ, the tables would only be made again. */
  if (!c->is_planned || memcmp((const char *)&job, (const char *)&c->planned, sizeof job) != 0) {
    region_clear(&c->region);
    memcpy(&c->planned, &job, sizeof job);
    c->is_planned = false;
    TRY(plan(c, &layout, options, t));
    c->is_planned = true;
  }
  convert(c, &layout, t->data);
  if (mapping) *mapping = placement_mapping(&job.placement);
  return NULL;
}

ulna_status ulna_converter_run_versioned(int version, ulna_converter *c, const ulna_frame *frame,
                                         const ulna_frame_options *given, const tensor *t,
                                         ulna_frame_mapping *mapping) {
  ulna_frame_options options = {0};
  TRY(options_read(FRAME_OPTIONS, version, given, &options));
  float *std = options.scaling.std;
  if (std[0] == 0 && std[1] == 0 && std[2] == 0) std[0] = std[1] = std[2] = 1;
  return run(c, frame, &options, t, mapping);
}

ulna_status ulna_tensor_set_frame(const tensor *t, const ulna_frame *frame,
                                  const ulna_pixel_scaling *scaling) {
  if (!scaling) return bad_argument("ulna_tensor_set_frame needs a scaling");
  ulna_converter *c;
  TRY(ulna_converter_create(NULL, &c));
  ulna_status status =
      run(c, frame, &(ulna_frame_options){.scaling = *scaling, .antialias = true}, t, NULL);
  ulna_converter_destroy(c);
  return status;
}
