/* Products of rounded inputs and weights in blocks. */
#include "backends/cpu_acc/kernels/dot/block_panels.h"
#include "backends/cpu_acc/kernels/vec_fold.h"
#include "backends/cpu_acc/simd/vec_shuffle.h"
#include "base/half.h"

/* A tile has an integer and a float vector for each vector of sums. */
#if defined(KERNEL_AVX512)
#define TILE_RECORDS ((size_t)6)
#elif defined(KERNEL_NEON)
#define TILE_RECORDS (4 / SUM_M)
#else
#define TILE_RECORDS ((size_t)3)
#endif
#define TILE_M (TILE_RECORDS * SUM_M)
#define PIECES (GROUP_SIZE / PIECE_SIZE)
#define PIECE_VECTORS (PANEL_N * PIECE_SIZE / VEC_BYTES)

/* From here on, expanding a panel once beats decoding it for each tile. */
#define FEWEST_EXPANDED_M (2 * TILE_M + 1)

/* An integer sum that starts from the bits of SUM_BIAS is a float already, in which 1 counts as
 * SUM_UNIT. One multiply-add then takes off the bias and applies the input's scale. That is exact
 * since the scale gives up two bits, and cannot overflow since the bias is below LARGEST_CODE. */
#define SUM_BIAS 0x1.8p6F
#define SUM_UNIT 0x1p-17F
#define SCALE_BITS (~3)

/* Neon has no free broadcast, so its records hold each row's numbers in the lanes of that row. */
#if defined(ANY_NEON)
#define RECORD_LANES LANES
#else
#define RECORD_LANES ((size_t)1)
#endif

#define FACTOR_LANES (SUM_M > 1 ? LANES : 1)

typedef struct record {
  int8_t codes[SUM_M * GROUP_SIZE];
  int32_t start[RECORD_LANES]; /* SUM_BIAS, less what the weights' stored zero adds to a sum */
  float offset[RECORD_LANES];  /* -SUM_BIAS * scale */
  float factors[2 * FACTOR_LANES];
} record;

/* The input's scale, and what a zero point of 1 adds to a sum once that is scaled. */
typedef enum row_factor { ROW_SCALE, ROW_ZERO_STEP } row_factor;

