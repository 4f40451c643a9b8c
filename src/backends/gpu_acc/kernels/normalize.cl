/* Normalize, before its scale and bias. */

/* Values are measured from one of them, which spares the variance, and times `shrink`. */
INLINE float4 line_sum(memory m, const gpu_lines *l, const line *n, float4 origin, float4 shrink,
                       float4 mean, bool squares, local int4 *shared) {
  long_sum sum = {0};
  FOR_ELEMENTS (i, *n, l->length) {
    float4 x = line_reals(m, l, n, i) * shrink - origin - mean;
    line_sum_add(l, &sum, squares ? x * x : x, i);
  }
  return real(line_total(l, n, OP_ADD, bits(sum.total), shared));
}

KERNEL(gpu_normalize_args a) {
  BEGIN();
  local int4 shared[GROUP];
  local uint last_round;
  const gpu_lines *l = &a.lines;
  line n = line_of(l, get_group_id(0));
  float4 first = line_reals(m, l, &n, 0), mean = 0, squares, shrink = 1;
  float4 origin = !a.centres ? 0 : l->across ? first : first.xxxx;
  if (get_local_id(0) == 0) last_round = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  /* It starts again with smaller values where the squares overflow, and from the mean where the
   * origin is an outlier, over 32 standard deviations from it. */
  for (uint round = 0; round < 3; round++) {
    if (a.centres) mean = line_sum(m, l, &n, origin, shrink, 0, false, shared) / (float)l->length;
    squares = line_sum(m, l, &n, origin, shrink, mean, true, shared);
    int4 overflows = round == 0 ? !isfinite(squares) : (int4)0;
    if (round < 2 && any(overflows | (mean * mean * ((float)l->length / 1024) > squares)))
      atomic_max(&last_round, round + 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (last_round == round) break;
    barrier(CLK_LOCAL_MEM_FENCE);
    shrink = overflows ? 0x1p-84F : shrink;
    origin = overflows ? origin * shrink : origin + mean;
  }
  float4 least = a.epsilon * shrink, gain = rsqrt(squares / (float)l->length + least * shrink);
  if (a.l2) gain = 1 / real(combine(OP_MAX, bits(least), bits(sqrt(squares))));
  FOR_ELEMENTS (i, n, n.exists ? l->length : 0) {
    float4 x = (line_reals(m, l, &n, i) * shrink - origin - mean) * gain;
    run_chain(m, &a.chain, bits(x), line_output(l, &n, i));
  }
}
