/* Gates and states of recurrent cells, a vector of units at a time. */
#include "backends/cpu_acc/kernels/cells.h"

#include "backends/cpu_acc/kernels/vec_math.h"

typedef vi fixed;
#define FIXED_FUNCTION KERNEL_INLINE

KERNEL_INLINE vi fixed_clamp(vi x, int32_t min, int32_t max) {
  return vi_min(vi_max(x, vi_splat(min)), vi_splat(max));
}

KERNEL_INLINE vi fixed_product(vi x, vi mantissa, vi bits) {
  typedef uint64_t wide __attribute__((vector_size(2 * VEC_BYTES)));
  wide whole = __builtin_convertvector(x, wide) * __builtin_convertvector(mantissa, wide);
  wide halves = whole >> __builtin_convertvector(bits - 1, wide);
  return __builtin_convertvector((halves + 1) >> 1, vi);
}

#include "layers/fixed_point.h"

/* One vector of units of one row. */
typedef struct spot {
  const cell_update *u;
  size_t row, unit;
} spot;

typedef void spot_update(spot at);

KERNEL_INLINE void update_all(const cell_update *u, spot_update *update) {
  for (size_t row = 0; row < u->rows; row++)
    for (size_t unit = 0; unit < u->units; unit += LANES) update((spot){u, row, unit});
}

KERNEL_INLINE const char *sum_at(spot at, size_t gate) {
  return at.u->sums + 4 * ((at.row * at.u->gate_count + gate) * at.u->padded + at.unit);
}
KERNEL_INLINE char *state_at(spot at) {
  return at.u->state + 4 * (at.row * at.u->padded + at.unit);
}
KERNEL_INLINE char *hidden_at(spot at, size_t size) {
  return at.u->hidden + at.row * at.u->hidden_stride + size * at.unit;
}

KERNEL_INLINE void store_output(spot at, vb lanes, size_t size) {
  const cell_update *u = at.u;
  if (u->output)
    vb_store_n(u->output + at.row * u->output_stride + size * at.unit, lanes,
               size * MIN(u->units - at.unit, LANES));
}

/* ---- Floats ---- */

KERNEL_INLINE vf activate(const unary_params *f, vf x) {
  /* Each step waits for the last, and tanh has the shorter chain of operations. */
  if (f->op == UNARY_SIGMOID) return vf_fma(vf_tanh(x * 0.5F), vf_splat(0.5F), vf_splat(0.5F));
  if (f->op == UNARY_TANH) return vf_tanh(x);
  if (f->op == UNARY_CLAMP) return vf_clamp(x, vf_splat(f->alpha), vf_splat(f->beta));
  return vf_clamp(vf_fma(x, vf_splat(f->alpha), vf_splat(f->beta)), (vf){0}, vf_splat(1));
}

KERNEL_INLINE vf open_with(spot at, size_t gate, const unary_params *f, vf sum) {
  const cell_update *u = at.u;
  sum += vf_load(u->inputs + at.row * u->input_stride + 4 * (gate * u->units + at.unit));
  return activate(f, u->gate_bound < INFINITY ? vf_limit(sum, u->gate_bound) : sum);
}

KERNEL_INLINE vf open_gate(spot at, size_t gate) {
  return open_with(at, gate, &at.u->functions.gate, vf_load(sum_at(at, gate)));
}

KERNEL_INLINE vf open_candidate(spot at, vf sum) {
  return open_with(at, at.u->gate_count - 1, &at.u->functions.candidate, sum);
}

KERNEL_INLINE void store_hidden(spot at, vf hidden) {
  vf_store(hidden_at(at, 4), hidden);
  store_output(at, (vb)hidden, 4);
}

KERNEL_INLINE void update_lstm(spot at) {
  size_t lacks = LSTM_GATES - at.u->gate_count;
  vf forget = open_gate(at, GATE_FORGET - lacks);
  vf input = lacks ? 1.0F - forget : open_gate(at, GATE_INPUT);
  if (at.u->kind == CELL_LSTM_NO_FORGET) forget = 1.0F - input;
  vf candidate = open_candidate(at, vf_load(sum_at(at, GATE_CANDIDATE - lacks)));
  vf state = vf_limit(vf_fma(input, candidate, forget * vf_load(state_at(at))), at.u->cell_bound);
  vf_store(state_at(at), state);
  store_hidden(at, activate(&at.u->functions.output, state) * open_gate(at, GATE_OUTPUT - lacks));
}

KERNEL_INLINE void update_gru(spot at) {
  vf sum = vf_load(sum_at(at, GRU_CANDIDATE));
  if (at.u->kind == CELL_GRU) sum *= open_gate(at, GRU_RESET);
  vf update = open_gate(at, GRU_UPDATE), kept = update * vf_load(hidden_at(at, 4));
  store_hidden(at, vf_fma(1.0F - update, open_candidate(at, sum), kept));
}

KERNEL_INLINE void update_reset(spot at) {
  vf_store(state_at(at), open_gate(at, GRU_RESET) * vf_load(hidden_at(at, 4)));
}

KERNEL_INLINE void update_rnn(spot at) {
  store_hidden(at, open_candidate(at, vf_load(sum_at(at, 0))));
}

