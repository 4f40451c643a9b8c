/* Fixed-point products: float matrix products in int16, which x86 multiplies at up to twice the
 * rate.
 *
 * Each pixel and each column of weights is scaled to a Euclidean norm just under 2^15, and rounded.
 * So no element overflows 16 bits and, by the Cauchy-Schwarz inequality, no sum overflows 32.
 * Before that, each input is multiplied by the size of its weights, so that it gets bits as it
 * matters.
 *
 * Rounding loses the small beside the large. So a pixel's spread counts its inputs that keep six
 * bits or more, and must be over twice the number of faint weights in any column. A tile with a
 * pixel that fails, as one with an outlier or a NaN does, multiplies floats by a float16 copy of
 * the weights. The two copies together fill the room of the float32 panel. K is even. */
#include "backends/cpu_acc/kernels/scaled/parts.h"

#include "backends/cpu_acc/simd/dot.h"

#define NORM 32000.0F
#define LARGEST_HALF 32768.0F
enum { STRONG_STEPS = 64, FAINT_STEPS = 4, LEAST_SPREAD = 4 };

/* What brings a sum of squares to NORM; 0 if it is too small or too large for that. */
KERNEL_INLINE vf scale_for(vf squares) {
  return (vf)((vi)(NORM / vf_sqrt(squares)) & (squares > 0x1p-80F) & (squares < 0x1p80F));
}

/* ---- Weights ---- */

KERNEL_INLINE void balance_vector(part p, size_t v, const float *factors, scaled_terms *terms,
                                  char *rows) {
  vf squares = {0}, largest = {0};
  for (size_t k = 0; k < p.k_words; k++) {
    vf w = weights_at(p, k, v), balanced = w * inverse_power(vf_splat(factors[k]));
    squares = vf_fma(balanced, balanced, squares);
    largest = vf_above(largest, vf_abs(w));
  }
  vf scale = scale_for(squares), half_factor = nearest_power(largest * (1 / LARGEST_HALF));
  vi faint = {0}, even = {0};
  char *halves = rows + (p.k_words * p.vectors + v) * VEC_BYTES / 2;
  for (size_t k = 0; k < p.k_words; k++) {
    vf w = weights_at(p, k, v), steps = w * inverse_power(vf_splat(factors[k])) * scale;
    vf_store_f16(halves + k * p.vectors * VEC_BYTES / 2, w * inverse_power(half_factor));
    faint -= vf_abs(steps) < (fabsf(factors[k]) > LEAST_INPUT_FACTOR ? (float)FAINT_STEPS : 0);
    if (k % 2)
      vi_store(rows + (k / 2 * p.vectors + v) * VEC_BYTES,
               (even & 0xffff) | (vi)((vu)vi_round(steps) << 16));
    even = vi_round(steps);
  }
  vi is_used = (largest != 0) | (squares != 0);
  faint = vi_select(scale > 0, faint, vi_splat((int32_t)p.k_words)) & is_used;
  terms->least_spread = MAX(terms->least_spread, (float)(2 * vi_largest(faint)[0] + LEAST_SPREAD));
  vf_store(terms->factor + v * LANES, (vf)((vi)(1 / scale) & (scale > 0)));
  vf_store(terms->half_factor + v * LANES, half_factor);
}

static void balance(char *rows, size_t columns, size_t k_words, const float *factors,
                    scaled_terms *terms, char *scratch) {
  part p = {scratch, divide_up(columns, LANES), k_words};
  memcpy(scratch, rows, k_words * p.vectors * VEC_BYTES);
  memset(terms, 0, sizeof *terms);
  for (size_t v = 0; v < p.vectors; v++) balance_vector(p, v, factors, terms, rows);
}

/* ---- Pixels ---- */

/* Up to two vectors of inputs, times their factors. Those past `count` are 0. */
KERNEL_INLINE void load_balanced(const char *from, const float *factors, size_t count, vf x[2]) {
  UNROLLED for (size_t i = 0; i < 2; i++) {
    size_t n = MIN(count - MIN(count, i * LANES), LANES);
    x[i] = vf_load_n(from + i * VEC_BYTES, n) * vf_load_n(factors + i * LANES, n);
  }
}

KERNEL_INLINE void add_squares(const char *from, const float *factors, size_t count,
                               vf squares[2]) {
  vf x[2];
  load_balanced(from, factors, count, x);
  UNROLLED for (size_t i = 0; i < 2; i++) squares[i] = vf_fma(x[i], x[i], squares[i]);
}

