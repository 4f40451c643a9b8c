/* Runs a cell over a whole sequence, with its state in cache. Tasks share out the batch, or
 * else the columns of each time step's product. */
#include "backends/cpu_acc/recurrent/sequence.h"

#include "backends/cpu_acc/gemm/calls.h"

/* Some batch entries on their way through the sequence. */
typedef struct walk {
  const sequence_args *a;
  thread_pool *pool;
  bool is_odd;                   /* the count of time steps so far */
  size_t first;                  /* entry */
  char *hidden, *spare, *staged; /* `spare` is as large as the sums */
  size_t hidden_stride, staged_stride;
  gemm_call recurrent, second, projection;
  cell_update u, projected; /* the second is for an integer projection */
} walk;

static size_t staged_stride(const packed_cell *c) {
  return round_up(c->quantized ? 2 * c->depth : 4 * MAX(c->padded_width, c->update.padded),
                  CACHE_LINE);
}

size_t sequence_scratch_size(const packed_cell *c, size_t together) {
  size_t lanes = (2 * c->update.gate_count + 2) * c->update.padded + 2 * c->padded_width;
  return together * (4 * lanes + staged_stride(c));
}

/* Sends the cell's hidden state through the projection. `scratch` has room for a row of each. */
static void start_projection(walk *w, char *scratch) {
  const packed_cell *c = w->a->cell;
  cell_update *u = &w->u;
  size_t unit_stride = 4 * u->padded;
  char *sums = c->quantized ? scratch + u->rows * unit_stride : w->hidden;
  w->projection =
      cell_matrix_call(&c->projection, u->rows, scratch, unit_stride, sums, w->hidden_stride);
  if (c->quantized) {
    w->projected = *u;
    w->projected.units = w->a->g.width;
    w->projected.padded = c->padded_width;
    w->projected.gate_count = 1;
    w->projected.sums = sums;
    w->projected.sum_multipliers = c->projection_multipliers;
  }
  u->hidden = scratch;
  u->hidden_stride = unit_stride;
}

static void walk_start(walk *w, const sequence_args *a, size_t first, size_t rows, char *scratch) {
  const packed_cell *c = a->cell;
  cell_update *u = &w->u;
  size_t unit_stride = 4 * c->update.padded, sums_stride = a->g.gates * unit_stride;
  size_t rows_apart = a->g.batch_major ? a->g.time : 1;
  char *sums = scratch;
  *u = c->update;
  w->a = a;
  w->first = first;
  w->hidden_stride = 4 * c->padded_width;
  w->staged_stride = staged_stride(c);
  w->spare = sums + rows * sums_stride;
  u->state = w->spare + rows * sums_stride;
  w->hidden = u->state + rows * unit_stride;
  w->staged = w->hidden + rows * w->hidden_stride;
  u->rows = rows;
  u->sums = sums;
  u->hidden = w->hidden;
  u->hidden_stride = w->hidden_stride;
  u->input_stride = c->quantized ? sums_stride : rows_apart * 4 * c->depth;
  u->output_stride = rows_apart * a->g.width * (c->quantized ? 1 : 4);
  w->recurrent =
      cell_matrix_call(&c->recurrent, rows, w->hidden, w->hidden_stride, sums, sums_stride);
  if (c->quantized)
    w->second =
        cell_matrix_call(&c->second, rows, w->staged, w->staged_stride, w->spare, sums_stride);
  else if (u->kind == CELL_GRU_RESET_FIRST)
    w->second = cell_matrix_call(&c->second, rows, u->state, unit_stride,
                                 sums + GRU_CANDIDATE * unit_stride, sums_stride);
  if (c->projects) start_projection(w, w->staged + rows * w->staged_stride);
}

/* ---- State in and out ---- */

static void widen_bytes(const char *from, size_t count, uint8_t flip, int32_t zero, int16_t *to) {
  for (size_t i = 0; i < count; i++) to[i] = (int16_t)(((uint8_t)from[i] ^ flip) - zero);
}

