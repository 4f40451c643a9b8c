/* Convolutions and matrix products.
 *
 * Each work-item keeps a few rows by a few columns of sums in registers, and loads both operands
 * straight from global memory, AT_ONCE words at a time. So the loop has no barrier, and a
 * work-group can split the depth among its items where there are few outputs. The partial sums then
 * meet in local memory, and the group finishes its tile a quad at a time.
 *
 * The input is read PIECE neighbouring elements at once. With PATCHES a
 * tile's rows are a patch of the picture, and a filter runs over it before it leaves local memory.
 */

#define PIECES (PER_WORD / PIECE)
#define AXES (a->window.rank)
#define INPUT_STORAGE (ELEMENT_SIZE == 1 ? GPU_U8 : a->input.place.form & GPU_STORAGE_MASK)
#define INPUT_SIZE                                                                                 \
  (PIECE > 1 || ELEMENT_SIZE == 1 ? ELEMENT_SIZE : INPUT_STORAGE == GPU_F32 ? 4 : 2)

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
  UNROLL for (uint i = 0; i < 2; i++) t.first_output.at[i] =
      take_digit(&t.picture, a->patch[i].patches) * a->patch[i].outputs;
  t.first_cell = window_origin(&a->filter.window, t.first_output);
  UNROLL for (uint i = 0; i < 2; i++) t.first_cell.at[i] = max(t.first_cell.at[i], 0);
#endif
  return t;
}

/* For a tile's rows, which are few enough for floats to be exact. */
INLINE uint small_quotient(uint n, uint divisor) { return (uint)((n + 0.5F) * (1.0F / divisor)); }

/* Which of the product's rows a tile's row is. Those past the end repeat one. */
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

/* ---- Summing ---- */

/* Positions are bytes from a buffer's start, which take fewer registers than pointers. */
typedef struct reader {
  global char *input, *weights;
  uint rows[ROWS], columns[COLUMNS];
  cell origins[ROWS];
  uint run_size; /* of the weights, for all columns */
} reader;

/* Gives `fill` unless the piece `meets` the input. */
INLINE uint4 load_piece(const gpu_product_args *a, global char *p, bool meets, uint fill) {
  uint4 piece = fill;
#if PIECE == 1
  if (meets) piece.x = load_one(p, INPUT_STORAGE, 0);
#elif PIECES == 4
  if (meets) piece.x = *AS(uint, p);
#elif PIECES == 2
  if (meets) piece.lo = *AS(uint2, p);
#else
  if (meets) piece = *AS(uint4, p);
#endif
  return piece;
}

INLINE uint4 join_pieces(const uint4 *p) {
#if PIECES == 1
  return p[0];
#elif PIECES == 2
  return (uint4)(p[0].lo, p[1].lo);
#elif PIECES == 4
  return (uint4)(p[0].x, p[1].x, p[2].x, p[3].x);
#elif PIECES == 8
  uint4 halves;
  uint8 floats = (uint8)(p[0].x, p[1].x, p[2].x, p[3].x, p[4].x, p[5].x, p[6].x, p[7].x);
  vstore_half8_rte(as_float8(floats), 0, (half *)&halves);
  return halves;
#else
  uint4 bytes = 0;
  UNROLL for (uint i = 0; i < 4; i++) bytes |=
      ((uint4)(p[i].x, p[4 + i].x, p[8 + i].x, p[12 + i].x) & 255) << 8 * i;
  return bytes;
#endif
}

/* Padding reads as the zero point, and what lies past the depth as nothing. */
GENERAL void load_words(const gpu_product_args *a, const reader *r, uint run, bool exists,
                        words *w) {
  uint4 pieces[ROWS][PIECES];
  UNROLL for (uint p = 0; p < PIECES; p++) {
    uint tap = (run * RUN + get_local_id(0) % RUN) * PER_WORD + p * PIECE, channel = tap;
    bool in_depth = tap < a->depth;
    if (AXES) channel = take_digit(&tap, a->channels);
    cell shift = tap_shift(&a->window, AXES, tap);
#ifdef BYTES
    uint fill = a->flip ^ (in_depth ? (a->zero_point & 255) * 0x01010101U : 0);
#else
    uint fill = 0;
#endif
    UNROLL for (uint i = 0; i < ROWS; i++) {
      int at;
      bool meets = tap_position(&a->window, AXES, r->origins[i], shift, &at);
      at += channel * (PIECE == 1 ? a->channel_step : 1);
      pieces[i][p] =
          load_piece(a, r->input + (r->rows[i] + (uint)at * INPUT_SIZE), in_depth && meets, fill);
    }
  }
  UNROLL for (uint i = 0; i < ROWS; i++) w->input[i] =
      join_pieces(pieces[i]) ^ (ELEMENT_SIZE == 1 ? a->flip : 0);
  UNROLL for (uint j = 0; j < COLUMNS; j++) {
    w->weights[j] = 0;
    if (exists)
      w->weights[j] =
          AS(uint4, r->weights + (r->columns[j] + run * r->run_size))[WARP > 1 ? j * WARP : 0];
  }
}

