/* Rounds each group of a BlockMatMul's input to bytes, as src/layers/blocks.h has it. Each group's
 * scale and sum follow all the bytes. To meet NIBBLES, a group's even elements come first. */
KERNEL(gpu_block_round_args a) {
  BEGIN();
  uint group = get_global_id(0);
  if (group >= a.groups) return;
  float4 x[GPU_GROUP_QUADS];
  int4 tops = 0;
  EACH (i, GPU_GROUP_QUADS) {
    x[i] = real(load(m, a.input, (int)(group * GPU_GROUP_QUADS + i) * 4 + LANES));
    tops = max(tops, as_int4(x[i]) & INT_MAX); /* where NaN is the largest */
  }
  float top = as_float(max(max(tops.x, tops.y), max(tops.z, tops.w)));
  float factor = top >= a.smallest_top ? divide_exactly(a.largest_code, top).x : 0;
  float scale = isfinite(top) ? divide_exactly(top, a.largest_code).x : NAN;
  global uint *rounded = AS(uint, address(m, a.rounded)), *own = rounded + group * GPU_GROUP_QUADS;
  int4 sum = 0;
  EACH (i, GPU_GROUP_QUADS / 2) {
    int8 codes = (int8)(round_steps(x[2 * i] * factor, -a.largest_code, a.largest_code),
                        round_steps(x[2 * i + 1] * factor, -a.largest_code, a.largest_code));
    sum += codes.lo + codes.hi;
    own[NIBBLES ? i : 2 * i] = as_uint(convert_char4(NIBBLES ? codes.even : codes.lo));
    own[NIBBLES ? GPU_GROUP_QUADS / 2 + i : 2 * i + 1] =
        as_uint(convert_char4(NIBBLES ? codes.odd : codes.hi));
  }
  AS(int2, rounded + a.groups * GPU_GROUP_QUADS)
  [group] = (int2)(as_int(scale), sum.x + sum.y + sum.z + sum.w);
}
