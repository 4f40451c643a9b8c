/* Crossed products: float matrix products that give some of the multipliers' work to the adders.
 *
 * By Winograd's identity of 1968,
 *
 *     a0 w0 + a1 w1 = (a0 + w1) (a1 + w0) - a0 a1 - w0 w1
 *
 * and the last two terms belong to a pixel or a column alone. So two additions replace one of two
 * multiplications, which pays on a core whose adders are units of their own. Three pixels in five
 * are crossed, to keep both kinds busy.
 *
 * The additions lose the smaller operand's bits, so everything is first brought to one size, by
 * powers of two: each row and column of the weights when packing, and each pixel when running.
 * A result is then as if each weight were off by a few roundings of those around it.
 *
 * That is within a small factor of the sum's own terms unless the large inputs meet only faint
 * weights. So a pixel is crossed only if its spread, (sum |a|)^2 / sum a^2, which counts the inputs
 * that matter, is at least twice the number of faint weights in any column. A panel with a zero is
 * multiplied plainly, and so is a pixel that is not finite, or too small or large to square. */
#include "backends/cpu_acc/kernels/scaled/parts.h"

/* The tile needs AVX-512's 32 registers. */
#define CROSSED_TILE_ROWS 5
/* Weights and inputs are brought to the TYPICAL size, which keeps sums below their pixel's norm. */
#define FAINT (TYPICAL * 0x1p-10F)
/* Among this many inputs that matter, some weight is all but sure to be of the typical size. */
#define LEAST_SPREAD 6

/* ---- Weights ---- */

static void balance(char *rows, size_t columns, size_t k_words, const float *factors,
                    scaled_terms *terms, char *scratch) {
  (void)scratch;
  part p = {rows, divide_up(columns, LANES), k_words};
  vf sizes[PANEL_VECTORS], scales[PANEL_VECTORS], before[PANEL_VECTORS] = {{0}},
                                                  starts[PANEL_VECTORS] = {{0}};
  vi faint[PANEL_VECTORS] = {{0}}, most_faint = {0};
  measure_columns(p, factors, sizes);
  UNROLLED for (size_t v = 0; v < PANEL_VECTORS; v++) scales[v] =
      inverse_power(nearest_power(sizes[v]));
  for (size_t k = 0; k < k_words; k++) {
    vf scale = inverse_power(vf_splat(factors[k])); /* the sign wraps around to itself */
    vf least = vf_splat(fabsf(factors[k]) > LEAST_INPUT_FACTOR ? FAINT : 0);
    UNROLLED for (size_t v = 0; v < PANEL_VECTORS; v++) {
      vf w = weights_at(p, k, v) * scale * scales[v];
      if (v < p.vectors) vf_store(rows + (k * p.vectors + v) * VEC_BYTES, w);
      vi is_faint = vf_abs(w) < least;
      faint[v] += is_faint & vi_select(w == 0, vi_splat((int32_t)k_words), vi_splat(1));
      if (k % 2) starts[v] = vf_fma(-before[v], w, starts[v]);
      before[v] = w;
    }
  }
  UNROLLED for (size_t v = 0; v < PANEL_VECTORS; v++) {
    vi used = sizes[v] != 0;
    most_faint = vi_max(
        most_faint, vi_select(sizes[v] < 0x1p126F, faint[v] & used, vi_splat((int32_t)k_words)));
    vf_store(terms->start + v * LANES, starts[v]);
    vf_store(terms->factor + v * LANES, (vf)((vi)nearest_power(sizes[v]) & used));
  }
  terms->least_spread = (float)MAX(2 * vi_largest(most_faint)[0], LEAST_SPREAD);
}

/* ---- Pixels ---- */

KERNEL_INLINE bool is_crossed(size_t row) { return row % 2 == 0; }

/* Pixels are scaled in groups whose crossed ones fit the lanes of a vector. */
#define GROUP_PIXELS (LANES / divide_up(CROSSED_TILE_ROWS, 2) * CROSSED_TILE_ROWS)

typedef struct input_sizes {
  vf squares, sizes; /* of one pixel, scaled */
  vf largest;        /* of a group, as given */
} input_sizes;

KERNEL_INLINE void copy_vector(vf x, vf factors, char *to, input_sizes *sizes) {
  sizes->largest = vf_above(sizes->largest, vf_abs(x));
  x *= factors;
  vf_store(to, x);
  sizes->squares = vf_fma(x, x, sizes->squares);
  sizes->sizes += vf_abs(x);
}

