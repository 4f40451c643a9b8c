/* Running one stage on one rectangle: the calls into the kernels. */
#include "backends/cpu_acc/products/pipeline.h"

#include "base/half.h"

/* The part of a float panel that is reused from cache by all pixels before the next part. */
#define PANEL_PART_BYTES ((size_t)160 << 10)
#define NEAREST_CACHE_BYTES ((size_t)24 << 10)
/* Up to here, decoding compact weights for each pixel beats expanding them once. */
#define MOST_UNEXPANDED_PIXELS 3
/* A core issues about two vector multiplies a cycle, at 3 GHz or more. */
#define MULTIPLY_NS 0.14

static const ptrdiff_t one_run[] = {0};

static reach reach_of(const tap_map *taps, const window_axis *axis, size_t fold, size_t side) {
  size_t stride = taps->stride / fold;
  return (reach){(size_t)axis->input,
                 (size_t)axis->output,
                 stride,
                 (taps->taps - 1) * taps->dilation + 1 - (fold - 1) * stride,
                 MAX(fold, side),
                 (ptrdiff_t)axis->before};
}

stage stage_for(const filter *f, const window_axis *y, const window_axis *x) {
  const filter_layout *l = &f->layout;
  return (stage){.filter = f,
                 .y = reach_of(&l->axes[HEIGHT], y, 1, l->side),
                 .x = reach_of(&l->axes[WIDTH], x, f->fold, l->side),
                 .channels = f->groups * l->columns / f->fold,
                 .finish = f->finish,
                 .weights_id = ULNA_NONE,
                 .headers_id = ULNA_NONE,
                 .addend_id = ULNA_NONE};
}

uint32_t padding_word(const filter *f, int32_t zero_point) {
  if (f->staged_size == 1) return (uint8_t)zero_point * 0x01010101U;
  return f->staged_size == 2 ? (uint32_t)zero_point * 0x00010001U : float_bits((float)zero_point);
}

const ptrdiff_t *stage_offsets(const stage *s, schedule *into) {
  const filter_layout *l = &s->filter->layout;
  size_t height = l->axes[HEIGHT].taps,
         across = filter_is_depthwise(s->filter) ? l->axes[WIDTH].taps : l->runs / height;
  if (height * across == 1) return one_run;
  ptrdiff_t *offsets = SCHEDULE_NEW(into, ptrdiff_t, height * across);
  for (size_t y = 0; offsets && y < height; y++)
    for (size_t x = 0; x < across; x++)
      offsets[filter_is_depthwise(s->filter) ? x * height + y : y * across + x] =
          (ptrdiff_t)(y * l->axes[HEIGHT].dilation) * s->line +
          (ptrdiff_t)(x * l->axes[WIDTH].dilation) * s->pixel;
  return offsets;
}

/* ---- Copying ---- */

static void run_conversion(const stage *s, const stage_job *job) {
  const filter *f = s->filter;
  convert_call c = {job->input,    job->output, job->rows, job->width,
                    job->channels, f->flip,     .scale = 1};
  if (c.input.pixel == (ptrdiff_t)(c.length * f->input_size) &&
      c.output.pixel == (ptrdiff_t)(c.length * f->staged_size)) {
    c.length *= c.runs;
    c.runs = 1;
    if (c.input.line == (ptrdiff_t)(c.length * f->input_size) &&
        c.output.line == (ptrdiff_t)(c.length * f->staged_size)) {
      c.length *= c.lines;
      c.lines = 1;
    }
  }
  if (f->conversion == CONVERT_COPY) c.length *= f->input_size;
  staging_kernels_for(f->isa)->convert[f->conversion](&c);
}

/* ---- Matrix products ---- */

static size_t panel_width(const filter *f) {
  const gemm_kernels *kernels = gemm_kernels_for(f->isa);
  return kernels->panel_vectors * kernels->lanes;
}

