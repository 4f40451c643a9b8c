/* Packing a layer's weights and bias as its filter lays them out. */
#include "backends/cpu_acc/products/filter.h"

#include "base/half.h"

/* One column of a matrix, and where its weights come from. */
typedef struct column {
  size_t channel; /* of the layer's output */
  size_t start;   /* of its weights */
  size_t member;  /* among merged groups */
  size_t phases[MAX_SPATIAL_RANK];
} column;

typedef struct packer {
  const filter *f;
  const filter_layout *l;
  const layer_call *call;
  const tensor *weights;
  const gemm_kernels *gemm;
  const staging_kernels *staging;
  size_t size;           /* of a packed element */
  bool real;             /* floats hold real values, not integers */
  char *gathered, *rows; /* scratch */
} packer;

static column find_column(const packer *p, size_t matrix, size_t index) {
  const filter_layout *l = p->l;
  column c = {0};
  size_t n = index;
  if (index >= l->outputs) {
    n = index % l->outputs;
    c.member = index / l->outputs;
    for (int i = WIDTH; i >= DEPTH; i--) {
      c.phases[i] = c.member % l->axes[i].phases;
      c.member /= l->axes[i].phases;
    }
  }
  bool batched = p->call->layer->kind == LAYER_MAT_MUL;
  c.channel = batched ? n : (matrix * l->merged + c.member) * l->outputs + n;
  c.start = (batched ? matrix * l->inputs * l->outputs : 0) + c.channel * l->channel_stride;
  return c;
}

/* ---- Reading weights ---- */

/* `count` neighbouring weights of a column, with 4-bit ones widened to bytes. */
static const char *gather(const packer *p, size_t start, size_t count) {
  size_t size = type_size(p->weights->type), stride = p->l->element_stride;
  const char *data = p->weights->data;
  char *to = p->gathered;
  if (size && stride == 1) return data + start * size;
  if (size == 1) {
    for (size_t i = 0; i < count; i++) to[i] = data[start + i * stride];
  } else if (size) {
    for (size_t i = 0; i < count; i++) memcpy(to + 2 * i, data + 2 * (start + i * stride), 2);
  } else {
    int sign = p->weights->type == ULNA_INT4 ? 8 : 0;
    for (size_t i = 0, at = start; i < count; i++, at += stride)
      to[i] = (char)((((uint8_t)data[at / 2] >> (at % 2 * 4) & 15) ^ sign) - sign);
  }
  return to;
}

/* How many weights from this one on have its scale. */
static size_t scale_run(const packer *p, size_t element, size_t count) {
  const ulna_quantization *q = &p->weights->quantization;
  if (q->count <= 1 || !p->real) return count;
  axis_split split = split_around(&p->weights->shape, q->axis, q->axis);
  if (split.inner != p->l->element_stride) { /* the column does not run along the scales' axis */
    if (q->block) return 1;
    return split.inner < p->l->element_stride
               ? count
               : MIN(count, divide_up(split.inner - element % split.inner, p->l->element_stride));
  }
  size_t block = MAX((size_t)q->block, 1), along = element / split.inner % split.length;
  return MIN(count, MIN(block - along % block, split.length - along));
}

static void read_bytes(const packer *p, column c, size_t start, size_t count, char *to) {
  const tensor *w = p->weights;
  uint8_t flip = w->type == ULNA_UINT8 ? 0 : 0x80;
  conversion kind = p->size == 1   ? CONVERT_FLIP
                    : p->size == 2 ? CONVERT_BYTES_TO_INT16
                                   : CONVERT_BYTES_TO_FLOATS;
  const char *from = gather(p, start, count);
  for (size_t done = 0, length; done < count; done += length) {
    size_t element = start + done * p->l->element_stride,
           entry = p->real ? scale_index(w, element) : c.channel;
    length = scale_run(p, element, count - done);
    p->staging->convert[kind](&(convert_call){{(char *)from + done},
                                              {to + done * p->size},
                                              1,
                                              1,
                                              length,
                                              .flip = kind == CONVERT_FLIP ? flip ^ 0x80 : flip,
                                              .zero = (uint8_t)(zero_point_of(w, entry) + flip),
                                              .scale = p->real ? scale_of(w, entry) : 1});
  }
}