KERNEL_INLINE vf add_by_row(vf sum, vf x, const record *input, row_factor which) {
#if defined(KERNEL_NEON) && !defined(KERNEL_I8MM)
  float32x2_t both = vld1_f32(input->factors);
  if (which) __asm__("fmla %0.4s, %1.4s, %2.s[1]" : "+w"(sum) : "w"(x), "w"(both));
  else __asm__("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(x), "w"(both));
  return sum;
#else
  const float *factor = input->factors + which * FACTOR_LANES;
  return vf_fma(x, SUM_M > 1 ? vf_load(factor) : vf_splat(*factor), sum);
#endif
}

/* A row's value for a sum to start from. On Neon a second load is cheaper than a move. */
KERNEL_INLINE vi load_start(const void *field) {
#if defined(KERNEL_NEON)
  vi start;
  __asm__ volatile("ldr %q0, %1" : "=w"(start) : "m"(*(const char(*)[VEC_BYTES])field));
  return start;
#else
  return RECORD_LANES > 1 ? vi_load(field) : (vi)vb_repeat(field, 4);
#endif
}

/* ---- Rounding the input ---- */

#define GROUP_VECTORS (GROUP_SIZE / LANES)

KERNEL_INLINE vi group_top(const float *x) {
  vi top = vi_load(x) & INT32_MAX;
  UNROLLED for (size_t i = 1; i < GROUP_VECTORS; i++) top =
      vi_max(top, vi_load(x + i * LANES) & INT32_MAX);
  return top;
}

/* Returns the codes' total, spread over the lanes. */
KERNEL_INLINE vi round_group(const float *x, float factor, int8_t *codes) {
  vi total = {0}, steps[MAX(GROUP_VECTORS, 4)] = {0};
  UNROLLED for (size_t i = 0; i < GROUP_VECTORS; i++) {
    steps[i] = vi_round(vf_load(x + i * LANES) * factor);
    total = vi_add(total, steps[i]);
  }
  int8_t bytes[MAX(GROUP_SIZE, VEC_BYTES)];
  UNROLLED for (size_t i = 0; i < GROUP_VECTORS; i += 4) {
    vs low = vs_pack(steps[i], steps[i + 1]), high = vs_pack(steps[i + 2], steps[i + 3]);
    vb_store(bytes + i * LANES, vb_unshuffle(vb_pack(low & 0xff, high & 0xff)));
  }
  if (SUM_M == 1) memcpy(codes, bytes, GROUP_SIZE);
  UNROLLED for (size_t i = 0; SUM_M > 1 && i < PIECES; i++)
      memcpy(codes + i * SUM_M * PIECE_SIZE, bytes + i * PIECE_SIZE, PIECE_SIZE);
  return total;
}

/* Up to LANES groups go through each stage together, so that a lane measures each. */
KERNEL_INLINE void round_groups(const float *x, size_t count, int32_t zero, record *to,
                                size_t row) {
  vf parts[LANES] = {0};
  UNROLLED for (size_t i = 0; i < LANES; i++) {
    if (i < count) parts[i] = (vf)group_top(x + i * GROUP_SIZE);
  }
  vf top = fold_lanes((folding){FOLD_MAX, FOLD_INTEGERS}, parts, LANES);
  float factors[LANES], scales[LANES];
  int32_t totals[LANES];
  vf_store(factors, (vf)((vi)(LARGEST_CODE / top) & (top >= SMALLEST_TOP)));
  vf scale = vf_select(top < INFINITY, top / LARGEST_CODE, vf_splat(NAN));
  vi_store(scales, (vi)scale & SCALE_BITS);
  UNROLLED for (size_t i = 0; i < LANES; i++) {
    if (i < count)
      parts[i] = (vf)round_group(x + i * GROUP_SIZE, factors[i], to[i].codes + row * PIECE_SIZE);
  }
  vi_store(totals, vi_totals(parts, LANES));
  for (size_t i = 0; i < count; i++) {
    uint32_t start = float_bits(SUM_BIAS) - (uint32_t)zero * (uint32_t)totals[i];
    for (size_t lane = 0; lane * SUM_M < RECORD_LANES; lane++) {
      to[i].start[row * SUM_N + lane] = (int32_t)start;
      to[i].offset[row * SUM_N + lane] = -SUM_BIAS * scales[i];
    }
    for (size_t lane = 0; lane * SUM_M < FACTOR_LANES; lane++) {
      float *factor = to[i].factors + row * SUM_N + lane;
      factor[ROW_SCALE * FACTOR_LANES] = scales[i];
      factor[ROW_ZERO_STEP * FACTOR_LANES] = (float)totals[i] * -SUM_UNIT * scales[i];
    }
  }
}

static void round_rows(const block_format *f, const float *rows, size_t m, char *records) {
  size_t groups = f->k / GROUP_SIZE;
  int32_t zero = f->is_narrow ? NARROW_ZERO : WIDE_ZERO;
  if (m % SUM_M) memset((record *)records + m / SUM_M * groups, 0, groups * sizeof(record));
  if (SUM_M == 1) groups *= m, m = 1; /* the records then follow each other as the groups do */
  for (size_t row = 0; row < m; row++) {
    record *to = (record *)records + row / SUM_M * groups;
    size_t left = groups;
    for (; left >= LANES; left -= LANES, to += LANES, rows += LANES * GROUP_SIZE)
      round_groups(rows, LANES, zero, to, row % SUM_M);
    if (left) round_groups(rows, left, zero, to, row % SUM_M);
    rows += left * GROUP_SIZE;
  }
}

/* ---- Reading panels ---- */

/* SUM_N values of this size, once for each row of a vector of sums. */
KERNEL_INLINE const void *for_each_row(const char *values, size_t size, vb *spare) {
  if (SUM_M == 1) return values;
  *spare = vb_repeat(values, SUM_N * size);
  return spare;
}

/* Reads the start of a block, and returns its end. */
KERNEL_INLINE const char *read_header(ulna_type type, bool has_zeros, const char *header,
                                      vf *scales, vf *zeros) {
  size_t size = type == ULNA_FLOAT32 ? 4 : 2;
  UNROLLED for (size_t v = 0; v < PANEL_SUMS; v++) {
    vb spare;
    scales[v] = widen_scales(type, for_each_row(header + v * SUM_N * size, size, &spare));
    if (has_zeros)
      zeros[v] =
          vf_from_int(vi_load_s8(for_each_row(header + PANEL_N * size + v * SUM_N, 1, &spare)));
  }
  return header + PANEL_N * (size + has_zeros);
}

KERNEL_INLINE vb nibbles(vb pairs, bool high) { return high ? pairs >> 4 : pairs & 15; }

static void expand(const block_format *f, const char *from, char *to) {
  size_t scale_size = type_size(f->scale_type), groups = f->block / GROUP_SIZE;
  bool has_zeros = f->has_zeros, has_nibbles = f->has_nibbles;
  for (size_t blocks = f->k / f->block; blocks; blocks--) {
    UNROLLED for (size_t i = 0; i < PANEL_N; i += LANES)
        vf_store(to + i * sizeof(float), widen_scales(f->scale_type, from + i * scale_size));
    from += PANEL_N * scale_size, to += PANEL_N * sizeof(float);
    if (has_zeros) memcpy(to, from, PANEL_N), from += PANEL_N, to += PANEL_N;
    for (size_t group = 0; group < groups; group++, to += PANEL_N * GROUP_SIZE) {
      size_t half = PANEL_N * GROUP_SIZE / 2;
      UNROLLED for (size_t at = 0; at < half; at += VEC_BYTES) {
        vb codes = vb_load(from + at);
        vb_store(to + at, has_nibbles ? nibbles(codes, false) : codes);
        vb_store(to + half + at, has_nibbles ? nibbles(codes, true) : vb_load(from + half + at));
      }
      from += has_nibbles ? half : 2 * half;
    }
  }
}

/* ---- Multiplying ---- */

/* The constants that a tile's loop is compiled for. */
typedef struct variant {
  size_t records;
  bool is_expanded, is_narrow, has_zeros;
} variant;

typedef struct tile {
  const block_format *format;
  const record *inputs;
  const char *panel;
  const char *ahead; /* an expanded tile fetches a line from here on for each group */
  const float *bias;
  float *output;
  size_t m, n, stride;
} tile;

KERNEL_INLINE void add_piece(variant t, const record *const *inputs, const vb *weights,
                             size_t piece, vi sums[][PANEL_SUMS]) {
  UNROLLED for (size_t r = 0; r < t.records; r++) {
    vi x = (vi)vf_pin((vf)group_input(inputs[r]->codes, piece));
    UNROLLED for (size_t v = 0; v < PANEL_SUMS; v++) sums[r][v] =
        group_add(sums[r][v], x, weights[weights_vector(v)], piece, v, t.is_narrow);
  }
}

/* Returns the end of the group's codes. */
KERNEL_INLINE const char *sum_group(variant t, const record *const *inputs, const char *codes,
                                    vi sums[][PANEL_SUMS]) {
  bool has_nibbles = t.is_narrow && !t.is_expanded;
  UNROLLED for (size_t r = 0; r < t.records; r++) {
    UNROLLED for (size_t v = 0; v < PANEL_SUMS; v++) {
      sums[r][v] = sums_in_halves(t.is_narrow) ? (vi){0} : load_start(inputs[r]->start);
    }
  }
  UNROLLED for (size_t piece = 0; piece < PIECES >> has_nibbles; piece++) {
    vb stored[PIECE_VECTORS], weights[PIECE_VECTORS];
    UNROLLED for (size_t i = 0; i < PIECE_VECTORS; i++, codes += VEC_BYTES) {
      if (!t.is_expanded && (piece * PIECE_VECTORS + i) * VEC_BYTES % CACHE_LINE == 0)
        __builtin_prefetch(codes + PREFETCH_DISTANCE);
      stored[i] = (vb)vf_pin(vf_load(codes));
    }
    if (!has_nibbles) add_piece(t, inputs, stored, piece, sums);
    UNROLLED for (size_t high = 0; has_nibbles && high < 2; high++) {
      UNROLLED for (size_t i = 0; i < PIECE_VECTORS; i++) weights[i] = nibbles(stored[i], high);
      add_piece(t, inputs, weights, piece + high * PIECES / 2, sums);
    }
  }
  return codes;
}

KERNEL_INLINE vf scale_sum(variant t, const record *input, vi sum, vf scale, vf zero, vf total) {
  if (sums_in_halves(t.is_narrow)) sum = add_halves(load_start(input->start), sum);
#if defined(ANY_NEON) ||                                                                           \
    ((defined(KERNEL_AVX2) || defined(KERNEL_AVX512)) && !defined(KERNEL_EMULATED))
  vf steps = add_by_row((vf)load_start(input->offset), (vf)sum, input, ROW_SCALE);
#else /* where vf_fma may round twice */
  vf steps = ((vf)sum - SUM_BIAS) * input->factors[ROW_SCALE];
#endif
  if (t.has_zeros) steps = add_by_row(steps, zero, input, ROW_ZERO_STEP);
  return vf_fma(steps, scale, total);
}

/* Vector `v` of one row of the output. */
KERNEL_INLINE vf output_vector(vf totals[][PANEL_SUMS], size_t row, size_t v) {
#if defined(KERNEL_I8MM)
  vl left = (vl)totals[row / 2][2 * v], right = (vl)totals[row / 2][2 * v + 1];
  return (vf)(row % 2 ? vzip2q_s64(left, right) : vzip1q_s64(left, right));
#else
  return totals[row][v];
#endif
}

KERNEL_INLINE void store_tile(variant t, const tile *at, vf totals[][PANEL_SUMS]) {
  UNROLLED for (size_t v = 0; v < PANEL_N / LANES; v++) {
    if (v * LANES >= at->n) return;
    vf bias = at->bias ? vf_load(at->bias + v * LANES) : (vf){0};
    size_t count = at->n - v * LANES;
    UNROLLED for (size_t row = 0; row < t.records * SUM_M; row++) {
      if (row % SUM_M && row >= at->m) continue;
      float *y = at->output + row * at->stride + v * LANES;
      vf output = vf_fma(output_vector(totals, row, v), vf_splat(1 / SUM_UNIT), bias);
      if (count >= LANES) vf_store(y, output);
      else vf_store_part(y, output, count);
    }
  }
}

KERNEL_INLINE void multiply_tile(variant t, const tile *at) {
  size_t groups = at->format->k / GROUP_SIZE, in_block = at->format->block / GROUP_SIZE;
  ulna_type scale_type = t.is_expanded ? ULNA_FLOAT32 : at->format->scale_type;
  const char *weights = at->panel, *ahead = at->ahead;
  const record *inputs[TILE_RECORDS];
  vf totals[TILE_RECORDS][PANEL_SUMS], scales[PANEL_SUMS] = {0}, zeros[PANEL_SUMS] = {0};
  UNROLLED for (size_t r = 0; r < t.records; r++) {
    inputs[r] = at->inputs + r * groups;
    UNROLLED for (size_t v = 0; v < PANEL_SUMS; v++) totals[r][v] = (vf){0};
  }
  for (size_t left = 1; groups; groups--) {
    if (__builtin_expect(!--left, 1)) {
      left = in_block;
      if (scale_type == ULNA_BFLOAT16)
        weights = read_header(ULNA_BFLOAT16, t.has_zeros, weights, scales, zeros);
      else if (scale_type == ULNA_FLOAT16)
        weights = read_header(ULNA_FLOAT16, t.has_zeros, weights, scales, zeros);
      else weights = read_header(ULNA_FLOAT32, t.has_zeros, weights, scales, zeros);
    }
    if (t.is_expanded) __builtin_prefetch(ahead += CACHE_LINE, 0, 2);
    else __builtin_prefetch(weights + PREFETCH_DISTANCE - CACHE_LINE);
    vi sums[TILE_RECORDS][PANEL_SUMS];
    weights = sum_group(t, inputs, weights, sums);
    UNROLLED for (size_t r = 0; r < t.records; r++) {
      UNROLLED for (size_t v = 0; v < PANEL_SUMS; v++) totals[r][v] =
          scale_sum(t, inputs[r], sums[r][v], scales[v], zeros[v], totals[r][v]);
      inputs[r]++;
    }
  }
  store_tile(t, at, totals);
}

typedef void tile_function(const tile *at);

/* Once expanded, narrow codes need loops of their own only where they are summed in 16 bits. */
KERNEL_INLINE void multiply_variant(size_t records, bool is_expanded, const tile *at) {
  bool is_narrow = at->format->is_narrow && (!is_expanded || sums_in_halves(true));
  if (at->format->has_zeros) {
    if (is_narrow) multiply_tile((variant){records, is_expanded, true, true}, at);
    else multiply_tile((variant){records, is_expanded, false, true}, at);
  } else {
    if (is_narrow) multiply_tile((variant){records, is_expanded, true, false}, at);
    else multiply_tile((variant){records, is_expanded, false, false}, at);
  }
}

#define SHORT_RECORDS (TILE_RECORDS > 4 ? 3 : 2)
static void single_tile(const tile *at) { multiply_variant(1, false, at); }
static void short_tile(const tile *at) { multiply_variant(SHORT_RECORDS, false, at); }
static void full_tile(const tile *at) { multiply_variant(TILE_RECORDS, true, at); }

/* Runs tiles of so many records while the rows fill them. */
KERNEL_INLINE void run_tiles(tile_function *function, size_t records, tile *at) {
  size_t groups = at->format->k / GROUP_SIZE, rows = records * SUM_M;
  for (; at->m > rows - SUM_M; at->m -= MIN(rows, at->m)) {
    if (function == full_tile) UNROLLED
      for (size_t r = 0; r < rows; r++) {
        __builtin_prefetch(at->output + r * at->stride, 1);
        __builtin_prefetch(at->output + r * at->stride + PANEL_N - 1, 1);
      }
    function(at);
    at->inputs += records * groups;
    at->output += rows * at->stride;
    at->ahead += groups * CACHE_LINE;
  }
}

static void multiply(const block_call *call) {
  size_t panel_size = PANEL_N * block_column_size(call->format);
  const char *panel = call->panels;
  for (size_t column = 0; column < call->n; column += PANEL_N, panel += panel_size) {
    tile at = {.format = call->format,
               .inputs = (const record *)call->inputs,
               .panel = call->work,
               .ahead = panel + panel_size,
               .bias = call->bias ? call->bias + column : NULL,
               .output = call->output + column,
               .m = call->m,
               .n = call->n - column,
               .stride = call->stride};
    if (call->m >= FEWEST_EXPANDED_M) {
      expand(call->format, panel, call->work);
      run_tiles(full_tile, TILE_RECORDS, &at);
    }
    at.panel = panel;
    run_tiles(short_tile, SHORT_RECORDS, &at);
    run_tiles(single_tile, 1, &at);
  }
}

const block_kernels PER_ISA(block_kernels) = {.name = "blocks." ISA_NAME,
                                              .panel_n = PANEL_N,
                                              .piece_size = PIECE_SIZE,
                                              .wide_zero = WIDE_ZERO,
                                              .tile_m = TILE_M,
                                              .record_m = SUM_M,
                                              .record_size = sizeof(record),
                                              .group_ops = ((double)GROUP_SIZE / PIECE_SIZE + 2) *
                                                           sizeof(float) / VEC_BYTES,
                                              .round = round_rows,
                                              .multiply = multiply,
                                              .multiply_exactly = PER_ISA(multiply_blocks_exactly)};
