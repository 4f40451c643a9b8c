/* Matrix products: one tile body for every word format and tile size. */
#include "backends/cpu_acc/kernels/bounded_output.h"
#include "backends/cpu_acc/kernels/dot/dot.h"
#include "backends/cpu_acc/kernels/dot/tile.h"
#include "backends/cpu_acc/kernels/vec_lines.h"
#if defined(KERNEL_NEON)
#include "backends/cpu_acc/kernels/dot/tile_neon.h"
#endif

/* Pixels are taken in batches whose positions are worked out once for all panels. */
#define BATCH_PIXELS 240
#define OFFSET_LANES (VEC_BYTES / sizeof(ptrdiff_t))
typedef ptrdiff_t vp __attribute__((vector_size(VEC_BYTES)));

typedef struct batch {
  size_t first, count;
  /* From the call's first pixel. The last is repeated, to fill any tile. */
  ptrdiff_t inputs[BATCH_PIXELS + MOST_ROWS + OFFSET_LANES],
      outputs[BATCH_PIXELS + MOST_ROWS + OFFSET_LANES];
} batch;

KERNEL_INLINE void store_offsets(ptrdiff_t *to, size_t count, ptrdiff_t start, ptrdiff_t stride) {
  vp offsets;
  UNROLLED for (size_t i = 0; i < OFFSET_LANES; i++) offsets[i] = (ptrdiff_t)i;
  offsets = offsets * stride + start;
  for (size_t i = 0; i < count; i += OFFSET_LANES, offsets += stride * (ptrdiff_t)OFFSET_LANES)
    vb_store(to + i, (vb)offsets);
}

static void locate_batch(const gemm_call *g, size_t first, batch *b) {
  size_t left = g->pixels - first,
         count = left <= BATCH_PIXELS ? left : MIN(round_up(left / 2, 24), BATCH_PIXELS);
  ptrdiff_t y = first ? (ptrdiff_t)(first / g->width) : 0,
            x = (ptrdiff_t)first - y * (ptrdiff_t)g->width;
  for (size_t done = 0, run; done < count; done += run, y++, x = 0) {
    run = MIN(g->width - (size_t)x, count - done);
    store_offsets(b->inputs + done, run, y * g->input.line + x * g->input.pixel, g->input.pixel);
    store_offsets(b->outputs + done, run, y * g->output.line + x * g->output.pixel,
                  g->output.pixel);
  }
  store_offsets(b->inputs + count, MOST_ROWS, b->inputs[count - 1], 0);
  store_offsets(b->outputs + count, MOST_ROWS, b->outputs[count - 1], 0);
  b->first = first;
  b->count = count;
}

/* One panel's work on a batch. */
typedef struct pass {
  const batch *batch;
  const char *panel, *header;
  char *output;
  size_t columns;
  size_t next_panel; /* its distance, or 0 if it need not be fetched */
} pass;

KERNEL_INLINE vi header_vector(const gemm_call *g, const pass *p, size_t row, size_t v) {
  return vi_load(p->header + row * g->header_stride + v * VEC_BYTES);
}

/* Steps of the output, as floats that round as the exact value does. */
KERNEL_INLINE vf widen_sums(const finish *f, vi sums, const vi header[4]) {
  vd_wide exact = WIDENED(header[HEADER_THIRD]) * (1 << WIDE_BIAS_SHIFT) +
                  WIDENED(header[HEADER_FOURTH]) + WIDENED(sums);
  if (!f->in_double) return __builtin_convertvector(exact, vf) * (vf)header[HEADER_FACTOR];
  vd_wide steps = exact * WIDENED((vf)header[HEADER_FACTOR]);
  return __builtin_convertvector((steps + 0x1.8p52) - 0x1.8p52, vf);
}

KERNEL_INLINE void store_wide(const finish *f, char *output, vf steps, size_t count) {
  if (f->element_size == 1) {
    bounded_output o = bounded_output_of(&f->bytes);
    vb_store_n(output, vb_round(&o, (vf[]){steps, steps, steps, steps}), count);
    return;
  }
  steps = vf_clamp(steps, vf_splat((float)f->words.min), vf_splat((float)f->words.max));
  vi_store_s16(output, vi_round(steps) + f->word_zero_point, count);
}