/* Multiplies a float panel in parts: it is too large for the cache, or is expanded into `work`. */
static void multiply_in_parts(const filter *f, const gemm_call *whole, char *work) {
  const gemm_kernels *kernels = gemm_kernels_for(f->isa);
  const compact_format *compact = &f->layout.compact;
  finish unclamped = *whole->finish;
  unclamped.range = (output_range){-INFINITY, INFINITY};
  size_t row_size = round_up(whole->columns, kernels->lanes) * sizeof(float),
         most = PANEL_PART_BYTES / sizeof(float) / panel_width(f);
  size_t runs = MAX(most / whole->steps, 1),
         steps = divide_up(whole->steps, divide_up(whole->steps, most));
  if (compact->bits)
    steps = whole->pixels < 32 ? LONGEST_COMPACT_BLOCK : round_up(steps, LONGEST_COMPACT_BLOCK);
  for (size_t run = 0; run < whole->runs; run += runs) {
    for (size_t at = 0; at < whole->steps; at += steps) {
      gemm_call g = *whole;
      g.input.data += 4 * at;
      g.offsets += run;
      g.runs = MIN(runs, whole->runs - run);
      g.steps = MIN(steps, whole->steps - at);
      if (compact->bits) {
        compact_kernels_for(f->isa)->expand(
            compact, g.panels + at / compact->block * compact_block_rows(compact) * row_size,
            g.columns, g.steps, work);
        g.panels = work;
        g.cold = false;
      } else {
        g.panels += (run * whole->steps + at) * row_size;
      }
      if (run || at) {
        g.header = NULL;
        g.addend = g.output.data;
      }
      if (run + runs < whole->runs || at + steps < whole->steps) g.finish = &unclamped;
      kernels->multiply[WORD_FLOAT](&g);
    }
  }
}

/* Makes lines that follow each other evenly one line. */
static void join_lines(gemm_call *g) {
  if (g->width == 1) {
    g->input.pixel = g->input.line;
    g->output.pixel = g->output.line;
  }
  if (g->input.line == (ptrdiff_t)g->width * g->input.pixel &&
      g->output.line == (ptrdiff_t)g->width * g->output.pixel)
    g->width = g->pixels;
}

static void multiply(const filter *f, gemm_call g, char *work) {
  const gemm_kernels *kernels = gemm_kernels_for(f->isa);
  const filter_layout *l = &f->layout;
  size_t width = panel_width(f);
  join_lines(&g);
  if (f->weight_zero) {
    kernels->sum_pixels(&g, l->run_length, -f->weight_zero, (int32_t *)work);
    g.pixel_terms = (int32_t *)work;
  }
  bool large = l->format == WORD_FLOAT &&
               l->panel_rows * width * sizeof(float) > PANEL_PART_BYTES * 3 / 2 &&
               g.pixels > kernels->tile_rows;
  if (!large && !l->compact.bits) {
    kernels->multiply[l->format](&g);
    return;
  }
  for (size_t column = 0; column < g.columns; column += width) {
    gemm_call panel = g;
    size_t offset = column * sizeof(float);
    panel.columns = MIN(g.columns - column, width);
    panel.panels += offset * l->panel_rows;
    panel.header += offset;
    panel.output.data += offset;
    if (panel.addend) panel.addend += offset;
    if (l->compact.bits && g.pixels <= MOST_UNEXPANDED_PIXELS)
      compact_kernels_for(f->isa)->multiply(&l->compact, &panel);
    else multiply_in_parts(f, &panel, work);
  }
}

/* The addend is laid out as the output, since only a pipeline's last stage has one. */
static const char *addend_for(const pipeline *p, const stage *s, const char *output) {
  return s->addend ? s->addend + (output - p->output) : NULL;
}

