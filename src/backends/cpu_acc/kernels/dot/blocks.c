/* Products of rounded inputs and weights in blocks. */
#include "backends/cpu_acc/kernels/blocks.h"

#include "backends/cpu_acc/kernels/vec_fold.h"
#include "backends/cpu_acc/simd/group_dot.h"
#include "backends/cpu_acc/simd/vec_shuffle.h"
#include "base/half.h"

/* A tile has an integer and a float vector for each vector of sums. */
#define PANEL_SUMS (2 * SUM_M)
#define PANEL_N (PANEL_SUMS * SUM_N)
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
#define PREFETCH_DISTANCE 4096

/* An integer sum that starts from these bits is a float already, and needs only a subtraction. */
#define SUM_BIAS 0x1.8p23F

/* Neon has no free broadcast, so its records hold each row's numbers in the lanes of that row. */
#if defined(ANY_NEON)
#define RECORD_LANES LANES
#else
#define RECORD_LANES ((size_t)1)
#endif

typedef struct record {
  int8_t codes[SUM_M * GROUP_SIZE];
  int32_t start[RECORD_LANES]; /* SUM_BIAS, less what the weights' stored zero adds to a sum */
  float scale[SUM_M > 1 ? LANES : 1], minus_total[SUM_M > 1 ? LANES : 1];
} record;