/* This finish is rare and long, so it works from memory and the tiles stay small. */
static __attribute__((noinline)) void finish_wide(const gemm_call *g, const pass *p, const vi *sums,
                                                  size_t at, size_t rows) {
  const finish *f = g->finish;
  size_t vectors = divide_up(p->columns, LANES);
  for (size_t v = 0; v < vectors; v++) {
    vi header[4];
    UNROLLED for (size_t i = 0; i < 4; i++) header[i] = header_vector(g, p, i, v);
    for (size_t r = 0; r < MIN(rows, p->batch->count - at); r++)
      store_wide(f, p->output + p->batch->outputs[at + r] + v * LANES * f->element_size,
                 widen_sums(f, sums[r * vectors + v], header), MIN(p->columns - v * LANES, LANES));
  }
}

KERNEL_INLINE void start_sums(tile t, const gemm_call *g, const pass *p, tile_sums *sums) {
  UNROLLED for (size_t v = 0; v < t.vectors; v++) {
    vi start =
        word_is_real(t.format) && !p->header ? (vi){0} : header_vector(g, p, HEADER_START, v);
    UNROLLED for (size_t r = 0; r < t.rows; r++) {
      if (word_is_real(t.format)) sums->real[r][v] = (vf)start;
      else sums->integer[r][v] = start;
    }
  }
  if (t.format != WORD_QUAD || !g->pixel_terms) return;
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    vi term = vi_splat(g->pixel_terms[p->batch->first + MIN(t.at + r, p->batch->count - 1)]);
    UNROLLED for (size_t v = 0; v < t.vectors; v++) sums->integer[r][v] =
        vi_add(sums->integer[r][v], term);
  }
}

#if !defined(KERNEL_NEON)
KERNEL_INLINE void multiply_step(tile t, const ptrdiff_t *inputs, const char *word,
                                 const char *weights, tile_sums *sums) {
  vi w[PANEL_VECTORS];
  UNROLLED for (size_t v = 0; v < t.vectors; v++) w[v] = vi_load(weights + v * VEC_BYTES);
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    UNROLLED for (size_t v = 0; v < t.vectors; v++) {
      vi *sum = &sums->integer[r][v];
      if (t.format == WORD_FLOAT)
        sums->real[r][v] =
            vf_fma(vf_splat(*(const float *)(word + inputs[r])), (vf)w[v], sums->real[r][v]);
      if (t.format == WORD_PAIR) *sum = dot_pairs(*sum, vi_load_splat(word + inputs[r]), w[v]);
#if defined(KERNEL_DOT)
      if (t.format == WORD_QUAD) *sum = dot_quads(*sum, vi_load_splat(word + inputs[r]), w[v]);
#endif
    }
  }
}
#endif

KERNEL_INLINE void store_words(tile t, const pass *p, size_t row, const vf *words) {
  char *output = p->output + p->batch->outputs[t.at + row];
  size_t last = t.vectors - 1;
  UNROLLED for (size_t v = 0; v < last; v++) vf_store(output + v * VEC_BYTES, words[v]);
  vf_store_n(output + last * VEC_BYTES, words[last], p->columns - last * LANES);
}

KERNEL_INLINE void store_clamped(tile t, const pass *p, vf low, vf high, size_t row, vf *values) {
  UNROLLED for (size_t v = 0; v < t.vectors; v++) values[v] = vf_clamp(values[v], low, high);
  store_words(t, p, row, values);
}

KERNEL_INLINE void finish_floats(tile t, const gemm_call *g, const pass *p, tile_sums *sums) {
  size_t last = t.vectors - 1;
  if (g->addend) {
    UNROLLED for (size_t r = 0; r < t.rows; r++) {
      const char *addend = g->addend + (p->output - g->output.data) + p->batch->outputs[t.at + r];
      UNROLLED for (size_t v = 0; v < last; v++) sums->real[r][v] +=
          vf_load(addend + v * VEC_BYTES);
      sums->real[r][last] += vf_load_n(addend + last * VEC_BYTES, p->columns - last * LANES);
    }
  }
  vf low = vf_splat(g->finish->range.min), high = vf_splat(g->finish->range.max);
  UNROLLED for (size_t r = 0; r < t.rows; r++) store_clamped(t, p, low, high, r, sums->real[r]);
}

KERNEL_INLINE void finish_sums(tile t, const pass *p, const tile_sums *sums) {
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    vf words[PANEL_VECTORS];
    UNROLLED for (size_t v = 0; v < t.vectors; v++) words[v] = (vf)sums->integer[r][v];
    store_words(t, p, r, words);
  }
}

