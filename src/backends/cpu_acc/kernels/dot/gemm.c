/* Matrix products: one tile body for every word format and tile size. */
#include "backends/cpu_acc/kernels/dot/dot.h"
#include "backends/cpu_acc/kernels/product.h"

/* A full tile's sums, one row of weights and one input word fill the registers. Narrower panels
 * take more rows, up to what the general registers can address. */
#define PANEL_VECTORS (VEC_REGISTERS / 8)
#define FULL_ROWS 6
#define MOST_ROWS 8

typedef double vd __attribute__((vector_size(2 * VEC_BYTES)));
typedef int16_t narrow_words __attribute__((vector_size(VEC_BYTES / 2)));

/* Walks down one panel's pixels. */
typedef struct cursor {
  const char *input;
  char *output;
  size_t pixel, left_in_line;
  const char *panel, *header;
  size_t columns;                /* of this panel */
  const char *ahead, *ahead_end; /* the weights to fetch for later */
} cursor;

KERNEL_INLINE void advance(const gemm_call *g, cursor *c) {
  c->input += g->input.pixel;
  c->output += g->output.pixel;
  if (--c->left_in_line) return;
  c->left_in_line = g->width;
  c->input += g->input.line - (ptrdiff_t)g->width * g->input.pixel;
  c->output += g->output.line - (ptrdiff_t)g->width * g->output.pixel;
}

KERNEL_INLINE vi header_vector(const gemm_call *g, const cursor *c, size_t row, size_t v) {
  return vi_load(c->header + row * g->header_stride + v * VEC_BYTES);
}

KERNEL_INLINE vf scale_sums(const gemm_call *g, vi sums, const vi header[4], size_t pixel) {
  vf value;
  if (g->encodings) {
    input_encoding e = g->encodings[g->encoding_per_pixel ? pixel : 0];
    sums = (vi)((vu)sums - (vu)header[HEADER_FOURTH] * (uint32_t)e.zero_point);
    value = vf_from_int(sums) * (e.scale * (vf)header[HEADER_FACTOR]) + (vf)header[HEADER_THIRD];
  } else {
    value = vf_from_int(sums) * (vf)header[HEADER_FACTOR];
  }
  return vf_clamp(value, vf_splat(g->finish->range.min), vf_splat(g->finish->range.max));
}

/* Steps of the output, as floats that round as the exact value does. */
KERNEL_INLINE vf widen_sums(const finish *f, vi sums, const vi header[4]) {
  vd exact = __builtin_convertvector(header[HEADER_THIRD], vd) * (1 << WIDE_BIAS_SHIFT) +
             __builtin_convertvector(header[HEADER_FOURTH], vd) + __builtin_convertvector(sums, vd);
  if (!f->in_double) return __builtin_convertvector(exact, vf) * (vf)header[HEADER_FACTOR];
  vd steps = exact * __builtin_convertvector((vf)header[HEADER_FACTOR], vd);
  return __builtin_convertvector((steps + 0x1.8p52) - 0x1.8p52, vf);
}

KERNEL_INLINE void store_wide(const finish *f, char *output, vf steps, size_t count) {
  if (f->element_size == 1) {
    vector_output o = vector_output_of(&f->bytes);
    vb_store_n(output, vb_round(&o, steps, steps, steps, steps), count);
    return;
  }
  steps = vf_clamp(steps, vf_splat((float)f->words.min), vf_splat((float)f->words.max));
  narrow_words words = __builtin_convertvector(vi_round(steps) + f->word_zero_point, narrow_words);
  vb bytes = {0};
  memcpy(&bytes, &words, sizeof words);
  vb_store_n(output, bytes, 2 * count);
}

