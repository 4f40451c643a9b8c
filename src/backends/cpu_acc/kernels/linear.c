/* LinearAttention reads its state once for the key, and once more to update and query it. */
#include "backends/cpu_acc/kernels/linear.h"

#include "backends/cpu_acc/simd/vec_lines.h"

#define VECTORS ((size_t)4)
#define STRIP (VECTORS * LANES)

/* Adds the state's rows, weighed by `weights` and by their decay, to `sums`. */
KERNEL_INLINE void read_state(const linear_step *s, const float *weights, const float *decay,
                              size_t pitch, vf *sums) {
  for (size_t i = 0; i < s->depth; i++) {
    vf weight = vf_splat(weights[i] * decay[i * pitch]);
    UNROLLED for (size_t v = 0; v < VECTORS; v++) sums[v] =
        vf_fma(weight, vf_load(s->state + i * STRIP + v * LANES), sums[v]);
  }
}

static void advance(const linear_step *step) {
  static const float one = 1;
  const linear_step s = *step;
  const float *decay = s.decay ? s.decay : &one;
  float row[STRIP] = {0};
  memcpy(row, s.value, s.columns * sizeof *row);
  vf values[VECTORS], sums[VECTORS] = {0};
  if (s.rate) read_state(&s, s.key, decay, s.decay_pitch, sums);
  UNROLLED for (size_t v = 0; v < VECTORS; v++) {
    values[v] = (vf_load(row + v * LANES) - sums[v]) * (s.rate ? *s.rate : 1);
    sums[v] = (vf){0};
  }
  for (size_t i = 0; i < s.depth; i++) {
    vf key = vf_splat(s.key[i]), query = vf_splat(s.queries[i]),
       kept = vf_splat(decay[i * s.decay_pitch]);
    UNROLLED for (size_t v = 0; v < VECTORS; v++) {
      float *cell = s.state + i * STRIP + v * LANES;
      vf updated = vf_fma(key, values[v], vf_load(cell) * kept);
      vf_store(cell, updated);
      sums[v] = vf_fma(query, updated, sums[v]);
    }
  }
  for (size_t q = 0; q < s.query_count; q++) {
    if (q) read_state(&s, s.queries + q * s.depth, &one, 0, sums);
    UNROLLED for (size_t v = 0; v < VECTORS; v++) {
      vf_store(row + v * LANES, sums[v]);
      sums[v] = (vf){0};
    }
    memcpy(s.outputs + q * s.output_stride, row, s.columns * sizeof *row);
  }
}

const linear_kernels PER_ISA(linear_kernels) = {STRIP, advance};
