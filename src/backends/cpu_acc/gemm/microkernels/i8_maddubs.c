/* Bytes by AVX2's vpmaddubsw, made exact.
 *
 * It adds two products in 16 bits, and saturates. That cannot happen, whatever the weights, if the
 * two inputs total at most 256, as nearly all pairs do after a ReLU. So the input is packed first,
 * and a larger pair gives up its first byte to a list of rests, which are multiplied on their own.
 */
#define TILE_M 4 /* the loop needs two more registers than the others' */
#define ADDS_RESTS
#include "backends/cpu_acc/gemm/microkernels/broadcast.h"
#include "backends/cpu_acc/simd/vec_shuffle.h"

/* A batch's packed input stays in the first cache beside a panel, unless K is long. */
#define BATCH_BYTES ((size_t)16 << 10)
#define FEWEST_BATCH_M 32

typedef struct rest {
  uint32_t word, k;
} rest;

/* What starts the call's `work`. The packed rows follow the list. */
typedef struct rest_list {
  uint32_t firsts[BATCH_M + MOST_TILE_M + 8]; /* of each row's rests, and then their end */
  rest items[];
} rest_list;

static size_t row_stride(size_t words) { return round_up(4 * words, VEC_BYTES) | VEC_BYTES; }

static size_t most_rows(size_t m, size_t words) {
  return MIN(m, CLAMP(BATCH_BYTES / row_stride(words) / MOST_TILE_M * MOST_TILE_M, FEWEST_BATCH_M,
                      BATCH_M));
}

/* A batch ends early if the list may not hold another row's rests. */
static size_t list_capacity(size_t m, size_t words) {
  return round_up(MIN(m, 2 * MOST_TILE_M) * words, CACHE_LINE / sizeof(rest));
}

static size_t work_size(const gemm_problem *p) {
  size_t words = p->runs * p->k_words;
  return sizeof(rest_list) + list_capacity(p->m, words) * sizeof(rest) +
         most_rows(p->m, words) * row_stride(words) + VEC_BYTES;
}

KERNEL_INLINE void add_word(const char *word, vi weights, size_t r, size_t v, tile_sums *sums) {
  sums->integer[r][v] = dot_small_quads(sums->integer[r][v], vi_load_splat(word), weights);
}

KERNEL_INLINE void add_rests(tile t, const gemm_call *g, const pass *p, tile_sums *sums) {
  const rest_list *list = (const rest_list *)g->work;
  const uint32_t *firsts = list->firsts + t.at;
  if (firsts[0] == firsts[t.m]) return;
  UNROLLED for (size_t r = 0; r < t.m; r++) {
    size_t row = MIN(r, p->batch->count - 1 - t.at);
    for (const rest *e = list->items + firsts[row]; e < list->items + firsts[row + 1]; e++) {
      UNROLLED for (size_t v = 0; v < t.vectors; v++)
          add_word((const char *)&e->word, vi_load(p->panel + (e->k * t.vectors + v) * VEC_BYTES),
                   r, v, sums);
    }
  }
}

KERNEL_INLINE rest *pack_vector(vi words, size_t k, char *row, rest *next) {
  vs totals = (vs)_mm256_maddubs_epi16((__m256i)words, (__m256i)vb_splat(1));
  vi rests = words & (vi)(totals > 256) & 0x00ff00ff;
  vi_store(row + 4 * k, words ^ rests);
  for (unsigned left = vi_bits(rests != 0); left; left &= left - 1)
    *next++ =
        (rest){(uint32_t)rests[__builtin_ctz(left)], (uint32_t)k + (uint32_t)__builtin_ctz(left)};
  return next;
}

KERNEL_INLINE rest *pack_row(const gemm_call *g, const char *pixel, char *row, rest *next) {
  size_t words = g->k_words, whole = words / LANES * LANES;
  for (size_t run = 0, k = 0; run < g->runs; run++, k += words) {
    const char *from = pixel + g->offsets[run];
    for (size_t i = 0; i < whole; i += LANES)
      next = pack_vector(vi_load(from + 4 * i), k + i, row, next);
    if (whole < words)
      next = pack_vector((vi)vf_load_n(from + 4 * whole, words - whole), k + whole, row, next);
  }
  return next;
}

/* Points the batch at the packed rows, and shortens it if the list fills. */
static void pack_batch(const gemm_call *call, size_t capacity, char *rows, batch *b) {
  const gemm_call g = *call; /* a copy that the stores cannot alias */
  size_t words = g.runs * g.k_words, stride = row_stride(words), count = 0;
  rest_list *list = (rest_list *)g.work;
  rest *next = list->items;
  for (; count < b->count && next + words <= list->items + capacity; count++) {
    list->firsts[count] = (uint32_t)(next - list->items);
    next = pack_row(&g, g.input.data + b->inputs[count], rows + count * stride, next);
  }
  for (size_t i = 0; i <= MOST_TILE_M; i++)
    list->firsts[count + i] = (uint32_t)(next - list->items);
  store_offsets(b->inputs, count, 0, (ptrdiff_t)stride);
  end_batch(b, count);
}

static void multiply(const gemm_call *g) {
  static const ptrdiff_t no_offset = 0;
  size_t words = g->runs * g->k_words, capacity = list_capacity(g->m, words),
         most = most_rows(g->m, words);
  gemm_call packed = *g;
  packed.input.data = g->work + sizeof(rest_list) + capacity * sizeof(rest);
  packed.offsets = &no_offset;
  packed.runs = 1;
  packed.k_words = words;
  batch b;
  for (size_t first = 0; first < g->m; first += b.count) {
    size_t left = g->m - first, share = round_up(divide_up(left, divide_up(left, most)), TILE_M);
    locate_rows(g, first, MIN(share, left), &b);
    pack_batch(g, capacity, packed.input.data, &b);
    multiply_batch(broadcast_tiles(GEMM_I8), &packed, &b);
  }
}

MICROKERNEL(i8_maddubs, .type = GEMM_I8, .tile = {TILE_M, PANEL_N, 1}, .unsigned_input = true,
            .pairs_products = true, .cost = {1.75, 4}, .multiply = multiply,
            .work_size = work_size);