INLINE void sum_tile(memory m, const gpu_product_args *a, const tile *t, uint2 matrix,
                     local sum *partials) {
  const gpu_tiling *g = &a->tiling;
  uint lane = get_local_id(0) / WARP, column_lanes = 1 << g->column_bits,
       splits = 1 << g->split_bits;
  uint in_run = get_local_id(0) % RUN, in_band = get_local_id(0) / RUN % BAND;
  uint split = (lane >> g->column_bits) % splits,
       row = (lane >> g->column_bits >> g->split_bits) * BAND;
  uint runs = (a->depth + PER_WORD * RUN - 1) / (PER_WORD * RUN);
  /* A warp's columns are neighbours, and single items take theirs in turn. */
  uint column = lane % column_lanes * (WARP > 1 ? COLUMNS * BAND : 1),
       column_step = WARP > 1 ? BAND : column_lanes;

  reader r = {address(m, (gpu_place){a->input.place.form}),
              address(m, place_in(a->weights_space, 0, 0))};
  UNROLL for (uint i = 0; i < ROWS; i++) {
    uint picture = row_of(a, t, row + in_band + i * g->row_lanes * BAND);
    r.origins[i] = window_origin(&a->window, output_cell(&a->window, AXES, &picture));
    uint start = matrix.x + position(&a->input.walk, picture) +
                 origin_position(&a->window, AXES, r.origins[i]);
    r.rows[i] = a->input.place.offset + start * INPUT_SIZE;
  }
  /* Columns past the end read others' weights, or the slack behind them. */
  uint stored_columns = (a->columns + BAND * PAIR - 1) & -(BAND * PAIR);
  r.run_size = stored_columns * RUN * 16;
  UNROLL for (uint j = 0; j < COLUMNS; j++) {
    uint stored = min(t->first_column + column + (WARP > 1 ? 0 : j * column_step),
                      stored_columns - BAND * PAIR);
    r.columns[j] =
        a->weights + matrix.y * runs * r.run_size + (stored * RUN + get_local_id(0) % WARP) * 16;
  }

  sums s = {{{{0}}}};
#pragma unroll 1
  for (uint first = split; first < runs; first += AT_ONCE * splits) {
    words loaded[AT_ONCE];
    UNROLL for (uint d = 0; d < AT_ONCE; d++)
        load_words(a, &r, first + d * splits, !d || first + d * splits < runs, &loaded[d]);
#if defined(TENSOR) && AT_ONCE > 1
    /* It does nothing, but the assembler moves no load across it to save registers. */
    __asm__ volatile("pmevent 0;" ::: "memory");
#endif
    UNROLL for (uint d = 0; d < AT_ONCE; d++) multiply(&s, &loaded[d]);
  }

  partials += split * g->plane + (row + in_run * PAIR) * g->pitch;
  UNROLL for (uint i = 0; i < ROWS; i++) {
    UNROLL for (uint p = 0; p < PAIR; p++) {
      local sum *to = partials + (i * g->row_lanes * BAND + p) * g->pitch;
      UNROLL for (uint j = 0; j < COLUMNS; j++) to[column + in_band + j * column_step] =
          sum_at(&s, i, j, p);
      if (ROW_SUMS && column + in_band == 0) to[t->columns] = s.at[i][SUM_COLUMNS - 1][p];
    }
  }
}

/* ---- Finishing ---- */

/* What a work-item needs for its quad of columns, which is the same in each of its rows. */
typedef struct column_terms {
  int4 bias, factors, zero_points, sums;
} column_terms;

INLINE column_terms terms_at(memory m, const gpu_product_args *a, uint channel, uint packed) {
  bool aligned = a->term_step % 4 == 0;
  column_terms c = {terms_of(m, a->terms, a->row_step, GPU_TERM_BIAS, channel, aligned)};
#ifdef BYTES
  c.factors = terms_of(m, a->terms, a->row_step, GPU_TERM_FACTOR, channel, aligned);
  if (ROW_SUMS)
    c.zero_points = terms_of(m, a->terms, a->row_step, GPU_TERM_ZERO_POINT, channel, aligned);
  c.sums = vload4(0, AS(int, address(m, place_in(a->weights_space, a->column_sums, 0))) + packed);
#endif
  return c;
}