/* ---- Fixed point ---- */

KERNEL_INLINE vi fixed_gate(spot at, size_t gate) {
  const cell_update *u = at.u;
  size_t column = gate * u->padded + at.unit, columns = u->gate_count * u->padded;
  const char *const sums[] = {u->inputs + at.row * u->input_stride + 4 * column, sum_at(at, gate)};
  vi total = {0};
  UNROLLED for (size_t i = 0; i < 2; i++) {
    const int32_t *parts = u->multipliers + 3 * i * columns + column;
    total = fixed_saturate(total + fixed_rescale(vi_load(sums[i]), vi_load(parts),
                                                 vi_load(parts + columns),
                                                 vi_load(parts + 2 * columns)));
  }
  return total;
}

KERNEL_INLINE void update_fixed_cell(spot at) {
  size_t lacks = LSTM_GATES - at.u->gate_count;
  vi forget = fixed_sigmoid(fixed_gate(at, GATE_FORGET - lacks));
  vi input = lacks ? FIXED_ONE - forget : fixed_sigmoid(fixed_gate(at, GATE_INPUT));
  vi candidate = fixed_tanh(fixed_gate(at, GATE_CANDIDATE - lacks), FIXED_GATE_BITS);
  vi_store(state_at(at),
           fixed_next_cell(&at.u->fixed, vi_load(state_at(at)), input, forget, candidate));
}

KERNEL_INLINE void update_fixed_hidden(spot at) {
  typedef int16_t half __attribute__((vector_size(VEC_BYTES / 2)));
  const fixed_cell *k = &at.u->fixed;
  vi output = fixed_sigmoid(fixed_gate(at, GATE_OUTPUT - (LSTM_GATES - at.u->gate_count)));
  vi stored = fixed_next_hidden(k, vi_load(state_at(at)), output);
  half steps = __builtin_convertvector(stored - k->hidden_zero_point, half);
  memcpy(hidden_at(at, 2), &steps, sizeof steps);
  store_output(at, vi_narrow(stored), 1);
}

static void lstm(const cell_update *u) { update_all(u, update_lstm); }
static void gru(const cell_update *u) { update_all(u, update_gru); }
static void gru_reset(const cell_update *u) { update_all(u, update_reset); }
static void rnn(const cell_update *u) { update_all(u, update_rnn); }

/* Two passes keep each chain short enough for the CPU to overlap it with the next vector's. */
static void quantized_lstm(const cell_update *u) {
  update_all(u, update_fixed_cell);
  update_all(u, update_fixed_hidden);
}

/* ---- Svdf ---- */

KERNEL_INLINE void advance(const svdf_call *c, size_t size) {
  svdf_advance(c->inputs[SVDF_HISTORY], c->inputs[SVDF_FEATURES], c->batch * c->units * c->rank,
               c->memory, size, c->history);
}

/* Sixteen bytes at a time: a filter's memory is short, and wider vectors would mostly be empty. */
static float dot_floats(const float *a, const float *b, size_t count) {
  float lanes[4] = {0};
  size_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (size_t lane = 0; lane < 4; lane++) lanes[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; i++) lanes[0] += a[i] * b[i];
  return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}

static int64_t dot_words(const int16_t *a, const int16_t *b, size_t count) {
  int64_t sum = 0;
  size_t i = 0;
  for (; i + 8 <= count; i += 8) {
    for (size_t lane = 0; lane < 8; lane++) sum += (int32_t)(a[i + lane] * b[i + lane]);
  }
  for (; i < count; i++) sum += (int32_t)(a[i] * b[i]);
  return sum;
}

static void svdf(const svdf_call *c) {
  advance(c, sizeof(float));
  const float *history = (const float *)c->history,
              *weights = (const float *)c->inputs[SVDF_WEIGHTS];
  const float *bias = (const float *)c->inputs[SVDF_BIAS];
  float *output = (float *)c->output;
  size_t length = c->rank * c->memory;
  for (size_t entry = 0; entry < c->batch; entry++) {
    for (size_t unit = 0; unit < c->units; unit++, history += length) {
      float sum = dot_floats(history, weights + unit * length, length) + (bias ? bias[unit] : 0);
      *output++ = (float)clamp_real(sum, c->range.min, c->range.max);
    }
  }
}

static void quantized_svdf(const svdf_call *c) {
  advance(c, sizeof(int16_t));
  const int16_t *history = (const int16_t *)c->history,
                *weights = (const int16_t *)c->inputs[SVDF_WEIGHTS];
  const int32_t *bias = (const int32_t *)c->inputs[SVDF_BIAS];
  uint8_t *output = (uint8_t *)c->output;
  size_t length = c->rank * c->memory;
  for (size_t entry = 0; entry < c->batch; entry++) {
    for (size_t unit = 0; unit < c->units; unit++, history += length) {
      int64_t sum = dot_words(history, weights + unit * length, length) + (bias ? bias[unit] : 0);
      *output++ = (uint8_t)requantize_wide(sum, c->factor, c->zero_point, c->stored_range);
    }
  }
}

const cell_kernels PER_ISA(cell_kernels) = {lstm,           gru,  gru_reset,     rnn,
                                            quantized_lstm, svdf, quantized_svdf};