static void load_state(const walk *w, size_t row) {
  const sequence_args *a = w->a;
  size_t entry = w->first + row, units = a->g.units, width = a->g.width;
  void *hidden = w->hidden + row * w->hidden_stride, *state = w->u.state + 4 * row * w->u.padded;
  if (!a->cell->quantized) {
    if (a->hidden) memcpy(hidden, a->hidden + 4 * entry * width, 4 * width);
    if (a->state) memcpy(state, a->state + 4 * entry * units, 4 * units);
    return;
  }
  widen_bytes(a->hidden + entry * width, width, a->cell->hidden_flip, a->cell->hidden_zero, hidden);
  for (size_t i = 0; i < units; i++)
    ((int32_t *)state)[i] = ((const int16_t *)a->state)[entry * units + i];
}

static void store_state(const walk *w, size_t row) {
  const sequence_args *a = w->a;
  size_t entry = w->first + row, units = a->g.units, width = a->g.width;
  const void *hidden = w->hidden + row * w->hidden_stride,
             *state = w->u.state + 4 * row * w->u.padded;
  if (!a->cell->quantized) {
    if (a->last_hidden) memcpy(a->last_hidden + 4 * entry * width, hidden, 4 * width);
    if (a->last_state) memcpy(a->last_state + 4 * entry * units, state, 4 * units);
    return;
  }
  for (size_t i = 0; a->last_hidden && i < width; i++)
    a->last_hidden[entry * width + i] =
        (char)(((const int16_t *)hidden)[i] + w->u.fixed.hidden_zero_point);
  for (size_t i = 0; a->last_state && i < units; i++)
    ((int16_t *)a->last_state)[entry * units + i] = (int16_t)((const int32_t *)state)[i];
}

/* ---- One time step ---- */

typedef struct sliced_call {
  const gemm_microkernel *gemm;
  gemm_call whole;
  size_t slices;
  bool goes_back;
} sliced_call;

static void multiply_slice(void *user, size_t slice, int thread) {
  (void)thread;
  const sliced_call *c = user;
  size_t width = c->gemm->tile.n, panels = divide_up(c->whole.n, width),
         first = part_start(panels, c->slices, slice),
         end = part_start(panels, c->slices, slice + 1);
  for (size_t i = first; i < end; i++) {
    size_t column = (c->goes_back ? first + end - 1 - i : i) * width;
    gemm_call g = gemm_panel_at(&c->whole, column, width);
    g.panels += 4 * column * g.k_words;
    c->gemm->multiply(&g);
  }
}

/* Each thread keeps its slice of a large matrix in its own cache. Every other time step goes
 * through the panels backwards, and so starts with those that are still there. */
static void multiply_matrix(const walk *w, const cell_matrix *m, const gemm_call *call) {
  if (w->a->slices == 1 && 4 * m->columns * m->k_words < cpu_cache_share(w->a->cpu) / 2) {
    m->gemm->multiply(call);
    return;
  }
  sliced_call sliced = {
      .gemm = m->gemm, .whole = *call, .slices = w->a->slices, .goes_back = w->is_odd};
  pool_for(w->pool, multiply_slice, &sliced, sliced.slices);
}

/* Multiplies float rows of `depth` values, which it first rounds if the matrix holds steps. */
static void multiply(const walk *w, const cell_matrix *m, const gemm_call *call, size_t depth) {
  if (!m->rounding) {
    multiply_matrix(w, m, call);
    return;
  }
  const staging_kernels *staging = staging_kernels_for(w->a->cpu);
  bool is_signed = m->gemm->type == GEMM_I8 && !m->gemm->unsigned_input;
  uint8_t flip = is_signed ? 0x80 : 0;
  input_encoding encodings[MOST_TOGETHER];
  grid bytes = {w->staged, (ptrdiff_t)w->staged_stride};
  grid pairs = {w->staged + w->staged_stride / 2, bytes.pixel};
  for (ptrdiff_t row = 0; row < (ptrdiff_t)w->u.rows; row++) {
    const float *values = (const float *)(call->input.data + row * call->input.pixel);
    output_range range = staging->measure(values, depth);
    encodings[row] = input_encoding_of(m->rounding, range.min, range.max);
    staging->round_to_bytes(values, depth, encodings[row], flip,
                            (uint8_t *)bytes.data + row * bytes.pixel);
    encodings[row].zero_point -= flip;
  }
  if (m->gemm->type == GEMM_I16)
    staging->convert[CONVERT_BYTES_TO_INT16](&(convert_call){
        .input = bytes, .output = pairs, .lines = 1, .runs = w->u.rows, .length = depth});
  gemm_call rounded = *call;
  rounded.input = m->gemm->type == GEMM_I16 ? pairs : bytes;
  rounded.encodings = encodings;
  rounded.encoding_per_row = true;
  multiply_matrix(w, m, &rounded);
}

