/* Attention's scores. */
#include "backends/cpu_acc/kernels/scores.h"

#include "backends/cpu_acc/kernels/vec_fold.h"
#include "backends/cpu_acc/simd/vec_math.h"
#include "layers/attention.h"

/* Rows go through each stage together, so that their work overlaps in the CPU. */
#define GROUP 3
#define CHUNK_GROUP (VEC_REGISTERS > 16 ? 3 : 2)

KERNEL_INLINE vf masked(vf product, float scale, vf entries, bool hides, float hiding) {
  vf score = vf_fma(product, vf_splat(scale), entries);
  return hides ? vf_select(entries <= hiding, entries, score) : score;
}

/* Turns scores into weights, by the top of each row, and adds them to its sum. */
KERNEL_INLINE void exponentiate(float_block b, size_t group, const vf *top, vf *sum) {
  for (size_t i = 0; i < b.columns; i += LANES) {
    UNROLLED for (size_t r = 0; r < group; r++) {
      float *x = b.data + r * b.stride + i;
      vf weight = vf_exp_negative(vf_load(x) - top[r]);
      vf_store(x, weight);
      sum[r] += weight;
    }
  }
}

KERNEL_INLINE void weigh_rows(float_block b, size_t group, float scale, score_mask mask, bool hides,
                              float *totals) {
  size_t whole = b.columns / LANES * LANES, tail = b.columns % LANES;
  vf top[GROUP], same[GROUP], sum[GROUP] = {0};
  UNROLLED for (size_t r = 0; r < group; r++) {
    float *x = b.data + r * b.stride + whole;
    same[r] = vf_splat(mask.data[r * mask.row]);
    top[r] = vf_splat(-INFINITY);
    if (!tail) continue;
    vf entries = mask.column ? vf_load_n(mask.data + r * mask.row + whole, tail) : same[r];
    top[r] = vf_first(masked(vf_load(x), scale, entries, hides, mask.hiding), tail, top[r]);
    vf_store(x, top[r]);
  }
  for (size_t i = 0; i < whole; i += LANES) {
    UNROLLED for (size_t r = 0; r < group; r++) {
      float *x = b.data + r * b.stride + i;
      vf entries = mask.column ? vf_load(mask.data + r * mask.row + i) : same[r];
      vf score = masked(vf_load(x), scale, entries, hides, mask.hiding);
      vf_store(x, score);
      top[r] = vf_above(top[r], score);
    }
  }
  UNROLLED for (size_t r = 0; r < group; r++) top[r] = vf_largest(top[r]);
  exponentiate(b, group, top, sum);
  UNROLLED for (size_t r = 0; r < group; r++) totals[r] = vf_total(sum[r])[0];
}

static void weigh(const float_block *scores, float scale, const score_mask *mask, float *totals) {
  float_block b = *scores;
  score_mask m = *mask;
  for (size_t row = 0, group; row < b.rows; row += group) {
    group = b.rows - row >= GROUP ? GROUP : 1;
    if (group < GROUP) weigh_rows(b, 1, scale, m, true, totals + row);
    else if (isnan(m.hiding)) weigh_rows(b, GROUP, scale, m, false, totals + row);
    else weigh_rows(b, GROUP, scale, m, true, totals + row);
    b.data += group * b.stride;
    m.data += group * m.row;
  }
}

static bool divide(const float_block *results, const float *totals) {
  float_block b = *results;
  vf seen = {0}; /* a sum, which keeps any NaN */
  for (size_t row = 0; row < b.rows; row++, b.data += b.stride) {
    float share = 1 / totals[row];
    size_t i = 0, n = b.columns % LANES;
    vf sum = {0};
    for (; i + LANES <= b.columns; i += LANES) {
      vf y = vf_load(b.data + i) * share;
      vf_store(b.data + i, y);
      sum += y;
    }
    if (n) {
      vf y = vf_load_n(b.data + i, n) * share;
      vf_store_n(b.data + i, y, n);
      sum += y;
    }
    seen += sum;
  }
  return isnan(vf_total(seen)[0]);
}

