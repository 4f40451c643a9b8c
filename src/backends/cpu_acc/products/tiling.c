/* Choosing how a pipeline is cut into tasks and bands, by a rough model of its time. */
#include "backends/cpu_acc/products/pipeline.h"

/* Scalar operations, for a stage's call and for a task. */
#define CALL_OPS 400
#define TASK_OPS 1200
#define SHARING_HANDOFFS 3
#define NARROWEST_IN_PARTS 8 /* windows across a map that copies only its edges */
/* The share of a task for which the other threads wait at the end. A little core adds its lag,
 * which makes tasks smaller. */
#define UNEVENNESS 0.01

static const stage *last_stage(const pipeline *p) { return &p->stages[p->count - 1]; }

static const cpu_info *cpu_of(const pipeline *p) { return p->stages->filter->cpu; }

/* What a core can keep from one band to the next, and what a band's data should fit in. */
static double cache_bytes(const pipeline *p) { return 0.61 * (double)cpu_cache_share(cpu_of(p)); }
static double band_budget(const pipeline *p) { return 0.3 * cache_bytes(p); }

static double sharing_time(const pipeline *p) {
  return SHARING_HANDOFFS * cpu_of(p)->core.rates.handoff;
}

static bool reads_inside(const reach *r) {
  return r->align == 1 && r->before <= 0 &&
         reach_inputs(r, r->output) + (size_t)-r->before <= r->input;
}

static bool reads_in_place(const stage *s, const image_source *source) {
  return reads_inside(&s->y) && reads_inside(&s->x) &&
         !(source->pitch && (s->x.span > 1 || reads_ahead(s)));
}

/* A float depthwise window does so little with each input that copying it counts. Its kernels read
 * whole vectors, and are slow on the narrow edges of a small map. */
static bool may_copy_edges(const stage *s, const image_source *source) {
  const filter *f = s->filter;
  return f->method->is_channelwise && f->arithmetic == PRODUCT_REAL &&
         f->conversion == CONVERT_COPY && !source->pitch && f->groups % filter_lanes(f) == 0 &&
         s->x.output >= NARROWEST_IN_PARTS * s->x.span && s->y.output >= 2 * s->y.span;
}

static bool is_identity(const reach *r) {
  return r->span == 1 && r->stride == 1 && r->before == 0 && r->input == r->output;
}

static reach identity(size_t length) {
  return (reach){.input = length, .output = length, .stride = 1, .span = 1, .align = 1};
}

static stage conversion_for(const stage *s) {
  return (stage){.filter = s->filter,
                 .converts = true,
                 .y = identity(s->y.input),
                 .x = identity(s->x.input),
                 .channels = input_channels(s),
                 .epilogue.element_size = s->filter->staged_size};
}

/* Slices of channels stay apart if all stages after the first product are depthwise. */
static void find_slices(pipeline *p) {
  bool sliced = p->stages[0].filter->method->is_channelwise, possible = true;
  size_t unit = 1;
  for (stage *s = p->stages; s < p->stages + p->count; s++) {
    s->reads_slice = sliced;
    unit = MAX(unit, s->filter->slice_unit);
    bool keeps_slices = s->filter->method->is_channelwise && s->filter->layout.channels == 1;
    if (!keeps_slices && (sliced || s->filter->groups > 1)) possible = false;
    sliced |= !s->converts;
  }
  p->slice_unit = possible && !last_stage(p)->spreading ? unit : last_stage(p)->channels;
}

static void assemble(pipeline *p, const image_source *source, const stage *convolutions,
                     size_t count) {
  memset(p, 0, offsetof(pipeline, stages));
  p->source = *source;
  for (size_t i = 0; i < count; i++) {
    stage s = convolutions[i];
    if (count == 1 && is_identity(&s.y) && is_identity(&s.x) && !s.spreading &&
        !source->matrix_of && !source->encodings_per_image) {
      size_t pixels = source->images * s.y.output * s.x.output; /* all images are one long column */
      s.y.input = s.y.output = pixels;
      s.x.input = s.x.output = p->source.images = 1;
    }
    if (s.filter->conversion != CONVERT_COPY || (i == 0 && !reads_in_place(&s, source))) {
      p->stages[p->count++] = conversion_for(&s);
      s.copies_edges = i == 0 && may_copy_edges(&s, source);
    }
    p->stages[p->count++] = s;
  }
  find_slices(p);
}

