/* Reading a layer's weights and bias, of any type, as packed columns and headers. */
#include "backends/cpu_acc/products/methods/columns.h"

#include "backends/cpu_acc/products/sums.h"
#include "base/half.h"

int_range weight_zeros(const tensor *weights) {
  int32_t shift = weights->type == ULNA_UINT8 ? 128 : 0;
  int_range zeros = {INT32_MAX, INT32_MIN};
  for (size_t i = 0; i < MAX(weights->quantization.count, 1); i++) {
    zeros.min = MIN(zeros.min, zero_point_of(weights, i) - shift);
    zeros.max = MAX(zeros.max, zero_point_of(weights, i) - shift);
  }
  return zeros;
}

void stage_input(const tensor *input, size_t size, bool as_unsigned, filter *f) {
  bool rounded = f->arithmetic == PRODUCT_ROUNDED && f->epilogue.kind != EPILOGUE_FLOATS;
  f->staged_size = size;
  f->input_size = rounded ? 1 : type_size(input->type);
  f->conversion = CONVERT_COPY;
  if (f->input_size > 1) return;
  uint8_t to_signed = size == 1 && !as_unsigned ? 0x80 : 0;
  f->flip = byte_flip(input) ^ to_signed;
  f->input_zero = unsigned_zero_point(input) - to_signed;
  if (size > 1) f->conversion = size == 2 ? CONVERT_BYTES_TO_INT16 : CONVERT_BYTES_TO_FLOATS;
  else if (f->flip && !rounded) f->conversion = CONVERT_FLIP;
}

static bool keeps_order(const filter_layout *l) {
  for (int i = DEPTH; i <= WIDTH; i++)
    if (l->axes[i].tap_step != 1 || l->axes[i].phases > 1) return false;
  return l->merged == 1 && l->axes[DEPTH].taps == 1;
}

column_reader column_reader_for(const packing *job, void *scratch) {
  const filter *f = job->filter;
  const filter_layout *l = &f->layout;
  return (column_reader){.f = f,
                         .l = l,
                         .call = job->call,
                         .weights = input_of(job->call, 1),
                         .bias = input_of(job->call, 2),
                         .staging = staging_kernels_for(f->cpu),
                         .size = gemm_is_float(l->type) || !f->gemm ? sizeof(float)
                                                                    : 4 / word_elements(l->type),
                         .real = f->epilogue.kind == EPILOGUE_FLOATS,
                         .in_order = keeps_order(l),
                         .gathered = scratch,
                         .rest = (char *)scratch + column_room(l)};
}