static void run_matrix(const pipeline *p, const stage *s, const stage_job *job, size_t group) {
  const filter *f = s->filter;
  const filter_layout *l = &f->layout;
  const image_source *source = &p->source;
  size_t matrix = source->matrix_of ? source->matrix_of[job->image] : group,
         width = job->width / f->fold;
  gemm_call g = {
      .input = {job->input.data + group * l->channels * f->staged_size,
                job->input.pixel * (ptrdiff_t)l->axes[WIDTH].stride,
                job->input.line * (ptrdiff_t)s->y.stride},
      .output = {job->output.data + group * l->columns * s->finish.element_size,
                 job->output.pixel * (ptrdiff_t)f->fold, job->output.line},
      .width = width,
      .pixels = width * job->rows,
      .offsets = s->offsets,
      .runs = l->runs,
      .steps = l->steps,
      .panels = s->weights + matrix * l->matrix_size + 4 * job->first_channel * l->panel_rows,
      .columns = job->channels == s->channels ? l->columns : job->channels,
      .header = s->headers + matrix * (f->header_stride / l->matrices) + 4 * job->first_channel,
      .header_stride = f->header_stride,
      .finish = &s->finish,
      .cold = job->cold,
      .encoding_per_pixel = source->encoding_per_row};
  g.addend = addend_for(p, s, g.output.data);
  if (f->arithmetic == PRODUCT_ROUNDED)
    g.encodings = p->encodings +
                  (source->image_of ? source->image_of[job->image] : job->image) *
                      source->encodings_per_image +
                  (source->encoding_per_row ? job->y : 0);
  if (width) multiply(f, g, job->work);
  if (width * f->fold == job->width) return;

  /* The last folded pixel of each line is only partly there. */
  g.input.data += (ptrdiff_t)width * g.input.pixel;
  g.output.data += (ptrdiff_t)width * g.output.pixel;
  g.addend = addend_for(p, s, g.output.data);
  g.width = 1;
  g.pixels = job->rows;
  g.columns = job->width % f->fold * s->channels;
  multiply(f, g, job->work);
}

/* ---- Winograd ---- */

/* The strides of positions with this many tiles and channels. An odd count of cache lines keeps
 * them out of each other's way. */
static grid position_strides(size_t tiles, size_t channels) {
  size_t pixel = round_up(channels * sizeof(float), CACHE_LINE);
  return (grid){NULL, (ptrdiff_t)pixel, (ptrdiff_t)(tiles * pixel | CACHE_LINE)};
}

static void run_winograd(const pipeline *p, const stage *s, const stage_job *job) {
  static const finish plain = {FINISH_FLOATS, {-INFINITY, INFINITY}, .element_size = sizeof(float)};
  const filter_layout *l = &s->filter->layout;
  const gemm_kernels *gemm = gemm_kernels_for(s->filter->isa);
  const winograd_kernels *kernels = winograd_kernels_for(s->filter->isa);
  size_t tiles = divide_up(job->rows, l->side) * divide_up(job->width, l->side),
         positions = (l->side + 2) * (l->side + 2);
  size_t width = gemm->panel_vectors * gemm->lanes;
  grid inputs = position_strides(tiles, l->channels),
       sums = position_strides(tiles, MIN(width, l->columns));
  inputs.data = job->work;
  sums.data = job->work + (ptrdiff_t)positions * inputs.line;
  kernels->from_pixels(
      &(winograd_call){l->side, job->input, job->rows, job->width, l->channels, inputs});

  for (size_t column = 0; column < job->channels; column += width) {
    gemm_call g = {inputs,
                   sums,
                   tiles,
                   tiles,
                   one_run,
                   1,
                   l->channels,
                   s->weights +
                       (job->first_channel + column) * positions * l->channels * sizeof(float),
                   MIN(job->channels - column, width),
                   .finish = &plain,
                   .cold = true};
    for (size_t i = 0; i < positions;
         i++, g.input.data += inputs.line, g.output.data += sums.line) {
      gemm->multiply[WORD_FLOAT](&g);
      g.panels += l->channels * round_up(g.columns, gemm->lanes) * sizeof(float);
    }
    grid output = {job->output.data + column * sizeof(float), job->output.pixel, job->output.line};
    kernels->to_pixels(&(winograd_call){l->side, output, job->rows, job->width, g.columns, sums,
                                        (const float *)s->headers + job->first_channel + column,
                                        addend_for(p, s, output.data), s->finish.range});
  }
}

/* ---- Depthwise ---- */

/* The channels whose weights and recent columns stay in the first-level cache along a line. */
static size_t cached_channels(const stage *s, size_t rows) {
  const filter_layout *l = &s->filter->layout;
  rows = l->method == METHOD_DEPTHWISE ? MIN(rows, 4) : rows;
  size_t vectors = reach_inputs(&s->y, rows) * (s->x.span + 1) + 2 * rows;
  return MAX(NEAREST_CACHE_BYTES / (l->matrix_size + vectors * l->width * s->filter->staged_size),
             1) *
         l->width;
}