/* The most that one task makes. */
typedef struct extent {
  size_t rows, width, channels;
} extent;

static size_t largest_part(size_t total, size_t unit, size_t parts) {
  ASSUME(parts > 0);
  return parts == 1 ? total : MIN(divide_up(divide_up(total, unit), parts) * unit, total);
}

static extent task_extent(const pipeline *p, tiling t) {
  const stage *last = last_stage(p);
  return (extent){largest_part(last->y.output, last->y.align, t.parts),
                  largest_part(last->x.output, last->x.align, t.strips),
                  largest_part(last->channels, p->slice_unit, t.slices)};
}

/* What a stage reads to make `e`, padding included. */
static extent inputs_of(const stage *s, extent e, bool sliced) {
  e.rows = reach_inputs(&s->y, MAX(MIN(e.rows, s->y.output), 1));
  e.width = reach_inputs(&s->x, MAX(MIN(e.width, s->x.output), 1));
  if (!sliced || !s->reads_slice) e.channels = input_channels(s);
  return e;
}

static double volume(extent e) { return (double)e.rows * (double)e.width * (double)e.channels; }

/* The memory that a band keeps busy. What only streams past does not count. */
static double band_bytes(const pipeline *p, extent e, bool sliced) {
  double bytes = last_stage(p)->chain || last_stage(p)->spreading
                     ? volume(e) * (double)last_stage(p)->epilogue.element_size
                     : 0;
  for (const stage *s = last_stage(p); s >= p->stages + p->stages[0].converts; s--) {
    bytes += (double)stage_work_size(s, MIN(e.rows, s->y.output), MIN(e.width, s->x.output));
    e = inputs_of(s, e, sliced);
    bytes += volume(e) * (double)input_element(s);
  }
  return bytes;
}

static double weight_bytes(const pipeline *p) {
  double bytes = 0;
  for (const stage *s = p->stages; s < p->stages + p->count; s++)
    if (!s->converts)
      bytes +=
          (double)(p->source.matrix_of ? s->filter->layout.matrix_size : s->filter->weights_size);
  return bytes;
}

/* Of the input and the output. */
static double tensor_bytes(const pipeline *p) {
  const stage *first = p->stages, *last = last_stage(p);
  return (double)p->source.images *
         (volume((extent){first->y.input, first->x.input, input_channels(first)}) *
              (double)input_element(first) +
          volume((extent){last->y.output, last->x.output, last->channels}) *
              (double)last->epilogue.element_size);
}

/* Sets the band, and cuts lines that are too long for the cache into strips. */
static void fit_bands(const pipeline *p, tiling *t) {
  const stage *last = last_stage(p);
  size_t tall = 0, wide = 0; /* the lines and columns that windows overlap by */
  for (const stage *s = p->stages; s <= last; s++) {
    tall = MAX(tall, s->y.span - 1);
    wide = MAX(wide, s->x.span - 1);
  }
  bool sliced = t->slices > 1, windowed = tall > 0;
  t->looks_ahead = !sliced && !p->source.image_of && tensor_bytes(p) > cache_bytes(p);
  /* Weights that cannot stay in cache are fetched again for each band, so bands should be few. */
  t->cold_bands = weight_bytes(p) / (double)t->slices > cache_bytes(p);
  double budget = t->cold_bands ? cache_bytes(p) : band_budget(p);
  extent task = task_extent(p, *t);
  t->band = task.rows;
  double all = band_bytes(p, task, sliced);
  if (all <= budget) return;

  size_t unit = last->y.align > 1 ? last->y.align
                : windowed        ? 4
                                  : 1,
         pixels = last->filter->fewest_pixels;
  size_t fewest =
      MIN(round_up(MAX(divide_up(pixels, task.width), tall > 6 ? tall : 0), unit), task.rows);
  ASSUME(fewest > 0);
  double least = band_bytes(p, (extent){fewest, task.width, task.channels}, sliced);
  if (least > cache_bytes(p)) {
    size_t most =
        divide_up(last->x.output, MAX(MAX(pixels / fewest, 4 * wide),
                                      16 * MIN(last->x.align, MAX(last->filter->fold, 4))));
    t->strips = MAX(t->strips, MIN(t->strips * (size_t)(least / cache_bytes(p) * 2), most));
  }
  size_t band =
      fewest + (least < budget
                    ? (size_t)((budget - least) / (all - least) * (double)(task.rows - fewest))
                    : 0);
  size_t bands = MAX((task.rows + band / 2) / band, 1);
  if (!windowed && task.width == 1) unit = last->filter->band_unit;
  t->band = MIN(round_up(divide_up(task.rows, bands), unit), task.rows);
}

