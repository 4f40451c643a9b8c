/* Convolutions and matrix products.
 *
 * Each work-item keeps a few rows by a few columns of sums in registers, and loads both operands
 * straight from global memory, AHEAD words before it needs them. So the loop has no barrier, and a
 * work-group can split the depth among its items where there are few outputs. The partial sums then
 * meet in local memory, and the group finishes its tile a quad at a time.
 *
 * The input has AXES spatial axes, and is read PIECE neighbouring elements at once. With PATCHES a
 * tile's rows are a patch of the picture, and a filter runs over it before it leaves local memory.
 */

#define PIECES (PER_WORD / PIECE)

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
INLINE uint small_quotient(uint n, uint divisor) {
  return (uint)((n + 0.5F) * native_recip((float)divisor));
}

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

typedef struct reader {
  global char *input;
  global const uint4 *weights;
  uint starts[ROWS], columns[COLUMNS];
  cell origins[ROWS];
} reader;

/* Gives `fill` unless the piece `meets` the input. */
INLINE uint4 load_piece(const reader *r, uint at, bool meets, uint fill) {
  uint4 piece = fill;
  global char *p = r->input + (long)(int)at * ELEMENT_SIZE;
#if PIECE == 1
  if (meets) piece.x = load_one(r->input, INPUT_STORAGE, at);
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
INLINE void load_words(const gpu_product_args *a, const reader *r, uint number, words *w) {
  uint4 pieces[ROWS][PIECES];
  UNROLL for (uint p = 0; p < PIECES; p++) {
    uint tap = number * PER_WORD + p * PIECE, channel = tap;
    bool in_depth = tap < a->depth;
    if (AXES) channel = take_digit(&tap, a->channels);
    cell shift = tap_shift(&a->window, AXES, tap);
#ifdef BYTES
    uint fill = a->flip ^ (in_depth ? (a->zero_point & 255) * 0x01010101U : 0);
#else
    uint fill = 0;
#endif
    UNROLL for (uint i = 0; i < ROWS; i++) {
      uint at = r->starts[i];
      bool meets = tap_position(&a->window, AXES, r->origins[i], shift, &at);
      at += channel * (PIECE == 1 ? a->channel_step : 1);
      pieces[i][p] = load_piece(r, at, in_depth && meets, fill);
    }
  }
  UNROLL for (uint i = 0; i < ROWS; i++) w->input[i] = join_pieces(pieces[i]);
  global const uint4 *run = r->weights + number / RUN * RUN * a->columns;
  UNROLL for (uint j = 0; j < COLUMNS; j++) w->weights[j] = run[r->columns[j]];
}

INLINE void sum_tile(memory m, const gpu_product_args *a, const tile *t, uint2 matrix,
                     local sum *partials) {
  const gpu_tiling *g = &a->tiling;
  uint lane = get_local_id(0) / WARP, in_run = get_local_id(0) % RUN;
  uint in_band = get_local_id(0) / RUN % BAND, column_lanes = 1 << g->column_bits;
  uint column = lane % column_lanes * BAND, splits = 1 << g->split_bits;
  uint split = (lane >> g->column_bits) % splits;
  uint row = (lane >> g->column_bits >> g->split_bits) * BAND + in_band;
  uint runs = (a->depth + PER_WORD * RUN - 1) / (PER_WORD * RUN);

  reader r = {address(m, a->input.place),
              AS(const uint4, address(m, place_in(a->weights_space, a->weights, 0))) +
                  (size_t)matrix.y * runs * RUN * a->columns + in_run};
  UNROLL for (uint i = 0; i < ROWS; i++) {
    uint picture = row_of(a, t, row + i * g->row_lanes * BAND);
    r.origins[i] = window_origin(&a->window, output_cell(&a->window, AXES, &picture));
    r.starts[i] = matrix.x + position(&a->input.walk, picture);
  }
  UNROLL for (uint j = 0; j < COLUMNS; j++) r.columns[j] =
      min(t->first_column + column + in_band + j * column_lanes * BAND, a->columns - 1) * RUN;

  sums s = {{{{0}}}};
  words ahead[AHEAD];
  UNROLL for (uint d = 0; d < AHEAD; d++) {
    if (split + d * splits < runs)
      load_words(a, &r, (split + d * splits) * RUN + in_run, &ahead[d]);
  }
#pragma unroll 1
  for (uint first = split; first < runs; first += AHEAD * splits) {
    UNROLL for (uint d = 0; d < AHEAD; d++) {
      uint now = first + d * splits, next = now + AHEAD * splits;
#ifdef BYTES
      UNROLL for (uint i = 0; i < ROWS; i++) ahead[d].input[i] ^= a->flip;
#endif
      if (now < runs) multiply(&s, &ahead[d]);
      if (next < runs) load_words(a, &r, next * RUN + in_run, &ahead[d]);
    }
  }

  partials += split * g->plane + row * g->pitch;
  UNROLL for (uint i = 0; i < ROWS; i++, partials += g->row_lanes * BAND * g->pitch) {
    UNROLL for (uint j = 0; j < COLUMNS; j++) {
      local sum *to = partials + column + j * column_lanes * BAND + in_run * PAIR;
      UNROLL for (uint p = 0; p < PAIR; p++) to[p] = s.at[i][j][p];
    }
    if (ROW_SUMS && column + in_run == 0) partials[t->columns] = s.at[i][SUM_COLUMNS - 1][0];
  }
}

/* ---- Finishing ---- */

/* What a work-item needs for its quad of columns, which is the same in each of its rows. */
typedef struct column_terms {
  int4 bias, factors, zero_points, sums;
} column_terms;

INLINE column_terms terms_at(memory m, const gpu_product_args *a, uint channel, uint packed) {
  bool aligned = a->term_step % 4 == 0;
  column_terms c = {terms_of(m, a->terms, a->term_count, GPU_TERM_BIAS, channel, aligned)};
#ifdef BYTES
  c.factors = terms_of(m, a->terms, a->term_count, GPU_TERM_FACTOR, channel, aligned);
  if (ROW_SUMS)
    c.zero_points = terms_of(m, a->terms, a->term_count, GPU_TERM_ZERO_POINT, channel, aligned);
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
  sum_tile(m, &a, &t, matrix, partials);
  barrier(CLK_LOCAL_MEM_FENCE);
#ifdef PATCHES
  uint rows = a.patch[0].cells * a.patch[1].cells;
#else
  uint rows = min(t.rows, a.rows - t.first_row);
#endif
#pragma unroll 1
  for (uint r = first; has_columns && r < rows; r += step) {
    local sum *row = partials + r * a.tiling.pitch;
    int4 x = finish_quad(m, &a, &t, &c, row, column, t.first_row + r);
#ifdef PATCHES
    q.index = row_of(&a, &t, r) * a.columns + q.column;
    *(local int4 *)(row + column) = run_part(m, &a.chain, 0, a.chain_split, x, q);
#else
    q.index = t.matrix * a.matrix_step + (t.first_row + r) * a.row_step + q.column;
    run_chain(m, &a.chain, x, q);
#endif
  }
#ifdef PATCHES
  barrier(CLK_LOCAL_MEM_FENCE);
  if (has_columns) filter_patch(m, &a, &t, (local const int *)partials + column, q, first, step);
#endif
}
