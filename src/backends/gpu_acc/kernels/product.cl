/* GEMM and implicit-GEMM convolution. A work-group accumulates a tile in registers, writes it to
 * local memory, and runs the epilogue on a quad at a time.
 *
 * With PATCHES, a fused depthwise convolution or pool reads the tile from local memory. */

/* Adds up a quad's split-K partial sums from local memory, and applies its columns' terms. */
INLINE int4 gather_quad(memory m, const gpu_product_args *a, const tile *t, const column_terms *c,
                        local const sum *row, uint column, uint row_number) {
  sum4 total = 0;
  sum row_total = 0;
#pragma unroll 4
  for (uint split = 0; split < 1U << a->tiling.split_bits; split++, row += a->tiling.plane) {
    total += *(local const sum4 *)(row + column);
    if (ROW_SUMS) row_total += row[t->columns];
  }
  return finish_quad(m, a, c, total, row_total, row_number);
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

/* A staged tile has more sums than local memory holds, so they pass through it in halves. */
#define PART (STAGED ? ROWS / 2 : ROWS)
/* Large register tiles leave too few resident work-items to hide latency, so each one interleaves
 * the epilogues of several quads. */
#if defined(SPECIALIZED) && defined(TENSOR) && IS_LARGE
#define QUADS_AT_ONCE (STAGED ? ROWS : 4)
#else
#define QUADS_AT_ONCE 1
#endif

/* Runs each instruction on all the quads before the next. Quad by quad, the compiler could not move
 * one quad's loads above another's stores. */
INLINE void run_chains(memory m, const gpu_chain *c, const int4 *x, const quad *quads) {
#if QUADS_AT_ONCE > 1
  word4 values[QUADS_AT_ONCE][GPU_CHAIN_LENGTH + 1];
  EACH (n, QUADS_AT_ONCE) values[n][0] = x[n];
#undef INSTRUCTION
#define INSTRUCTION(i, form)                                                                       \
  EACH (n, QUADS_AT_ONCE)                                                                          \
    values[n][i + 1] = run_instruction(m, c, form, c->code[i].k, values[n], quads[n]);
  INSTRUCTIONS
#else
  run_chain(m, c, x[0], quads[0]);
#endif
}

KERNEL(gpu_product_args a, local sum4 *shared AND_IMAGE_PARAMETER) {
  BEGIN();
  local sum *partials = (local sum *)shared;
  tile t = tile_of(&a);
  uint2 matrix = matrix_at(m, &a, t.matrix);
  uint quad_bits = 29 - clz(t.columns), column = get_local_id(0) * 4 & (t.columns - 1);
  uint first = get_local_id(0) >> quad_bits, step = GROUP >> quad_bits;
  quad q = {0, t.first_column + column};
  bool has_columns = q.column < a.columns;
  q.column = has_columns ? q.column : 0;
  q.count = min(a.columns - q.column, 4U);
  column_terms c =
      terms_at(m, &a, t.matrix * a.term_stride + q.column, matrix.y * a.columns + q.column);
#ifndef PATCHES
  uint rows = min(t.rows, a.rows - t.first_row);
  uint corner = t.matrix * a.matrix_stride + t.first_row * a.row_stride + q.column;
#ifdef PREFETCHES
#pragma unroll 1
  for (uint r = first; r < rows; r += step)
    prefetch_chain(m, &a.chain, (quad){.index = corner + r * a.row_stride});
#endif
#endif
  reader operands = reader_of(m, &a, &t, matrix);
  sums s = {{{{0}}}};
  sum_tile(&a, &operands, (local uint4 *)shared, &s AND_IMAGE);
#ifdef PATCHES
  share_sums(&a.tiling, &t, &s, 0, ROWS, partials);
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
  for (uint r = first; has_columns && r < a.patch[0].cells * a.patch[1].cells; r += step) {
    local sum *row = partials + r * a.tiling.pitch;
    int4 x = gather_quad(m, &a, &t, &c, row, column, t.first_row + r);
    q.index = row_of(&a, &t, r) * a.columns + q.column;
    *(local int4 *)(row + column) = run_part(m, &a.chain, 0, a.chain_split, x, q);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (has_columns) filter_patch(m, &a, &t, (local const int *)partials + column, q, first, step);
#else
#pragma unroll 1
  for (uint band = 0; band < ROWS; band += PART) {
    uint start = band * BAND, end = STAGED ? min(start + PART * BAND, rows) : rows;
    if (band) barrier(CLK_LOCAL_MEM_FENCE);
    share_sums(&a.tiling, &t, &s, band, PART, partials);
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
    for (uint r = start + first; has_columns && r < end; r += QUADS_AT_ONCE * step) {
      int4 x[QUADS_AT_ONCE];
      quad quads[QUADS_AT_ONCE];
      EACH (i, QUADS_AT_ONCE) {
        uint row = r + i * step < end ? r + i * step : r; /* one past the end repeats the first */
        x[i] = gather_quad(m, &a, &t, &c, partials + (row - start) * a.tiling.pitch, column,
                           t.first_row + row);
        quads[i] = q;
        quads[i].index = corner + row * a.row_stride;
      }
      run_chains(m, &a.chain, x, quads);
    }
  }
#endif
}
