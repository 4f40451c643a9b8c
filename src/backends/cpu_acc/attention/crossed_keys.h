/* Scores as crossed products (see kernels/scaled/crossed.c), with a head's keys as the weights. */
#pragma once

#include "backends/cpu_acc/gemm/microkernel.h"

/* Queries are best taken in multiples of this, which suits the plain product with the values too.
 */
#define CROSSED_QUERY_UNIT ((size_t)30)

bool crossing_keys_pays(const cpu_info *cpu, size_t queries, size_t keys, size_t depth);
/* The floats of memory that balancing fills, and that so many queries at once use after it. */
size_t crossed_keys_floats(const gemm_microkernel *gemm, size_t queries, size_t keys, size_t depth);

/* Both take the GEMM of some queries with the packed keys. The first changes its panels. */
void balance_keys(const cpu_info *cpu, const gemm_microkernel *gemm, const gemm_call *g,
                  float *memory);
void multiply_crossed_keys(const cpu_info *cpu, const gemm_microkernel *gemm, const gemm_call *g,
                           float *memory);