static void read_weights(const packer *p, column c, size_t start, size_t count, char *to) {
  const tensor *w = p->weights;
  if (ulna_type_bits(w->type) <= 8) {
    read_bytes(p, c, start, count, to);
  } else if (w->type == ULNA_FLOAT32 && p->l->element_stride == 1) {
    memcpy(to, (const char *)w->data + start * sizeof(float), count * sizeof(float));
  } else if (w->type == ULNA_FLOAT16) {
    p->staging->convert[CONVERT_HALVES_TO_FLOATS](
        &(convert_call){{(char *)gather(p, start, count)}, {to}, 1, 1, count});
  } else {
    for (size_t i = 0; i < count; i++)
      ((float *)to)[i] = (float)load_real(w, start + i * p->l->element_stride);
  }
}

static bool find_tap(const tap_map *axis, size_t phase, size_t tap, size_t *found) {
  ptrdiff_t at =
      axis->origin + (ptrdiff_t)tap * axis->tap_step + (ptrdiff_t)phase * axis->phase_step;
  *found = (size_t)(at / axis->divisor);
  return at >= 0 && at % axis->divisor == 0 && *found < axis->size;
}

static bool keeps_order(const filter_layout *l) {
  for (int i = DEPTH; i <= WIDTH; i++)
    if (l->axes[i].tap_step != 1 || l->axes[i].phases > 1) return false;
  return l->merged == 1 && l->axes[DEPTH].taps == 1;
}

static size_t run_size(const packer *p) { return round_up(p->l->run_length * p->size, 4); }

/* Writes a column's runs one after the other, each padded with zeros to whole words. */
static void read_column(const packer *p, column c, char *to) {
  const filter_layout *l = p->l;
  size_t used = l->run_length * p->size, size = run_size(p);
  bool in_order = keeps_order(l);
  if (in_order && used == size) {
    read_weights(p, c, c.start, l->runs * l->run_length, to);
    return;
  }
  for (size_t run = 0; run < l->runs; run++) {
    if (in_order) read_weights(p, c, c.start + run * l->run_length, l->run_length, to + run * size);
    else memset(to + run * size, p->f->weight_zero, used);
    memset(to + run * size + used, 0, size - used);
  }
  const tap_map *axes = l->axes;
  for (size_t tap = 0; !in_order && tap < axes[HEIGHT].taps * axes[WIDTH].taps; tap++) {
    size_t z, y, x, at = tap * l->channels;
    if (!find_tap(&axes[HEIGHT], c.phases[HEIGHT], tap / axes[WIDTH].taps, &y) ||
        !find_tap(&axes[WIDTH], c.phases[WIDTH], tap % axes[WIDTH].taps, &x))
      continue;
    char *pixel = to + at / l->run_length * size + at % l->run_length * p->size;
    for (size_t plane = 0; plane < axes[DEPTH].taps; plane++)
      if (find_tap(&axes[DEPTH], c.phases[DEPTH], plane, &z))
        read_weights(
            p, c, c.start + ((z * axes[HEIGHT].size + y) * axes[WIDTH].size + x) * l->inputs,
            l->inputs, pixel + (c.member * axes[DEPTH].taps + plane) * l->inputs * p->size);
  }
}

/* ---- Headers ---- */

