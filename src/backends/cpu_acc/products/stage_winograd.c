/* A stage as Winograd's tiles: a transform, a matrix product for each position, and one back. */
#include "backends/cpu_acc/products/crossed.h"
#include "backends/cpu_acc/products/parts.h"
#include "backends/cpu_acc/products/pipeline.h"

/* For positions of this many tiles, each of `size` bytes. An odd count of cache lines keeps them
 * out of each other's way. */
static grid position_strides(size_t tiles, size_t size) {
  size_t pixel = round_up(size, CACHE_LINE);
  return (grid){NULL, (ptrdiff_t)pixel, (ptrdiff_t)(tiles * pixel | CACHE_LINE)};
}

typedef struct tiles {
  size_t count, positions;
  grid inputs, sums;
} tiles;

static tiles tiles_for(const filter *f, size_t rows, size_t width) {
  const filter_layout *l = &f->layout;
  size_t count = divide_up(rows, l->side) * divide_up(width, l->side);
  return (tiles){count, (l->side + 2) * (l->side + 2),
                 position_strides(count, l->channels * f->staged_size),
                 position_strides(count, MIN(filter_panel_width(f), l->columns) * sizeof(float))};
}

size_t winograd_work_size(const filter *f, size_t rows, size_t width) {
  tiles t = tiles_for(f, rows, width);
  size_t terms = f->layout.crossed_steps ? t.count * sizeof(crossed_pixel) : 0;
  return t.positions * ((size_t)(t.inputs.line + t.sums.line) + terms);
}

/* A crossed filter scales each position's inputs where they lie, before its first panel. */
static void multiply_crossed(const filter *f, const tiles *t, const gemm_call *g, size_t position,
                             size_t column, bool is_first) {
  const crossed_kernels *kernels = crossed_kernels_for(f->isa);
  crossed_pixel *pixels = (crossed_pixel *)(t->sums.data + (ptrdiff_t)t->positions * t->sums.line);
  crossed_block b = {.count = t->count,
                     .steps = g->steps,
                     .words = g->input.data,
                     .stride = (size_t)g->input.pixel,
                     .pixels = pixels + position * t->count};
  if (is_first) kernels->prepare(g, crossed_factors_of(f, position), &b);
  kernels->multiply(g, &b, crossed_terms_of(f, column, position),
                    g->panels + g->steps * filter_panel_width(f) * sizeof(float));
}

static void multiply_positions(const stage *s, const stage_job *job, const tiles *t, size_t column,
                               size_t columns) {
  static const int32_t zeros[64] = {0}; /* for the widest panel */
  const filter *f = s->filter;
  const filter_layout *l = &f->layout;
  const gemm_kernels *kernels = gemm_kernels_for(f->isa);
  gemm_call g = {.input = t->inputs,
                 .output = t->sums,
                 .width = t->count,
                 .pixels = t->count,
                 .offsets = &(ptrdiff_t){0},
                 .runs = 1,
                 .steps = l->panel_rows / t->positions,
                 .panels = s->weights + 4 * column * l->panel_rows,
                 .columns = columns,
                 .header = (const char *)zeros,
                 .finish = l->format == WORD_FLOAT ? &unclamped_floats : &plain_sums,
                 .cold = true,
                 .ahead = job->ahead};
  for (size_t i = 0; i < t->positions; i++) {
    if (l->crossed_steps) multiply_crossed(f, t, &g, i, column, column == job->first_channel);
    else kernels->multiply[l->format](&g);
    g.input.data += g.input.line;
    g.output.data += g.output.line;
    g.panels += g.steps * round_up(columns, kernels->lanes) * sizeof(float);
  }
}

void run_winograd(const pipeline *p, const stage *s, const stage_job *job) {
  const filter *f = s->filter;
  const filter_layout *l = &f->layout;
  const winograd_kernels *kernels = winograd_kernels_for(f->isa);
  tiles t = tiles_for(f, job->rows, job->width);
  t.inputs.data = job->work;
  t.sums.data = job->work + (ptrdiff_t)t.positions * t.inputs.line;
  winograd_call w = {
      l->format,           l->side,     job->input, job->rows,
      job->width,          l->channels, t.inputs,   .header_stride = f->header_stride,
      .finish = &s->finish};
  kernels->from_pixels(&w);

  w.pixels = job->output;
  w.positions = t.sums;
  for (size_t done = 0; done < job->channels; done += w.channels) {
    size_t offset = (job->first_channel + done) * sizeof(float);
    w.channels = MIN(job->channels - done, filter_panel_width(f));
    multiply_positions(s, job, &t, job->first_channel + done, w.channels);
    w.header = s->headers + offset;
    w.addend = addend_for(p, s, w.pixels.data);
    kernels->to_pixels(&w);
    w.pixels.data += w.channels * s->finish.element_size;
  }
}
