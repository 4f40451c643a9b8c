/* Making the calls of a matrix product, and cutting them into smaller ones. */
#pragma once

#include "backends/cpu_acc/kernels/product.h"

static const finish unclamped_floats = {
    FINISH_FLOATS, {-INFINITY, INFINITY}, .element_size = sizeof(float)};
static const finish plain_sums = {FINISH_SUMS, .element_size = sizeof(int32_t)};

/* The call for evenly spaced rows of `steps` words each. It has no header yet. */
static inline gemm_call gemm_of_rows(grid input, size_t rows, size_t steps, const char *panels,
                                     size_t columns, grid output, const finish *end) {
  static const ptrdiff_t no_offset = 0;
  return (gemm_call){
      input,     output,         .width = rows,    .pixels = rows,     .offsets = &no_offset,
      .runs = 1, .steps = steps, .panels = panels, .columns = columns, .finish = end};
}

/* The call for the panel at this column, but for its `panels`. */
static inline gemm_call gemm_panel_at(const gemm_call *whole, size_t column, size_t width) {
  gemm_call g = *whole;
  g.columns = MIN(g.columns - column, width);
  g.header += 4 * column;
  g.output.data += column * g.finish->element_size;
  if (g.addend) g.addend += column * sizeof(float);
  return g;
}

/* Makes a float call one of several that add up in the output. */
static inline void gemm_accumulate(gemm_call *g, bool first, bool last) {
  if (!last) g->finish = &unclamped_floats;
  if (first) return;
  g->header = NULL;
  g->addend = g->output.data;
}
