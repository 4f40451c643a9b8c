/* A stage as Winograd's tiles: a transform, a matrix product for each position, and one back. */
#include "backends/cpu_acc/products/methods/winograd.h"

/* Tiles are taken in groups that stay in cache, but are large enough to share each fetch of
 * weights. */
#define FEWEST_GROUP_TILES 64
#define MOST_GROUP_TILES 240

/* For positions of this many tiles, each of `size` bytes. An odd count of cache lines keeps them
 * out of each other's way. */
static grid position_strides(size_t tiles, size_t size) {
  size_t pixel = round_up(size, CACHE_LINE);
  return (grid){NULL, (ptrdiff_t)pixel, (ptrdiff_t)(tiles * pixel | CACHE_LINE)};
}

/* A group of tiles, and its working memory. */
typedef struct tiles {
  size_t count, positions;
  grid inputs, sums;
} tiles;

static size_t count_tiles(const filter_layout *l, size_t rows, size_t width) {
  return winograd_tiles_along(&l->axes[HEIGHT], winograd_form_of(l), rows) *
         winograd_tiles_along(&l->axes[WIDTH], winograd_form_of(l), width);
}

/* The largest group out of `total` tiles. */
static tiles tiles_for(const filter *f, size_t total) {
  const filter_layout *l = &f->layout;
  size_t chunk = l->channels * f->staged_size,
         inputs = (l->chunks - 1) * chunk + round_up(chunk, CACHE_LINE),
         sums = MIN(f->gemm->tile.n, l->columns) * bare_epilogue(l->type)->element_size,
         positions = winograd_positions(winograd_form_of(l)),
         most = CLAMP(reused_bytes(f) / positions / (inputs + sums), FEWEST_GROUP_TILES,
                      MOST_GROUP_TILES),
         count = MIN(total, most);
  return (tiles){count, positions, position_strides(count, inputs), position_strides(count, sums)};
}

/* The stride of a tile's converted inputs at one position; 0 if they stay where they are. */
static size_t converted_stride(const filter *f) {
  size_t size = f->layout.scaled ? scaled_kernels_of(f)->element_size : sizeof(float);
  return size < sizeof(float) ? scaled_stride(size * f->layout.scaled_k) : 0;
}

size_t winograd_work_size(const filter *f, size_t rows, size_t width) {
  tiles t = tiles_for(f, count_tiles(&f->layout, rows, width));
  size_t terms = f->layout.scaled_k ? t.count * (converted_stride(f) + sizeof(scaled_pixel)) : 0;
  size_t size =
      t.positions * (size_t)(t.inputs.line + t.sums.line) + t.positions * terms +
      gemm_work_size(f->gemm, (gemm_problem){.type = f->layout.type,
                                             .m = t.count,
                                             .runs = 1,
                                             .k_words = f->layout.panel_rows / t.positions});
  return f->direct ? MAX(size, f->direct->method->work_size(f->direct, rows, width)) : size;
}

/* Where a job's next tile starts along one axis. */
typedef struct tile_walk {
  size_t at, phase, outputs, dilation, length, taps;
  interval real; /* the pixels that are not padding, from the job's first */
} tile_walk;

static tile_walk start_walk(const filter_layout *l, int axis, const reach *r, size_t first,
                            size_t length) {
  const tap_map *taps = &l->axes[axis];
  ptrdiff_t start = r->before - (ptrdiff_t)first;
  return (tile_walk){.outputs = winograd_outputs(taps, winograd_form_of(l)),
                     .dilation = taps->dilation,
                     .length = length,
                     .taps = taps->taps,
                     .real = {start, start + (ptrdiff_t)r->input}};
}

static uint32_t outputs_left(const tile_walk *w) {
  size_t left = w->length - w->at;
  return (uint32_t)(left >= w->outputs * w->dilation ? w->outputs : divide_up(left, w->dilation));
}

/* The tile's first and last probe: the middles of the first and the last window or, where those are
 * padding, the nearest pixels of these windows that are not. */
static interval probes_of(const tile_walk *w) {
  ptrdiff_t gap = (ptrdiff_t)w->dilation, middle = (ptrdiff_t)(w->taps / 2) * gap,
            last_window = (ptrdiff_t)(outputs_left(w) - 1) * gap, at = (ptrdiff_t)w->at;
  interval probes = {middle, last_window + middle};
  while (at + probes.first < w->real.first && probes.first < (ptrdiff_t)(w->taps - 1) * gap)
    probes.first += gap;
  while (at + probes.end >= w->real.end && probes.end > last_window) probes.end -= gap;
  if (at + probes.first >= w->real.end && probes.end < probes.first) probes.first = probes.end;
  if (at + probes.end < w->real.first && probes.end < probes.first) probes.end = probes.first;
  return probes;
}

/* False if it has gone back to the start. */
static bool walk_on(tile_walk *w) {
  w->at++;
  if (++w->phase == w->dilation) {
    w->phase = 0;
    w->at += (w->outputs - 1) * w->dilation;
  }
  if (w->at < w->length) return true;
  w->at = w->phase = 0;
  return false;
}

