/* Packing a filter's panels, and sharing out the packing of any filter. */
#include "backends/cpu_acc/products/crossed.h"
#include "backends/cpu_acc/products/packer.h"
#include "backends/cpu_acc/products/winograd.h"

typedef struct panel {
  size_t matrix, first, count; /* its columns */
  size_t row_size;
  char *rows;
  int32_t *sums;
} panel;

/* Room for a column in any form. An odd count of cache lines keeps columns out of each other's way.
 */
static size_t column_size(const filter_layout *l) {
  return round_up(l->runs * l->run_length * sizeof(float), CACHE_LINE) | CACHE_LINE;
}

/* Whether the layer's weights are words of the packed format already. */
static bool holds_words(const packer *p) {
  return p->in_order && !p->l->compact.bits &&
         (p->l->format == WORD_FLOAT ? p->weights->type == ULNA_FLOAT32
                                     : p->l->format == WORD_QUAD && p->weights->type == ULNA_INT8);
}

/* As a product of two activations has them on x86. */
static bool holds_unsigned_quads(const packer *p) {
  return p->in_order && p->l->format == WORD_QUAD && p->weights->type == ULNA_UINT8;
}

static char *stored_column(const packer *p, size_t matrix, size_t index) {
  return (char *)p->weights->data + find_column(p, matrix, index).start * p->size;
}

/* `floats` is room for the column on its way. */
static void read_half_column(const packer *p, column c, char *floats, char *to) {
  read_column(p, c, floats);
  p->staging->convert[CONVERT_FLOATS_TO_HALVES](
      &(convert_call){{floats}, {to}, 1, 1, p->l->runs * p->l->run_length});
}

/* `taps` has room for the zeros that fill the last chunk. */
static void transform_vector(const packer *p, char *taps, char *to, size_t row_size) {
  const filter_layout *l = p->l;
  winograd_form form = winograd_form_of(l);
  size_t steps = l->channels / word_elements(l->format), tap_size = steps * 4 * p->gemm->lanes,
         given = l->axes[HEIGHT].taps * l->axes[WIDTH].taps;
  if (form.axes == 1)
    memset(taps + given * tap_size, 0, (l->chunks * form.taps - given) * tap_size);
  for (size_t chunk = 0; chunk < l->chunks; chunk++)
    winograd_kernels_for(p->f->isa)->from_weights(
        l->format, l->form, taps + chunk * form.taps * tap_size, steps,
        (grid){to + chunk * steps * row_size, (ptrdiff_t)row_size,
               (ptrdiff_t)(l->chunks * steps * row_size)});
}

static void pack_vector(const packer *p, const panel *to, size_t first) {
  const filter_layout *l = p->l;
  size_t lanes = p->gemm->lanes, stride = column_size(l), count = MIN(to->count - first, lanes);
  char *from = p->rows, *vector = to->rows + 4 * first, *spare = p->rows + lanes * stride;
  if (holds_words(p) && l->element_stride == 1 && run_size(p) == l->run_length * p->size) {
    from = stored_column(p, to->matrix, to->first + first);
    stride = l->channel_stride * p->size;
  } else {
    for (size_t i = 0; i < count; i++) {
      column c = find_column(p, to->matrix, to->first + first + i);
      if (l->compact.bits) read_compact_column(p, c, (uint32_t *)(from + i * stride));
      else if (l->format == WORD_HALVES) read_half_column(p, c, spare, from + i * stride);
      else read_column(p, c, from + i * stride);
    }
  }
  bool tiled = l->method == METHOD_WINOGRAD;
  panel_kernels_for(p->f->isa)->interleave(l->format, (grid){from, .line = (ptrdiff_t)stride},
                                           count, tiled ? l->runs * l->steps : l->panel_rows,
                                           tiled ? (grid){spare, .line = 4 * (ptrdiff_t)lanes}
                                                 : (grid){vector, .line = (ptrdiff_t)to->row_size},
                                           to->sums ? to->sums + first : NULL);
  if (tiled) transform_vector(p, spare, vector, to->row_size);
}

/* For weights whose columns lie side by side, as a panel's do. */
static void copy_rows(const packer *p, const panel *to) {
  const filter_layout *l = p->l;
  grid from = {stored_column(p, to->matrix, to->first),
               .line = (ptrdiff_t)(l->element_stride * p->size)};
  grid rows = {to->rows, .line = (ptrdiff_t)to->row_size};
  size_t used = to->count * sizeof(float);
  if (l->format == WORD_QUAD) {
    if (p->weights->type == ULNA_UINT8) {
      grid flipped = {p->rows, .line = (ptrdiff_t)filter_panel_width(p->f)};
      p->staging->convert[CONVERT_FLIP](
          &(convert_call){from, flipped, l->inputs, 1, to->count, .flip = 0x80});
      from = flipped;
    }
    panel_kernels_for(p->f->isa)->stack_quads(from, to->count, l->inputs, rows, to->sums);
    return;
  }
  if (used < to->row_size)
    p->staging->fill(to->rows + used, rows.line, l->steps, to->row_size - used, 0);
  p->staging->convert[CONVERT_COPY](&(convert_call){from, rows, l->steps, 1, used});
}

