/* The transforms of Winograd's F(2x2, 3x3) and F(4x4, 3x3), at the points 0, 1, -1, 2, -2. */
#include "backends/cpu_acc/kernels/bounded_output.h"
#include "backends/cpu_acc/kernels/product.h"

#define MOST_POINTS 6
#define INVERSE_OF_NINE 0x38e38e39U

/* A transform is written once over vectors that hold one of these, whatever their C type says. */
typedef enum lane_kind { FLOATS, SHORTS, WORDS } lane_kind;

typedef uint16_t shorts __attribute__((vector_size(VEC_BYTES)));

typedef struct variant {
  lane_kind lanes;
  size_t side;
} variant;

/* factor * a + b */
KERNEL_INLINE vf mix(variant t, int factor, vf a, vf b) {
  if (t.lanes == SHORTS) return (vf)((shorts)a * (uint16_t)factor + (shorts)b);
  if (t.lanes == WORDS) return (vf)((vu)a * (uint32_t)factor + (vu)b);
  return factor == 1 ? a + b : factor == -1 ? b - a : vf_fma(vf_splat((float)factor), a, b);
}
KERNEL_INLINE vf plus(variant t, vf a, vf b) { return mix(t, 1, a, b); }
KERNEL_INLINE vf minus(variant t, vf a, vf b) { return mix(t, -1, b, a); }

/* Bytes grow at most a hundredfold here, and weights 49-fold, so int16 holds both. */
KERNEL_INLINE void transform_input(variant t, const vf *d, vf *v) {
  if (t.side == 2) {
    v[0] = minus(t, d[0], d[2]);
    v[1] = plus(t, d[1], d[2]);
    v[2] = minus(t, d[2], d[1]);
    v[3] = minus(t, d[1], d[3]);
    return;
  }
  vf even = mix(t, -4, d[2], d[4]), odd = mix(t, -4, d[1], d[3]);
  vf near_even = minus(t, d[4], d[2]), near_odd = minus(t, d[3], d[1]);
  v[0] = mix(t, 4, minus(t, d[0], d[2]), near_even);
  v[1] = plus(t, even, odd);
  v[2] = minus(t, even, odd);
  v[3] = mix(t, 2, near_odd, near_even);
  v[4] = mix(t, -2, near_odd, near_even);
  v[5] = mix(t, -4, near_odd, minus(t, d[5], d[3]));
}

/* Each point of the weights has a factor. Floats take it here; integers take 24 times it on the way
 * out, which keeps them whole. */
static const float point_factors[][MOST_POINTS] = {
    {1, 0.5F, 0.5F, 1}, {1.0F / 4, -1.0F / 6, -1.0F / 6, 1.0F / 24, 1.0F / 24, 1}};

KERNEL_INLINE void transform_weights(variant t, const vf *g, vf *u) {
  vf ends = plus(t, g[0], g[2]), even = mix(t, 4, g[2], g[0]);
  u[0] = g[0];
  u[1] = plus(t, ends, g[1]);
  u[2] = minus(t, ends, g[1]);
  u[3] = mix(t, 2, g[1], even);
  u[4] = mix(t, -2, g[1], even);
  u[t.side + 1] = g[2];
  UNROLLED for (size_t i = 0; i < t.side + 2; i++) if (t.lanes == FLOATS) u[i] *=
      point_factors[t.side == 4][i];
}

KERNEL_INLINE void transform_output(variant t, const vf *m, vf *y) {
  vf sum = plus(t, m[1], m[2]), difference = minus(t, m[1], m[2]);
  if (t.side == 2) {
    y[0] = plus(t, m[0], sum);
    y[1] = minus(t, difference, m[3]);
    return;
  }
  vf first = m[0], last = m[5], far_sum = plus(t, m[3], m[4]),
     far_difference = minus(t, m[3], m[4]);
  if (t.lanes == WORDS) {
    first = (vf)((vu)first * 6);
    sum = (vf)((vu)sum * -4U);
    difference = (vf)((vu)difference * -4U);
    last = (vf)((vu)last * 24);
  }
  y[0] = plus(t, plus(t, first, sum), far_sum);
  y[1] = mix(t, 2, far_difference, difference);
  y[2] = mix(t, 4, far_sum, sum);
  y[3] = mix(t, 8, far_difference, plus(t, difference, last));
}

/* Transforms a square of `size` lines along both axes, and stores it column by column. */
KERNEL_INLINE void to_positions(variant t, size_t size, grid from, char *positions,
                                ptrdiff_t stride) {
  vf half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], result[MOST_POINTS];
  UNROLLED for (size_t y = 0; y < size; y++) {
    UNROLLED for (size_t x = 0; x < size; x++) line[x] =
        vf_load(from.data + (ptrdiff_t)y * from.line + (ptrdiff_t)x * from.pixel);
    if (size == 3) transform_weights(t, line, half[y]);
    else transform_input(t, line, half[y]);
  }
  UNROLLED for (size_t x = 0; x < t.side + 2; x++) {
    UNROLLED for (size_t y = 0; y < size; y++) line[y] = half[y][x];
    if (size == 3) transform_weights(t, line, result);
    else transform_input(t, line, result);
    UNROLLED for (size_t y = 0; y < t.side + 2; y++, positions += stride)
        vf_store(positions, result[y]);
  }
}

