/* The transforms of Winograd's F(2x2, 3x3) and F(4x4, 3x3), at the points 0, 1, -1, 2, -2. */
#include "backends/cpu_acc/kernels/product.h"
#include "backends/cpu_acc/kernels/vec.h"

#define MOST_POINTS 6

KERNEL_INLINE vf times_plus(float factor, vf a, vf b) { return vf_fma(vf_splat(factor), a, b); }

KERNEL_INLINE void transform_input(size_t side, const vf *d, vf *t) {
  if (side == 2) {
    t[0] = d[0] - d[2];
    t[1] = d[1] + d[2];
    t[2] = d[2] - d[1];
    t[3] = d[1] - d[3];
    return;
  }
  vf even = times_plus(-4, d[2], d[4]), odd = times_plus(-4, d[1], d[3]);
  vf near_even = d[4] - d[2], near_odd = d[3] - d[1];
  t[0] = times_plus(4, d[0] - d[2], near_even);
  t[1] = even + odd;
  t[2] = even - odd;
  t[3] = times_plus(2, near_odd, near_even);
  t[4] = times_plus(-2, near_odd, near_even);
  t[5] = times_plus(-4, near_odd, d[5] - d[3]);
}

KERNEL_INLINE void transform_output(size_t side, const vf *m, vf *y) {
  vf sum = m[1] + m[2], difference = m[1] - m[2];
  if (side == 2) {
    y[0] = m[0] + sum;
    y[1] = difference - m[3];
    return;
  }
  vf far_sum = m[3] + m[4], far_difference = m[3] - m[4];
  y[0] = m[0] + sum + far_sum;
  y[1] = times_plus(2, far_difference, difference);
  y[2] = times_plus(4, far_sum, sum);
  y[3] = times_plus(8, far_difference, difference + m[5]);
}

KERNEL_INLINE void transform_weights(size_t side, const vf *g, vf *u) {
  float first = side == 2 ? 1.0F : 1.0F / 4, near = side == 2 ? 1.0F / 2 : -1.0F / 6;
  u[0] = g[0] * first;
  u[1] = (g[0] + g[2] + g[1]) * near;
  u[2] = (g[0] + g[2] - g[1]) * near;
  u[side + 1] = g[2];
  if (side == 2) return;
  vf even = times_plus(4, g[2], g[0]);
  u[3] = times_plus(2, g[1], even) * (1.0F / 24);
  u[4] = times_plus(-2, g[1], even) * (1.0F / 24);
}

KERNEL_INLINE void tile_from_pixels(size_t side, grid pixels, char *positions, ptrdiff_t stride) {
  size_t points = side + 2;
  vf half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], result[MOST_POINTS];
  UNROLLED for (size_t y = 0; y < points; y++) {
    UNROLLED for (size_t x = 0; x < points; x++) line[x] =
        vf_load(pixels.data + (ptrdiff_t)y * pixels.line + (ptrdiff_t)x * pixels.pixel);
    transform_input(side, line, half[y]);
  }
  UNROLLED for (size_t x = 0; x < points; x++) {
    UNROLLED for (size_t y = 0; y < points; y++) line[y] = half[y][x];
    transform_input(side, line, result);
    UNROLLED for (size_t y = 0; y < points; y++, positions += stride)
        vf_store(positions, result[y]);
  }
}

/* The part of a tile that lies in the output. */
typedef struct extent {
  size_t rows, width, channels;
} extent;

KERNEL_INLINE void tile_to_pixels(size_t side, const winograd_call *w, const char *positions,
                                  char *pixels, vf bias, extent e) {
  size_t points = side + 2;
  vf half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], result[MOST_POINTS];
  UNROLLED for (size_t x = 0; x < points; x++) {
    UNROLLED for (size_t y = 0; y < points; y++, positions += w->positions.line) line[y] =
        vf_load(positions);
    transform_output(side, line, half[x]);
  }
  vf low = vf_splat(w->range.min), high = vf_splat(w->range.max);
  UNROLLED for (size_t y = 0; y < side; y++) {
    if (y == e.rows) break;
    UNROLLED for (size_t x = 0; x < points; x++) line[x] = half[x][y];
    transform_output(side, line, result);
    UNROLLED for (size_t x = 0; x < side; x++) {
      if (x == e.width) break;
      char *output = pixels + (ptrdiff_t)y * w->pixels.line + (ptrdiff_t)x * w->pixels.pixel;
      vf value = result[x] + bias;
      if (w->addend) value += vf_load_n(w->addend + (output - w->pixels.data), e.channels);
      vf_store_n(output, vf_clamp(value, low, high), e.channels);
    }
  }
}

KERNEL_INLINE void each_tile(size_t side, bool inwards, const winograd_call *call) {
  const winograd_call w = *call; /* a copy that the stores cannot alias */
  char *positions = w.positions.data;
  for (size_t y = 0; y < w.rows; y += side) {
    for (size_t x = 0; x < w.width; x += side, positions += w.positions.pixel) {
      char *corner = w.pixels.data + (ptrdiff_t)y * w.pixels.line + (ptrdiff_t)x * w.pixels.pixel;
      for (size_t c = 0; c < w.channels; c += LANES) {
        if (inwards)
          tile_from_pixels(side, (grid){corner + 4 * c, w.pixels.pixel, w.pixels.line},
                           positions + 4 * c, w.positions.line);
        else
          tile_to_pixels(side, &w, positions + 4 * c, corner + 4 * c, vf_load(w.bias + c),
                         (extent){w.rows - y, w.width - x, MIN(w.channels - c, LANES)});
      }
    }
  }
}

static void from_pixels(const winograd_call *w) {
  if (w->side == 2) each_tile(2, true, w);
  else each_tile(4, true, w);
}

static void to_pixels(const winograd_call *w) {
  if (w->side == 2) each_tile(2, false, w);
  else each_tile(4, false, w);
}

KERNEL_INLINE void each_channel(size_t side, const char *weights, size_t channels, char *to,
                                size_t to_stride) {
  size_t points = side + 2;
  for (size_t c = 0; c < channels; c++) {
    vf half[3][MOST_POINTS], line[3], result[MOST_POINTS];
    UNROLLED for (size_t y = 0; y < 3; y++) {
      UNROLLED for (size_t x = 0; x < 3; x++) line[x] =
          vf_load(weights + ((y * 3 + x) * channels + c) * VEC_BYTES);
      transform_weights(side, line, half[y]);
    }
    UNROLLED for (size_t x = 0; x < points; x++) {
      UNROLLED for (size_t y = 0; y < 3; y++) line[y] = half[y][x];
      transform_weights(side, line, result);
      UNROLLED for (size_t y = 0; y < points; y++)
          vf_store(to + ((x * points + y) * channels + c) * to_stride, result[y]);
    }
  }
}

static void from_weights(size_t side, const char *weights, size_t channels, char *to,
                         size_t to_stride) {
  if (side == 2) each_channel(2, weights, channels, to, to_stride);
  else each_channel(4, weights, channels, to, to_stride);
}

const winograd_kernels PER_ISA(winograd_kernels) = {from_pixels, to_pixels, from_weights};
