/* Running the usual epilogues on sums that a matrix unit has left in memory. */
#pragma once

#include "backends/cpu_acc/gemm/calls.h"
#include "backends/cpu_acc/gemm/microkernels/driver.h"

/* The unit's float sums are always float32. */
KERNEL_INLINE vr load_real_sums(const char *from) {
#if defined(KERNEL_FLOAT16)
  return vcvt_high_f16_f32(vcvt_f16_f32(vf_load(from)), vf_load(from + VEC_BYTES));
#else
  return vf_load(from);
#endif
}

/* The driver takes the panels of sums for weights, and so gives each tile its own. */
KERNEL_INLINE void accumulate(tile t, const gemm_call *g, const pass *p, const ptrdiff_t *inputs,
                              tile_sums *sums) {
  (void)g, (void)inputs;
  EACH_SUM (t, r, v) {
    const char *from = p->panel + (t.at + r) * 4 * PANEL_N + 4 * v * REAL_LANES;
    if (gemm_is_float(t.type)) sums->real[r][v] += load_real_sums(from);
    else sums->integer[r][v] = vi_add(sums->integer[r][v], vi_load(from));
  }
}

/* `sums` has a panel of `height` rows for each of the call's. */
KERNEL_INLINE void finish_stored_sums(gemm_type type, gemm_call g, const batch *b, const char *sums,
                                      size_t height) {
  g.panels = sums;
  g.runs = 1;
  g.k_words = height;
  multiply_batch((tile_set){.type = type, .full_m = 4, .fewest_m = 4}, &g, b);
}