static double transfer_nanoseconds(const pipeline *p, double bytes, double whole) {
  const core_rates *rates = &cpu_of(p)->core.rates;
  return bytes * (whole > cache_bytes(p) ? rates->far_byte : rates->near_byte);
}

static double estimate(const pipeline *p, tiling t, const double *pixel_ns, const schedule *on) {
  const core_rates *rates = &on->cpu->core.rates;
  size_t threads = (size_t)on->threads;
  extent e = task_extent(p, t);
  size_t tasks = p->source.images * t.parts * t.strips * t.slices,
         rounds = divide_up(tasks, threads);
  double bands = (double)divide_up(e.rows, t.band),
         weights = weight_bytes(p) * (double)e.channels / (double)last_stage(p)->channels;
  double written = volume(e) * (double)last_stage(p)->epilogue.element_size;
  double ns = CPU_TIME(on->cpu, .scalar_ops = TASK_OPS + bands * (double)p->count * CALL_OPS) +
              transfer_nanoseconds(p, written, written * (double)rounds);
  double fetches = t.cold_bands ? bands : t.slices > 1 ? 1 : 1 / (double)rounds;
  ns += weights * (fetches * rates->far_byte + (bands - fetches) * rates->near_byte);
  for (size_t i = p->count; i-- > 0;) {
    const stage *s = &p->stages[i];
    e.rows = MIN(round_up(e.rows, s->y.align), s->y.output);
    e.width = MIN(e.width, s->x.output);
    double saving = stage_unit_saving(s, (size_t)((double)(e.rows * e.width) / bands), e.channels,
                                      MIN(tasks, threads));
    ns += (pixel_ns[i] - saving) * volume(e) / (double)s->channels;
    e = inputs_of(s, e, t.slices > 1);
    /* The lines that two bands share move to the front of the buffer, by a load and a store. */
    extent shared = {s->y.span - MIN(s->y.stride, s->y.span), e.width, e.channels};
    if (i > 0 && !s->copies_edges)
      ns += CPU_TIME(on->cpu,
                     .lane_ops = (bands - 1) * volume(shared) * (double)input_element(s) / 2);
  }
  double read = volume(e) * (double)input_element(p->stages);
  ns += transfer_nanoseconds(p, read, t.slices > 1 ? read : read * (double)rounds);
  if (tasks == 1 || threads == 1) return ns * (double)tasks;
  /* Slices and strips cut across the rows that each core made before, and that the next step will
   * want. */
  bool crosses = t.slices > 1 || p->source.images * t.parts < MIN(threads, last_stage(p)->y.output);
  double crossing = crosses ? (read + written * (double)rounds) / 2 * rates->remote_byte : 0;
  return ns * ((double)rounds + UNEVENNESS + on->lag) + crossing + sharing_time(p);
}

/* Gives the pipeline this tiling if it beats the best time so far. */
static void try_tiling(pipeline *p, tiling t, const double *pixel_ns, const schedule *s,
                       double *best) {
  fit_bands(p, &t);
  double ns = estimate(p, t, pixel_ns, s);
  if (ns >= *best) return;
  *best = ns;
  p->tiling = t;
}