/* The rarer finishes work from memory, so that the tiles stay small. */
static __attribute__((noinline)) void finish_spilled(const gemm_call *g, const cursor *c,
                                                     const vi *sums, char *const *outputs,
                                                     size_t rows) {
  const finish *f = g->finish;
  size_t vectors = divide_up(c->columns, LANES);
  for (size_t v = 0; v < vectors; v++) {
    size_t count = MIN(c->columns - v * LANES, LANES);
    vi header[4] = {{0}};
    if (f->kind != FINISH_SUMS) UNROLLED
      for (size_t i = 0; i < 4; i++) header[i] = header_vector(g, c, i, v);
    for (size_t r = 0; r < rows; r++) {
      vi sum = sums[r * vectors + v];
      char *output = outputs[r] + v * LANES * f->element_size;
      if (f->kind == FINISH_SCALED)
        vf_store_n(output, scale_sums(g, sum, header, c->pixel + r), count);
      else if (f->kind == FINISH_WIDE) store_wide(f, output, widen_sums(f, sum, header), count);
      else vf_store_n(output, (vf)sum, count);
    }
  }
}

typedef struct tile {
  word_format format;
  size_t rows, vectors;
} tile;

/* Float sums keep their own type, since casts in the loop make GCC copy registers. */
typedef struct tile_sums {
  vf real[MOST_ROWS][PANEL_VECTORS];
  vi integer[MOST_ROWS][PANEL_VECTORS];
} tile_sums;

KERNEL_INLINE void start_sums(tile t, const gemm_call *g, const cursor *c, size_t rows,
                              tile_sums *sums) {
  UNROLLED for (size_t v = 0; v < t.vectors; v++) {
    vi start =
        t.format == WORD_FLOAT && !c->header ? (vi){0} : header_vector(g, c, HEADER_START, v);
    UNROLLED for (size_t r = 0; r < t.rows; r++) {
      if (t.format == WORD_FLOAT) sums->real[r][v] = (vf)start;
      else sums->integer[r][v] = start;
    }
  }
  if (t.format != WORD_QUAD || !g->pixel_terms) return;
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    vi term = vi_splat(g->pixel_terms[c->pixel + MIN(r, rows - 1)]);
    UNROLLED for (size_t v = 0; v < t.vectors; v++) sums->integer[r][v] =
        vi_add(sums->integer[r][v], term);
  }
}

KERNEL_INLINE void multiply_step(tile t, const char *const *inputs, ptrdiff_t at,
                                 const char *weights, tile_sums *sums) {
  vi w[PANEL_VECTORS];
  UNROLLED for (size_t v = 0; v < t.vectors; v++) w[v] = vi_load(weights + v * VEC_BYTES);
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    UNROLLED for (size_t v = 0; v < t.vectors; v++) {
      vi *sum = &sums->integer[r][v];
      if (t.format == WORD_FLOAT)
        sums->real[r][v] =
            vf_fma(vf_splat(*(const float *)(inputs[r] + at)), (vf)w[v], sums->real[r][v]);
      if (t.format == WORD_PAIR) *sum = dot_pairs(*sum, vi_load_splat(inputs[r] + at), w[v]);
#if defined(KERNEL_DOT)
      if (t.format == WORD_QUAD) *sum = dot_quads(*sum, vi_load_splat(inputs[r] + at), w[v]);
#endif
    }
  }
}

KERNEL_INLINE void finish_floats(tile t, const gemm_call *g, size_t columns, char *const *outputs,
                                 tile_sums *sums) {
  size_t last = t.vectors - 1, tail = columns - last * LANES;
  for (const char *const *addends = g->addends; *addends; addends++) {
    UNROLLED for (size_t r = 0; r < t.rows; r++) {
      const char *addend = *addends + (outputs[r] - g->output.data);
      UNROLLED for (size_t v = 0; v < last; v++) sums->real[r][v] +=
          vf_load(addend + v * VEC_BYTES);
      sums->real[r][last] += vf_load_n(addend + last * VEC_BYTES, tail);
    }
  }
  vf low = vf_splat(g->finish->range.min), high = vf_splat(g->finish->range.max);
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    char *output = outputs[r];
    UNROLLED for (size_t v = 0; v < last; v++)
        vf_store(output + v * VEC_BYTES, vf_clamp(sums->real[r][v], low, high));
    vf_store_n(output + last * VEC_BYTES, vf_clamp(sums->real[r][last], low, high), tail);
  }
}

