/* The loop of microkernels that broadcast each word of the input from memory, as x86 does best. */
#pragma once

#include "backends/cpu_acc/gemm/microkernels/driver.h"

/* A full tile's sums, one row of weights and one input word fill the registers. */
#if !defined(TILE_M)
#define TILE_M 6
#endif

/* The microkernel's file defines this. It adds to one vector of one row. */
KERNEL_INLINE void add_word(const char *word, vi weights, size_t r, size_t v, tile_sums *sums);
#if defined(ADDS_RESTS)
KERNEL_INLINE void add_rests(tile t, const gemm_call *g, const pass *p, tile_sums *sums);
#endif

KERNEL_INLINE void accumulate(tile t, const gemm_call *g, const pass *p, const ptrdiff_t *inputs,
                              tile_sums *sums) {
  /* The first tiles each fetch one cache line of every row of the next panel. */
  size_t line = t.at / TILE_M * CACHE_LINE,
         ahead = line < PANEL_VECTORS * VEC_BYTES ? p->next_panel + line : 0;
  const char *weights = p->panel;
  const ptrdiff_t *offset = g->offsets;
  do {
    const char *word = g->input.data + *offset, *end = word + 4 * g->k_words;
    do {
      if (t.m >= 4 && t.vectors == PANEL_VECTORS) __builtin_prefetch(weights + ahead, 0, 2);
      vi w[PANEL_VECTORS];
      UNROLLED for (size_t v = 0; v < t.vectors; v++) w[v] = vi_load(weights + v * VEC_BYTES);
      UNROLLED for (size_t r = 0; r < t.m; r++) {
        UNROLLED for (size_t v = 0; v < t.vectors; v++)
            add_word(word + inputs[r], w[v], r, v, sums);
      }
      weights += t.vectors * VEC_BYTES;
    } while ((word += 4) != end);
  } while (++offset != g->offsets + g->runs);
#if defined(ADDS_RESTS)
  add_rests(t, g, p, sums);
#endif
}

KERNEL_INLINE tile_set broadcast_tiles(gemm_type type) {
  return (tile_set){
      .type = type, .full_m = TILE_M, .fewest_m = 1, .tall_vectors = PANEL_VECTORS - 1};
}

KERNEL_INLINE void drive_broadcasts(gemm_type type, const gemm_call *g) {
  drive(broadcast_tiles(type), g);
}