/* Fills its last vector with zeros. */
KERNEL_INLINE void copy_scaled(const char *from, const float *factors, size_t count, char *to,
                               input_sizes *sizes) {
  size_t whole = (count - 1) / LANES * LANES;
  for (size_t i = 0; i < whole; i += LANES)
    copy_vector(vf_load(from + 4 * i), vf_load(factors + i), to + 4 * i, sizes);
  copy_vector(vf_load_n(from + 4 * whole, count - whole), vf_load_n(factors + whole, count - whole),
              to + 4 * whole, sizes);
}

/* Returns the products of neighbours, each twice. */
KERNEL_INLINE vf rescale(char *words, size_t k_words, float scale) {
  vf products = {0};
  for (char *end = words + 4 * k_words; words < end; words += VEC_BYTES) {
    vf x = vf_load(words) * scale;
    vf_store(words, x);
    products += x * vf_exchange(x, 0);
  }
  return products;
}

/* Brings a group's crossed pixels, which these are, to the typical size. */
KERNEL_INLINE void scale_group(const scaled_block *b, const size_t *crossed, size_t count,
                               vf sums[LANES], vf sizes[LANES], vf largest) {
  vf dead = vf_largest(largest) * (LEAST_INPUT_FACTOR / TYPICAL);
  vf squares = vf_totals(sums, LANES), size = vf_totals(sizes, LANES),
     means = squares * (1 / TYPICAL / TYPICAL / (float)b->k_words);
  vi fit = (means > dead * dead + 0x1p-90F) & (means < INFINITY);
  /* Halving the exponent is the square root, near enough. */
  vf factors = vf_select(fit, nearest_power((vf)(((vi)means >> 1) + (127 << 22))), vf_splat(1)),
     scales = inverse_power(factors);
  for (size_t i = 0; i < count; i++)
    sums[i] = rescale(b->words + crossed[i] * b->stride, b->k_words, scales[i]);
  vf starts = vf_totals(sums, LANES) * -0.5F,
     spreads = vf_select(fit, size / squares * size, (vf){0});
  for (size_t i = 0; i < count; i++) {
    b->pixels[crossed[i]].start = starts[i];
    b->pixels[crossed[i]].factor = factors[i];
    b->pixels[crossed[i]].spread = spreads[i];
  }
}

KERNEL_INLINE void prepare_runs(bool one_run, const gemm_call *call, const float *factors,
                                const scaled_block *block) {
  const gemm_call g = *call; /* copies that the stores cannot alias */
  const scaled_block b = *block;
  stretch_of_k first = first_stretch(&g, &b);
  pixel_walk walk = walk_from(&g, b.first_pixel);
  vf sums[LANES] = {{0}}, magnitudes[LANES] = {{0}};
  size_t crossed[LANES];
  for (size_t i = 0; i < b.count;) {
    size_t count = 0;
    input_sizes sizes = {{0}};
    for (size_t end = MIN(i + GROUP_PIXELS, b.count), row = 0; i < end; i++) {
      char *words = b.words + i * b.stride;
      sizes.squares = sizes.sizes = (vf){0};
      scaled_pixel pixel = b.pixels[i] = take_pixel(&g, &walk);
      EACH_STRETCH (s, &g, &b, first, one_run)
        copy_scaled(s.input + pixel.input, factors + s.done, s.count, words + 4 * s.done, &sizes);
      if (!one_run) vf_store(words + 4 * b.k_words, (vf){0});
      sums[count] = sizes.squares;
      magnitudes[count] = sizes.sizes;
      crossed[count] = i;
      count += is_crossed(row);
      row = row + 1 < CROSSED_TILE_ROWS ? row + 1 : 0;
    }
    scale_group(&b, crossed, count, sums, magnitudes, sizes.largest);
  }
}

static void prepare(const gemm_call *g, const float *factors, const scaled_block *b) {
  if (first_stretch(g, b).count == b->k_words) prepare_runs(true, g, factors, b);
  else prepare_runs(false, g, factors, b);
}

/* ---- Tiles ---- */

typedef struct tile {
  size_t rows, vectors;
  bool crosses;
} tile;

/* One panel's work on a block, as far as it has come. */
typedef struct pass {
  const gemm_call *call;
  const scaled_terms *terms;
  const char *words;
  const scaled_pixel *pixels;
  size_t stride, k_words;
  const char *next; /* weights to fetch: two lines, `pace` bytes apart, for each two k_words */
  size_t pace;
} pass;

