/* Packing a cell's matrices. */
#include "backends/cpu_acc/recurrent/matrix.h"

#include <assert.h>

#include "backends/cpu_acc/gemm/calls.h"
#include "backends/cpu_acc/gemm/pack.h"

#include "base/half.h"

typedef struct cell_columns {
  const cell_matrix *m;
  matrix_source source;
} cell_columns;

/* The row of the source that a column holds; false for a gate's padding. */
static bool find_row(const cell_columns *c, size_t column, size_t *row) {
  size_t padded = c->m->columns / c->source.gates;
  *row = (c->source.first_gate + column / padded) * c->source.units + column % padded;
  return column % padded < c->source.units;
}

static void read_column(const void *owner, size_t column, char *to) {
  const cell_columns *c = owner;
  const tensor *t = c->source.weights;
  gemm_type type = c->m->gemm->type;
  size_t k = (size_t)t->shape.dims[1], row;
  memset(to, 0, 4 * c->m->k_words);
  if (!find_row(c, column, &row)) return;
  if (t->type == ULNA_FLOAT32 ||
      (t->type == ULNA_INT8 && type == GEMM_I8 && !zero_point_of(t, row))) {
    memcpy(to, (const char *)t->data + row * k * type_size(t->type), k * type_size(t->type));
    return;
  }
  for (size_t i = 0; i < k; i++) {
    if (type == GEMM_F32) ((float *)to)[i] = (float)load_real(t, row * k + i);
    else if (type == GEMM_I16)
      ((int16_t *)to)[i] = (int16_t)(load_int(t, row * k + i) - zero_point_of(t, row));
    else to[i] = (char)(load_int(t, row * k + i) - zero_point_of(t, row));
  }
}

static uint32_t *header_at(const cell_matrix *m, size_t row, size_t column) {
  return (uint32_t *)m->header + row * m->columns + column;
}

static void pack_header(const cell_matrix *m, const matrix_source *source, size_t column,
                        size_t row) {
  if (m->rounding)
    *header_at(m, HEADER_FACTOR, column) = float_bits(scale_of(source->weights, row));
  if (!source->bias) return;
  *header_at(m, m->rounding ? HEADER_FLOAT_BIAS : HEADER_START, column) =
      m->epilogue.kind == EPILOGUE_SUMS ? (uint32_t)load_int(source->bias, row)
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
  const cpu_info *cpu = store->cpu;
  epilogue_kind kind = sums == ULNA_INT32 ? EPILOGUE_SUMS
                       : source.rounding  ? EPILOGUE_SCALED
                                          : EPILOGUE_FLOATS;
  gemm_type type = kind == EPILOGUE_FLOATS ? GEMM_F32 : GEMM_I16;
  if (source.rounding && gemm_select_type(cpu, GEMM_I8) && steps_fit_bytes(source.weights))
    type = GEMM_I8;
  size_t k_words = divide_up((size_t)source.weights->shape.dims[1], word_elements(type));
  cell_matrix m = {
      .gemm = gemm_select(cpu, (gemm_problem){.type = type, .m = 1, .runs = 1, .k_words = k_words}),
      .epilogue = {.kind = kind, .range = {-bound, bound}, .element_size = 4},
      .rounding = source.rounding,
      .columns = source.gates * round_up(source.units, cpu_lanes(cpu)),
      .k_words = k_words};
  assert(!m.gemm->work_size); /* one row does not repay packing */
  char *scratch = store->scratch;
  store->scratch_size = MAX(store->scratch_size, gemm_pack_scratch(cpu, k_words));
  if (store->matrices) store = store->matrices;
  m.panels = cell_store_take(store, size_multiply(4 * m.columns, m.k_words));
  m.header = cell_store_take(store, 4 * m.columns * header_rows(kind));
  if (!store->memory || store->filled) return m;
  memset(m.header, 0, 4 * m.columns * header_rows(kind));
  cell_columns columns = {&m, source};
  gemm_pack(&(gemm_weights){.cpu = cpu,
                            .kernel = m.gemm,
                            .runs = 1,
                            .k_words = k_words,
                            .read_column = read_column,
                            .owner = &columns},
            m.columns, m.panels, m.rounding ? (int32_t *)header_at(&m, HEADER_WEIGHT_SUM, 0) : NULL,
            scratch);
  for (size_t column = 0, row; column < m.columns; column++)
    if (find_row(&columns, column, &row)) pack_header(&m, &source, column, row);
  return m;
}

gemm_call cell_matrix_call(const cell_matrix *m, size_t rows, char *input, size_t input_stride,
                           char *sums, size_t sums_stride) {
  gemm_call g = gemm_of_rows((grid){input, (ptrdiff_t)input_stride}, rows, m->k_words, m->panels,
                             m->columns, (grid){sums, (ptrdiff_t)sums_stride}, &m->epilogue);
  g.header = m->header;
  g.header_stride = 4 * m->columns;
  return g;
}
