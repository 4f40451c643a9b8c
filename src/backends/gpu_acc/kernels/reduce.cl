/* Reduce and ArgMax. */

INLINE word4 ranked(const gpu_reduce_args *a, word4 x, uint i) {
#ifdef WIDE
  if (a->ranking == RANK_NONE) return x;
  bool floats = a->ranking == RANK_FLOATS;
  int4 order = (floats ? float_order(real(x)) : convert_int4(x)) ^ (int)a->order_flip;
  if (floats) order = isnan(real(x)) ? (int4)INT_MAX : order;
  x = upsample(order, line_elements(&a->lines, i) ^ a->index_flip);
#endif
  return x;
}

/* The product of whole lines of floats, with the exponents kept apart so that no part of it leaves
 * float32's range. */
INLINE float4 line_product(memory m, const gpu_lines *l, const line *n) {
  float4 mantissas = 1;
  int4 exponents = 0, own, joint;
  for (uint i = 0; i < l->length; i += l->across ? 1 : 4) {
    float4 x = line_elements(l, i) < l->length ? real(line_load(m, l, n, i)) : 1;
    mantissas = frexp(mantissas * frexp(x, &own), &joint);
    exponents = clamp(exponents + own + joint, (int4) - (1 << 28), (int4)(1 << 28));
  }
  if (!l->across) {
    mantissas = mantissas.x * mantissas.y * mantissas.z * mantissas.w;
    exponents = exponents.x + exponents.y + exponents.z + exponents.w;
  }
  return ldexp(mantissas, clamp(exponents, (int4)-200, (int4)200));
}

KERNEL(gpu_reduce_args a) {
  BEGIN();
  local word4 shared[GROUP];
  uint slice = get_group_id(0), group = take_digit(&slice, a.groups), skipped = slice * a.chunk;
  line n = line_of(&a.lines, group);
  word4 total = (word)upsample(a.identity[1], a.identity[0]);
  long_sum sum = {real(total)};
#pragma unroll 4
  FOR_ELEMENTS (at, n, a.op == OP_MUL ? 0 : min(a.chunk, a.lines.length - skipped)) {
    uint i = skipped + at;
    word4 x = ranked(&a, line_load(m, &a.lines, &n, i), i);
    if (a.op == OP_ADD) line_sum_add(&a.lines, &sum, real(x), i);
    else total = line_add(&a.lines, a.op, total, x, i);
  }
  total = line_total(&a.lines, &n, a.op, a.op == OP_ADD ? bits(sum.total) : total, shared);
  if (a.op == OP_MUL && n.first == 0) total = bits(line_product(m, &a.lines, &n));
  n.quad.index += slice * a.results;
  if (n.exists && n.first == 0) run_chain(m, &a.chain, total, n.quad);
}