KERNEL_INLINE void finish_bytes(tile t, const gemm_call *g, const cursor *c, char *const *outputs,
                                const tile_sums *sums) {
  vector_output o = vector_output_of(&g->finish->bytes);
  size_t columns = c->columns;
  vf factors[PANEL_VECTORS];
  UNROLLED for (size_t v = 0; v < t.vectors; v++) factors[v] =
      (vf)header_vector(g, c, HEADER_FACTOR, v);
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    vf steps[4];
    UNROLLED for (size_t v = 0; v < 4; v++) steps[v] =
        v >= t.vectors ? steps[v - t.vectors] : vf_from_int(sums->integer[r][v]) * factors[v];
    vb bytes = vb_round(&o, steps[0], steps[1], steps[2], steps[3]);
    if (VEC_BYTES < 64 && columns == t.vectors * LANES)
      memcpy(outputs[r], &bytes, t.vectors * LANES);
    else vb_store_n(outputs[r], bytes, columns);
  }
}

/* If there are fewer `rows` than the tile has, the last is computed again. */
KERNEL_INLINE void multiply_tile(tile t, const gemm_call *g, cursor *c, size_t rows) {
  const char *inputs[MOST_ROWS];
  char *outputs[MOST_ROWS];
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    inputs[r] = r < rows ? c->input : inputs[r - 1];
    outputs[r] = r < rows ? c->output : outputs[r - 1];
    if (r < rows) advance(g, c);
  }
  tile_sums sums;
  start_sums(t, g, c, rows, &sums);

  const char *weights = c->panel, *ahead = c->ahead;
  bool fetches = t.rows >= 4 && t.vectors == PANEL_VECTORS;
  size_t fetched = ahead < c->ahead_end ? CACHE_LINE : 0, run = 0;
  do {
    ptrdiff_t at = g->offsets[run], end = at + 4 * (ptrdiff_t)g->steps;
    do {
      if (fetches) __builtin_prefetch(ahead += fetched, 0, 2);
      multiply_step(t, inputs, at, weights, &sums);
      weights += t.vectors * VEC_BYTES;
    } while ((at += 4) != end);
  } while (++run < g->runs);
  c->ahead = ahead;

  if (t.format == WORD_FLOAT) {
    finish_floats(t, g, c->columns, outputs, &sums);
  } else if (g->finish->kind == FINISH_BYTES) {
    finish_bytes(t, g, c, outputs, &sums);
  } else {
    vi spilled[MOST_ROWS * PANEL_VECTORS];
    UNROLLED for (size_t r = 0; r < t.rows; r++) UNROLLED for (size_t v = 0; v < t.vectors; v++)
        spilled[r * t.vectors + v] = sums.integer[r][v];
    finish_spilled(g, c, spilled, outputs, rows);
  }
  c->pixel += rows;
}

KERNEL_INLINE void multiply_panel(word_format format, size_t vectors, const gemm_call *g,
                                  cursor c) {
  size_t most = vectors == PANEL_VECTORS ? FULL_ROWS : MOST_ROWS;
  while (c.pixel < g->pixels) {
    size_t left = g->pixels - c.pixel;
    /* Two half tiles beat a full one and a sliver, which cannot keep the multipliers busy. */
    if (left > 4 && !(left > most && left <= 8))
      multiply_tile((tile){format, most, vectors}, g, &c, MIN(left, most));
    else if (left > 1) multiply_tile((tile){format, 4, vectors}, g, &c, MIN(left, 4));
    else multiply_tile((tile){format, 1, vectors}, g, &c, 1);
  }
}

