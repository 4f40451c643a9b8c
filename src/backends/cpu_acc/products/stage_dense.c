/* A stage as matrix products, one for each group. */
#include "backends/cpu_acc/products/pipeline.h"

#include "base/half.h"

/* The part of a float panel that is reused from cache by all pixels before the next part. */
#define PANEL_PART_BYTES ((size_t)160 << 10)
/* Up to here, decoding compact weights for each pixel beats expanding them once. */
#define MOST_UNEXPANDED_PIXELS 3
/* This many pairs of 16-bit inputs and 9-bit weights fit int32. */
#define MOST_SAFE_PAIRS 128
/* With fewer, a tap's products do not repay another pass over the output. */
#define FEWEST_TAP_CHANNELS 48

/* Multiplies a float panel in parts: it is too large for the cache, or is expanded into `work`. */
static void multiply_in_parts(const filter *f, const gemm_call *whole, char *work) {
  const gemm_kernels *kernels = gemm_kernels_for(f->isa);
  const compact_format *compact = &f->layout.compact;
  finish unclamped = *whole->finish;
  unclamped.range = (output_range){-INFINITY, INFINITY};
  size_t row_size = round_up(whole->columns, kernels->lanes) * sizeof(float),
         most = PANEL_PART_BYTES / sizeof(float) / filter_panel_width(f);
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

/* Sums 16-bit inputs that could overflow int32 in parts that cannot, and finishes them in int64. */
static void multiply_long(const filter *f, const gemm_call *whole, char *work) {
  static const finish plain = {FINISH_SUMS, .element_size = sizeof(int32_t)};
  const gemm_kernels *kernels = gemm_kernels_for(f->isa);
  size_t padded = round_up(whole->columns, kernels->lanes), count = whole->pixels * padded;
  int64_t *totals = memset(work, 0, count * sizeof *totals);
  int32_t *sums = (int32_t *)(totals + count);
  gemm_call g = *whole;
  g.output = (grid){(char *)sums, (ptrdiff_t)(padded * sizeof *sums),
                    (ptrdiff_t)(g.width * padded * sizeof *sums)};
  g.runs = 1;
  g.finish = &plain;
  for (; g.offsets < whole->offsets + whole->runs; g.offsets++) {
    for (size_t at = 0; at < whole->steps; at += g.steps, g.panels += 4 * padded * g.steps) {
      g.input.data = whole->input.data + 4 * at;
      g.steps = MIN(whole->steps - at, MOST_SAFE_PAIRS);
      kernels->multiply[WORD_PAIR](&g);
      for (size_t i = 0; i < count; i += padded)
        for (size_t n = 0; n < g.columns; n++) totals[i + n] += sums[i + n];
    }
  }
  const finish *end = whole->finish;
  const int32_t *header = (const int32_t *)g.header;
  size_t row = g.header_stride / sizeof *header;
  for (size_t i = 0; i < g.pixels; i++, totals += padded) {
    char *output = whole->output.data + (ptrdiff_t)(i / g.width) * whole->output.line +
                   (ptrdiff_t)(i % g.width) * whole->output.pixel;
    for (size_t n = 0; n < g.columns; n++) {
      int64_t bias = header[HEADER_THIRD * row + n] * (INT64_C(1) << WIDE_BIAS_SHIFT) +
                     header[HEADER_FOURTH * row + n];
      float factor = float_from_bits((uint32_t)header[HEADER_FACTOR * row + n]);
      int64_t value =
          requantize_wide(totals[n] + bias, factor, 0, end->words) + end->word_zero_point;
      if (end->element_size == 1) ((uint8_t *)output)[n] = (uint8_t)value;
      else ((int16_t *)output)[n] = (int16_t)value;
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

static void multiply(const stage *s, const stage_job *job, gemm_call g) {
  const filter *f = s->filter;
  char *work = job->work;
  const gemm_kernels *kernels = gemm_kernels_for(f->isa);
  const filter_layout *l = &f->layout;
  size_t width = filter_panel_width(f);
  join_lines(&g);
  if (l->method == METHOD_NARROW) {
    narrow_kernels_for(f->isa)->multiply(&g);
    return;
  }
  if (f->weight_zero) {
    kernels->sum_pixels(&g, l->run_length, -f->weight_zero, (int32_t *)work);
    g.pixel_terms = (int32_t *)work;
  }
  bool large = l->format == WORD_FLOAT &&
               l->panel_rows * width * sizeof(float) > PANEL_PART_BYTES * 3 / 2 &&
               g.pixels > kernels->tile_rows;
  if (!large && !l->compact.bits && !f->long_sums && !l->drops_runs) {
    kernels->multiply[l->format](&g);
    return;
  }
  for (size_t column = 0; column < g.columns; column += width) {
    gemm_call panel = g;
    size_t offset = column * sizeof(float);
    panel.columns = MIN(g.columns - column, width);
    panel.panels += offset * l->panel_rows;
    panel.header += offset;
    panel.output.data += column * g.finish->element_size;
    if (panel.addend) panel.addend += offset;
    if (l->drops_runs) {
      panel.offsets = s->kept_runs[(job->first_channel + column) / width].offsets;
      panel.runs = s->kept_runs[(job->first_channel + column) / width].count;
    }
    if (f->long_sums) multiply_long(f, &panel, work);
    else if (l->compact.bits && g.pixels <= MOST_UNEXPANDED_PIXELS)
      compact_kernels_for(f->isa)->multiply(&l->compact, &panel);
    else if (large || l->compact.bits) multiply_in_parts(f, &panel, work);
    else kernels->multiply[l->format](&panel);
  }
}

/* Which of `count` outputs from `first` on have this tap inside the input. */
static interval unpadded(const reach *r, size_t tap_offset, size_t first, size_t count) {
  ptrdiff_t stride = (ptrdiff_t)r->stride,
            start = (ptrdiff_t)(first * r->stride + tap_offset) - r->before;
  ptrdiff_t before = MAX(-start, 0), inside = MAX((ptrdiff_t)r->input - start, 0);
  return interval_clip((interval){(before + stride - 1) / stride, (inside + stride - 1) / stride},
                       count);
}

/* Whether much of a widely dilated float window lies in the padding, as in atrous pyramids. */
static bool is_mostly_padding(const stage *s) {
  const filter_layout *l = &s->filter->layout;
  return l->format == WORD_FLOAT && l->method == METHOD_DENSE && l->axes[WIDTH].dilation > 1 &&
         l->channels >= FEWEST_TAP_CHANNELS && !l->drops_runs && 2 * s->x.span > s->x.input;
}

/* Adds each tap to just the pixels where it meets the input. The middle tap goes last, and
 * finishes. */
static void multiply_by_taps(const stage *s, const stage_job *job, const gemm_call *whole) {
  const filter *f = s->filter;
  const filter_layout *l = &f->layout;
  const gemm_kernels *kernels = gemm_kernels_for(f->isa);
  const staging_kernels *staging = staging_kernels_for(f->isa);
  finish unclamped = *whole->finish;
  unclamped.range = (output_range){-INFINITY, INFINITY};
  grid out = whole->output;
  size_t size = whole->columns * sizeof(float), width = filter_panel_width(f);
  if (whole->addend)
    staging->convert[CONVERT_COPY](&(convert_call){
        {(char *)whole->addend, out.pixel, out.line}, out, job->rows, job->width, size});
  for (size_t y = 0; !whole->addend && y < job->rows; y++)
    staging->fill(out.data + (ptrdiff_t)y * out.line, out.pixel, job->width, size, 0);
  for (size_t turn = 1; turn <= l->runs; turn++) {
    size_t run = (l->runs / 2 + turn) % l->runs, across = l->axes[WIDTH].taps;
    bool last = turn == l->runs;
    interval y = last ? (interval){0, (ptrdiff_t)job->rows}
                      : unpadded(&s->y, run / across * l->axes[HEIGHT].dilation, job->y, job->rows);
    interval x = last ? (interval){0, (ptrdiff_t)job->width}
                      : unpadded(&s->x, run % across * l->axes[WIDTH].dilation, job->x, job->width);
    gemm_call g = *whole;
    g.input.data += y.first * g.input.line + x.first * g.input.pixel;
    g.width = interval_length(x);
    g.pixels = g.width * interval_length(y);
    g.offsets += run;
    g.runs = 1;
    g.finish = last ? whole->finish : &unclamped;
    for (size_t column = 0; g.pixels && column < whole->columns; column += width) {
      g.columns = MIN(whole->columns - column, width);
      g.panels = whole->panels +
                 (column * l->panel_rows + run * l->steps * round_up(g.columns, kernels->lanes)) *
                     sizeof(float);
      g.header = last ? whole->header + column * sizeof(float) : NULL;
      g.addend = g.output.data =
          out.data + y.first * out.line + x.first * out.pixel + column * sizeof(float);
      kernels->multiply[WORD_FLOAT](&g);
    }
  }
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
  if (is_mostly_padding(s)) multiply_by_taps(s, job, &g);
  else if (width) multiply(s, job, g);
  if (width * f->fold == job->width) return;

  /* The last folded pixel of each line is only partly there. */
  g.input.data += (ptrdiff_t)width * g.input.pixel;
  g.output.data += (ptrdiff_t)width * g.output.pixel;
  g.addend = addend_for(p, s, g.output.data);
  g.width = 1;
  g.pixels = job->rows;
  g.columns = job->width % f->fold * s->channels;
  multiply(s, job, g);
}

void run_dense(const pipeline *p, const stage *s, const stage_job *job) {
  for (size_t group = 0; group < s->filter->groups; group++) run_matrix(p, s, job, group);
}

size_t dense_work_size(const filter *f, size_t pixels) {
  size_t width = filter_panel_width(f), row_size = width * sizeof(float);
  if (f->layout.compact.bits)
    return MIN(f->layout.steps * row_size, PANEL_PART_BYTES + LONGEST_COMPACT_BLOCK * row_size);
  if (f->long_sums) return pixels * width * (sizeof(int64_t) + sizeof(int32_t));
  return f->weight_zero ? pixels * sizeof(int32_t) : 0;
}
