/* Packing a cell's matrices. */
#include "backends/cpu_acc/recurrent/matrix.h"

#include "backends/cpu_acc/products/parts.h"

#include "base/half.h"

#define MOST_LANES 16
#define CHUNK_WORDS 64

typedef union chunk {
  float reals[CHUNK_WORDS];
  int16_t steps[2 * CHUNK_WORDS];
  int8_t bytes[4 * CHUNK_WORDS];
} chunk;

/* Reads a row from word `first` on. What lies past its end stays 0. */
static void read_chunk(const tensor *t, word_format format, size_t row, size_t first, chunk *to) {
  size_t depth = (size_t)t->shape.dims[1], per_word = word_elements(format), size = 4 / per_word;
  size_t start = row * depth + first * per_word;
  size_t count = MIN(CHUNK_WORDS * per_word, depth - first * per_word);
  if (t->type == ULNA_FLOAT32 || (t->type == ULNA_INT8 && size == 1 && !zero_point_of(t, row))) {
    memcpy(to, (const char *)t->data + start * size, count * size);
    return;
  }
  for (size_t i = 0; i < count; i++) {
    if (format == WORD_FLOAT) to->reals[i] = (float)load_real(t, start + i);
    else if (format == WORD_PAIR)
      to->steps[i] = (int16_t)(load_int(t, start + i) - zero_point_of(t, row));
    else to->bytes[i] = (int8_t)(load_int(t, start + i) - zero_point_of(t, row));
  }
}

static uint32_t *header_at(const cell_matrix *m, size_t row, size_t column) {
  return (uint32_t *)m->header + row * m->columns + column;
}

/* Packs one vector of columns, from `count` rows that start with `row`. */
static void pack_vector(isa level, const cell_matrix *m, const tensor *weights, size_t column,
                        size_t row, size_t count) {
  size_t panel = gemm_panel_width(gemm_kernels_for(level)), first = column / panel * panel;
  size_t stride = 4 * MIN(panel, m->columns - first);
  char *to = m->panels + 4 * (first * m->steps + column - first);
  for (size_t word = 0; word < m->steps; word += CHUNK_WORDS) {
    chunk chunks[MOST_LANES] = {0};
    int32_t sums[MOST_LANES];
    for (size_t i = 0; i < count; i++) read_chunk(weights, m->format, row + i, word, &chunks[i]);
    panel_kernels_for(level)->interleave(m->format, (grid){(char *)chunks, .line = sizeof(chunk)},
                                         count, MIN(CHUNK_WORDS, m->steps - word),
                                         (grid){to + word * stride, .line = (ptrdiff_t)stride},
                                         sums);
    for (size_t i = 0; m->rounding && i < count; i++)
      *header_at(m, HEADER_FOURTH, column + i) += (uint32_t)sums[i];
  }
}

static void pack_header(const cell_matrix *m, const matrix_source *source, size_t column,
                        size_t row) {
  if (m->rounding)
    *header_at(m, HEADER_FACTOR, column) = float_bits(scale_of(source->weights, row));
  if (!source->bias) return;
  *header_at(m, m->rounding ? HEADER_THIRD : HEADER_START, column) =
      m->finish.kind == FINISH_SUMS ? (uint32_t)load_int(source->bias, row)
                                    : float_bits((float)load_real(source->bias, row));
}

static bool steps_fit_bytes(const tensor *t) {
  for (size_t i = 0; i < t->quantization.count; i++)
    if (type_min(t->type) - zero_point_of(t, i) < INT8_MIN ||
        type_max(t->type) - zero_point_of(t, i) > INT8_MAX)
      return false;
  return true;
}

void *cell_store_take(cell_store *store, size_t size) {
  char *taken = store->memory ? store->memory + store->size : NULL;
  store->size = size_add(store->size, size_add(size, -size % CACHE_LINE));
  return taken;
}

cell_matrix cell_matrix_pack(cell_store *store, matrix_source source, ulna_type sums, float bound) {
  const gemm_kernels *kernels = gemm_kernels_for(store->isa);
  size_t padded = round_up(source.units, kernels->lanes);
  finish_kind kind = sums == ULNA_INT32 ? FINISH_SUMS
                     : source.rounding  ? FINISH_SCALED
                                        : FINISH_FLOATS;
  word_format format = kind == FINISH_FLOATS ? WORD_FLOAT : WORD_PAIR;
  if (source.rounding && kernels->multiply[WORD_QUAD] && steps_fit_bytes(source.weights))
    format = WORD_QUAD;
  cell_matrix m = {kernels->multiply[format],
                   {kind, {-bound, bound}, .element_size = 4},
                   format,
                   source.rounding,
                   source.gates * padded,
                   divide_up((size_t)source.weights->shape.dims[1], word_elements(format))};
  if (store->matrices) store = store->matrices;
  m.panels = cell_store_take(store, size_multiply(4 * m.columns, m.steps));
  m.header = cell_store_take(store, 4 * m.columns * header_rows(kind));
  if (!store->memory || store->filled) return m;
  memset(m.header, 0, 4 * m.columns * header_rows(kind));
  for (size_t column = 0; column < m.columns; column += kernels->lanes) {
    size_t unit = column % padded, count = MIN(kernels->lanes, source.units - unit);
    size_t row = (source.first_gate + column / padded) * source.units + unit;
    pack_vector(store->isa, &m, source.weights, column, row, count);
    for (size_t i = 0; i < count; i++) pack_header(&m, &source, column + i, row + i);
  }
  return m;
}

gemm_call cell_matrix_call(const cell_matrix *m, size_t rows, char *input, size_t input_stride,
                           char *sums, size_t sums_stride) {
  gemm_call g = gemm_of_rows((grid){input, (ptrdiff_t)input_stride}, rows, m->steps, m->panels,
                             m->columns, (grid){sums, (ptrdiff_t)sums_stride}, &m->finish);
  g.header = m->header;
  g.header_stride = 4 * m->columns;
  return g;
}
