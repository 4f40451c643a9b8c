/* A work-group's tile of a GEMM, and each work-item's part of it. With PATCHES, a tile's rows are
 * the pixels of a rectangular patch of the picture. */

typedef struct tile {
  uint matrix, first_row, first_column, rows, columns;
  uint picture;
  cell first_output, first_cell; /* of a patch */
} tile;

INLINE tile tile_of(const gpu_product_args *a) {
  tile t = {get_group_id(0)};
  t.rows = a->tiling.row_lanes * ROWS * BAND;
  t.columns = (COLUMNS * BAND) << a->tiling.column_bits;
  t.first_column = take_digit(&t.matrix, a->tiling.column_tiles) * t.columns;
  t.picture = take_digit(&t.matrix, a->tiling.row_tiles);
  t.first_row = t.picture * t.rows;
#ifdef PATCHES
  EACH (i, 2)
    t.first_output.at[i] = take_digit(&t.picture, a->patch[i].patches) * a->patch[i].outputs;
  t.first_cell = window_origin(&a->filter.window, t.first_output);
  EACH (i, 2) t.first_cell.at[i] = max(t.first_cell.at[i], 0);
#endif
  return t;
}

/* n / divisor, for the rows of a tile, which are few enough for float arithmetic to be exact. */
INLINE uint small_quotient(uint n, uint divisor) { return (uint)((n + 0.5F) * (1.0F / divisor)); }

/* Maps a row of the tile to a row of the GEMM. Rows past the end are clamped to the last one. */
INLINE uint row_of(const gpu_product_args *a, const tile *t, uint r) {
#ifdef PATCHES
  const gpu_window_axis *axes = a->filter.window.axes;
  uint y = small_quotient(r, a->patch[0].cells), x = r - y * a->patch[0].cells;
  y = min(y + t->first_cell.at[1], (uint)axes[1].input - 1);
  x = min(x + t->first_cell.at[0], (uint)axes[0].input - 1);
  return (t->picture * axes[1].input + y) * axes[0].input + x;
#else
  return min(t->first_row + r, a->rows - 1);
#endif
}

/* The first row and column of a work-item's register tile, or its warp's, and its part of a split
 * K. */
typedef struct seat {
  uint row, column, column_stride, split;
} seat;

INLINE seat seat_of(const gpu_tiling *g) {
  uint lane = get_local_id(0) / WARP, column_lanes = 1 << g->column_bits;
  /* The columns of a warp or a DIRECT item are neighbours, and other items take theirs in turn. */
  bool has_neighbours = WARP > 1 || DIRECT;
  return (seat){(lane >> g->column_bits >> g->split_bits) * BAND,
                lane % column_lanes * (has_neighbours ? COLUMNS * BAND : 1),
                has_neighbours ? BAND : column_lanes,
                (lane >> g->column_bits) % (1 << g->split_bits)};
}

/* Puts an item's sums in local memory, for `count` of its rows from `first` on. */
INLINE void share_sums(const gpu_tiling *g, const tile *t, const sums *s, uint first, uint count,
                       local sum *partials) {
  seat own = seat_of(g);
  uint column = own.column + get_local_id(0) / RUN % BAND;
  partials += own.split * g->plane + (own.row + get_local_id(0) % RUN * PAIR) * g->pitch;
  EACH (i, ROWS) {
    if (i / count != first / count) continue;
    EACH (p, PAIR) {
      local sum *to = partials + (i % count * g->row_lanes * BAND + p) * g->pitch;
      EACH (j, COLUMNS) to[column + j * own.column_stride] = sum_at(s, i, j, p);
      if (ROW_SUMS && column == 0) to[t->columns] = s->at[i][SUM_COLUMNS - 1][p];
    }
  }
}