KERNEL_INLINE void finish_scaled(tile t, const gemm_call *g, const pass *p, const tile_sums *sums) {
  static const input_encoding exact = {1, 0};
  vf low = vf_splat(g->finish->range.min), high = vf_splat(g->finish->range.max);
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    size_t pixel = p->batch->first + MIN(t.at + r, p->batch->count - 1);
    input_encoding e = g->encodings ? g->encodings[g->encoding_per_pixel ? pixel : 0] : exact;
    vf values[PANEL_VECTORS];
    UNROLLED for (size_t v = 0; v < t.vectors; v++) {
      vu sum = (vu)sums->integer[r][v] -
               (vu)header_vector(g, p, HEADER_FOURTH, v) * (uint32_t)e.zero_point;
      values[v] = vf_from_int((vi)sum) * (e.scale * (vf)header_vector(g, p, HEADER_FACTOR, v)) +
                  (vf)header_vector(g, p, HEADER_THIRD, v);
    }
    store_clamped(t, p, low, high, r, values);
  }
}

/* Narrow panels round several rows in one vector. */
KERNEL_INLINE void finish_bytes(tile t, const gemm_call *g, const pass *p, const bounded_output *o,
                                const tile_sums *sums) {
  const ptrdiff_t *outputs = p->batch->outputs + t.at;
  size_t room = t.vectors == 3 ? 4 : t.vectors, together = 4 / room;
  vf factors[PANEL_VECTORS];
  UNROLLED for (size_t v = 0; v < t.vectors; v++) factors[v] =
      (vf)header_vector(g, p, HEADER_FACTOR, v);
  UNROLLED for (size_t first = 0; first < t.rows; first += together) {
    vf steps[4];
    UNROLLED for (size_t i = 0; i < 4; i++) {
      size_t r = MIN(first + i / room, t.rows - 1), v = MIN(i % room, t.vectors - 1);
      steps[i] = vf_from_int(sums->integer[r][v]) * factors[v];
    }
    vb bytes = vb_unshuffle(vb_round_bounded(o, steps));
    UNROLLED for (size_t i = 0; i < MIN(together, t.rows - first); i++)
        vb_store_quarters(p->output + outputs[first + i], bytes, i * room, room, p->columns);
  }
}

KERNEL_INLINE void multiply_tile(tile t, const gemm_call *g, const pass *p,
                                 const bounded_output *o) {
  lookahead_advance(g->ahead);
  ptrdiff_t inputs[MOST_ROWS];
  UNROLLED for (size_t r = 0; r < t.rows; r++) inputs[r] = p->batch->inputs[t.at + r];
  tile_sums sums;
  start_sums(t, g, p, &sums);

#if defined(KERNEL_NEON)
  multiply_runs(t, g, inputs, p->panel, &sums);
#else
  /* The first tiles each fetch one cache line of every row of the next panel. */
  size_t line = t.at / FULL_ROWS * CACHE_LINE,
         ahead = line < PANEL_VECTORS * VEC_BYTES ? p->next_panel + line : 0;
  const char *weights = p->panel;
  const ptrdiff_t *offset = g->offsets;
  do {
    const char *word = g->input.data + *offset, *end = word + 4 * g->steps;
    do {
      if (t.rows >= 4 && t.vectors == PANEL_VECTORS) __builtin_prefetch(weights + ahead, 0, 2);
      multiply_step(t, inputs, word, weights, &sums);
      weights += t.vectors * VEC_BYTES;
    } while ((word += 4) != end);
  } while (++offset != g->offsets + g->runs);
#endif

  if (word_is_real(t.format)) {
    finish_floats(t, g, p, &sums);
  } else if (g->finish->kind == FINISH_BYTES) {
    /* Stating the plain case apart takes its test out of the rows. */
    if (o->plain) finish_bytes(t, g, p, &(bounded_output){.plain = true}, &sums);
    else finish_bytes(t, g, p, o, &sums);
  } else if (g->finish->kind == FINISH_SCALED) {
    finish_scaled(t, g, p, &sums);
  } else if (g->finish->kind == FINISH_SUMS) {
    finish_sums(t, p, &sums);
  } else {
    vi spilled[MOST_ROWS * PANEL_VECTORS];
    UNROLLED for (size_t r = 0; r < t.rows; r++) UNROLLED for (size_t v = 0; v < t.vectors; v++)
        spilled[r * t.vectors + v] = sums.integer[r][v];
    pass copy = *p; /* the pass itself stays in registers */
    finish_wide(g, &copy, spilled, t.at, t.rows);
  }
}