KERNEL_INLINE vf word_at(const pass *p, const char *word, size_t row) {
  return vf_pin(vf_splat(*(const float *)(word + row * p->stride)));
}

KERNEL_INLINE void add_two_words(tile t, const pass *p, const char *word, const char *weights,
                                 tile_sums sums) {
  vf w0[PANEL_VECTORS], w1[PANEL_VECTORS];
  UNROLLED for (size_t v = 0; v < t.vectors; v++) {
    w0[v] = vf_pin(vf_load(weights + v * VEC_BYTES));
    w1[v] = vf_pin(vf_load(weights + (t.vectors + v) * VEC_BYTES));
  }
  UNROLLED for (size_t r = 0; r < t.rows; r++) {
    vf a0 = word_at(p, word, r), a1 = word_at(p, word + 4, r);
    UNROLLED for (size_t v = 0; v < t.vectors; v++) sums[r][v] =
        t.crosses && is_crossed(r) ? vf_fma(a0 + w1[v], a1 + w0[v], sums[r][v])
                                   : vf_fma(a1, w1[v], vf_fma(a0, w0[v], sums[r][v]));
  }
}

KERNEL_INLINE void multiply_tile(tile t, pass *p) {
  lookahead_advance(p->call->ahead);
  tile_sums sums;
  UNROLLED for (size_t r = 0; r < t.rows; r++) UNROLLED for (size_t v = 0; v < t.vectors; v++)
      sums[r][v] =
          t.crosses && is_crossed(r) ? vf_load(p->terms->start + v * LANES) + p->pixels[r].start
                                     : (vf){0};
  const char *weights = p->call->panels, *word = p->words, *end = word + p->k_words / 2 * 8;
  for (; word != end; word += 8, weights += 2 * t.vectors * VEC_BYTES) {
    if (t.rows == CROSSED_TILE_ROWS || p->pace) {
      __builtin_prefetch(p->next, 0, 2);
      __builtin_prefetch(p->next + p->pace, 0, 2);
      p->next += 2 * p->pace;
    }
    add_two_words(t, p, word, weights, sums);
  }
  if (p->k_words % 2) {
    UNROLLED for (size_t r = 0; r < t.rows; r++) UNROLLED for (size_t v = 0; v < t.vectors; v++)
        sums[r][v] = vf_fma(word_at(p, word, r), vf_load(weights + v * VEC_BYTES), sums[r][v]);
  }
  EACH_OF(r, t.rows, v, t.vectors)
  if (is_crossed(r)) sums[r][v] *= p->pixels[r].factor;
  finish_sums(t.rows, t.vectors, p->call, p->pixels, p->terms->factor, sums);
  p->words += t.rows * p->stride;
  p->pixels += t.rows;
}

KERNEL_INLINE void multiply_rows(size_t rows, size_t vectors, pass *p) {
  float spread = p->pixels[0].spread;
  UNROLLED for (size_t r = 1; r < rows; r++) if (is_crossed(r)) spread =
      MIN(spread, p->pixels[r].spread);
  if (rows == 1 || spread < p->terms->least_spread) multiply_tile((tile){rows, vectors, false}, p);
  else multiply_tile((tile){rows, vectors, true}, p);
}

KERNEL_INLINE void multiply_panel(size_t vectors, pass *p, size_t count) {
  for (; count >= CROSSED_TILE_ROWS; count -= CROSSED_TILE_ROWS)
    multiply_rows(CROSSED_TILE_ROWS, vectors, p);
  if (count == 4) multiply_rows(4, vectors, p);
  if (count == 3) multiply_rows(3, vectors, p);
  if (count == 2) multiply_rows(2, vectors, p);
  if (count == 1) multiply_rows(1, vectors, p);
}

static void multiply(const gemm_call *g, const scaled_block *b, const scaled_terms *terms,
                     const char *next) {
  size_t tiles = divide_up(b->count, CROSSED_TILE_ROWS),
         pace = tiles > 1 ? MIN(PANEL_VECTORS * VEC_BYTES / tiles, CACHE_LINE) : 0;
  pass p = {g, terms, b->words, b->pixels, b->stride, b->k_words, next, pace};
  WITH_VECTORS(g->n, multiply_panel, &p, b->count);
}

const scaled_kernels PER_ISA(crossed_kernels) = {.element_size = sizeof(float),
                                                 .tile_rows = CROSSED_TILE_ROWS,
                                                 .most_part_k = 512,
                                                 .weigh_inputs = weigh_inputs,
                                                 .balance = balance,
                                                 .prepare = prepare,
                                                 .multiply = multiply};