/* `sum` is that of the column's weights, less their zero point. */
static void make_header(const packer *p, size_t channel, uint32_t sum, uint32_t header[4]) {
  const tensor *bias = input_of(p->call, 2);
  finish_kind kind = p->f->finish.kind;
  if (p->f->arithmetic != PRODUCT_EXACT) {
    uint32_t real = float_bits(bias ? (float)load_real(bias, channel) : 0);
    header[HEADER_START] = kind == FINISH_FLOATS ? real : 0;
    if (kind == FINISH_FLOATS) return;
    header[HEADER_FACTOR] = float_bits(scale_of(p->weights, channel));
    header[HEADER_THIRD] = real;
    header[HEADER_FOURTH] = sum;
    return;
  }
  int64_t offset = bias ? load_int(bias, channel) : 0;
  header[HEADER_START] =
      (kind == FINISH_WIDE ? 0 : (uint32_t)offset) - (uint32_t)p->f->input_zero * sum;
  header[HEADER_FACTOR] = float_bits(product_factor(p->call, channel));
  if (kind != FINISH_WIDE) return;
  header[HEADER_THIRD] = (uint32_t)CLAMP(offset >> WIDE_BIAS_SHIFT, INT32_MIN, INT32_MAX);
  header[HEADER_FOURTH] = (uint32_t)(offset & ((1 << WIDE_BIAS_SHIFT) - 1));
}

/* ---- Panels ---- */

static size_t column_size(const filter_layout *l) {
  return round_up(l->runs * l->run_length * sizeof(float), CACHE_LINE) + CACHE_LINE;
}

static size_t panel_columns(const filter *f) {
  const gemm_kernels *gemm = gemm_kernels_for(f->isa);
  return gemm->panel_vectors * gemm->lanes;
}

typedef struct panel {
  size_t matrix, first, count; /* its columns */
  size_t row_size;
  char *rows;
  int32_t *sums;
} panel;

static void pack_vector(const packer *p, const panel *to, size_t first) {
  const filter_layout *l = p->l;
  size_t lanes = p->gemm->lanes, stride = round_up(l->runs * run_size(p), CACHE_LINE) | CACHE_LINE;
  for (size_t i = 0; i < lanes; i++) {
    if (first + i < to->count)
      read_column(p, find_column(p, to->matrix, to->first + first + i), p->rows + i * stride);
    else memset(p->rows + i * stride, 0, stride);
  }
  char *vector = to->rows + 4 * first, *spatial = p->rows + lanes * stride;
  p->gemm->interleave(l->format, p->rows, stride, l->runs * l->steps, l->side ? spatial : vector,
                      l->side ? 4 * lanes : to->row_size, to->sums ? to->sums + first : NULL);
  if (l->side)
    winograd_kernels_for(p->f->isa)->from_weights(l->side, spatial, l->channels, vector,
                                                  to->row_size);
}

static void pack_panel(const packer *p, const panel *to) {
  const filter_layout *l = p->l;
  if (l->element_stride > 1 && p->weights->type == ULNA_FLOAT32) { /* the rows are there already */
    size_t used = to->count * sizeof(float);
    char *from =
        (char *)p->weights->data + find_column(p, to->matrix, to->first).start * sizeof(float);
    if (used < to->row_size)
      p->staging->fill(to->rows + used, (ptrdiff_t)to->row_size, l->steps, to->row_size - used, 0);
    p->staging->convert[CONVERT_COPY](
        &(convert_call){{from, 0, (ptrdiff_t)(l->element_stride * sizeof(float))},
                        {to->rows, 0, (ptrdiff_t)to->row_size},
                        l->steps,
                        1,
                        used});
    return;
  }
  for (size_t first = 0; first < to->count; first += p->gemm->lanes) pack_vector(p, to, first);
}

static void pack_dense(const packer *p, const packing *job, size_t task) {
  const filter_layout *l = p->l;
  size_t width = panel_columns(p->f), panels = divide_up(l->columns, width),
         padded = round_up(l->columns, p->gemm->lanes);
  panel to = {task / panels, task % panels * width};
  to.count = MIN(l->columns - to.first, width);
  to.row_size = 4 * MIN(padded - to.first, width);
  size_t rows = l->matrix_size / (4 * padded) - (l->format != WORD_FLOAT);
  char *matrix = job->weights + to.matrix * l->matrix_size;
  to.rows = matrix + 4 * to.first * rows;
  to.sums = l->format == WORD_FLOAT ? NULL : (int32_t *)(matrix + 4 * padded * rows) + to.first;
  if (!job->has_weights) pack_panel(p, &to);

  uint32_t carried = (uint32_t)p->f->weight_zero * (uint32_t)(l->runs * l->run_length);
  for (size_t i = 0; i < to.row_size / 4; i++) {
    uint32_t header[4] = {0};
    if (i < to.count && (to.sums || input_of(p->call, 2)))
      make_header(p, find_column(p, to.matrix, to.first + i).channel,
                  to.sums ? (uint32_t)to.sums[i] - carried : 0, header);
    for (size_t row = 0; row < header_rows(p->f->finish.kind); row++)
      ((uint32_t *)(job->headers + row * p->f->header_stride))[to.matrix * padded + to.first + i] =
          header[row];
  }
}