INLINE int4 finish_quad(memory m, const gpu_product_args *a, const tile *t, const column_terms *c,
                        local const sum *row, uint column, uint row_number) {
  sum4 total = 0;
  sum row_total = 0;
#pragma unroll 4
  for (uint split = 0; split < 1U << a->tiling.split_bits; split++, row += a->tiling.plane) {
    total += *(local const sum4 *)(row + column);
    if (ROW_SUMS) row_total += row[t->columns];
  }
#ifdef BYTES
  int2 encoding = (int2)(0, a->zero_point);
  if (a->sums == SUMS_OF_ROUNDED)
    encoding = AS(int2, m.arena + a->encodings)[row_number * a->encoding_step];
  long4 exact = convert_long4(total) - convert_long4(c->sums) * encoding.y;
  if (ROW_SUMS) exact -= convert_long4(c->zero_points) * (row_total - (long)a->depth * encoding.y);
  if (a->sums != SUMS_OF_ROUNDED) return finish_sums(a->sums, exact, c->bias, c->factors);
  return bits(convert_float4(exact) * (as_float(encoding.x) * real(c->factors)) + real(c->bias));
#else
  return bits(total + real(c->bias));
#endif
}

#ifdef PATCHES
INLINE void filter_patch(memory m, const gpu_product_args *a, const tile *t,
                         local const int *values, quad q, uint first, uint step) {
  const gpu_window_axis *axes = a->filter.window.axes;
  filter_input in = {values, {GPU_QUADS}};
  in.start.x = -t->first_cell.at[0] * axes[0].step - t->first_cell.at[1] * axes[1].step;
#pragma unroll 1
  for (uint r = first; r < a->patch[0].outputs * a->patch[1].outputs; r += step) {
    uint y = small_quotient(r, a->patch[0].outputs), x = r - y * a->patch[0].outputs;
    x += t->first_output.at[0];
    y += t->first_output.at[1];
    if (x >= axes[0].output.value || y >= axes[1].output.value) continue;
    q.index = ((t->picture * axes[1].output.value + y) * axes[0].output.value + x) * a->columns +
              q.column;
    int4 filtered = filter_at(m, &a->filter, in, (cell){{x, y, 0}}, q);
    run_part(m, &a->chain, a->chain_split, a->chain.length, filtered, q);
  }
}
#endif

KERNEL(gpu_product_args a, local sum4 *shared) {
  BEGIN();
  local sum *partials = (local sum *)shared;
  tile t = tile_of(&a);
  uint2 matrix = a.matrices == UINT_MAX ? (uint2)0 : TABLE(uint2, a.matrices)[t.matrix];
  uint quad_bits = 29 - clz(t.columns), column = get_local_id(0) * 4 & (t.columns - 1);
  uint first = get_local_id(0) >> quad_bits, step = GROUP >> quad_bits;
  quad q = {0, t.first_column + column};
  bool has_columns = q.column < a.columns;
  q.column = has_columns ? q.column : 0;
  q.count = min(a.columns - q.column, 4U);
  column_terms c =
      terms_at(m, &a, t.matrix * a.term_step + q.column, matrix.y * a.columns + q.column);
#ifdef PATCHES
  uint rows = a.patch[0].cells * a.patch[1].cells;
#else
  uint rows = min(t.rows, a.rows - t.first_row);
  uint corner = t.matrix * a.matrix_step + t.first_row * a.row_step + q.column;
#ifdef PREFETCHES
#pragma unroll 1
  for (uint r = first; r < rows; r += step)
    prefetch_chain(m, &a.chain, (quad){.index = corner + r * a.row_step});
#endif
#endif
  sum_tile(m, &a, &t, matrix, partials);
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
  for (uint r = first; has_columns && r < rows; r += step) {
    local sum *row = partials + r * a.tiling.pitch;
    int4 x = finish_quad(m, &a, &t, &c, row, column, t.first_row + r);
#ifdef PATCHES
    q.index = row_of(&a, &t, r) * a.columns + q.column;
    *(local int4 *)(row + column) = run_part(m, &a.chain, 0, a.chain_split, x, q);
#else
    q.index = corner + r * a.row_step;
    run_chain(m, &a.chain, x, q);
#endif
  }
#ifdef PATCHES
  barrier(CLK_LOCAL_MEM_FENCE);
  if (has_columns) filter_patch(m, &a, &t, (local const int *)partials + column, q, first, step);
#endif
}