KERNEL_INLINE void multiply_panel(word_format format, size_t vectors, const gemm_call *g,
                                  const pass *p, const bounded_output *o) {
  size_t most = vectors > NARROW_VECTORS ? FULL_ROWS : MOST_ROWS, count = p->batch->count, at = 0;
  /* Two half tiles beat a full one and a sliver, which cannot keep the multipliers busy. */
  for (; at + 8 < count || (at + 4 < count && at + most >= count); at += most)
    multiply_tile((tile){format, most, vectors, at}, g, p, o);
  for (; at + 1 < count; at += 4) multiply_tile((tile){format, 4, vectors, at}, g, p, o);
  if (at < count) multiply_tile((tile){format, FEWEST_ROWS, vectors, at}, g, p, o);
}

KERNEL_INLINE void multiply(word_format format, const gemm_call *g) {
  size_t panel_size = g->runs * g->steps * PANEL_VECTORS * VEC_BYTES;
  bounded_output o = bounded_output_of(&g->finish->bytes);
  batch b;
  for (size_t first = 0; first < g->pixels; first += b.count) {
    locate_batch(g, first, &b);
    const char *panel = g->panels;
    for (size_t column = 0; column < g->columns;
         column += PANEL_VECTORS * LANES, panel += panel_size) {
      pass p = {&b,
                panel,
                g->header ? g->header + 4 * column : NULL,
                g->output.data + column * g->finish->element_size,
                MIN(g->columns - column, PANEL_VECTORS * LANES),
                g->cold ? panel_size : 0};
      switch (divide_up(p.columns, LANES)) {
      case 1: multiply_panel(format, 1, g, &p, &o); break;
#if PANEL_VECTORS == 4
      case 2: multiply_panel(format, 2, g, &p, &o); break;
      case 3: multiply_panel(format, 3, g, &p, &o); break;
#endif
      default: multiply_panel(format, PANEL_VECTORS, g, &p, &o); break;
      }
    }
  }
}

/* Arm's extensions add nothing to the formats that plain Neon has. */
KERNEL_INLINE void multiply_plain(word_format format, const gemm_call *g) {
#if defined(KERNEL_NEON) && (defined(KERNEL_DOT) || defined(KERNEL_FLOAT16))
  gemm_kernels_neon.multiply[format](g);
#else
  multiply(format, g);
#endif
}

static void multiply_floats(const gemm_call *g) { multiply_plain(WORD_FLOAT, g); }
static void multiply_pairs(const gemm_call *g) { multiply_plain(WORD_PAIR, g); }

#if defined(KERNEL_FLOAT16)
static void multiply_halves(const gemm_call *g) { multiply(WORD_HALVES, g); }
#elif defined(KERNEL_NEON)
/* Float16 belongs to no level, so this file is built once more for it alone. */
extern const gemm_kernels gemm_kernels_float16;
static void multiply_halves(const gemm_call *g) { gemm_kernels_float16.multiply[WORD_HALVES](g); }
#endif

#if defined(KERNEL_DOT)
static void multiply_quads(const gemm_call *g) {
#if defined(KERNEL_I8MM)
  if (g->steps < FEWEST_SQUARE_STEPS) {
    gemm_kernels_dotprod.multiply[WORD_QUAD](g);
    return;
  }
#endif
  multiply(WORD_QUAD, g);
}

static void sum_pixels(const gemm_call *g, size_t length, int32_t factor, int32_t *terms) {
  size_t whole = (length - 1) / VEC_BYTES * VEC_BYTES;
  vb ones = vb_splat(1);
  batch b;
  for (size_t first = 0; first < g->pixels; first += b.count) {
    locate_batch(g, first, &b);
    for (size_t i = 0; i < b.count; i++) {
      vi sums = {0};
      for (size_t run = 0; run < g->runs; run++) {
        const char *input = g->input.data + b.inputs[i] + g->offsets[run];
        for (size_t at = 0; at < whole; at += VEC_BYTES)
          sums = dot_quads(sums, vi_load(input + at), (vi)ones);
        sums = dot_quads(sums, (vi)vb_load_n(input + whole, length - whole), (vi)ones);
      }
      terms[first + i] = (int32_t)((uint32_t)vi_total(sums)[0] * (uint32_t)factor);
    }
  }
}
#endif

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
#if defined(KERNEL_NEON)
    .multiply[WORD_HALVES] = multiply_halves,
    .arrange[WORD_HALVES] = arrange_halves,
#endif
#if defined(KERNEL_I8MM)
    .arrange[WORD_QUAD] = arrange_squares,
#endif
};
