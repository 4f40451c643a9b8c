/* A depthwise convolution or a pool. */

#ifdef STRIP
#define STRIP_CELLS ((STRIP - 1) * STRIP_STRIDE + STRIP_TAPS)

/* A work-item makes STRIP neighbouring outputs of a line, and loads each cell under them once. */
KERNEL(gpu_filter_args a) {
  BEGIN();
  if (get_global_id(0) >= a.quads.count) return;
  const gpu_filter *f = &a.filter;
  const gpu_window_axis *x = &f->window.axes[0], *y = &f->window.axes[1];
  quad q = quad_at(&a.quads, get_global_id(0));
  uint line = q.row, first = take_digit(&line, a.strips) * STRIP, picture = line;
  cell output = {{first, take_digit(&picture, y->output)}},
       origin = window_origin(&f->window, output);
  filter_input in = {0, a.input.place, position(&a.input.walk, picture) + (int)q.column + LANES};
  int corner = origin_position(&f->window, 2, origin);
  int4 sums[STRIP] = {0};
#pragma unroll 1
  for (uint row = 0; row < y->size.value; row++) {
    int4 weights[STRIP_TAPS], values[STRIP_CELLS];
    EACH (tap, STRIP_TAPS) weights[tap] = filter_weights(m, f, in, row * STRIP_TAPS + tap, q);
    EACH (i, STRIP_CELLS) {
      int at;
      bool meets = tap_position(&f->window, 2, origin, (cell){{i, row * y->dilation}}, &at);
      /* Behind a branch, each load would wait for the one before. */
      int4 value = filter_load(m, in, meets ? (int)((uint)corner + at) : 0);
      values[i] = meets ? value : f->padding;
    }
    KEEP_LOADS_ABOVE();
    EACH (tap, STRIP_TAPS)
      EACH (o, STRIP)
        sums[o] = filter_tap(f, sums[o], values[o * STRIP_STRIDE + tap], weights[tap]);
  }
  filter_terms terms = filter_terms_at(m, f, output, q);
#pragma unroll 1
  for (uint o = first; o < min(first + STRIP, x->output.value); o++) {
    q.index = (line * x->output.value + o) * f->channels + q.column;
    run_chain(m, &a.chain, finish_filter(f, &terms, sums[0]), q);
    SHIFT_DOWN(sums, STRIP);
  }
}
#else
KERNEL(gpu_filter_args a) {
  BEGIN();
  if (get_global_id(0) >= a.quads.count) return;
  quad q = quad_at(&a.quads, get_global_id(0));
  uint picture = q.row;
  cell output = output_cell(&a.filter.window, a.filter.window.rank, &picture);
  uint4 c = q.column + as_uint4(quad_lanes(q.count));
  int4 channels = (int4)(quotient(c.x, a.multiplier), quotient(c.y, a.multiplier),
                         quotient(c.z, a.multiplier), quotient(c.w, a.multiplier));
  filter_input in = {0, a.input.place,
                     position(&a.input.walk, picture) + channels * a.channel_stride};
  run_chain(m, &a.chain, filter_at(m, &a.filter, in, output, q), q);
}
#endif
