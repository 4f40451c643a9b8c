/* Sliding windows, and the filters that work on each channel alone. */

typedef struct cell {
  int at[3];
} cell;

/* Takes an output pixel's coordinates from `*pixel`, which leaves its picture. */
INLINE cell output_cell(const gpu_window *w, uint rank, uint *pixel) {
  cell c = {{0, 0, 0}};
  EACH (i, 3) {
    if (i < rank) c.at[i] = take_digit(pixel, w->axes[i].output);
  }
  return c;
}

/* Where an output cell's window starts. A transposed one runs backwards over a spread input. */
INLINE cell window_origin(const gpu_window *w, cell c) {
  EACH (i, 3) {
    const gpu_window_axis *x = &w->axes[i];
    c.at[i] = w->transposed ? c.at[i] + x->before : c.at[i] * (int)x->stride.value - x->before;
  }
  return c;
}

INLINE cell tap_shift(const gpu_window *w, uint rank, uint tap) {
  cell c = {{0, 0, 0}};
  EACH (i, 3) {
    if (i < rank)
      c.at[i] = (i + 1 < rank ? take_digit(&tap, w->axes[i].size) : tap) * w->axes[i].dilation;
  }
  return c;
}

/* A tap's position is this plus what tap_position gives. Both may wrap where it misses the input.
 */
INLINE int origin_position(const gpu_window *w, uint rank, cell origin) {
  uint at = 0;
  EACH (i, 3) at += i < rank && !w->transposed ? (uint)origin.at[i] * w->axes[i].step : 0;
  return at;
}

/* Tells whether the tap meets the input. */
INLINE bool tap_position(const gpu_window *w, uint rank, cell origin, cell shift, int *found) {
  bool meets = true;
  uint at = 0;
  EACH (i, 3) {
    const gpu_window_axis *x = &w->axes[i];
    if (i >= rank) continue;
    uint input = origin.at[i] + shift.at[i];
    if (w->transposed) {
      input = origin.at[i] - shift.at[i];
      meets &= (int)input >= 0;
      meets &= take_digit(&input, x->stride) == 0;
    }
    at += (w->transposed ? input : shift.at[i]) * x->step;
    meets &= input < (uint)x->input;
  }
  *found = at;
  return meets;
}

/* A row of a table of terms, for a quad of channels. */
INLINE int4 terms_of(memory m, uint table, uint channels, uint row, uint channel, bool aligned) {
  global const int *terms = TABLE(int, table) + row * GPU_TERM_PITCH(channels) + channel;
  return aligned ? *AS(const int4, terms) : vload4(0, terms);
}

/* An integer sum with its zero points and bias. */
#ifdef LONG_SUMS
typedef long exact;
typedef long4 exact4;
#define convert_exact4 convert_long4
#else
typedef int exact;
typedef int4 exact4;
#define convert_exact4 convert_int4
#endif

/* What the chain gets for exact sums. */
INLINE int4 finish_sums(uint sums, exact4 total, int4 bias, int4 factors) {
  total += convert_exact4(bias);
  if (sums == SUMS_PLAIN) return convert_int4(total);
  return as_int4(convert_float4(total) * as_float4(factors));
}

/* A filter's input: in local memory where it follows a product, and else at a place. */
typedef struct filter_input {
  local const int *tile;
  gpu_place place;
  int4 start;
} filter_input;

INLINE int4 filter_load(memory m, filter_input in, int at) {
#ifdef PATCHES
  return *(local const int4 *)(in.tile + (in.start.x + at));
#else
  return load(m, in.place, in.start + at);
#endif
}

INLINE int4 filter_tap(const gpu_filter *f, int4 sum, int4 x, int4 weights) {
  if (f->sums != SUMS_FLOAT) {
    x -= f->zero_point;
    return f->op == FILTER_MAX ? max(sum, x) : sum + (f->op == FILTER_WEIGH ? x * weights : x);
  }
  if (f->op == FILTER_MAX || f->op == FILTER_AVERAGE)
    return combine(f->op == FILTER_MAX ? OP_MAX : OP_ADD, sum, x);
  return bits(mad(real(x), real(f->op == FILTER_L2 ? x : weights), real(sum)));
}

/* A depthwise convolution's weights for one tap. */
INLINE int4 filter_weights(memory m, const gpu_filter *f, filter_input in, uint tap, quad q) {
  uint form = (f->sums == SUMS_FLOAT ? GPU_F32 : GPU_I16) | (in.place.form & GPU_QUADS);
  int4 at = (int)(tap * f->channels + q.column) + quad_lanes(q.count);
  return load(m, place_in(f->weights_space, f->weights, form), at);
}

typedef struct filter_terms {
  int4 bias, factors;
} filter_terms;

INLINE filter_terms filter_terms_at(memory m, const gpu_filter *f, cell output, quad q) {
  const gpu_window *w = &f->window;
  filter_terms t = {0};
  if (f->op == FILTER_WEIGH)
    t.bias = terms_of(m, f->terms, f->channels, GPU_TERM_BIAS, q.column, true);
  if (f->op == FILTER_WEIGH && f->sums != SUMS_FLOAT)
    t.factors = terms_of(m, f->terms, f->channels, GPU_TERM_FACTOR, q.column, true);
  if (f->op == FILTER_AVERAGE || f->op == FILTER_L2) {
    uint pixel = (output.at[2] * w->axes[1].output.value + output.at[1]) * w->axes[0].output.value;
    t.factors = TABLE(int, f->terms)[pixel + output.at[0]];
  }
  return t;
}

INLINE int4 finish_filter(const gpu_filter *f, const filter_terms *t, int4 sum) {
  bool weighs = f->op == FILTER_WEIGH, floats = f->sums == SUMS_FLOAT;
  if (weighs && !floats) return finish_sums(f->sums, convert_exact4(sum), t->bias, t->factors);
  float4 y = floats ? real(sum) : convert_float4(sum);
  if (weighs) return bits(y + real(t->bias));
  if (f->op != FILTER_MAX) y *= real(t->factors);
  return bits(f->op == FILTER_L2 ? sqrt(y) : y);
}

GENERAL int4 filter_at(memory m, const gpu_filter *f, filter_input in, cell output, quad q) {
  const gpu_window *w = &f->window;
  bool floats = f->sums == SUMS_FLOAT;
  filter_terms terms = filter_terms_at(m, f, output, q);
  cell origin = window_origin(w, output);
  in.start += origin_position(w, w->rank, origin);
  int4 sum = f->op == FILTER_MAX ? f->padding - f->zero_point : 0;
  bool is_long = floats && f->taps > 64 && (f->op == FILTER_AVERAGE || f->op == FILTER_L2);
  long_sum settled = {0};
  /* The loads do not depend on a branch, so that an unrolled loop can issue them together. */
#pragma unroll TAPS_AT_ONCE
  for (uint tap = 0; tap < f->taps; tap++) {
    int at;
    bool meets = tap_position(w, w->rank, origin, tap_shift(w, w->rank, tap), &at);
    int4 x = floats && f->op != FILTER_MAX ? 0 : f->padding,
         weight = f->op == FILTER_WEIGH ? filter_weights(m, f, in, tap, q) : 0;
    if (meets) x = filter_load(m, in, at);
    if (is_long) sum_add(&settled, real(filter_tap(f, 0, x, weight)));
    else sum = filter_tap(f, sum, x, weight);
  }
  return finish_filter(f, &terms, is_long ? bits(settled.total) : sum);
}
