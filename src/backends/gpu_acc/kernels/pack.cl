/* Lays out weights for a product or a filter, and sums each column of integers. */

INLINE int packed_position(const gpu_pack_args *a, uint column, uint element) {
  uint matrix = column, n = take_digit(&matrix, a->columns), in_run = element % (1 << a->run_bits);
  uint run = (matrix * a->padded + element) >> a->run_bits, first = run * a->stored_columns;
  if (!a->for_tensors) return ((first + n) << a->run_bits) + in_run;
  /* A run is 16 registers. For 16 columns, each work-item gets two words, and each of those has two
   * registers of two columns. */
  uint register_bits = a->run_bits - 4, r = in_run >> register_bits;
  uint at = (first + n / 16 * 16) * 16 + r / 2 % 2 * 128 + (n % 8 * 4 + r / 4) * 4 + r % 2 * 2 +
            n / 8 % 2;
  return (at << register_bits) + in_run % (1 << register_bits);
}

KERNEL(gpu_pack_args a) {
  BEGIN();
  local int4 shared[GROUP];
  const gpu_lines *l = &a.lines;
  line n = line_of(l, get_group_id(0));
  uint4 columns = n.quad.index + as_uint4(quad_lanes(n.quad.count));
  int4 zero_points = 0, sum = 0;
  if (!holds_floats(a.packed))
    zero_points =
        load(m, a.zero_points.place, positions(&a.zero_points.walk, n.quad.index, n.quad.count));
  FOR_ELEMENTS (i, n, n.exists ? a.padded : 0) {
    uint4 elements = line_elements(l, i);
    int4 x = i < l->length ? line_load(m, l, &n, i) - zero_points : 0;
    x = elements < l->length ? x : 0;
    sum += x;
    int4 at = (int4)(packed_position(&a, columns.x, elements.x),
                     packed_position(&a, columns.y, elements.y),
                     packed_position(&a, columns.z, elements.z),
                     packed_position(&a, columns.w, elements.w));
    store(m, a.packed, at, l->across ? n.quad.count : min(a.padded - i, 4U), x);
  }
  sum = line_total(l, &n, OP_ADD_INT, sum, shared);
  gpu_place sums = {(a.packed.form & ~GPU_STORAGE_MASK) | GPU_I32, a.column_sums};
  if ((a.packed.form & GPU_STORAGE_MASK) == GPU_I8 && n.exists && n.first == 0)
    store(m, sums, as_int4(columns), n.quad.count, sum);
}