static void run_depthwise(const stage *s, const stage_job *job) {
  const filter *f = s->filter;
  const filter_layout *l = &f->layout;
  void (*convolve)(const depthwise_call *) = l->method == METHOD_DEPTHWISE
                                                 ? depthwise_kernels_for(f->isa)->convolve
                                                 : quad_depthwise_kernels_for(f->isa)->convolve;
  depthwise_call d = {job->input,
                      job->output,
                      job->rows,
                      job->width,
                      job->channels,
                      s->y.stride,
                      s->offsets,
                      l->run_length,
                      l->axes[HEIGHT].dilation == 1 ? l->axes[HEIGHT].taps : 0,
                      s->weights + job->first_channel / l->width * l->matrix_size,
                      l->period,
                      l->planes,
                      l->order,
                      &s->finish};
  d.input.pixel *= (ptrdiff_t)s->x.stride;
  size_t part = cached_channels(s, job->rows);
  if (job->channels == s->channels && filter_joins_pixels(f) &&
      (s->channels % l->width || s->channels <= part)) {
    d.length *= d.runs;
    d.runs = 1;
    convolve(&d);
    return;
  }
  for (size_t done = 0; done < job->channels; done += part) {
    d.length = MIN(job->channels - done, part);
    convolve(&d);
    d.input.data += part * f->staged_size;
    d.output.data += part * s->finish.element_size;
    d.blocks += part / l->width * l->matrix_size;
  }
}

/* ---- Any stage ---- */

static void run_chain(const stage *s, const stage_job *job) {
  size_t first = (job->image * s->y.output + job->y) * s->x.output + job->x,
         stride = (size_t)job->output.pixel;
  bool joined = job->width == s->x.output && (size_t)job->output.line == job->width * stride;
  size_t lines = joined ? 1 : job->rows, pixels = joined ? job->rows * job->width : job->width;
  for (size_t y = 0; y < lines; y++)
    chain_run(s->chain, job->output.data + (ptrdiff_t)y * job->output.line, stride,
              first + y * s->x.output, pixels, job->first_channel, job->channels);
}

void stage_run(const pipeline *p, const stage *s, const stage_job *job) {
  if (s->converts) run_conversion(s, job);
  else if (filter_is_depthwise(s->filter)) run_depthwise(s, job);
  else if (s->filter->layout.side) run_winograd(p, s, job);
  else
    for (size_t group = 0; group < s->filter->groups; group++) run_matrix(p, s, job, group);
  if (s->chain) run_chain(s, job);
}

size_t stage_work_size(const stage *s, size_t rows, size_t width) {
  const filter_layout *l = &s->filter->layout;
  if (l->compact.bits)
    return MIN(l->steps * sizeof(float) * panel_width(s->filter),
               PANEL_PART_BYTES + LONGEST_COMPACT_BLOCK * sizeof(float) * panel_width(s->filter));
  if (s->converts || !l->side) return s->filter->weight_zero ? rows * width * sizeof(int32_t) : 0;
  const gemm_kernels *gemm = gemm_kernels_for(s->filter->isa);
  size_t tiles = divide_up(rows, l->side) * divide_up(width, l->side),
         columns = MIN(gemm->panel_vectors * gemm->lanes, l->columns);
  return (l->side + 2) * (l->side + 2) *
         (size_t)(position_strides(tiles, l->channels).line +
                  position_strides(tiles, columns).line);
}

double stage_nanoseconds(const stage *s) {
  const filter *f = s->filter;
  const filter_layout *l = &f->layout;
  size_t lanes = gemm_kernels_for(f->isa)->lanes;
  double vectors = (double)s->channels / (double)lanes, multiplies; /* or what takes as long */
  if (s->converts) {
    multiplies = vectors * (double)f->staged_size;
  } else if (filter_is_depthwise(f)) {
    multiplies =
        vectors * (4 + (double)l->run_length * (l->method == METHOD_DEPTHWISE ? 1.1 : 0.4));
  } else if (l->side) {
    double growth = (double)((l->side + 2) * (l->side + 2)) / (double)(l->side * l->side);
    multiplies = growth * (vectors * (double)l->channels +
                           6 * (vectors + (double)l->channels / (double)lanes));
  } else {
    multiplies = (double)(f->groups * divide_up(l->columns, lanes) * (l->runs * l->steps + 3)) /
                 (double)f->fold;
  }
  return multiplies * MULTIPLY_NS +
         (s->chain ? chain_nanoseconds(s->chain) * (double)s->channels : 0);
}
