/* BlockMatMul. A work-item sums ROWS quads over some of the groups along K. Its input comes from
 * block_round.cl, unless the product is EXACT. With PICKS, each row has a matrix of its own. */

#if EXACT
INLINE void add_group(memory m, const gpu_block_product_args *a, uint first_row, uint column,
                      uint group, float *totals) {
  const gpu_blocks *b = &a->blocks;
  uint block = block_of(b, column, group);
  int zero_point = block_zero_point(m, b, block);
  float4 sums[ROWS] = {0};
#pragma unroll 2
  for (uint quad = group * GPU_GROUP_QUADS; quad < (group + 1) * GPU_GROUP_QUADS; quad++) {
    float4 steps = block_steps(m, b, column, quad, zero_point);
    EACH (i, ROWS) {
      uint at = min(first_row + i, a->rows - 1) * b->groups * GPU_GROUP_QUADS + quad;
      sums[i] = mad(real(load(m, a->input, (int)at * 4 + LANES)), steps, sums[i]);
    }
  }
  float scale = block_scale(m, b, block);
  EACH (i, ROWS) totals[i] += (sums[i].x + sums[i].y + sums[i].z + sums[i].w) * scale;
}
#else
INLINE void add_group(memory m, const gpu_block_product_args *a, uint first_row, uint column,
                      uint group, float *totals) {
  const gpu_blocks *b = &a->blocks;
  uint block = block_of(b, column, group);
#if NIBBLES
  uint4 pairs = AS(uint4, address(m, b->codes))[column * b->groups + group] ^ b->flip;
  uint8 codes = (uint8)(pairs, pairs >> 4) & 0x0f0f0f0f;
#else
  uint8 codes = AS(uint8, address(m, b->codes))[column * b->groups + group] ^ b->flip;
#endif
  int zero_point = block_zero_point(m, b, block);
  float scale = block_scale(m, b, block);
  global const uint8 *rounded = AS(uint8, address(m, a->input));
  EACH (i, ROWS) {
    uint at = min(first_row + i, a->rows - 1) * b->groups + group;
    int2 terms = AS(const int2, rounded + a->rows * b->groups)[at];
    int sum = dot_words(rounded[at].lo, codes.lo, -zero_point * terms.y);
    sum = dot_words(rounded[at].hi, codes.hi, sum);
    totals[i] = mad(sum * as_float(terms.x), scale, totals[i]);
  }
}
#endif

KERNEL(gpu_block_product_args a) {
  BEGIN();
  local int4 shared[GROUP];
  uint splits = 1 << a.split_bits, split = get_local_id(0) % splits;
  uint number = get_global_id(0) >> a.split_bits;
  quad q = quad_at(&a.quads, min(number, a.quads.count - 1));
  uint first_row = q.row * ROWS;
  uint first_column = (PICKS ? pick_of(m, &a.picks, first_row) * a.quads.length : 0) + q.column;
  if (PICKS && !a.picks.choices) return;
  float sums[4][ROWS] = {{0}};
#pragma unroll 1
  for (uint group = split; group < a.blocks.groups; group += splits)
    EACH (j, 4) add_group(m, &a, first_row, first_column + min(j, q.count - 1), group, sums[j]);
  float4 totals[ROWS], bias = 0;
  EACH (i, ROWS) {
    int4 own = bits((float4)(sums[0][i], sums[1][i], sums[2][i], sums[3][i]));
    totals[i] = real(combine_splits(OP_ADD, own, 4, split, a.split_bits, 1, shared));
  }
  if (split || number >= a.quads.count) return;
  if (a.has_bias) bias = real(load(m, a.bias, (int)first_column + quad_lanes(q.count)));
#pragma unroll 1
  for (uint row = first_row; row < min(first_row + ROWS, a.rows); row++) {
    q.index = row * a.quads.length + q.column;
    run_chain(m, &a.chain, bits(totals[0] + bias), q);
    SHIFT_DOWN(totals, ROWS);
  }
}