/* `count` neighbouring weights of a column, with 4-bit ones widened to bytes. */
static const char *gather(const column_reader *p, size_t start, size_t count) {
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
static size_t scale_run(const column_reader *p, size_t element, size_t count) {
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

static void read_bytes(const column_reader *p, column c, size_t start, size_t count, char *to) {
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
    p->staging->convert[kind](&(convert_call){.input.data = (char *)from + done,
                                              .output.data = to + done * p->size,
                                              .lines = 1,
                                              .runs = 1,
                                              .length = length,
                                              .flip = kind == CONVERT_FLIP ? flip ^ 0x80 : flip,
                                              .zero = (uint8_t)(zero_point_of(w, entry) + flip),
                                              .scale = p->real ? scale_of(w, entry) : 1});
  }
}

static void read_weights(const column_reader *p, column c, size_t start, size_t count, char *to) {
  const tensor *w = p->weights;
  if (ulna_type_bits(w->type) <= 8) {
    read_bytes(p, c, start, count, to);
  } else if (w->type == ULNA_FLOAT32 && p->l->element_stride == 1) {
    memcpy(to, (const char *)w->data + start * sizeof(float), count * sizeof(float));
  } else if (w->type == ULNA_FLOAT16) {
    p->staging->convert[CONVERT_HALVES_TO_FLOATS](
        &(convert_call){.input.data = (char *)gather(p, start, count),
                        .output.data = to,
                        .lines = 1,
                        .runs = 1,
                        .length = count});
  } else {
    for (size_t i = 0; i < count; i++)
      ((float *)to)[i] = (float)load_real(w, start + i * p->l->element_stride);
  }
}

/* Puts each of the layer's taps where this column's phase has it. */
static void place_taps(const column_reader *p, column c, char *to) {
  const filter_layout *l = p->l;
  const tap_map *axes = l->axes;
  size_t phases[MAX_SPATIAL_RANK], member = c.copy;
  for (int i = WIDTH; i >= DEPTH; i--) {
    phases[i] = member % axes[i].phases;
    member /= axes[i].phases;
  }
  for (size_t tap = 0; tap < axes[HEIGHT].taps * axes[WIDTH].taps; tap++) {
    size_t z, y, x, at = tap * l->channels;
    if (!find_tap(&axes[HEIGHT], phases[HEIGHT], tap / axes[WIDTH].taps, &y) ||
        !find_tap(&axes[WIDTH], phases[WIDTH], tap % axes[WIDTH].taps, &x))
      continue;
    char *pixel = to + at / l->run_length * run_size(p) + at % l->run_length * p->size;
    for (size_t plane = 0; plane < axes[DEPTH].taps; plane++)
      if (find_tap(&axes[DEPTH], phases[DEPTH], plane, &z))
        read_weights(p, c,
                     c.start + ((z * axes[HEIGHT].size + y) * axes[WIDTH].size + x) * l->inputs,
                     l->inputs, pixel + (member * axes[DEPTH].taps + plane) * l->inputs * p->size);
  }
}

void read_column(const column_reader *p, column c, char *to) {
  const filter_layout *l = p->l;
  size_t used = l->run_length * p->size, size = run_size(p);
  if (p->in_order && used == size) {
    read_weights(p, c, c.start, l->runs * l->run_length, to);
    return;
  }
  for (size_t run = 0; run < l->runs; run++) {
    if (p->in_order)
      read_weights(p, c, c.start + run * l->run_length, l->run_length, to + run * size);
    else memset(to + run * size, p->f->weight_zero, used);
    memset(to + run * size + used, 0, size - used);
  }
  if (!p->in_order) place_taps(p, c, to);
}

void store_halves(const column_reader *p, const void *floats, size_t runs, size_t length,
                  void *to) {
  size_t size = round_up(2 * length, 4);
  for (size_t run = 1; length % 2 && run <= runs; run++) memset((char *)to + run * size - 2, 0, 2);
  p->staging->convert[CONVERT_FLOATS_TO_HALVES](
      &(convert_call){.input = {(char *)floats, (ptrdiff_t)(length * sizeof(float))},
                      .output = {to, (ptrdiff_t)size},
                      .lines = 1,
                      .runs = runs,
                      .length = length});
}

void read_quantized_column(const column_reader *p, column c, uint32_t *to) {
  const filter_layout *l = p->l;
  const weight_only_format *format = &l->weight_only;
  const tensor *w = p->weights;
  size_t size = format->block * format->bits / 8;
  int32_t shift = middle_code(w->type);
  uint32_t flip = (uint32_t)shift * (format->bits == 8 ? 0x01010101U : 0x11111111U);
  bool stored = l->element_stride == 1;
  const char *from =
      stored ? (const char *)w->data + c.start * format->bits / 8 : gather(p, c.start, l->inputs);
  for (size_t i = 0; !stored && format->bits == 4 && i < l->inputs / 2; i++)
    p->gathered[i] = (char)((from[2 * i] & 15) | (from[2 * i + 1] & 15) << 4);
  for (size_t k = 0; k < l->inputs; k += format->block, from += size) {
    size_t entry = scale_index(w, c.start + k * l->element_stride);
    *to++ = float_bits(scale_of(w, entry));
    if (format->has_zeros) *to++ = float_bits((float)(zero_point_of(w, entry) - shift));
    memcpy(to, from, size);
    for (size_t i = 0; i < size / 4; i++) *to++ ^= flip;
  }
}

static void write_real_bias(const column_reader *p, size_t channel, size_t count, uint32_t *to) {
  if (!p->bias) memset(to, 0, count * sizeof *to);
  else if (p->bias->type == ULNA_FLOAT32)
    memcpy(to, (const char *)p->bias->data + channel * sizeof *to, count * sizeof *to);
  else
    for (size_t i = 0; i < count; i++) to[i] = float_bits((float)load_real(p->bias, channel + i));
}

void write_header(const column_reader *p, size_t channel, size_t count, const int32_t *sums,
                  uint32_t *to, size_t stride) {
  epilogue_kind kind = p->f->epilogue.kind;
  bool rounded = p->f->arithmetic == PRODUCT_ROUNDED;
  if (kind == EPILOGUE_FLOATS || rounded)
    write_real_bias(p, channel, count,
                    kind == EPILOGUE_FLOATS ? to : to + HEADER_FLOAT_BIAS * stride);
  uint32_t carried = (uint32_t)p->f->weight_zero * (uint32_t)(p->l->runs * p->l->run_length);
  float factor = 0;
  for (size_t i = 0; kind != EPILOGUE_FLOATS && i < count; i++, to++) {
    uint32_t sum = (uint32_t)sums[i] - carried;
    if (kind != EPILOGUE_SUMS && (i == 0 || p->weights->quantization.count > 1))
      factor = rounded ? scale_of(p->weights, channel + i) : product_factor(p->call, channel + i);
    channel_terms terms = {p->bias && !rounded ? load_int(p->bias, channel + i) : 0, factor};
    if (kind == EPILOGUE_BYTES) terms = byte_channel_terms(p->call, channel + i, terms);
    int64_t bias = terms.bias;
    to[HEADER_START] =
        rounded ? 0
                : (kind == EPILOGUE_WIDE ? 0 : (uint32_t)bias) - (uint32_t)p->f->input_zero * sum;
    if (kind == EPILOGUE_SUMS) continue;
    to[HEADER_FACTOR * stride] = float_bits(terms.factor);
    if (MAY_BIAS_SUMS && kind == EPILOGUE_BYTES)
      to[HEADER_OFFSET * stride] =
          possible_sum_forms(p, channel + i, (int32_t)sum, bias, terms.factor);
    if (rounded) to[HEADER_WEIGHT_SUM * stride] = sum;
    if (kind != EPILOGUE_WIDE) continue;
    to[HEADER_BIAS_HIGH * stride] = (uint32_t)CLAMP(bias >> WIDE_BIAS_SHIFT, INT32_MIN, INT32_MAX);
    to[HEADER_BIAS_LOW * stride] = (uint32_t)(bias & ((1 << WIDE_BIAS_SHIFT) - 1));
  }
}
