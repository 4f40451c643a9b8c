/* Packing a cell's matrices. */
#include "backends/cpu_acc/recurrent/matrix.h"

#define MOST_LANES 16
#define CHUNK_WORDS 64

typedef union chunk {
  float reals[CHUNK_WORDS];
  int16_t steps[2 * CHUNK_WORDS];
} chunk;

/* Reads a row from word `first` on. What lies past its end stays 0. */
static void read_chunk(const tensor *t, word_format format, size_t row, size_t first, chunk *to) {
  size_t depth = (size_t)t->shape.dims[1], per_word = format == WORD_PAIR ? 2 : 1;
  size_t start = row * depth + first * per_word;
  size_t count = MIN(CHUNK_WORDS * per_word, depth - first * per_word);
  if (t->type == ULNA_FLOAT32) {
    memcpy(to->reals, (const char *)t->data + start * sizeof(float), count * sizeof(float));
    return;
  }
  for (size_t i = 0; i < count; i++) {
    if (format == WORD_FLOAT) to->reals[i] = (float)load_real(t, start + i);
    else to->steps[i] = (int16_t)(load_int(t, start + i) - zero_point_of(t, row));
  }
}

/* Packs one vector of columns, from `count` rows that start with `row`. */
static void pack_vector(const gemm_kernels *kernels, const cell_matrix *m, const tensor *weights,
                        word_format format, size_t column, size_t row, size_t count) {
  size_t panel = gemm_panel_width(kernels), first = column / panel * panel;
  size_t stride = 4 * MIN(panel, m->columns - first);
  char *to = m->panels + 4 * (first * m->steps + column - first);
  for (size_t word = 0; word < m->steps; word += CHUNK_WORDS) {
    chunk chunks[MOST_LANES] = {0};
    int32_t sums[MOST_LANES];
    for (size_t i = 0; i < count; i++) read_chunk(weights, format, row + i, word, &chunks[i]);
    kernels->interleave(format, (grid){(char *)chunks, .line = sizeof(chunk)}, count,
                        MIN(CHUNK_WORDS, m->steps - word),
                        (grid){to + word * stride, .line = (ptrdiff_t)stride}, sums);
  }
}

void *cell_store_take(cell_store *store, size_t size) {
  char *taken = store->memory ? store->memory + store->size : NULL;
  store->size = size_add(store->size, size_add(size, -size % CACHE_LINE));
  return taken;
}

cell_matrix cell_matrix_pack(cell_store *store, matrix_source source, word_format format,
                             float bound) {
  const gemm_kernels *kernels = gemm_kernels_for(store->isa);
  size_t padded = round_up(source.units, kernels->lanes);
  cell_matrix m = {
      kernels->multiply[format],
      {format == WORD_FLOAT ? FINISH_FLOATS : FINISH_SUMS, {-bound, bound}, .element_size = 4},
      source.gates * padded,
      divide_up((size_t)source.weights->shape.dims[1], format == WORD_PAIR ? 2 : 1)};
  m.panels = cell_store_take(store, size_multiply(4 * m.columns, m.steps));
  m.header = cell_store_take(store, 4 * m.columns);
  if (!store->memory) return m;
  memset(m.header, 0, 4 * m.columns);
  tensor header = {.type = format == WORD_FLOAT ? ULNA_FLOAT32 : ULNA_INT32, .data = m.header};
  for (size_t column = 0; column < m.columns; column += kernels->lanes) {
    size_t unit = column % padded, count = MIN(kernels->lanes, source.units - unit);
    size_t row = (source.first_gate + column / padded) * source.units + unit;
    pack_vector(kernels, &m, source.weights, format, column, row, count);
    for (size_t i = 0; source.bias && i < count; i++) {
      if (format == WORD_FLOAT) store_real(&header, column + i, load_real(source.bias, row + i));
      else store_int(&header, column + i, load_int(source.bias, row + i));
    }
  }
  return m;
}

gemm_call cell_matrix_call(const cell_matrix *m, size_t rows, char *input, size_t input_stride,
                           char *sums, size_t sums_stride) {
  static const ptrdiff_t no_offset = 0;
  return (gemm_call){.input = {input, (ptrdiff_t)input_stride},
                     .output = {sums, (ptrdiff_t)sums_stride},
                     .width = rows,
                     .pixels = rows,
                     .offsets = &no_offset,
                     .runs = 1,
                     .steps = m->steps,
                     .panels = m->panels,
                     .columns = m->columns,
                     .header = m->header,
                     .finish = &m->finish};
}
