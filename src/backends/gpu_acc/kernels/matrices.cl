/* Quads in the rows of a stack of matrices. A row stops at `end`. */

INLINE float lane_of(float4 x, uint i) { return i == 0 ? x.x : i == 1 ? x.y : i == 2 ? x.z : x.w; }

INLINE int row_start(const gpu_matrices *x, uint matrix, uint row) {
  int start = position(&x->starts.walk, matrix);
#ifdef CACHED
  start += (int)take_digit(&row, x->section) * x->row_stride;
  return start + (int)row * x->section_stride;
#else
  return start + (int)row * x->row_stride;
#endif
}

INLINE float4 load_row(memory m, const gpu_matrices *x, uint matrix, uint row, uint column,
                       uint end) {
  int start = row_start(x, matrix, row);
  int4 columns = (int)column + quad_lanes(min(end - column, 4U));
  return real(load(m, x->starts.place, start + columns * x->column_stride));
}

INLINE void store_row(memory m, const gpu_matrices *x, uint matrix, uint row, uint column, uint end,
                      float4 values) {
  int start = row_start(x, matrix, row);
  store(m, x->starts.place, start + (int)column + LANES, min(end - column, 4U), bits(values));
}
