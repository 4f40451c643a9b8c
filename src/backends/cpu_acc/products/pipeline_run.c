/* Running one task of a pipeline. The last stage asks for a band of rows, and each stage has the
 * one before it fill its buffer. */
#include "backends/cpu_acc/products/pipeline.h"

static interval reached(const reach *r, interval outputs) {
  ptrdiff_t first = outputs.first * (ptrdiff_t)r->stride - r->before;
  return (interval){first, first + (interval_length(outputs)
                                        ? (ptrdiff_t)reach_inputs(r, interval_length(outputs))
                                        : 0)};
}

static interval part_of(size_t total, size_t unit, size_t parts, size_t index) {
  if (parts == 1) return (interval){0, (ptrdiff_t)total};
  size_t units = divide_up(total, unit);
  return (interval){(ptrdiff_t)(part_start(units, parts, index) * unit),
                    (ptrdiff_t)MIN(part_start(units, parts, index + 1) * unit, total)};
}

typedef struct task_state {
  const pipeline *p;
  char *scratch;
  size_t image, source_image;
  interval channels;
  bool cold;
  lookahead ahead;
  /* For each stage: the columns that it makes, and the columns and lines in its buffer. */
  interval made[MOST_STAGES], columns[MOST_STAGES], lines[MOST_STAGES];
} task_state;

static void produce(task_state *t, size_t index, interval rows, grid output);

/* Fills the lines and columns of a new part of the buffer that lie outside the input. */
static void pad(const task_state *t, size_t index, char *data, interval lines, interval real) {
  const pipeline *p = t->p;
  const stage *s = &p->stages[index];
  const filter *f = s->filter;
  interval all = t->columns[index], inside = t->made[index - 1];
  if (interval_length(real) == interval_length(lines) &&
      interval_length(inside) == interval_length(all))
    return;
  bool rounded = s->epilogue.kind == EPILOGUE_SCALED && p->encodings;
  uint32_t word =
      padding_word(f, rounded ? p->encodings[t->image * p->source.encodings_per_image].zero_point
                              : f->input_zero);
  void (*fill)(char *, ptrdiff_t, size_t, size_t, uint32_t) = staging_kernels_for(f->cpu)->fill;
  size_t size = interval_length(all) * (size_t)s->pixel;
  if (!interval_length(real) || !interval_length(inside)) {
    fill(data, s->line, interval_length(lines), size, word);
    return;
  }
  char *middle = data + (real.first - lines.first) * s->line;
  size_t left = (size_t)((inside.first - all.first) * s->pixel),
         right = (size_t)((all.end - inside.end) * s->pixel);
  if (real.first > lines.first) fill(data, s->line, (size_t)(real.first - lines.first), size, word);
  if (left) fill(middle, s->line, interval_length(real), left, word);
  if (right) fill(middle + size - right, s->line, interval_length(real), right, word);
  if (real.end < lines.end)
    fill(data + (real.end - lines.first) * s->line, s->line, (size_t)(lines.end - real.end), size,
         word);
}

/* Makes a stage's buffer hold these lines, keeping those that it has, and returns the first. */
static char *supply(task_state *t, size_t index, interval wanted) {
  const stage *s = &t->p->stages[index];
  char *start = t->scratch + s->buffer;
  interval *held = &t->lines[index];
  if (wanted.first >= held->end) {
    *held = (interval){wanted.first, wanted.first};
  } else if ((size_t)(wanted.end - held->first) > s->capacity) {
    memmove(start, start + (wanted.first - held->first) * s->line,
            (size_t)((held->end - wanted.first) * s->line));
    held->first = wanted.first;
  }
  if (wanted.end > held->end) {
    interval fresh = {held->end, wanted.end}, real = interval_clip(fresh, s->y.input),
             inside = t->made[index - 1];
    pad(t, index, start + (fresh.first - held->first) * s->line, fresh, real);
    if (interval_length(real) && interval_length(inside))
      produce(t, index - 1, real,
              (grid){start + (real.first - held->first) * s->line +
                         (inside.first - t->columns[index].first) * s->pixel,
                     s->pixel, s->line});
    held->end = wanted.end;
  }
  return start + (wanted.first - held->first) * s->line;
}

/* Sets the columns that a stage makes, and so those of the stages before, whose buffers it empties.
 */
