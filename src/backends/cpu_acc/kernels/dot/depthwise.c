/* Depthwise convolution of bytes, four taps to a dot product. */
#include "backends/cpu_acc/kernels/bounded_output.h"
#include "backends/cpu_acc/kernels/depthwise_walk.h"
#include "backends/cpu_acc/kernels/dot/dot.h"

#if defined(KERNEL_DOT)

/* Four vectors of words, for one vector of bytes. */
typedef struct quartet {
  vi v[4];
} quartet;

enum { BIAS, FACTOR, WEIGHTS };

KERNEL_INLINE quartet block_entry(const char *block, size_t entry) {
  quartet q;
  UNROLLED for (size_t v = 0; v < 4; v++) q.v[v] = vi_load(block + (4 * entry + v) * VEC_BYTES);
  return q;
}

KERNEL_INLINE quartet load_quads(const char *input, const ptrdiff_t offsets[4]) {
  quartet q;
  gather_quads(vb_load(input + offsets[0]), vb_load(input + offsets[1]),
               vb_load(input + offsets[2]), vb_load(input + offsets[3]), q.v);
  return q;
}

KERNEL_INLINE quartet add_quad(quartet sums, quartet taps, const char *block, size_t quad,
                               size_t planes) {
  UNROLLED for (size_t plane = 0; plane < planes; plane++) {
    quartet weights = block_entry(block, WEIGHTS + quad * planes + plane);
    UNROLLED for (size_t v = 0; v < 4; v++) sums.v[v] =
        dot_quads(sums.v[v], taps.v[v], weights.v[v]);
  }
  return sums;
}

KERNEL_INLINE void store_row(const bounded_output *o, column c, quartet sums) {
  quartet factors = block_entry(c.block, FACTOR);
  vf steps[4];
  UNROLLED for (size_t v = 0; v < 4; v++) steps[v] = vf_from_int(sums.v[v]) * (vf)factors.v[v];
  vb_store_n(c.output, vb_round_bounded(o, steps), c.count);
}

/* A 3 by 3 window slides down: each input line is shuffled once and stays in registers. */
KERNEL_INLINE void slide_down(const depthwise_call *d, const bounded_output *o, column c,
                              size_t stride, size_t planes) {
  const ptrdiff_t line = d->input.line,
                  across[4] = {0, d->offsets[3], d->offsets[6], d->offsets[6]};
  quartet top = load_quads(c.input, across),
          middle = stride == 1 ? load_quads(c.input + line, across) : top;
  for (size_t r = 0; r < d->rows;
       r++, c.input += (ptrdiff_t)stride * line, c.output += d->output.line) {
    if (stride == 2) middle = load_quads(c.input + line, across);
    quartet bottom = load_quads(c.input + 2 * line, across);
    quartet sums = add_quad(block_entry(c.block, BIAS), top, c.block, 0, planes);
    sums = add_quad(sums, middle, c.block, 1, planes);
    store_row(o, c, add_quad(sums, bottom, c.block, 2, planes));
    top = stride == 1 ? middle : bottom;
    middle = bottom;
  }
}

KERNEL_INLINE void any_window(const depthwise_call *d, const bounded_output *o, column c,
                              size_t planes) {
  size_t whole = (d->taps - 1) / 4;
  ptrdiff_t last[4]; /* taps past the end have weight 0 */
  UNROLLED for (size_t i = 0; i < 4; i++) last[i] = d->offsets[MIN(4 * whole + i, d->taps - 1)];
  for (size_t r = 0; r < d->rows;
       r++, c.input += (ptrdiff_t)d->stride * d->input.line, c.output += d->output.line) {
    quartet sums =
        add_quad(block_entry(c.block, BIAS), load_quads(c.input, last), c.block, whole, planes);
    for (size_t quad = 0; quad < whole; quad++)
      sums = add_quad(sums, load_quads(c.input, d->offsets + 4 * quad), c.block, quad, planes);
    store_row(o, c, sums);
  }
}

/* A `stride` of 0 stands for any window. */
KERNEL_INLINE void convolve_columns(const depthwise_call *call, size_t stride, size_t planes) {
  const depthwise_call d = *call; /* a copy that the stores cannot alias */
  bounded_output o = bounded_output_of(&d.finish->bytes);
  column_layout layout = {VEC_BYTES, 1,
                          (WEIGHTS + divide_up(d.taps, 4) * planes) * sizeof(quartet)};
  for (column_walk walk = {0}; next_column(&d, layout, &walk);) {
    if (stride) slide_down(&d, &o, walk.column, stride, planes);
    else any_window(&d, &o, walk.column, planes);
  }
}

KERNEL_INLINE void convolve_planes(const depthwise_call *d, size_t planes) {
  if (!quads_are_lines(d->height, d->taps, d->stride)) convolve_columns(d, 0, planes);
  else if (d->stride == 1) convolve_columns(d, 1, planes);
  else convolve_columns(d, 2, planes);
}

static void convolve(const depthwise_call *d) {
  if (d->planes == 1) convolve_planes(d, 1);
  else convolve_planes(d, 2);
}

const quad_depthwise_kernels PER_ISA(quad_depthwise_kernels) = {convolve};
#else
const quad_depthwise_kernels PER_ISA(quad_depthwise_kernels) = {NULL};
#endif
