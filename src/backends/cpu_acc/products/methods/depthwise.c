/* The depthwise method: each channel has a small window of its own, and lanes run along channels.
 */
#include "backends/cpu_acc/products/methods/columns.h"

#include "base/half.h"

/* Float sums of this many byte products are exact. */
#define MOST_FLOAT_TAPS 256
/* Depthwise weights are repeated over at most this many blocks so that a line is one run. */
#define LONGEST_PERIOD 32
#define TILE_ROWS 4 /* of the float kernel */

/* Each pixel holds its planes one after the other. */
static size_t taps_across(const filter_layout *l) {
  return l->axes[WIDTH].taps * l->axes[DEPTH].taps;
}

static quad_order order_of(const filter_layout *l) {
  const tap_map *y = &l->axes[HEIGHT];
  if (y->taps != taps_across(l) || y->dilation > 1 || y->stride > 2) return QUADS_IN_TURN;
  return y->taps == 3 ? QUADS_3X3 : y->taps == 5 && l->planes == 1 ? QUADS_5X5 : QUADS_IN_TURN;
}

/* Where the channels would leave many lanes idle, the blocks repeat until they end with a pixel,
 * and a line is one run. */
static void choose_period(filter *f) {
  filter_layout *l = &f->layout;
  size_t blocks = divide_up(f->groups, l->width),
         period = f->groups / greatest_divisor(f->groups, l->width);
  bool may_join = l->axes[WIDTH].stride == 1 && l->channels == 1,
       wasteful = 8 * blocks * l->width > 9 * f->groups;
  l->period = may_join && wasteful && period <= LONGEST_PERIOD ? period : blocks;
  f->joins_pixels = may_join && l->period * l->width % f->groups == 0;
  f->straddles_pixels = f->joins_pixels && f->groups % l->width;
}

static bool applies(const layer_call *call, weights_kind weights, filter *f) {
  (void)weights;
  filter_layout *l = &f->layout;
  size_t taps = l->axes[HEIGHT].taps * taps_across(l), lanes = cpu_lanes(f->cpu);
  if (f->groups == 1 || l->inputs != 1 || filter_phases(l) > 1 || l->outputs >= lanes) return false;
  if (f->arithmetic == PRODUCT_ROUNDED) f->epilogue.kind = EPILOGUE_FLOATS;
  const quad_depthwise_kernels *dots = quad_depthwise_kernels_for(f->cpu);
  bool bytes = f->epilogue.kind == EPILOGUE_BYTES;
  int_range zeros = bytes ? weight_zeros(input_of(call, 1)) : (int_range){0};
  /* Two int8 planes reach 254, and only a zero point of -128 gives 255. */
  bool quads = bytes && dots->convolve && zeros.min > INT8_MIN;
  if (bytes ? !quads && taps > MOST_FLOAT_TAPS : f->epilogue.kind != EPILOGUE_FLOATS) return false;

  f->replicas = l->outputs;
  f->groups = l->matrices *= l->outputs;
  l->outputs = l->columns = l->runs = 1;
  if (quads) l->type = GEMM_I8;
  l->run_length = taps;
  l->planes = zeros.min || zeros.max ? 2 : 1;
  l->order = order_of(l);
  l->width = quads ? 4 * lanes : filter_lanes(f);
  choose_period(f);
  size_t rows = header_rows(f->epilogue.kind) + (quads ? divide_up(taps, 4) * l->planes : taps);
  l->matrix_size = rows * l->width * (filter_has_halves(f) ? 2 : sizeof(float));
  f->weights_size = l->period * l->matrix_size;
  stage_input(input_of(call, 0), 4 / word_elements(l->type), dots->unsigned_input, f);
  f->slice_unit =
      MAX(l->width, gemm_select_type(f->cpu, filter_has_halves(f) ? GEMM_F16 : GEMM_F32)->tile.n);
  f->band_unit = TILE_ROWS;
  f->fewest_pixels = FEWEST_BAND_PIXELS;
  f->reads_ahead = true;
  f->pack_tasks = l->period;
  f->pack_scratch = 2 * column_room(l) + (filter_has_halves(f) ? 2 * l->matrix_size : 0);
  return true;
}

