/* Svdf's filters, a vector of outputs at a time. */
#include "backends/cpu_acc/kernels/svdf.h"

#include "backends/cpu_acc/kernels/vec_fold.h"

/* Up to LANES outputs of one batch entry. Each has `line` bytes of history, and of weights. */
typedef struct group {
  const svdf_call *call;
  size_t count, line;
  const char *history, *history_end, *weights, *weights_end;
  vb last_mask; /* the bytes of a line's last vector that belong to it */
  vb bias;
  char *output;
} group;

typedef void group_filter(const group *g);

KERNEL_INLINE void filter_all(const svdf_call *c, size_t size, size_t output_size,
                              group_filter *filter) {
  svdf_advance(c->inputs[SVDF_HISTORY], c->inputs[SVDF_FEATURES], c->batch * c->units * c->rank,
               c->memory, size, c->history);
  const char *weights = c->inputs[SVDF_WEIGHTS], *bias = c->inputs[SVDF_BIAS];
  group g = {c, .line = c->rank * c->memory * size};
  g.history_end = c->history + c->batch * c->units * g.line;
  g.weights_end = weights + c->units * g.line;
  vb positions = (vb)((vu)lane_numbers() * 0x04040404 + 0x03020100);
  g.last_mask = (vb)(positions <= (uint8_t)((g.line - 1) % VEC_BYTES));
  for (size_t entry = 0; entry < c->batch; entry++) {
    for (size_t unit = 0; unit < c->units; unit += LANES) {
      size_t index = entry * c->units + unit;
      g.count = MIN(LANES, c->units - unit);
      g.history = c->history + index * g.line;
      g.weights = weights + unit * g.line;
      g.bias = bias ? vb_load_part(bias + 4 * unit, 4 * g.count, bias + 4 * c->units) : (vb){0};
      g.output = c->output + index * output_size;
      filter(&g);
    }
  }
}

/* The vector at `offset` in a line, with zeros past the line's end. */
KERNEL_INLINE vb load_line(const group *g, const char *line, size_t offset, const char *end) {
  size_t left = g->line - offset;
  if (left >= VEC_BYTES) return vb_load(line + offset);
  return vb_load_part(line + offset, left, end) & g->last_mask;
}

KERNEL_INLINE vb load_history(const group *g, size_t unit, size_t offset) {
  return load_line(g, g->history + unit * g->line, offset, g->history_end);
}
KERNEL_INLINE vb load_weights(const group *g, size_t unit, size_t offset) {
  return load_line(g, g->weights + unit * g->line, offset, g->weights_end);
}

KERNEL_INLINE void filter_floats(const group *g) {
  vf sums[LANES];
  for (size_t i = 0; i < LANES; i++) {
    vf sum = {0};
    for (size_t at = 0; i < g->count && at < g->line; at += VEC_BYTES)
      sum = vf_fma((vf)load_history(g, i, at), (vf)load_weights(g, i, at), sum);
    sums[i] = sum;
  }
  vf total = fold_lanes((folding){FOLD_SUM, FOLD_FLOATS}, sums) + (vf)g->bias;
  output_range range = g->call->range;
  vf_store_part(g->output, vf_clamp(total, vf_splat(range.min), vf_splat(range.max)), g->count);
}

KERNEL_INLINE vi low_words(vb x) { return (vi)((vu)x << 16) >> 16; }

/* requantize_wide for sums that are given modulo 2^32, with the sums of their terms' upper halves.
 */
KERNEL_INLINE vi requantize_sums(const group *g, vu wrapped, vi high) {
  typedef double wide __attribute__((vector_size(2 * VEC_BYTES)));
  const svdf_call *c = g->call;
  wide sum = __builtin_convertvector(high, wide) * 0x1p16 +
             __builtin_convertvector(wrapped - ((vu)high << 16), wide) +
             __builtin_convertvector((vi)g->bias, wide);
  wide rounded = (sum * (double)c->factor + 0x1.8p52) - 0x1.8p52;
  return vi_round(vf_clamp(__builtin_convertvector(rounded, vf) + (float)c->zero_point,
                           vf_splat((float)c->stored_range.min),
                           vf_splat((float)c->stored_range.max)));
}

KERNEL_INLINE void filter_words(const group *g) {
  vf wrapped_sums[LANES], high_sums[LANES];
  for (size_t i = 0; i < LANES; i++) {
    vu wrapped = {0};
    vi high = {0};
    for (size_t at = 0; i < g->count && at < g->line; at += VEC_BYTES) {
      vb x = load_history(g, i, at), w = load_weights(g, i, at);
      vi even = low_words(x) * low_words(w), odd = ((vi)x >> 16) * ((vi)w >> 16);
      wrapped += (vu)even + (vu)odd;
      high += (even >> 16) + (odd >> 16);
    }
    wrapped_sums[i] = (vf)wrapped;
    high_sums[i] = (vf)high;
  }
  const folding adding = {FOLD_SUM, FOLD_INTEGERS};
  vi stored =
      requantize_sums(g, (vu)fold_lanes(adding, wrapped_sums), (vi)fold_lanes(adding, high_sums));
  vb_store_part(g->output, vi_narrow(stored), g->count);
}

static void floats(const svdf_call *c) {
  filter_all(c, sizeof(float), sizeof(float), filter_floats);
}
static void words(const svdf_call *c) { filter_all(c, sizeof(int16_t), 1, filter_words); }

const svdf_kernels PER_ISA(svdf_kernels) = {floats, words};
