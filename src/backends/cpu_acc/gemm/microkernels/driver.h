/* The loops around a microkernel: over batches of rows, over panels, and over tiles. */
#pragma once

#include "backends/cpu_acc/gemm/microkernels/epilogue.h"

/* The microkernel's file defines this. It adds the products of all of K to a tile's sums. `inputs`
 * has the offset of each of its rows. */
KERNEL_INLINE void accumulate(tile t, const gemm_call *g, const pass *p, const ptrdiff_t *inputs,
                              tile_sums *sums);

/* The tiles that a microkernel has code for, besides those of four rows. */
typedef struct tile_set {
  gemm_type type;
  size_t full_m, fewest_m;
  size_t tall_vectors; /* panels of up to so many vectors take MOST_TILE_M rows */
  bool in_squares;     /* see tile */
} tile_set;

typedef ptrdiff_t vp __attribute__((vector_size(VEC_BYTES)));

/* Writes whole tiles' worth, so it may go past `count`. */
KERNEL_INLINE void store_offsets(ptrdiff_t *to, size_t count, ptrdiff_t start, ptrdiff_t stride) {
  vp offsets;
  UNROLLED for (size_t i = 0; i < OFFSET_LANES; i++) offsets[i] = (ptrdiff_t)i;
  offsets = offsets * stride + start;
  for (const ptrdiff_t *end = to + count; to < end; to += MOST_TILE_M) {
    UNROLLED for (size_t i = 0; i < MOST_TILE_M / OFFSET_LANES; i++) {
      vb_store(to + i * OFFSET_LANES, (vb)offsets);
      offsets += stride * (ptrdiff_t)OFFSET_LANES;
    }
  }
}

KERNEL_INLINE void end_batch(batch *b, size_t count) {
  ASSUME(count > 0);
  store_offsets(b->inputs + count, MOST_TILE_M, b->inputs[count - 1], 0);
  store_offsets(b->outputs + count, MOST_TILE_M, b->outputs[count - 1], 0);
  b->count = count;
}

static void locate_rows(const gemm_call *g, size_t first, size_t count, batch *b) {
  ASSUME(count > 0);
  ptrdiff_t y = first ? (ptrdiff_t)(first / g->width) : 0,
            x = (ptrdiff_t)first - y * (ptrdiff_t)g->width;
  for (size_t done = 0, run; done < count; done += run, y++, x = 0) {
    run = MIN(g->width - (size_t)x, count - done);
    store_offsets(b->inputs + done, run, y * g->input.line + x * g->input.pixel, g->input.pixel);
    store_offsets(b->outputs + done, run, y * g->output.line + x * g->output.pixel,
                  g->output.pixel);
  }
  b->first = first;
  end_batch(b, count);
}

KERNEL_INLINE void multiply_tile(tile t, const gemm_call *g, const pass *p, const requantizer *o) {
  lookahead_advance(g->ahead);
  ptrdiff_t inputs[MOST_TILE_M];
  UNROLLED for (size_t r = 0; r < t.m; r++) inputs[r] = p->batch->inputs[t.at + r];
  tile_sums sums;
  if (gemm_is_float(t.type)) start_floats(t, p, &sums);
  else start_sums(t, g, p, &sums);
  accumulate(t, g, p, inputs, &sums);
  run_epilogue(t, g, p, o, &sums);
}

KERNEL_INLINE tile tile_at(tile_set set, size_t m, size_t vectors, size_t at) {
  return (tile){
      .type = set.type, .m = m, .vectors = vectors, .in_squares = set.in_squares, .at = at};
}

/* Two half tiles beat a full one and a sliver, which cannot keep the multipliers busy. */
KERNEL_INLINE size_t multiply_tall_tiles(tile t, const gemm_call *g, const pass *p,
                                         const requantizer *o) {
  size_t count = p->batch->count;
  for (; t.m > 4 ? t.at + 8 < count || (t.at + 4 < count && t.at + t.m >= count) : t.at + 1 < count;
       t.at += t.m)
    multiply_tile(t, g, p, o);
  return t.at;
}

KERNEL_INLINE void multiply_byte_tiles(sum_form form, tile t, const gemm_call *g, const pass *p,
                                       const requantizer *o, size_t *at) {
  t.form = form;
  *at = multiply_tall_tiles(t, g, p, o);
}