static inline void choose_columns(task_state *t, size_t index, interval columns) {
  for (size_t i = index + 1; i-- > 0;) {
    const reach *x = &t->p->stages[i].x;
    t->made[i] = i == index ? columns : interval_clip(t->columns[i + 1], x->output);
    t->columns[i] = reached(x, t->made[i]);
    t->lines[i] = (interval){PTRDIFF_MIN, PTRDIFF_MIN};
  }
}

/* The pipeline's input, from this line and column on. */
static inline grid source_at(const task_state *t, ptrdiff_t line, ptrdiff_t column) {
  const stage *first = t->p->stages;
  size_t slice = first->reads_slice ? (size_t)t->channels.first * input_element(first) : 0;
  line += (ptrdiff_t)(t->source_image * first->y.input);
  return (grid){(char *)t->p->input + line * first->line + column * first->pixel + slice,
                first->pixel, first->line};
}

static inline void run_rectangle(task_state *t, const stage *s, interval rows, interval columns,
                                 grid input, grid output) {
  const pipeline *p = t->p;
  bool sliced = p->tiling.slices > 1 && (s->reads_slice || !s->converts);
  interval channels = sliced ? t->channels : (interval){0, (ptrdiff_t)s->channels};
  stage_run(p, s,
            &(stage_job){.input = input,
                         .output = output,
                         .image = t->image,
                         .y = (size_t)rows.first,
                         .x = (size_t)columns.first,
                         .rows = interval_length(rows),
                         .width = interval_length(columns),
                         .first_channel = (size_t)channels.first,
                         .channels = interval_length(channels),
                         .cold = t->cold,
                         .work = t->scratch + p->work,
                         .ahead = &t->ahead});
}

static void produce_whole(task_state *t, size_t index, interval rows, grid output) {
  const stage *s = &t->p->stages[index];
  interval lines = reached(&s->y, rows);
  grid input = index ? (grid){supply(t, index, lines), s->pixel, s->line}
                     : source_at(t, lines.first, t->columns[0].first);
  run_rectangle(t, s, rows, t->made[index], input, output);
}

/* Those of the outputs whose windows meet no padding. */
static interval unpadded(const reach *r, interval outputs) {
  ptrdiff_t stride = (ptrdiff_t)r->stride,
            room = (ptrdiff_t)r->input + r->before - (ptrdiff_t)r->span + stride,
            first = CLAMP((r->before + stride - 1) / stride, outputs.first, outputs.end);
  return (interval){first, CLAMP(room / stride, first, outputs.end)};
}

static grid grid_from(grid g, ptrdiff_t line, ptrdiff_t column) {
  return (grid){g.data + line * g.line + column * g.pixel, g.pixel, g.line};
}

/* For a second stage that copies only edges. The middle reads the pipeline's input where it lies.
 */
static __attribute__((noinline)) void produce_in_parts(task_state *t, interval rows, grid output) {
  stage s = t->p->stages[1];
  interval all = t->made[1], y = unpadded(&s.y, rows), x = unpadded(&s.x, all);
  const struct edge {
    interval rows, columns;
  } edges[] = {{{rows.first, y.first}, all},
               {y, {all.first, x.first}},
               {y, {x.end, all.end}},
               {{y.end, rows.end}, all}};
  if (interval_length(y) && interval_length(x)) {
    s.taps = s.source_taps;
    run_rectangle(t, &s, y, x, source_at(t, reached(&s.y, y).first, reached(&s.x, x).first),
                  grid_from(output, y.first - rows.first, x.first - all.first));
  }
  for (const struct edge *e = edges; e < edges + COUNT_OF(edges); e++) {
    if (!interval_length(e->rows) || !interval_length(e->columns)) continue;
    choose_columns(t, 1, e->columns);
    produce_whole(t, 1, e->rows,
                  grid_from(output, e->rows.first - rows.first, e->columns.first - all.first));
  }
  choose_columns(t, 1, all);
}

static void produce(task_state *t, size_t index, interval rows, grid output) {
  if (t->p->stages[index].copies_edges) produce_in_parts(t, rows, output);
  else produce_whole(t, index, rows, output);
}

void fetch_later(lookahead *ahead, grid g, interval lines, interval columns, size_t size) {
  size_t width = interval_length(columns) * (size_t)g.pixel,
         pitch = size < (size_t)g.pixel ? (size_t)g.pixel : 0;
  ptrdiff_t together = width == (size_t)g.line ? lines.end - lines.first : 1;
  for (ptrdiff_t y = lines.end - together;
       together > 0 && y >= lines.first && ahead->count < MOST_STRETCHES; y -= together) {
    const char *start = g.data + y * g.line + columns.first * g.pixel;
    ahead->stretches[ahead->count++] =
        (struct stretch){start, start + (size_t)together * width, size, pitch};
  }
}

