/* Filters whose float products are crossed, as kernels/crossed.h describes.
 *
 * Their steps are cut into parts, which are balanced and multiplied each on its own. The panels are
 * followed by the terms of each part of each panel, and then by a factor for each step. */
#pragma once

#include "backends/cpu_acc/kernels/crossed.h"
#include "backends/cpu_acc/products/filter.h"

/* Makes a dense filter with constant weights crossed, if an output of this shape gains by that. */
void crossed_choose(const ulna_shape *hint, filter *f);
/* Balances the panel at this column. The first must be done before any other is begun. */
void crossed_balance(const filter *f, char *weights, size_t column);

const crossed_terms *crossed_terms_of(const filter *f, size_t column, size_t part);
const float *crossed_factors_of(const filter *f, size_t part);

/* Does a call whose panels start at this column of the filter. */
void crossed_multiply(const filter *f, size_t first_column, const gemm_call *whole, char *work);
size_t crossed_work_size(const filter *f, size_t pixels);
