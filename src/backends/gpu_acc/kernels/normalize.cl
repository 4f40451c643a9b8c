/* Normalize, before its scale and bias. */

/* Values are measured from one of them, which spares the variance, and times `shrink`. */
INLINE float4 line_sum(memory m, const gpu_lines *l, const line *n, float4 origin, float4 shrink,
                       float4 mean, bool squares, local int4 *shared) {
  int4 sum = 0;
  FOR_ELEMENTS (i, *n, l->length) {
    float4 x = line_reals(m, l, n, i) * shrink - origin - mean;
    sum = line_add(l, OP_ADD, sum, bits(squares ? x * x : x), i);
  }
  return real(line_total(l, n, OP_ADD, sum, shared));
}

KERNEL(gpu_normalize_args a) {
  BEGIN();
  local int4 shared[GROUP];
  local int overflowed;
  const gpu_lines *l = &a.lines;
  line n = line_of(l, get_group_id(0));
  float4 first = line_reals(m, l, &n, 0), origin, mean = 0, squares, shrink = 1;
  if (get_local_id(0) == 0) overflowed = 0;
  /* Where the squares overflow, it starts again with smaller values. */
  for (uint round = 0; round < 2; round++) {
    origin = a.centres ? (l->across ? first : first.xxxx) * shrink : 0;
    if (a.centres) mean = line_sum(m, l, &n, origin, shrink, 0, false, shared) / (float)l->length;
    squares = line_sum(m, l, &n, origin, shrink, mean, true, shared);
    if (round == 0 && !all(isfinite(squares))) atomic_or(&overflowed, 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (round == 1 || !overflowed) break;
    shrink = isfinite(squares) ? shrink : 0x1p-84F;
  }
  float4 least = a.epsilon * shrink, gain = rsqrt(squares / (float)l->length + least * shrink);
  if (a.l2) gain = 1 / real(combine(OP_MAX, bits(least), bits(sqrt(squares))));
  FOR_ELEMENTS (i, n, n.exists ? l->length : 0) {
    float4 x = (line_reals(m, l, &n, i) * shrink - origin - mean) * gain;
    run_chain(m, &a.chain, bits(x), line_output(l, &n, i));
  }
}