/* Lists the task's pixels in these lines of a tensor that is shaped as the last stage's output. */
static void fetch_like_output(task_state *t, const char *data, size_t pitch, interval lines) {
  const stage *last = &t->p->stages[t->p->count - 1];
  fetch_later(&t->ahead,
              (grid){(char *)data, (ptrdiff_t)pitch, (ptrdiff_t)(pitch * last->x.output)}, lines,
              t->made[t->p->count - 1], last->channels * last->epilogue.element_size);
}

/* Lists what the band after this one reads and writes. It may belong to the next task or image. */
static void look_ahead(task_state *t, interval rows, size_t pitch) {
  const pipeline *p = t->p;
  const stage *first = p->stages, *last = &p->stages[p->count - 1];
  interval next = {rows.end, rows.end + (ptrdiff_t)p->tiling.band}, read = rows, wanted = next;
  for (const stage *s = last; s >= first; s--) {
    read = reached(&s->y, read);
    wanted = reached(&s->y, wanted);
  }
  ptrdiff_t made = (ptrdiff_t)(t->image * last->y.output),
            given = (ptrdiff_t)(t->image * first->y.input);
  t->ahead.count = 0;
  if (last->spreading)
    spreading_fetch(last->spreading, &t->ahead, t->image, next, t->made[p->count - 1], p->output);
  next = interval_clip((interval){made + next.first, made + next.end},
                       p->source.images * last->y.output);
  if (!last->spreading) fetch_like_output(t, p->output, pitch, next);
  map_place other = last->addend  ? (map_place){(char *)last->addend, pitch}
                    : last->chain ? chain_partner(last->chain)
                                  : (map_place){0};
  if (other.data && other.data != p->input && other.data != p->output)
    fetch_like_output(t, other.data, other.stride, next);
  fetch_later(&t->ahead, (grid){(char *)p->input, first->pixel, first->line},
              interval_clip((interval){given + read.end, given + wanted.end},
                            p->source.images * first->y.input),
              interval_clip(t->columns[0], first->x.input),
              input_channels(first) * input_element(first));
}

static size_t take_index(size_t *task, size_t count) {
  if (count == 1) return 0;
  size_t index = *task % count;
  *task /= count;
  return index;
}

void pipeline_task(const void *args, size_t task, void *scratch) {
  const pipeline *p = args;
  const tiling *cut = &p->tiling;
  ASSUME(p->count > 0);
  const stage *last = &p->stages[p->count - 1];
  task_state t;
  t.p = p;
  t.scratch = scratch;
  t.cold = true;
  t.ahead.count = 0;
  t.channels = part_of(last->channels, p->slice_unit, cut->slices, take_index(&task, cut->slices));
  interval strip =
      part_of(last->x.output, last->x.align, cut->strips, take_index(&task, cut->strips));
  interval rows = part_of(last->y.output, last->y.align, cut->parts, take_index(&task, cut->parts));
  t.image = task;
  t.source_image = p->source.image_of ? p->source.image_of[task] : task;
  choose_columns(&t, p->count - 1, strip);

  ptrdiff_t element = (ptrdiff_t)last->epilogue.element_size,
            pixel = last->pitch ? (ptrdiff_t)last->pitch : (ptrdiff_t)last->channels * element;
  ptrdiff_t line = (ptrdiff_t)last->x.output * pixel, band = (ptrdiff_t)cut->band;
  grid packed = {scratch, pixel, (ptrdiff_t)interval_length(strip) * pixel};
  char *corner = last->spreading ? NULL
                                 : p->output + (ptrdiff_t)(t.image * last->y.output) * line +
                                       strip.first * pixel + t.channels.first * element;
  for (ptrdiff_t y = rows.first; y < rows.end; y += band, t.cold = cut->cold_bands) {
    interval these = {y, MIN(y + band, rows.end)};
    if (cut->looks_ahead) look_ahead(&t, these, (size_t)pixel);
    produce(&t, p->count - 1, these,
            last->spreading ? packed : (grid){corner + y * line, pixel, line});
    if (last->spreading) spread_phases(last->spreading, packed, t.image, these, strip, p->output);
  }
}