/* ---- Depthwise blocks ---- */

/* `words` is one lane of a block, whose rows are `width` words apart. */
static void pack_quads(const filter_layout *l, const float *values, uint32_t *words) {
  const tap_map *y = &l->axes[HEIGHT], *x = &l->axes[WIDTH];
  size_t taps = l->run_length;
  for (size_t row = 0; row < divide_up(taps, 4) * l->planes; row++) words[row * l->width] = 0;
  for (size_t line = 0; line < y->taps; line++) {
    for (size_t across = 0; across < x->taps; across++) {
      size_t slot = quad_slot(l->order, y->taps, line, across);
      int32_t rest = (int32_t)values[line * x->taps + across];
      for (size_t plane = 0; plane < l->planes; plane++) {
        int32_t part = CLAMP(rest, INT8_MIN, INT8_MAX);
        words[(slot / 4 * l->planes + plane) * l->width] |= (uint32_t)(part & 0xff)
                                                            << (slot % 4 * 8);
        rest -= part;
      }
    }
  }
}

static void pack_block(const packer *p, uint32_t *block, size_t index) {
  const filter_layout *l = p->l;
  size_t height = l->axes[HEIGHT].taps, across = l->axes[WIDTH].taps,
         header_size = header_rows(p->f->finish.kind);
  bool quads = l->method == METHOD_QUAD_DEPTHWISE;
  float *values = (float *)p->rows;
  for (size_t i = 0; i < l->width; i++) {
    column c = find_column(p, (index * l->width + i) % p->f->groups, 0);
    read_column(p, c, p->rows);
    uint32_t sum = 0, header[4] = {0};
    for (size_t tap = 0; !p->real && tap < l->run_length; tap++)
      sum += (uint32_t)(int32_t)values[tap];
    make_header(p, c.channel, sum, header);
    uint32_t *words = block + (quads ? i % 16 / 4 * p->gemm->lanes + i / 16 * 4 + i % 4 : i);
    for (size_t row = 0; row < header_size; row++, words += l->width) *words = header[row];
    if (quads) pack_quads(l, values, words);
    for (size_t x = 0; !quads && x < across; x++)
      for (size_t y = 0; y < height; y++, words += l->width)
        *words = float_bits(values[y * across + x]);
  }
}

/* ---- Jobs ---- */

size_t filter_pack_tasks(const filter *f) {
  const filter_layout *l = &f->layout;
  return filter_is_depthwise(f) ? l->period : l->matrices * divide_up(l->columns, panel_columns(f));
}

size_t filter_pack_scratch(const filter *f) {
  size_t columns =
      filter_is_depthwise(f) ? 1 : gemm_kernels_for(f->isa)->lanes * (f->layout.side ? 2 : 1);
  return size_multiply(1 + columns, column_size(&f->layout));
}

void filter_pack(const packing *job, size_t task, void *scratch) {
  const filter *f = job->filter;
  const filter_layout *l = &f->layout;
  packer p = {f,
              l,
              job->call,
              input_of(job->call, 1),
              gemm_kernels_for(f->isa),
              staging_kernels_for(f->isa),
              .size = sizeof(float) >> l->format,
              .real = f->finish.kind == FINISH_FLOATS,
              .gathered = scratch,
              .rows = (char *)scratch + column_size(l)};
  if (filter_is_depthwise(f))
    pack_block(&p, (uint32_t *)(job->weights + task * l->matrix_size), task);
  else pack_dense(&p, job, task);
}