KERNEL_INLINE void multiply(word_format format, const gemm_call *g) {
  size_t panel_size = g->runs * g->steps * PANEL_VECTORS * VEC_BYTES;
  const char *panel = g->panels;
  for (size_t column = 0; column < g->columns;
       column += PANEL_VECTORS * LANES, panel += panel_size) {
    cursor c = {g->input.data,
                g->output.data + column * g->finish->element_size,
                0,
                g->width,
                panel,
                g->header ? g->header + 4 * column : NULL,
                MIN(g->columns - column, PANEL_VECTORS * LANES),
                panel + panel_size,
                panel + (g->cold ? 2 : 1) * panel_size};
    switch (divide_up(c.columns, LANES)) {
    case 1: multiply_panel(format, 1, g, c); break;
#if PANEL_VECTORS == 4
    case 2: multiply_panel(format, 2, g, c); break;
    case 3: multiply_panel(format, 3, g, c); break;
#endif
    default: multiply_panel(format, PANEL_VECTORS, g, c); break;
    }
  }
}

static void multiply_floats(const gemm_call *g) { multiply(WORD_FLOAT, g); }
static void multiply_pairs(const gemm_call *g) { multiply(WORD_PAIR, g); }

#if defined(KERNEL_DOT)
static void multiply_quads(const gemm_call *g) { multiply(WORD_QUAD, g); }

static void sum_pixels(const gemm_call *g, size_t length, int32_t factor, int32_t *terms) {
  size_t whole = (length - 1) / VEC_BYTES * VEC_BYTES;
  vb ones = vb_splat(1);
  cursor c = {g->input.data, g->output.data, .left_in_line = g->width};
  for (size_t pixel = 0; pixel < g->pixels; pixel++, advance(g, &c)) {
    vi sums = {0};
    for (size_t run = 0; run < g->runs; run++) {
      const char *input = c.input + g->offsets[run];
      for (size_t at = 0; at < whole; at += VEC_BYTES)
        sums = dot_quads(sums, vi_load(input + at), (vi)ones);
      sums = dot_quads(sums, (vi)vb_load_n(input + whole, length - whole), (vi)ones);
    }
    terms[pixel] = (int32_t)((uint32_t)vi_total(sums) * (uint32_t)factor);
  }
}
#endif

static void interleave(word_format format, const char *from, size_t from_stride, size_t words,
                       char *to, size_t to_stride, int32_t *sums) {
  vi total = {0};
  for (size_t word = 0; word < words; word += LANES) {
    vi square[LANES];
    UNROLLED for (size_t i = 0; i < LANES; i++) square[i] =
        vi_load(from + i * from_stride + 4 * word);
    transpose_words(square);
    UNROLLED for (size_t i = 0; i < LANES; i++) {
      if (word + i == words) break;
      vi_store(to + (word + i) * to_stride,
               format == WORD_PAIR ? pairs_arrange(square[i]) : square[i]);
      if (format == WORD_PAIR) total = dot_pairs(total, (vi)vs_splat(1), pairs_arrange(square[i]));
#if defined(KERNEL_DOT)
      if (format == WORD_QUAD) total = dot_quads(total, (vi)vb_splat(1), square[i]);
#endif
    }
  }
  if (format != WORD_FLOAT) vi_store(sums, total);
}

const gemm_kernels PER_ISA(gemm_kernels) = {
    .lanes = LANES,
    .panel_vectors = PANEL_VECTORS,
    .tile_rows = FULL_ROWS,
    .multiply[WORD_FLOAT] = multiply_floats,
    .multiply[WORD_PAIR] = multiply_pairs,
#if defined(KERNEL_DOT)
    .quad_type = QUAD_TYPE,
    .multiply[WORD_QUAD] = multiply_quads,
    .sum_pixels = sum_pixels,
#endif
    .interleave = interleave,
};