/* One vector of channels of a tile, and how much of it lies in the output. */
typedef struct output_tile {
  char *pixels;
  const char *header;
  size_t rows, width, channels;
} output_tile;

KERNEL_INLINE void store_floats(variant t, const winograd_call *w, output_tile o,
                                const vf *values) {
  vf low = vf_splat(w->finish->range.min), high = vf_splat(w->finish->range.max),
     bias = vf_load(o.header);
  UNROLLED for (size_t x = 0; x < t.side; x++) {
    if (x >= o.width) continue;
    char *output = o.pixels + (ptrdiff_t)x * w->pixels.pixel;
    vf value = values[x] + bias;
    if (w->addend) value += vf_load_n(w->addend + (output - w->pixels.data), o.channels);
    vf_store_n(output, vf_clamp(value, low, high), o.channels);
  }
}

KERNEL_INLINE void store_bytes(const winograd_call *w, const bounded_output *limits, output_tile o,
                               const vf *values) {
  vf steps[4];
  UNROLLED for (size_t x = 0; x < 4; x++) {
    vi sum = (vi)((vu)values[x] * INVERSE_OF_NINE) >> 6;
    steps[x] = vf_from_int((vi)((vu)sum + (vu)vi_load(o.header))) *
               vf_load(o.header + HEADER_FACTOR * w->header_stride);
  }
  vb bytes = vb_unshuffle(vb_round_bounded(limits, steps));
  UNROLLED for (size_t x = 0; x < 4; x++) if (x < o.width)
      vb_store_quarters(o.pixels + (ptrdiff_t)x * w->pixels.pixel, bytes, x, 1, o.channels);
}

KERNEL_INLINE void from_positions(variant t, const winograd_call *w, const bounded_output *limits,
                                  const char *positions, output_tile o) {
  vf half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], result[MOST_POINTS];
  UNROLLED for (size_t x = 0; x < t.side + 2; x++) {
    UNROLLED for (size_t y = 0; y < t.side + 2; y++, positions += w->positions.line) line[y] =
        vf_load(positions);
    transform_output(t, line, half[x]);
  }
  UNROLLED for (size_t y = 0; y < t.side; y++, o.pixels += w->pixels.line) {
    if (y >= o.rows) continue;
    UNROLLED for (size_t x = 0; x < t.side + 2; x++) line[x] = half[x][y];
    transform_output(t, line, result);
    if (t.lanes == FLOATS) store_floats(t, w, o, result);
    else store_bytes(w, limits, o, result);
  }
}

KERNEL_INLINE void each_tile(variant t, bool inwards, const winograd_call *call) {
  const winograd_call w = *call; /* a copy that the stores cannot alias */
  bounded_output limits = bounded_output_of(&w.finish->bytes);
  size_t size = t.lanes == SHORTS ? 2 : 4;
  char *positions = w.positions.data;
  for (size_t y = 0; y < w.rows; y += t.side) {
    for (size_t x = 0; x < w.width; x += t.side, positions += w.positions.pixel) {
      char *corner = w.pixels.data + (ptrdiff_t)y * w.pixels.line + (ptrdiff_t)x * w.pixels.pixel;
      for (size_t c = 0; c < w.channels; c += VEC_BYTES / size) {
        char *pixels = corner + c * (t.lanes == WORDS ? 1 : size);
        if (inwards)
          to_positions(t, t.side + 2, (grid){pixels, w.pixels.pixel, w.pixels.line},
                       positions + size * c, w.positions.line);
        else
          from_positions(t, &w, &limits, positions + size * c,
                         (output_tile){pixels, w.header + size * c, w.rows - y, w.width - x,
                                       MIN(w.channels - c, LANES)});
      }
    }
  }
}

static void from_pixels(const winograd_call *w) {
  if (w->format == WORD_PAIR) each_tile((variant){SHORTS, 4}, true, w);
  else if (w->side == 2) each_tile((variant){FLOATS, 2}, true, w);
  else each_tile((variant){FLOATS, 4}, true, w);
}

static void to_pixels(const winograd_call *w) {
  if (w->format == WORD_PAIR) each_tile((variant){WORDS, 4}, false, w);
  else if (w->side == 2) each_tile((variant){FLOATS, 2}, false, w);
  else each_tile((variant){FLOATS, 4}, false, w);
}

static void from_weights(word_format format, size_t side, const char *weights, size_t steps,
                         char *to, size_t to_stride) {
  grid taps = {(char *)weights, (ptrdiff_t)(steps * VEC_BYTES), (ptrdiff_t)(3 * steps * VEC_BYTES)};
  ptrdiff_t stride = (ptrdiff_t)(steps * to_stride);
  for (size_t i = 0; i < steps; i++, taps.data += VEC_BYTES, to += to_stride) {
    if (format == WORD_PAIR) to_positions((variant){SHORTS, 4}, 3, taps, to, stride);
    else if (side == 2) to_positions((variant){FLOATS, 2}, 3, taps, to, stride);
    else to_positions((variant){FLOATS, 4}, 3, taps, to, stride);
  }
}

const winograd_kernels PER_ISA(winograd_kernels) = {from_pixels, to_pixels, from_weights};