KERNEL_INLINE void store_steps(const char *from, const float *factors, size_t count, float scale,
                               char *to, vs *strengths) {
  vf x[2];
  load_balanced(from, factors, count, x);
  vl packed = (vl)vs_pack(vi_round(x[0] * scale), vi_round(x[1] * scale));
#if defined(KERNEL_AVX512)
  vb_store(to, (vb)__builtin_shufflevector(packed, packed, 0, 2, 4, 6, 1, 3, 5, 7));
#else
  vb_store(to, (vb)__builtin_shufflevector(packed, packed, 0, 2, 1, 3));
#endif
  *strengths +=
      (vs)X86(min_epu16)(X86(abs_epi16)((x86_vector)packed), (x86_vector)vs_splat(STRONG_STEPS));
}

KERNEL_INLINE vf sum_squares(bool one_run, const gemm_call *g, const scaled_block *b,
                             stretch_of_k first, const float *factors, ptrdiff_t pixel) {
  vf squares[2] = {{0}};
  EACH_STRETCH (s, g, b, first, one_run) {
    size_t i = 0;
    for (; i + 2 * LANES <= s.count; i += 2 * LANES)
      add_squares(s.input + pixel + 4 * i, factors + s.done + i, 2 * LANES, squares);
    if (i < s.count)
      add_squares(s.input + pixel + 4 * i, factors + s.done + i, s.count - i, squares);
  }
  return squares[0] + squares[1];
}

KERNEL_INLINE vi round_pixel(bool one_run, const gemm_call *g, const scaled_block *b,
                             stretch_of_k first, const float *factors, size_t index, float scale) {
  vs strengths = {0};
  EACH_STRETCH (s, g, b, first, one_run) {
    const char *from = s.input + b->pixels[index].input;
    char *to = b->words + index * b->stride + 2 * s.done;
    size_t i = 0;
    for (; i + 2 * LANES <= s.count; i += 2 * LANES)
      store_steps(from + 4 * i, factors + s.done + i, 2 * LANES, scale, to + 2 * i, &strengths);
    if (i < s.count)
      store_steps(from + 4 * i, factors + s.done + i, s.count - i, scale, to + 2 * i, &strengths);
  }
  return dot_pairs((vi){0}, (vi)vs_splat(1), (vi)strengths);
}

/* A group of pixels has a lane for each, and stays in the first cache between its two passes. */
KERNEL_INLINE void prepare_runs(bool one_run, const gemm_call *call, const float *factors,
                                const scaled_block *block) {
  const gemm_call g = *call; /* copies that the stores cannot alias */
  const scaled_block b = *block;
  stretch_of_k first = first_stretch(&g, &b);
  pixel_walk walk = walk_from(&g, b.first_pixel);
  size_t most = CLAMP(4096 / b.k_words, 1, LANES);
  vf sums[LANES] = {{0}};
  for (size_t start = 0; start < b.count; start += most) {
    size_t count = MIN(b.count - start, most);
    scaled_pixel *pixels = b.pixels + start;
    for (size_t i = 0; i < count; i++) {
      pixels[i] = take_pixel(&g, &walk);
      sums[i] = sum_squares(one_run, &g, &b, first, factors, pixels[i].input);
    }
    vf scales = scale_for(vf_totals(sums, LANES)), inverses = 1 / scales;
    for (size_t i = 0; i < count; i++)
      sums[i] = (vf)round_pixel(one_run, &g, &b, first, factors, start + i, scales[i]);
    vf spreads = vf_from_int(vi_totals(sums, LANES) & (scales > 0)) * (1.0F / STRONG_STEPS);
    for (size_t i = 0; i < count; i++)
      pixels[i].factor = inverses[i], pixels[i].spread = spreads[i];
  }
}

static void prepare(const gemm_call *g, const float *factors, const scaled_block *b) {
  if (first_stretch(g, b).count == b->k_words) prepare_runs(true, g, factors, b);
  else prepare_runs(false, g, factors, b);
}

/* ---- Tiles ---- */

/* One panel's work on a block, as far as it has come. */
typedef struct pass {
  const gemm_call *call;
  const scaled_block *block;
  const scaled_terms *terms;
  const char *words;
  const scaled_pixel *pixels;
  const char *next; /* weights to fetch: `pace` bytes for each pair of K */
  size_t pace;
} pass;

