/* Attention's scores. */
#include "backends/cpu_acc/kernels/scores.h"

#include "backends/cpu_acc/kernels/vec_lines.h"
#include "backends/cpu_acc/kernels/vec_math.h"

/* Rows go through each stage together, so that their work overlaps in the CPU. */
#define GROUP 3

KERNEL_INLINE void weigh_rows(float_block b, size_t group, float scale, score_mask mask,
                              float *totals) {
  size_t whole = b.columns / LANES * LANES, tail = b.columns % LANES;
  vf top[GROUP], same[GROUP], sum[GROUP] = {0};
  UNROLLED for (size_t r = 0; r < group; r++) {
    float *x = b.data + r * b.stride + whole;
    same[r] = vf_splat(mask.data[r * mask.row]);
    top[r] = vf_splat(-INFINITY);
    if (!tail) continue;
    vf added = mask.column ? vf_load_n(mask.data + r * mask.row + whole, tail) : same[r];
    top[r] = vf_first(vf_fma(vf_load(x), vf_splat(scale), added), tail, top[r]);
    vf_store(x, top[r]);
  }
  for (size_t i = 0; i < whole; i += LANES) {
    UNROLLED for (size_t r = 0; r < group; r++) {
      float *x = b.data + r * b.stride + i;
      vf added = mask.column ? vf_load(mask.data + r * mask.row + i) : same[r];
      vf score = vf_fma(vf_load(x), vf_splat(scale), added);
      vf_store(x, score);
      top[r] = vf_above(top[r], score);
    }
  }
  UNROLLED for (size_t r = 0; r < group; r++) top[r] = vf_largest(top[r]);
  for (size_t i = 0; i < b.columns; i += LANES) {
    UNROLLED for (size_t r = 0; r < group; r++) {
      float *x = b.data + r * b.stride + i;
      vf weight = vf_exp_negative(vf_load(x) - top[r]);
      vf_store(x, weight);
      sum[r] += weight;
    }
  }
  UNROLLED for (size_t r = 0; r < group; r++) totals[r] = vf_total(sum[r])[0];
}

static void weigh(const float_block *scores, float scale, const score_mask *mask, float *totals) {
  float_block b = *scores;
  score_mask m = *mask;
  for (size_t row = 0, group; row < b.rows; row += group) {
    group = b.rows - row >= GROUP ? GROUP : 1;
    if (group == GROUP) weigh_rows(b, GROUP, scale, m, totals + row);
    else weigh_rows(b, 1, scale, m, totals + row);
    b.data += group * b.stride;
    m.data += group * m.row;
  }
}

static void divide(const float_block *results, const float *totals) {
  float_block b = *results;
  for (size_t row = 0; row < b.rows; row++, b.data += b.stride) {
    float share = 1 / totals[row];
    size_t i = 0, n = b.columns % LANES;
    for (; i + LANES <= b.columns; i += LANES) vf_store(b.data + i, vf_load(b.data + i) * share);
    if (n) vf_store_n(b.data + i, vf_load_n(b.data + i, n) * share, n);
  }
}

const score_kernels PER_ISA(score_kernels) = {weigh, divide};