static void drop_idle_runs(const packer *p, const panel *to) {
  size_t size = p->l->steps * to->row_size;
  char *end = to->rows;
  for (size_t run = 0; run < p->l->runs; run++)
    if (filter_keeps_run(p->f, to->first / filter_panel_width(p->f), run))
      end = (char *)memmove(end, to->rows + run * size, size) + size;
}

static void pack_rows(const packer *p, const panel *to) {
  const filter_layout *l = p->l;
  if (l->method == METHOD_NARROW)
    for (size_t i = 0; i < to->count; i++)
      read_column(p, find_column(p, to->matrix, i), to->rows + i * l->panel_rows * sizeof(float));
  else if (l->element_stride > 1 && (holds_words(p) || holds_unsigned_quads(p))) copy_rows(p, to);
  else
    for (size_t first = 0; first < to->count; first += p->gemm->lanes) pack_vector(p, to, first);
  if (p->gemm->arrange[l->format])
    p->gemm->arrange[l->format](to->rows, to->row_size, l->runs, l->steps);
  if (l->drops_runs) drop_idle_runs(p, to);
}

static void pack_panel(const packer *p, const packing *job, size_t task) {
  const filter_layout *l = p->l;
  size_t width = filter_panel_width(p->f), panels = divide_up(l->columns, width),
         padded = round_up(l->columns, p->gemm->lanes);
  panel to = {task / panels, task % panels * width};
  to.count = MIN(l->columns - to.first, width);
  to.row_size = 4 * MIN(padded - to.first, width);
  char *matrix = job->weights + to.matrix * l->matrix_size;
  to.rows = matrix + 4 * to.first * l->panel_rows;
  to.sums =
      word_is_real(l->format) ? NULL : (int32_t *)(matrix + 4 * padded * l->panel_rows) + to.first;
  if (!job->has_weights) pack_rows(p, &to);
  if (!job->has_weights && l->crossed_steps) crossed_balance(p->f, matrix, to.first);

  uint32_t *header = (uint32_t *)job->headers + to.matrix * padded + to.first;
  p->staging->fill((char *)header, (ptrdiff_t)p->f->header_stride, header_rows(p->f->finish.kind),
                   to.row_size, 0);
  for (size_t i = 0, run; i < to.count; i += run) {
    run = MIN(to.count - i, l->outputs - (to.first + i) % l->outputs);
    write_header(p, find_column(p, to.matrix, to.first + i).channel, run,
                 to.sums ? to.sums + i : NULL, header + i, p->f->header_stride / 4);
  }
}

size_t filter_pack_tasks(const filter *f) {
  const filter_layout *l = &f->layout;
  return filter_is_depthwise(f) ? l->period
                                : l->matrices * divide_up(l->columns, filter_panel_width(f));
}

size_t filter_pack_scratch(const filter *f) {
  size_t lanes = gemm_kernels_for(f->isa)->lanes,
         spare = f->layout.method == METHOD_WINOGRAD ? 2 * lanes : f->layout.format == WORD_HALVES,
         columns = filter_is_depthwise(f) ? 1 : lanes + spare;
  return size_multiply(1 + columns, column_size(&f->layout));
}

static bool keeps_order(const filter_layout *l) {
  for (int i = DEPTH; i <= WIDTH; i++)
    if (l->axes[i].tap_step != 1 || l->axes[i].phases > 1) return false;
  return l->merged == 1 && l->axes[DEPTH].taps == 1;
}

void filter_pack(const packing *job, size_t task, void *scratch) {
  const filter *f = job->filter;
  const filter_layout *l = &f->layout;
  packer p = {f,
              l,
              job->call,
              input_of(job->call, 1),
              input_of(job->call, 2),
              gemm_kernels_for(f->isa),
              staging_kernels_for(f->isa),
              .size = word_is_real(l->format) ? sizeof(float) : 4 / word_elements(l->format),
              .real = f->finish.kind == FINISH_FLOATS,
              .in_order = keeps_order(l),
              .gathered = scratch,
              .rows = (char *)scratch + column_size(l)};
  if (filter_is_depthwise(f))
    pack_depthwise_block(&p, (uint32_t *)(job->weights + task * l->matrix_size), task);
  else pack_panel(&p, job, task);
}