static double cost(const filter *f) {
  const filter_layout *l = &f->layout;
  return (double)f->groups / (double)filter_lanes(f) *
         (4 + (double)l->run_length * (gemm_is_float(l->type) ? 1.1 : 0.4));
}

/* ---- Packing ---- */

/* `words` is one lane of a block, whose rows are `width` words apart. */
static void pack_quads(const filter_layout *l, const float *values, uint32_t *words) {
  size_t height = l->axes[HEIGHT].taps, across = taps_across(l), width = l->width,
         planes = l->planes;
  for (size_t y = 0; y < height; y++) {
    for (size_t x = 0; x < across; x++) {
      size_t slot = quad_slot(l->order, height, y, x);
      int8_t *byte = (int8_t *)(words + slot / 4 * planes * width) + slot % 4;
      int32_t value = (int32_t)values[y * across + x], first = CLAMP(value, INT8_MIN, INT8_MAX);
      *byte = (int8_t)first;
      if (planes == 2) byte[4 * width] = (int8_t)(value - first);
    }
  }
}

static void pack_floats(const filter_layout *l, const float *values, uint32_t *words) {
  size_t height = l->axes[HEIGHT].taps, across = taps_across(l), width = l->width;
  for (size_t x = 0; x < across; x++)
    for (size_t y = 0; y < height; y++, words += width) *words = float_bits(values[y * across + x]);
}

static void pack(const packing *job, size_t index, void *scratch) {
  const column_reader reader = column_reader_for(job, scratch), *p = &reader;
  const filter_layout *l = p->l;
  char *packed = job->weights + index * l->matrix_size;
  uint32_t *block = (uint32_t *)(l->type == GEMM_F16 ? p->rest + column_room(l) : packed);
  size_t header_size = header_rows(p->f->epilogue.kind), channel = index * l->width % p->f->groups;
  bool quads = l->type == GEMM_I8;
  const float *values = (const float *)p->rest;
  memset(block, 0, l->matrix_size);
  for (size_t i = 0; i < l->width; i++, channel = channel + 1 == p->f->groups ? 0 : channel + 1) {
    read_column(p, find_column(p, channel, 0), p->rest);
    int32_t sum = 0;
    for (size_t tap = 0; !p->real && tap < l->run_length; tap++) sum += (int32_t)values[tap];
    uint32_t *words = block + (quads ? i % 16 / 4 * cpu_lanes(p->f->cpu) + i / 16 * 4 + i % 4 : i);
    write_header(p, channel, 1, &sum, words, l->width);
    (quads ? pack_quads : pack_floats)(l, values, words + header_size * l->width);
  }
  choose_sum_form(p->f, block, l->width, l->width);
  if (l->type == GEMM_F16) store_halves(p, block, 1, l->matrix_size / 2, packed);
}

/* ---- Running ---- */

static void prepare(stage *s, schedule *into) {
  const filter *f = s->filter;
  const filter_layout *l = &f->layout;
  ptrdiff_t *offset = SCHEDULE_NEW(into, ptrdiff_t, l->run_length);
  s->taps.offsets = offset;
  for (size_t x = 0; offset && x < taps_across(l); x++) {
    ptrdiff_t along = (ptrdiff_t)(x / l->channels * l->axes[WIDTH].dilation) * s->pixel +
                      (ptrdiff_t)(x % l->channels * f->groups * f->staged_size);
    for (size_t y = 0; y < l->axes[HEIGHT].taps; y++)
      *offset++ = along + (ptrdiff_t)(y * l->axes[HEIGHT].dilation) * s->line;
  }
}

/* The channels whose weights and recent columns stay in the first-level cache along a line. */
static size_t cached_channels(const stage *s, size_t rows) {
  const filter_layout *l = &s->filter->layout;
  rows = gemm_is_float(l->type) ? MIN(rows, TILE_ROWS) : rows;
  size_t vectors = reach_inputs(&s->y, rows) * (s->x.span + 1) + 2 * rows;
  return MAX(s->filter->cpu->core.caches.level1 / 2 /
                 (l->matrix_size + vectors * l->width * s->filter->staged_size),
             1) *
         l->width;
}

