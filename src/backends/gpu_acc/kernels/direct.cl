/* Convolutions and matrix products with no local memory and no barrier. Each work-item sums ROWS
 * quads, and finishes them itself. */
KERNEL(gpu_product_args a AND_IMAGE_PARAMETER) {
  BEGIN();
  tile t = tile_of(&a);
  seat own = seat_of(&a.tiling);
  quad q = {t.first_row + own.row, t.first_column + own.column};
  if (q.row >= a.rows || q.column >= a.columns) return;
  q.count = min(a.columns - q.column, 4U);
  uint2 matrix = matrix_at(m, &a, t.matrix);
  reader operands = reader_of(m, &a, &t, matrix);
  sums s = {{{{0}}}};
  sum_tile(&a, &operands, 0, &s AND_IMAGE);
  sum4 totals[ROWS];
  sum row_totals[ROWS];
  EACH (i, ROWS) {
    totals[i] =
        (sum4)(sum_at(&s, i, 0, 0), sum_at(&s, i, 1, 0), sum_at(&s, i, 2, 0), sum_at(&s, i, 3, 0));
    row_totals[i] = s.at[i][SUM_COLUMNS - 1][0];
  }
  column_terms c =
      terms_at(m, &a, t.matrix * a.term_stride + q.column, matrix.y * a.columns + q.column);
#pragma unroll 1
  for (uint i = 0; i < ROWS && q.row < a.rows; i++, q.row += a.tiling.row_lanes) {
    q.index = t.matrix * a.matrix_stride + q.row * a.row_stride + q.column;
    run_chain(m, &a.chain, finish_quad(m, &a, &c, totals[0], row_totals[0], q.row), q);
    SHIFT_DOWN(totals, ROWS);
    SHIFT_DOWN(row_totals, ROWS);
  }
}
