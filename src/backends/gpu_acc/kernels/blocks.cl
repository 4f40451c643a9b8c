/* Weights in blocks, of NIBBLES or of bytes. Columns count through all the matrices. */

/* The choice of a row, or the first if that is out of range. */
INLINE uint pick_of(memory m, const gpu_picks *p, uint row) {
  uint pick;
  if (load_index(m, p->place, row, p->choices, p->counts_back, &pick)) return pick;
  report_fault(m, p->report);
  return 0;
}

INLINE uint block_of(const gpu_blocks *b, uint column, uint group) {
  return column * b->blocks + quotient(group, b->groups_a_block);
}

INLINE float block_scale(memory m, const gpu_blocks *b, uint block) {
  return as_float(load_one(address(m, b->scales), b->scales.form & GPU_STORAGE_MASK, block));
}

INLINE int block_zero_point(memory m, const gpu_blocks *b, uint block) {
  uint at = block * b->zero_point_stride;
  uint byte = AS(uchar, address(m, b->zero_points))[at >> NIBBLES] ^ b->flip;
  return NIBBLES ? (int)(byte >> at % 2 * 4 & 15) : as_char((uchar)byte);
}

/* One of a column's quads, less its zero point. */
INLINE float4 block_steps(memory m, const gpu_blocks *b, uint column, uint quad, int zero_point) {
  uint at = column * b->groups * GPU_GROUP_QUADS + quad;
#if NIBBLES
  int4 codes = (int4)(int)(AS(ushort, address(m, b->codes))[at] ^ b->flip) >> LANES * 4 & 15;
#else
  int4 codes = convert_int4(as_char4(AS(uint, address(m, b->codes))[at] ^ b->flip));
#endif
  return convert_float4(codes - zero_point);
}
