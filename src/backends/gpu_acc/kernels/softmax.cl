/* Softmax. On integers, which are built WIDE, it follows src/layers/reduction.h to the bit. */

#ifdef WIDE
INLINE long4 signed_steps(memory m, const gpu_softmax_args *a, const line *n, uint i) {
  return line_load(m, &a->lines, n, i) * (a->beta < 0 ? -1L : 1L);
}

INLINE int4 weight_of(const gpu_softmax_args *a, long4 below_top) {
  float4 exponent = fmax(convert_float4(below_top) * a->rate, a->least_exponent);
  float4 whole = rint(exponent), power = a->series[0];
  UNROLL for (uint i = 1; i < 6; i++) power = power * (exponent - whole) + a->series[i];
  return convert_int4_rte(power * as_float4((convert_int4(whole) + (int)a->point + 127) << 23));
}

INLINE void softmax(memory m, const gpu_softmax_args *a, const line *n, local long4 *shared) {
  const gpu_lines *l = &a->lines;
  long4 top = INT_MIN, high = 0, low = 0;
  FOR_ELEMENTS (i, *n, l->length) top = max(top, signed_steps(m, a, n, i));
  top = line_total(l, n, OP_MAX_INT, top, shared);
  FOR_ELEMENTS (i, *n, l->length) {
    int4 weight = weight_of(a, signed_steps(m, a, n, i) - top);
    high = line_add(l, OP_ADD_INT, high, convert_long4(weight >> (int)a->half_bits), i);
    low = line_add(l, OP_ADD_INT, low, convert_long4(weight & ((1 << a->half_bits) - 1)), i);
  }
  float4 total =
      convert_float4(line_total(l, n, OP_ADD_INT, high, shared)) * (float)(1 << a->half_bits);
  float4 gain =
      divide_exactly(a->unit, total + convert_float4(line_total(l, n, OP_ADD_INT, low, shared)));
  FOR_ELEMENTS (i, *n, n->exists ? l->length : 0) {
    float4 steps = convert_float4(weight_of(a, signed_steps(m, a, n, i) - top)) * gain;
    run_chain(m, &a->chain, bits(steps), line_output(l, n, i));
  }
}
#else
INLINE void softmax(memory m, const gpu_softmax_args *a, const line *n, local int4 *shared) {
  const gpu_lines *l = &a->lines;
  /* The difference is taken before the product, which keeps it exact. */
  float sign = a->beta < 0 ? -1 : 1, size = fabs(a->beta);
  float4 top = -INFINITY;
  FOR_ELEMENTS (i, *n, l->length) top = fmax(top, line_reals(m, l, n, i) * sign);
  top = real(line_total(l, n, OP_MAX, bits(top), shared));
  long_sum sum = {0};
  FOR_ELEMENTS (i, *n, l->length)
    line_sum_add(l, &sum, exp((line_reals(m, l, n, i) * sign - top) * size), i);
  float4 total = real(line_total(l, n, OP_ADD, bits(sum.total), shared));
  total = a->log ? log(total) : 1 / total;
  FOR_ELEMENTS (i, *n, n->exists ? l->length : 0) {
    float4 x = (line_reals(m, l, n, i) * sign - top) * size;
    run_chain(m, &a->chain, bits(a->log ? x - total : exp(x) * total), line_output(l, n, i));
  }
}
#endif

KERNEL(gpu_softmax_args a) {
  BEGIN();
  local word4 shared[GROUP];
  line n = line_of(&a.lines, get_group_id(0));
  softmax(m, &a, &n, shared);
}
