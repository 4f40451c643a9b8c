/* Working out which bytes of a row each output needs, and their weights. */
#include "utilities/frames/sampler.h"

#include <string.h>

#include "layers/resize.h"

/* ---- Weights ---- */

/* Drops the taps that no cell uses, as when the scale is a whole number. */
static void trim_taps(axis_filter *f, size_t end) {
  size_t given = f->taps;
  f->taps = 1;
  for (const float *w = f->weights; w < f->weights + f->cells * given; w += given) {
    size_t low = 0, high = given;
    while (high > 1 && w[high - 1] == 0) high--;
    while (low + 1 < high && w[low] == 0) low++;
    f->taps = MAX(f->taps, high - low);
  }
  for (size_t cell = 0; cell < f->cells; cell++) {
    const float *w = f->weights + cell * given;
    size_t low = 0;
    while (low + f->taps < given && f->first[cell] + low + f->taps < end && w[low] == 0) low++;
    f->first[cell] += low;
    memmove(f->weights + cell * f->taps, w + low, f->taps * sizeof *w);
  }
}

ulna_status axis_filter_create(int start, int length, size_t cells, bool flips, bool antialias,
                               region *r, axis_filter *f) {
  resize_params params = {.filter = RESIZE_LINEAR,
                          .grid = GRID_HALF_PIXEL,
                          .antialias = antialias,
                          .exclude_outside = true};
  resize_pass pass = {
      .input = (size_t)length, .output = cells, .scale = (float)cells / (float)length};
  pass.taps = resize_taps(&params, &pass);
  *f = (axis_filter){cells, pass.taps, REGION_NEW(r, size_t, cells),
                     region_array(r, cells, pass.taps * sizeof(float))};
  if (!f->first || !f->weights) return out_of_memory();
  for (size_t i = 0; i < cells; i++)
    f->first[i] = (size_t)start + resize_weights(&params, &pass, flips ? cells - 1 - i : i,
                                                 f->weights + i * f->taps);
  trim_taps(f, (size_t)start + (size_t)length);
  return NULL;
}

/* ---- Windows ---- */

/* The cells that pad a line repeat the last. */
static size_t source_of(const axis_filter *columns, size_t cell, size_t tap) {
  return columns->first[MIN(cell, columns->cells - 1)] + tap;
}

/* Covers the bytes that WINDOW_CELLS cells need from one plane, and gives the number of windows.
 * Window i goes to starts[i * step] and picks[i * step * WINDOW_BYTES], unless those are NULL. */
static size_t cover(const frame_layout *frame, size_t plane, const axis_filter *columns,
                    size_t cell, size_t tap, uint32_t *starts, int8_t *picks, size_t step) {
  size_t needed[WINDOW_BYTES],
      last_start = MAX(frame->planes[plane].row_size, WINDOW_BYTES) - WINDOW_BYTES;
  for (size_t i = 0; i < WINDOW_BYTES; i++) {
    const byte_place *at = &frame->format->places[i % 4 % 3];
    bool is_here = i % 4 < frame->format->channels && at->plane == plane;
    needed[i] = is_here
                    ? at->step * (source_of(columns, cell + i / 4, tap) >> at->shift) + at->offset
                    : SIZE_MAX;
  }
  for (size_t count = 0;; count++) {
    size_t start = SIZE_MAX;
    for (size_t i = 0; i < WINDOW_BYTES; i++) start = MIN(start, needed[i]);
    if (start == SIZE_MAX) return count;
    start = MIN(start, last_start);
    if (starts) starts[count * step] = (uint32_t)start;
    for (size_t i = 0; i < WINDOW_BYTES; i++) {
      if (needed[i] - start >= WINDOW_BYTES) continue;
      if (picks) picks[count * step * WINDOW_BYTES + i] = (int8_t)(needed[i] - start);
      needed[i] = SIZE_MAX;
    }
  }
}

static void count_windows(const frame_layout *frame, const axis_filter *columns, frame_sampler *s,
                          size_t firsts[3]) {
  for (size_t plane = 0; plane < frame->format->plane_count; plane++) {
    size_t most = 0;
    for (size_t cell = 0; cell < s->cells; cell += WINDOW_CELLS)
      for (size_t tap = 0; tap < s->taps; tap++) {
        size_t count = cover(frame, plane, columns, cell, tap, NULL, NULL, 0);
        most = MAX(most, count);
      }
    firsts[plane] = s->windows;
    while (most--) s->planes[s->windows++] = (uint8_t)plane;
  }
}

/* ---- Colours ---- */

static void set_colours(ulna_colour_space space, frame_sampler *s) {
  bool is_709 = space == ULNA_BT709 || space == ULNA_BT709_FULL,
       is_full = space == ULNA_BT601_FULL || space == ULNA_BT709_FULL;
  float red = is_709 ? 0.2126F : 0.299F, blue = is_709 ? 0.0722F : 0.114F, green = 1 - red - blue;
  float chroma = is_full ? 2 : 2 * 255.0F / 224;
  s->luma = is_full ? 1 : 255.0F / 219;
  s->red_v = chroma * (1 - red);
  s->blue_u = chroma * (1 - blue);
  s->green_u = -s->blue_u * blue / green;
  s->green_v = -s->red_v * red / green;
  float black = is_full ? 0 : 16 * s->luma;
  s->offsets[0] = -black - 128 * s->red_v;
  s->offsets[1] = -black - 128 * (s->green_u + s->green_v);
  s->offsets[2] = -black - 128 * s->blue_u;
}

ulna_status sampler_create(const frame_layout *frame, ulna_colour_space colours,
                           const axis_filter *columns, size_t lanes, region *r, frame_sampler *s) {
  const pixel_format *format = frame->format;
  *s = (frame_sampler){.cells = round_up(columns->cells, 4 * lanes),
                       .taps = columns->taps,
                       .source = format->is_yuv          ? AS_YUV
                                 : format->channels == 3 ? AS_RGB
                                                         : AS_GREY};
  set_colours(colours, s);
  size_t firsts[3] = {0}, quads = lanes / WINDOW_CELLS;
  count_windows(frame, columns, s, firsts);
  size_t window_count = size_multiply(size_multiply(s->cells / WINDOW_CELLS, s->taps), s->windows);
  uint32_t *starts = REGION_NEW(r, uint32_t, window_count);
  int8_t *picks = region_data(r, size_multiply(window_count, WINDOW_BYTES));
  float *weights = region_data(r, size_multiply(s->cells * sizeof(float), s->taps));
  if (!starts || !picks || !weights) return out_of_memory();
  memset(picks, -1, window_count * WINDOW_BYTES);
  for (size_t cell = 0; cell < s->cells; cell++)
    for (size_t tap = 0; tap < s->taps; tap++) {
      size_t vector = cell / lanes * s->taps + tap, lane = cell % lanes;
      weights[vector * lanes + lane] =
          columns->weights[MIN(cell, columns->cells - 1) * s->taps + tap];
      for (size_t plane = 0; cell % WINDOW_CELLS == 0 && plane < format->plane_count; plane++) {
        size_t at = (vector * s->windows + firsts[plane]) * quads + lane / WINDOW_CELLS;
        cover(frame, plane, columns, cell, tap, starts + at, picks + at * WINDOW_BYTES, quads);
      }
    }
  s->starts = starts;
  s->picks = picks;
  s->weights = weights;
  return NULL;
}