static void float_step(walk *w, size_t row) {
  const packed_cell *c = w->a->cell;
  cell_update *u = &w->u;
  char *output = w->a->output + 4 * row * w->a->g.width;
  u->inputs = w->a->input + 4 * row * c->depth;
  u->output = c->projects ? NULL : output;
  if (u->diagonal.values) c->kernels->diagonal(u, w->hidden);
  else multiply(w, &c->recurrent, &w->recurrent, w->a->g.width);
  if (u->kind == CELL_GRU_RESET_FIRST) {
    c->kernels->gru_reset(u);
    multiply(w, &c->second, &w->second, u->units);
  }
  (cell_is_lstm(u->kind) ? c->kernels->lstm
   : u->kind == CELL_RNN ? c->kernels->rnn
                         : c->kernels->gru)(u);
  if (!c->projects) return;
  multiply(w, &c->projection, &w->projection, u->units);
  for (size_t i = 0; i < u->rows; i++)
    memcpy(output + i * u->output_stride, w->hidden + i * w->hidden_stride, 4 * w->a->g.width);
}

static void quantized_step(walk *w, size_t time) {
  const sequence_args *a = w->a;
  const packed_cell *c = a->cell;
  for (size_t i = 0; i < w->u.rows; i++)
    widen_bytes(a->input + cell_row(&a->g, time, w->first + i) * c->depth, c->depth, c->input_flip,
                c->input_zero, (int16_t *)(w->staged + i * w->staged_stride));
  multiply_matrix(w, &c->second, &w->second);
  multiply_matrix(w, &c->recurrent, &w->recurrent);
  w->u.inputs = w->spare;
  (c->projects ? &w->projected : &w->u)->output =
      a->output + cell_row(&a->g, time, w->first) * a->g.width;
  c->kernels->quantized_lstm(&w->u);
  if (!c->projects) return;
  multiply_matrix(w, &c->projection, &w->projection);
  c->kernels->quantized_projection(&w->projected);
}

static void run_entries(const sequence_args *a, size_t first, size_t rows, char *scratch,
                        thread_pool *pool) {
  walk w;
  w.pool = pool;
  walk_start(&w, a, first, rows, scratch);
  memset(w.u.state, 0, (size_t)(w.staged - w.u.state) + rows * w.staged_stride);
  for (size_t row = 0; row < rows; row++) load_state(&w, row);
  /* Entries that have lengths go one at a time. */
  size_t length = a->lengths.data ? (size_t)load_int(&a->lengths, first) : a->g.time;
  for (size_t i = 0; i < a->g.time; i++) {
    size_t time = cell_time(&a->g, i), row = cell_row(&a->g, time, first);
    w.is_odd = i % 2;
    if (time >= length) memset(a->output + 4 * row * a->g.width, 0, 4 * a->g.width);
    else if (a->cell->quantized) quantized_step(&w, time);
    else float_step(&w, row);
  }
  for (size_t row = 0; row < rows; row++) store_state(&w, row);
}

static void run_task(const sequence_args *a, size_t task, void *scratch, thread_pool *pool) {
  size_t end = part_start(a->g.batch, a->tasks, task + 1);
  for (size_t first = part_start(a->g.batch, a->tasks, task); first < end; first += a->together)
    run_entries(a, first, MIN(a->together, end - first), scratch, pool);
}

void sequence_run(const void *args, size_t task, void *scratch) {
  const sequence_args *a = args;
  for (; task >= a->tasks; a++) task -= a->tasks;
  run_task(a, task, scratch, NULL);
}

void sequence_lead(const void *args, void *scratch, thread_pool *pool) {
  run_task(args, 0, scratch, pool);
}