depthwise_call depthwise_call_for(const stage *s, const stage_job *job) {
  const filter_layout *l = &s->filter->layout;
  depthwise_call d = {.input = job->input,
                      .output = job->output,
                      .rows = job->rows,
                      .runs = job->width,
                      .length = job->channels,
                      .stride = s->y.stride,
                      .offsets = s->taps.offsets,
                      .taps = l->run_length,
                      .height = l->axes[HEIGHT].dilation == 1 ? l->axes[HEIGHT].taps : 0,
                      .blocks = s->weights + job->first_channel / l->width * l->matrix_size,
                      .period = l->period,
                      .planes = l->planes,
                      .order = l->order,
                      .epilogue = &s->epilogue};
  d.input.pixel *= (ptrdiff_t)s->x.stride;
  return d;
}

static void convolve_rectangle(const stage *s, const stage_job *job, depthwise_call d) {
  const filter *f = s->filter;
  const filter_layout *l = &f->layout;
  const real_depthwise_kernels *reals = real_depthwise_kernels_in(f->cpu, filter_has_halves(f));
  bool is_real = s->epilogue.kind == EPILOGUE_FLOATS;
  void (*convolve)(const depthwise_call *) = is_real ? reals->convolve
                                             : l->type == GEMM_F32
                                                 ? depthwise_kernels_for(f->cpu)->convolve
                                                 : quad_depthwise_kernels_for(f->cpu)->convolve;
  size_t part = cached_channels(s, d.rows);
  if (job->channels == s->channels && f->joins_pixels &&
      (size_t)job->output.pixel == s->channels * s->epilogue.element_size &&
      (s->channels % l->width || (s->channels <= part && !(is_real && reals->pairs_runs)))) {
    d.length *= d.runs;
    d.runs = 1;
    convolve(&d);
    return;
  }
  for (size_t done = 0; done < job->channels; done += part) {
    d.length = MIN(job->channels - done, part);
    convolve(&d);
    d.input.data += part * f->staged_size;
    d.output.data += part * s->epilogue.element_size;
    d.blocks += part / l->width * l->matrix_size;
  }
}

/* The float kernel loads each input once for all the rows of a tile. So where a window lies within
 * one line, that line is given to it as a column. */
static void convolve_as_columns(const stage *s, const stage_job *job, depthwise_call d) {
  depthwise_call turned = d;
  turned.rows = d.runs;
  turned.runs = turned.stride = 1;
  turned.height = d.taps;
  turned.input.line = d.input.pixel;
  turned.output.line = d.output.pixel;
  for (size_t y = 0; y < d.rows; y++) {
    turned.input.data = d.input.data + (ptrdiff_t)(y * d.stride) * d.input.line;
    turned.output.data = d.output.data + (ptrdiff_t)y * d.output.line;
    convolve_rectangle(s, job, turned);
  }
}

static void run(const pipeline *p, const stage *s, const stage_job *job) {
  (void)p;
  depthwise_call d = depthwise_call_for(s, job);
  if (s->epilogue.kind == EPILOGUE_FLOATS && s->y.span == 1 && d.taps >= LEAST_TALL_HEIGHT &&
      d.offsets[1] == d.input.pixel && d.runs >= TILE_ROWS && d.length >= s->filter->layout.width) {
    convolve_as_columns(s, job, d);
    return;
  }
  /* The float kernel shares its weights among a few rows, so a lone line is cut into that many. */
  if (d.rows == 1 && d.runs >= TILE_ROWS && s->y.span == 1 && s->y.stride == 1) {
    depthwise_call cut = d;
    cut.rows = TILE_ROWS;
    cut.runs = d.runs / TILE_ROWS;
    cut.input.line = (ptrdiff_t)cut.runs * d.input.pixel;
    cut.output.line = (ptrdiff_t)cut.runs * d.output.pixel;
    convolve_rectangle(s, job, cut);
    d.runs %= TILE_ROWS;
    d.input.data += TILE_ROWS * cut.input.line;
    d.output.data += TILE_ROWS * cut.output.line;
  }
  if (d.runs) convolve_rectangle(s, job, d);
}

const conv_method depthwise_method = {.name = "depthwise",
                                      .is_channelwise = true,
                                      .applies = applies,
                                      .cost = cost,
                                      .pack = pack,
                                      .prepare = prepare,
                                      .run = run};