KERNEL_INLINE size_t multiply_float_tiles(int bounds, tile t, const gemm_call *g, const pass *p) {
  t.bounds = bounds;
  return multiply_tall_tiles(t, g, p, NULL);
}

/* Where K is short, Neon's time goes on the epilogue. So the usual panels get a loop for each form
 * of it, in which GCC has no branches to fit its registers around. */
KERNEL_INLINE bool has_known_tiles(tile t, const gemm_call *g, const pass *p) {
#if defined(ANY_NEON)
  return t.vectors % 2 == 0 && p->n == t.vectors * REAL_LANES &&
         (t.type == GEMM_F32 || (t.type == GEMM_I8 && g->epilogue->kind == EPILOGUE_BYTES));
#else
  return (void)t, (void)g, (void)p, false;
#endif
}

KERNEL_INLINE size_t multiply_known_tiles(tile t, const gemm_call *g, const pass *p,
                                          const requantizer *o) {
  t.is_known = true;
  if (gemm_is_float(t.type)) {
    int bounds = bounds_of(&g->epilogue->range);
    return bounds == 2 ? multiply_float_tiles(2, t, g, p)
           : bounds    ? multiply_float_tiles(1, t, g, p)
                       : multiply_float_tiles(0, t, g, p);
  }
  size_t at;
  WITH_SUM_FORM(p->form, multiply_byte_tiles, t, g, p, o, &at)
  return at;
}

KERNEL_INLINE void multiply_panel(tile_set set, size_t vectors, const gemm_call *g, const pass *p,
                                  const requantizer *o) {
  size_t most = vectors > set.tall_vectors ? set.full_m : MOST_TILE_M, count = p->batch->count,
         at = 0;
  tile tall = tile_at(set, most, vectors, 0);
  if (has_known_tiles(tall, g, p)) at = multiply_known_tiles(tall, g, p, o);
  else if (most > 4) at = multiply_tall_tiles(tall, g, p, o);
  for (; at + set.fewest_m < count; at += 4) multiply_tile(tile_at(set, 4, vectors, at), g, p, o);
  if (at < count) multiply_tile(tile_at(set, set.fewest_m, vectors, at), g, p, o);
}

KERNEL_INLINE void multiply_batch(tile_set set, const gemm_call *g, const batch *b) {
  assert(g->runs > 0 && g->k_words > 0);
  assert(g->m % g->width == 0);
  assert(gemm_is_float(set.type) == (g->epilogue->kind == EPILOGUE_FLOATS));
  ASSUME(gemm_is_float(set.type) || (g->header && !g->addend));
  size_t panel_size = g->runs * g->k_words * PANEL_N * 4;
  requantizer o = requantizer_of(&g->epilogue->bytes);
#if defined(ANY_NEON) /* or its constants would take registers from the sums */
  __asm__ volatile("" : : "r"(&o) : "memory");
#endif
  const char *panel = g->panels;
  for (size_t column = 0; column < g->n; column += PANEL_N, panel += panel_size) {
    pass p = {.batch = b,
              .panel = panel,
              .header = set.type == GEMM_F32 && !g->header ? NULL : g->header + 4 * column,
              .output = g->output.data + column * g->epilogue->element_size,
              .n = MIN(g->n - column, PANEL_N),
              .next_panel = g->cold ? panel_size : 0};
    vi squares[3][2 * PANEL_VECTORS];
    if (!gemm_is_float(set.type)) locate_header(set.in_squares, g, &p, squares);
    switch (divide_up(p.n, REAL_LANES)) {
    case 1: multiply_panel(set, 1, g, &p, &o); break;
#if PANEL_VECTORS == 4
    case 2: multiply_panel(set, 2, g, &p, &o); break;
    case 3: multiply_panel(set, 3, g, &p, &o); break;
#endif
    default: multiply_panel(set, PANEL_VECTORS, g, &p, &o); break;
    }
  }
}

KERNEL_INLINE void drive(tile_set set, const gemm_call *g) {
  batch b;
  for (size_t first = 0; first < g->m; first += b.count) {
    size_t left = g->m - first;
    locate_rows(g, first, left <= BATCH_M ? left : MIN(round_up(left / 2, 24), BATCH_M), &b);
    multiply_batch(set, g, &b);
  }
}
