/* Filters whose float products are scaled, as kernels/scaled.h describes. Winograd's method may
 * scale its products too.
 *
 * K is cut into parts, which are converted and multiplied each on its own. The panels are followed
 * by the terms of each part of each panel, and then by a factor for each word of K. */
#pragma once

#include "backends/cpu_acc/kernels/scaled.h"
#include "backends/cpu_acc/products/methods/matrices.h"

/* Gives a measured filter with constant weights this form, in parts of `part_k` words, if that
 * pays. `reads` is the vector operations that gathering each input takes. */
bool scaled_choose(const layer_call *call, scaled_form form, size_t part_k, double reads,
                   filter *f);
/* The time that its products take, beside plain ones. */
double scaled_share(const filter *f);
void scaled_balance(const panel *to);

static inline const scaled_kernels *scaled_kernels_of(const filter *f) {
  return scaled_kernels_for(f->cpu, f->layout.scaled);
}

const scaled_terms *scaled_terms_of(const filter *f, size_t first, size_t part);
const float *scaled_factors_of(const filter *f, size_t part);