#define ROW_VECTOR(field) (sizeof(field) == VEC_BYTES ? vb_load(field) : vb_repeat(field, 4))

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
  vf_store(scales, vf_select(top < INFINITY, top / LARGEST_CODE, vf_splat(NAN)));
  UNROLLED for (size_t i = 0; i < LANES; i++) {
    if (i < count)
      parts[i] = (vf)round_group(x + i * GROUP_SIZE, factors[i], to[i].codes + row * PIECE_SIZE);
  }
  vi_store(totals, vi_totals(parts, LANES));
  for (size_t i = 0; i < count; i++) {
    uint32_t start = float_bits(SUM_BIAS) - (uint32_t)zero * (uint32_t)totals[i];
    for (size_t lane = 0; lane < RECORD_LANES / SUM_M; lane++)
      to[i].start[row * SUM_N + lane] = (int32_t)start;
    for (size_t lane = 0; lane < COUNT_OF(to->scale) / SUM_M; lane++) {
      to[i].scale[row * SUM_N + lane] = scales[i];
      to[i].minus_total[row * SUM_N + lane] = -(float)totals[i];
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

KERNEL_INLINE vf widen_scales(ulna_type type, const void *scales) {
  if (type == ULNA_FLOAT32) return vf_load(scales);
  return type == ULNA_FLOAT16 ? vf_load_f16(scales) : (vf)((vu)vi_load_s16(scales) << 16);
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
#if defined(KERNEL_NEON)
      __asm__ volatile("" ::: "memory"); /* a second load is cheaper than a move */
#endif
      sums[r][v] = sums_in_halves(t.is_narrow) ? (vi){0} : (vi)ROW_VECTOR(inputs[r]->start);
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
  if (sums_in_halves(t.is_narrow)) sum = add_halves((vi)ROW_VECTOR(input->start), sum);
  vf steps = (vf)sum - SUM_BIAS;
  if (t.has_zeros) steps = vf_fma(zero, (vf)ROW_VECTOR(input->minus_total), steps);
  return vf_fma(steps, scale * (vf)ROW_VECTOR(input->scale), total);
}

/* Vector `v` of one row of the output. */
KERNEL_INLINE vf output_vector(vf totals[][PANEL_SUMS], size_t row, size_t v) {
#if defined(__ARM_FEATURE_MATMUL_INT8)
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
      if (count >= LANES) vf_store(y, output_vector(totals, row, v) + bias);
      else vf_store_part(y, output_vector(totals, row, v) + bias, count);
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

/* ---- Float inputs ---- */

#define EXACT_M ((size_t)(VEC_REGISTERS > 16 ? 6 : 2))
#define ROW_VECTORS (PANEL_N / LANES)

/* Four neighbouring bytes of each column of vector `v`, whatever the size of a piece. */
KERNEL_INLINE vi load_word(const char *group, size_t word, size_t v) {
  const char *piece = group + word * 4 / PIECE_SIZE * PIECE_SIZE * PANEL_N;
  if (PIECE_SIZE == 4) return vi_load(piece + v * VEC_BYTES);
  if (PIECE_SIZE == 2) return (vi)vb_zip(vb_load(piece), vb_load(piece + VEC_BYTES), 2, v);
  vf left = vf_load(piece + 2 * v * VEC_BYTES), right = vf_load(piece + (2 * v + 1) * VEC_BYTES);
  return (vi)(word % 2 ? vf_odds(left, right) : vf_evens(left, right));
}

KERNEL_INLINE void add_exact_group(size_t m, bool is_narrow, const float *x, size_t stride,
                                   const char *group, const vf *zeros, vf sums[][ROW_VECTORS]) {
  size_t bits = is_narrow ? 4 : 8;
  for (size_t word = 0; word < GROUP_SIZE * bits / 32; word++, x += 4) {
    __builtin_prefetch(group + word * 4 * PANEL_N + PREFETCH_DISTANCE);
    UNROLLED for (size_t v = 0; v < ROW_VECTORS; v++) {
      vu fields =
          (vu)load_word(group, word, v) ^ (is_narrow ? 0x88888888 : WIDE_ZERO * 0x01010101U);
      UNROLLED for (size_t i = 0; i < 32 / bits; i++) {
        vf weight = vf_from_int((vi)(fields << (32 - bits * (i + 1))) >> (32 - bits)) - zeros[v];
        size_t k = is_narrow ? i / 2 + i % 2 * GROUP_SIZE / 2 : i;
        UNROLLED for (size_t r = 0; r < m; r++) sums[r][v] =
            vf_fma(vf_splat(x[r * stride + k]), weight, sums[r][v]);
      }
    }
  }
}

KERNEL_INLINE void multiply_exact_tile(size_t m, bool is_narrow, const block_call *call,
                                       const char *weights, size_t row, size_t column) {
  const block_format f = *call->format;
  const float *x = (const float *)call->inputs + row * f.k;
  size_t scale_size = type_size(f.scale_type);
  vf totals[EXACT_M][ROW_VECTORS] = {0};
  for (size_t k = 0; k < f.k;) {
    const char *scales = weights;
    vf zeros[ROW_VECTORS] = {0}, sums[EXACT_M][ROW_VECTORS] = {0};
    UNROLLED for (size_t v = 0; v < ROW_VECTORS; v++) {
      if (f.has_zeros)
        zeros[v] = vf_from_int(vi_load_s8(scales + PANEL_N * scale_size + v * LANES));
    }
    weights += PANEL_N * block_header_size(&f);
    for (size_t end = k + f.block; k < end;
         k += GROUP_SIZE, weights += PANEL_N * block_group_size(&f))
      add_exact_group(m, is_narrow, x + k, f.k, weights, zeros, sums);
    UNROLLED for (size_t v = 0; v < ROW_VECTORS; v++) {
      vf scale = widen_scales(f.scale_type, scales + v * LANES * scale_size);
      UNROLLED for (size_t r = 0; r < m; r++) totals[r][v] =
          vf_fma(sums[r][v], scale, totals[r][v]);
    }
  }
  UNROLLED for (size_t v = 0; v < ROW_VECTORS; v++) {
    size_t at = column + v * LANES;
    vf bias = call->bias ? vf_load(call->bias + at) : (vf){0};
    UNROLLED for (size_t r = 0; r < m; r++) {
      if (at < call->n)
        vf_store_part(call->output + (row + r) * call->stride + at, totals[r][v] + bias,
                      MIN(call->n - at, LANES));
    }
  }
}

static void multiply_exactly(const block_call *call) {
  const char *panel = call->panels;
  bool is_narrow = call->format->is_narrow;
  for (size_t column = 0; column < call->n; column += PANEL_N) {
    for (size_t row = 0, m; row < call->m; row += m) {
      m = call->m - row >= EXACT_M ? EXACT_M : 1;
      if (m > 1 && is_narrow) multiply_exact_tile(EXACT_M, true, call, panel, row, column);
      else if (m > 1) multiply_exact_tile(EXACT_M, false, call, panel, row, column);
      else if (is_narrow) multiply_exact_tile(1, true, call, panel, row, column);
      else multiply_exact_tile(1, false, call, panel, row, column);
    }
    panel += PANEL_N * block_column_size(call->format);
  }
}

const block_kernels PER_ISA(block_kernels) = {.name = "blocks." ISA_NAME,
                                              .panel_n = PANEL_N,
                                              .piece_size = PIECE_SIZE,
                                              .wide_zero = WIDE_ZERO,
                                              .tile_m = TILE_M,
                                              .record_m = SUM_M,
                                              .record_size = sizeof(record),
                                              .group_ops = (PIECES + 3.0) / LANES,
                                              .round = round_rows,
                                              .multiply = multiply,
                                              .multiply_exactly = multiply_exactly};