KERNEL_INLINE void multiply_steps(size_t rows, size_t vectors, pass *p) {
  vi sums[MOST_TILE_ROWS][PANEL_VECTORS];
  EACH_OF(r, rows, v, vectors) sums[r][v] = (vi){0};
  const char *weights = p->call->panels, *word = p->words, *end = word + 2 * p->block->k_words;
  size_t stride = p->block->stride;
  do {
    if (rows == MOST_TILE_ROWS) __builtin_prefetch(p->next += p->pace, 0, 2);
    vi w[PANEL_VECTORS];
    UNROLLED for (size_t v = 0; v < vectors; v++) w[v] =
        (vi)vf_pin(vf_load(weights + v * VEC_BYTES));
    EACH_OF(r, rows, v, vectors)
    sums[r][v] = dot_pairs(sums[r][v], vi_load_splat(word + r * stride), w[v]);
    weights += vectors * VEC_BYTES;
  } while ((word += 4) != end);
  tile_sums reals;
  EACH_OF(r, rows, v, vectors)
  reals[r][v] = vf_from_int((vi)vf_pin((vf)sums[r][v])) * p->pixels[r].factor;
  finish_sums(rows, vectors, p->call, p->pixels, p->terms->factor, reals);
}

/* The weights are scaled back first, so that the sums overflow only where float32's would. */
KERNEL_INLINE void multiply_floats(size_t vectors, size_t rows, const pass *p) {
  const gemm_call *g = p->call;
  const char *halves = g->panels + p->block->k_words * vectors * VEC_BYTES / 2,
             *inputs[MOST_TILE_ROWS];
  tile_sums sums = {{{0}}};
  EACH_STRETCH (s, g, p->block, first_stretch(g, p->block), false) {
    UNROLLED for (size_t r = 0; r < MOST_TILE_ROWS; r++) inputs[r] =
        s.input + p->pixels[MIN(r, rows - 1)].input;
    for (size_t k = 0; k < s.count; k++, halves += vectors * VEC_BYTES / 2) {
      vf w[PANEL_VECTORS];
      UNROLLED for (size_t v = 0; v < vectors; v++) w[v] =
          vf_load_f16(halves + v * VEC_BYTES / 2) * vf_load(p->terms->half_factor + v * LANES);
      EACH_OF(r, MOST_TILE_ROWS, v, vectors)
      sums[r][v] = vf_fma(vf_splat(((const float *)inputs[r])[k]), w[v], sums[r][v]);
    }
  }
  tile_sums stored;
  EACH_OF(r, MOST_TILE_ROWS, v, vectors) stored[r][v] = sums[r][v];
  for (size_t r = 0; r < rows; r++) finish_sums(1, vectors, g, p->pixels + r, NULL, stored + r);
}

static __attribute__((noinline)) void multiply_slowly(size_t rows, pass p) {
  WITH_VECTORS(p.call->n, multiply_floats, rows, &p);
}

KERNEL_INLINE void multiply_tile(size_t rows, size_t vectors, pass *p) {
  lookahead_advance(p->call->ahead);
  float spread = p->pixels[0].spread;
  UNROLLED for (size_t r = 1; r < rows; r++) spread = MIN(spread, p->pixels[r].spread);
  if (spread < p->terms->least_spread) multiply_slowly(rows, *p);
  else multiply_steps(rows, vectors, p);
  p->words += rows * p->block->stride;
  p->pixels += rows;
}

/* Two tiles of four beat a full one and a sliver, which cannot keep the multipliers busy. */
KERNEL_INLINE void multiply_panel(size_t vectors, pass *p, size_t count) {
  for (; count >= MOST_TILE_ROWS && count != 7 && count != 8; count -= MOST_TILE_ROWS)
    multiply_tile(MOST_TILE_ROWS, vectors, p);
  for (; count >= 4; count -= 4) multiply_tile(4, vectors, p);
  if (count == 3) multiply_tile(3, vectors, p);
  for (; count % 3; count--) multiply_tile(1, vectors, p);
}

static void multiply(const gemm_call *g, const scaled_block *b, const scaled_terms *terms,
                     const char *next) {
  size_t pace = MIN(PANEL_VECTORS * VEC_BYTES / MAX(b->count / MOST_TILE_ROWS, 1), CACHE_LINE);
  pass p = {g, b, terms, b->words, b->pixels, next, pace};
  WITH_VECTORS(g->n, multiply_panel, &p, b->count);
}

const scaled_kernels PER_ISA(fixed_kernels) = {.element_size = sizeof(int16_t),
                                               .tile_rows = MOST_TILE_ROWS,
                                               .most_part_k = 1024,
                                               .weigh_inputs = weigh_inputs,
                                               .balance = balance,
                                               .prepare = prepare,
                                               .multiply = multiply};