static void list_tiles(const stage_job *job, tile_walk *y, tile_walk *x, bool has_probes,
                       size_t count, winograd_tile *list) {
  bool upright = x->outputs == 1;
  interval down = {0}, across = {0};
  for (size_t i = 0; i < count; i++) {
    ptrdiff_t row = (ptrdiff_t)y->at, along = (ptrdiff_t)x->at;
    if (has_probes && (i == 0 || along == 0)) down = probes_of(y);
    if (has_probes) across = probes_of(x);
    ptrdiff_t height = (down.end - down.first) * job->input.line,
              width = (across.end - across.first) * job->input.pixel;
    list[i] =
        (winograd_tile){.input = row * job->input.line + along * job->input.pixel,
                        .output = row * job->output.line + along * job->output.pixel,
                        .rows = outputs_left(upright ? x : y),
                        .width = outputs_left(upright ? y : x),
                        .probe = down.first * job->input.line + across.first * job->input.pixel,
                        .probes_across = upright ? height : width,
                        .probes_down = upright ? width : height};
    if (!walk_on(x)) walk_on(y);
  }
}

/* The strides within a tile. */
static grid tile_pixels(const filter_layout *l, grid g) {
  g.pixel *= (ptrdiff_t)l->axes[WIDTH].dilation;
  g.line *= (ptrdiff_t)l->axes[HEIGHT].dilation;
  if (l->axes[WIDTH].taps == 1) g.pixel = g.line;
  return g;
}

/* A scaled filter converts each position's inputs before its first panel. */
static void multiply_scaled(const filter *f, const tiles *t, const gemm_call *g, size_t position,
                            size_t first, bool is_first) {
  const scaled_kernels *kernels = scaled_kernels_of(f);
  size_t stride = converted_stride(f);
  scaled_pixel *pixels = (scaled_pixel *)(g->work + t->positions * t->count * stride);
  scaled_block b = {.count = t->count,
                    .k_words = g->k_words,
                    .words = stride ? g->work + position * t->count * stride : g->input.data,
                    .stride = stride ? stride : (size_t)g->input.pixel,
                    .pixels = pixels + position * t->count};
  if (is_first) kernels->prepare(g, scaled_factors_of(f, position), &b);
  kernels->multiply(g, &b, scaled_terms_of(f, first, position),
                    g->panels + g->k_words * f->gemm->tile.n * sizeof(float));
}

static void multiply_positions(const stage *s, const stage_job *job, const tiles *t, size_t first,
                               size_t columns) {
  static const int32_t zeros[64] = {0}; /* for the widest panel */
  const filter *f = s->filter;
  const filter_layout *l = &f->layout;
  gemm_call g = gemm_of_rows(t->inputs, t->count, l->panel_rows / t->positions,
                             s->weights + 4 * first * l->panel_rows, columns, t->sums,
                             bare_epilogue(l->type));
  g.header = (const char *)zeros;
  g.work = t->sums.data + (ptrdiff_t)t->positions * t->sums.line;
  g.cold = true;
  g.ahead = job->ahead;
  for (size_t i = 0; i < t->positions; i++) {
    if (l->scaled_k) multiply_scaled(f, t, &g, i, first, first == job->first_channel);
    else f->gemm->multiply(&g);
    g.input.data += g.input.line;
    g.output.data += g.output.line;
    g.panels += g.k_words * panel_row_size(f, columns);
  }
}

static void run_directly(const pipeline *p, const stage *s, const stage_job *job,
                         const winograd_tile *tile) {
  stage direct = *s;
  direct.filter = s->filter->direct;
  direct.weights = direct.filter->weights;
  stage_job part = *job;
  part.input = tile_pixels(&s->filter->layout, job->input);
  part.output = tile_pixels(&s->filter->layout, job->output);
  part.input.data += tile->input;
  part.output.data += tile->output;
  part.rows = tile->rows;
  part.width = tile->width;
  direct.filter->method->run(p, &direct, &part);
}

static void run_group(const pipeline *p, const stage *s, const stage_job *job, tiles *t,
                      winograd_tile *list) {
  const filter *f = s->filter;
  const filter_layout *l = &f->layout;
  const winograd_kernels *kernels = winograd_kernels_in(f->cpu, filter_has_halves(f));
  winograd_call w = {.type = l->type,
                     .form = l->form,
                     .tiles = list,
                     .count = t->count,
                     .pixels = tile_pixels(l, job->input),
                     .channels = l->channels,
                     .chunks = l->chunks,
                     .positions = t->inputs,
                     .guard = f->guard,
                     .header_stride = f->header_stride,
                     .epilogue = &s->epilogue};
  t->count = w.count = kernels->from_pixels(&w);

  w.pixels = tile_pixels(l, job->output);
  w.positions = t->sums;
  for (size_t done = 0; w.count && done < job->channels; done += w.channels) {
    size_t first = job->first_channel + done;
    w.channels = MIN(job->channels - done, f->gemm->tile.n);
    multiply_positions(s, job, t, first, w.channels);
    w.header = s->headers + 4 * first;
    w.addend = addend_for(p, s, w.pixels.data);
    kernels->to_pixels(&w);
    w.pixels.data += w.channels * s->epilogue.element_size;
  }
}

void winograd_run(const pipeline *p, const stage *s, const stage_job *job) {
  const filter_layout *l = &s->filter->layout;
  size_t left = count_tiles(l, job->rows, job->width);
  tiles t = tiles_for(s->filter, left);
  t.inputs.data = job->work;
  t.sums.data = job->work + (ptrdiff_t)t.positions * t.inputs.line;
  tile_walk y = start_walk(l, HEIGHT, &s->y, job->y, job->rows),
            x = start_walk(l, WIDTH, &s->x, job->x, job->width);
  winograd_tile list[MOST_GROUP_TILES];
  for (size_t groups = divide_up(left, t.count), count; groups; groups--, left -= count) {
    t.count = count = divide_up(left, groups);
    list_tiles(job, &y, &x, s->filter->guard != NULL, count, list);
    run_group(p, s, job, &t, list);
    for (size_t i = t.count; i < count; i++) run_directly(p, s, job, &list[i]);
  }
}