static size_t visible_end(const float *mask, size_t count) {
  while (count >= LANES && !vi_any(~(vf_load(mask + count - LANES) <= HIDING_MASK))) count -= LANES;
  while (count && mask[count - 1] <= HIDING_MASK) count--;
  return count;
}

/* ---- Keys in chunks ---- */

/* Caps and masks a row's scores, and gives those of the keys that it does not see -infinity. */
static void adjust(float *x, size_t columns, const chunk_row *row, float cap) {
  size_t count = row->end - row->first;
  for (size_t i = 0; (cap > 0 || row->mask) && i < count; i += LANES) {
    vf score = vf_load(x + row->first + i);
    size_t n = MIN(count - i, LANES);
    if (cap > 0) score = vf_tanh(score * (1 / cap)) * cap;
    if (row->mask) {
      vf entries = !row->mask_pitch ? vf_splat(*row->mask)
                   : n == LANES     ? vf_load(row->mask + i)
                                    : (vf)load_few(row->mask + i, n * sizeof *x);
      score = masked(score, 1, entries, true, HIDING_MASK);
    }
    vf_store(x + row->first + i, score);
  }
  for (size_t i = 0; i < row->first; i++) x[i] = -INFINITY;
  for (size_t i = row->end; i < round_up(columns, LANES); i += LANES)
    vf_store(x + i, vf_splat(-INFINITY));
}

/* The rows go through each stage together. One vector holds a number for each. */
KERNEL_INLINE void weigh_chunk_rows(float_block b, size_t group, running_softmax s,
                                    float *factors) {
  vf top[CHUNK_GROUP], sum[CHUNK_GROUP] = {0}, before = {0}, after = {0};
  UNROLLED for (size_t r = 0; r < group; r++) top[r] = vf_splat(s.tops[r]);
  for (size_t i = 0; i < b.columns; i += LANES) {
    UNROLLED for (size_t r = 0; r < group; r++) top[r] =
        vf_above(top[r], vf_load(b.data + r * b.stride + i));
  }
  UNROLLED for (size_t r = 0; r < group; r++) {
    before = vf_select(lane_numbers() == (int32_t)r, vf_splat(s.tops[r]), before);
    top[r] = vf_largest(top[r]);
    s.tops[r] = top[r][0];
    top[r] = (vf)((vi)top[r] & (top[r] != -INFINITY));
    after = vf_select(lane_numbers() == (int32_t)r, top[r], after);
  }
  vf shrunk = vf_exp_negative(before - after);
  exponentiate(b, group, top, sum);
  UNROLLED for (size_t r = 0; r < group; r++) {
    factors[r] = shrunk[r];
    s.totals[r] = s.totals[r] * shrunk[r] + vf_total(sum[r])[0];
  }
}

static void weigh_chunk(const float_block *scores, const chunk_row *rows, float cap,
                        const running_softmax *state, float *factors) {
  float_block b = *scores;
  for (size_t r = 0; r < b.rows; r++)
    if (cap > 0 || rows[r].mask || rows[r].end - rows[r].first < round_up(b.columns, LANES))
      adjust(b.data + r * b.stride, b.columns, &rows[r], cap);
  for (size_t row = 0, group; row < b.rows; row += group, b.data += group * b.stride) {
    running_softmax s = {state->tops + row, state->totals + row};
    group = b.rows - row >= CHUNK_GROUP ? CHUNK_GROUP : 1;
    if (group == CHUNK_GROUP) weigh_chunk_rows(b, CHUNK_GROUP, s, factors + row);
    else weigh_chunk_rows(b, 1, s, factors + row);
  }
}

static void add_chunk(const float_block *results, const float *factors, const float *chunk) {
  float_block b = *results;
  for (size_t row = 0; row < b.rows; row++, b.data += b.stride, chunk += b.stride) {
    vf factor = vf_splat(factors[row]);
    for (size_t i = 0; i < b.columns; i += LANES)
      vf_store(b.data + i, vf_fma(vf_load(b.data + i), factor, vf_load(chunk + i)));
  }
}

const score_kernels PER_ISA(score_kernels) = {weigh, divide, visible_end, weigh_chunk, add_chunk};
