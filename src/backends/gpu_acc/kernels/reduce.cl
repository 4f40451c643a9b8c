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

KERNEL(gpu_reduce_args a) {
  BEGIN();
  local word4 shared[GROUP];
  uint slice = get_group_id(0), group = take_digit(&slice, a.groups), skipped = slice * a.chunk;
  line n = line_of(&a.lines, group);
  word4 total = (word)upsample(a.identity[1], a.identity[0]);
#pragma unroll 4
  FOR_ELEMENTS (at, n, min(a.chunk, a.lines.length - skipped)) {
    uint i = skipped + at;
    total = line_add(&a.lines, a.op, total, ranked(&a, line_load(m, &a.lines, &n, i), i), i);
  }
  total = line_total(&a.lines, &n, a.op, total, shared);
  n.quad.index += slice * a.results;
  if (n.exists && n.first == 0) run_chain(m, &a.chain, total, n.quad);
}
