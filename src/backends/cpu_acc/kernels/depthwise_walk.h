/* The walk over a depthwise call's columns, which the float and byte kernels share. */
#pragma once

#include "backends/cpu_acc/kernels/product.h"
#include "backends/cpu_acc/kernels/vec.h"

/* One vector's width of elements, down all the rows. Its weights stay the same all the way. */
typedef struct column {
  const char *input, *block;
  char *output;
  size_t count;
} column;

typedef struct column_layout {
  size_t width;                   /* in elements; the input's take VEC_BYTES */
  size_t output_size, block_size; /* in bytes */
} column_layout;

typedef struct column_walk {
  column column;
  size_t run, at, block;
} column_walk;

/* Start from zeros. False after the last column. */
KERNEL_INLINE bool next_column(const depthwise_call *d, column_layout layout, column_walk *w) {
  if (w->at >= d->length) {
    if (++w->run == d->runs) return false;
    w->at = w->block = 0;
  }
  w->column = (column){
      d->input.data + (ptrdiff_t)w->run * d->input.pixel + w->at * (VEC_BYTES / layout.width),
      d->blocks + w->block * layout.block_size,
      d->output.data + (ptrdiff_t)w->run * d->output.pixel + w->at * layout.output_size,
      MIN(d->length - w->at, layout.width)};
  w->at += layout.width;
  if (++w->block == d->period) w->block = 0;
  return true;
}

KERNEL_INLINE void skip_rows(depthwise_call *d, size_t rows) {
  d->rows -= rows;
  d->input.data += (ptrdiff_t)(rows * d->stride) * d->input.line;
  d->output.data += (ptrdiff_t)rows * d->output.line;
}