double pipeline_tile(pipeline *p, const image_source *source, const stage *convolutions,
                     size_t count, const schedule *s) {
  int threads = s->threads;
  assemble(p, source, convolutions, count);
  double pixel_ns[MOST_STAGES], best = INFINITY;
  for (size_t i = 0; i < p->count; i++) pixel_ns[i] = stage_nanoseconds(&p->stages[i]);
  if (p->count > 1 && p->stages[1].copies_edges) pixel_ns[0] /= 4;
  const stage *last = last_stage(p);
  size_t rows = divide_up(last->y.output, last->y.align),
         width = divide_up(last->x.output, last->x.align);
  size_t units = divide_up(last->channels, p->slice_unit);
  for (size_t cuts = 1; cuts <= 4 * (size_t)threads;
       cuts = cuts == 1 && threads > 1 ? (size_t)threads : 2 * cuts) {
    size_t parts = MIN(cuts, rows), slices = MIN(cuts, units);
    if (threads > 1 || cuts == 1)
      try_tiling(p, (tiling){.parts = parts, .strips = MIN(cuts / parts, width), .slices = 1},
                 pixel_ns, s, &best);
    if (slices > 1)
      try_tiling(p, (tiling){.parts = MIN(cuts / slices, rows), .strips = 1, .slices = slices},
                 pixel_ns, s, &best);
    /* Many threads read least if each has a part of both the rows and the weights. */
    for (size_t fewer = 2; threads > 2 && fewer < slices && cuts % fewer == 0; fewer *= 2)
      try_tiling(p, (tiling){.parts = MIN(cuts / fewer, rows), .strips = 1, .slices = fewer},
                 pixel_ns, s, &best);
    /* One thread gains by slices only if it would fetch the weights for several bands. */
    if (best < sharing_time(p) || (threads == 1 && cuts == 1 && p->tiling.band == last->y.output))
      break;
  }
  return best;
}

bool pipeline_takes_unit(const pipeline *p, const stage *s, size_t threads) {
  extent e = task_extent(p, p->tiling);
  e.rows = p->tiling.band;
  for (const stage *later = last_stage(p); later > s; later--)
    e = inputs_of(later, e, p->tiling.slices > 1);
  return stage_unit_saving(s, MIN(e.rows, s->y.output) * MIN(e.width, s->x.output), e.channels,
                           threads) > 0;
}

/* Depthwise kernels load and store fastest where no vector crosses a cache line. */
static bool aligns_pixels(const stage *s) {
  const stage *before = s - 1;
  if (before->filter->fold > 1 || input_channels(s) * input_element(s) < CACHE_LINE || s->converts)
    return false;
  bool follows = !before->converts && before->filter->method->is_channelwise;
  if (follows && before->filter->joins_pixels) return false;
  return s->filter->method->is_channelwise ? !s->filter->joins_pixels : follows && s->x.span == 1;
}

void pipeline_place_buffers(pipeline *p) {
  extent e = task_extent(p, p->tiling);
  e.rows = p->tiling.band;
  size_t work = 0;
  const stage *last = last_stage(p);
  size_t band = size_multiply(e.rows * e.width, e.channels * last->epilogue.element_size);
  p->work = last->spreading ? round_up(band, CACHE_LINE) : 0;
  for (stage *s = p->stages + p->count - 1; s >= p->stages; s--) {
    work = MAX(work, stage_work_size(s, MIN(e.rows, s->y.output), MIN(e.width, s->x.output)));
    s->reads_slice &= p->tiling.slices > 1;
    e = inputs_of(s, e, s->reads_slice);
    bool buffered = s > p->stages;
    s->pixel = (ptrdiff_t)((buffered ? e.channels : input_channels(s)) * input_element(s));
    if (!buffered && p->source.pitch) s->pixel = (ptrdiff_t)p->source.pitch;
    if (buffered && aligns_pixels(s))
      s->pixel = (ptrdiff_t)round_up((size_t)s->pixel, cpu_lanes(cpu_of(p)) * sizeof(float));
    s->line = (ptrdiff_t)size_multiply((size_t)s->pixel, buffered ? e.width : s->x.input);
    if (!buffered) break;
    /* The lines of a window should start on cache lines, and on different sets of them. */
    if (s->y.span > 1 && e.width > 1)
      s->line = (ptrdiff_t)(round_up((size_t)s->line, CACHE_LINE) | CACHE_LINE);
    s->buffer = p->work;
    s->capacity = e.rows;
    p->work = size_add(p->work, size_add(size_multiply(e.rows, (size_t)s->line), 2 * SLACK - 1) /
                                    CACHE_LINE * CACHE_LINE);
  }
  p->scratch_size = size_add(p->work, work);
}
