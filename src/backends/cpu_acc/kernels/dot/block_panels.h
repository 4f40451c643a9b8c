/* What the two products of weights in blocks share: the panels of this instruction set. */
#pragma once

#include "backends/cpu_acc/kernels/blocks.h"
#include "backends/cpu_acc/simd/group_dot.h"

#define PANEL_SUMS (2 * SUM_M)
#define PANEL_N (PANEL_SUMS * SUM_N)
#define PREFETCH_DISTANCE 4096

KERNEL_INLINE vf widen_scales(ulna_type type, const void *scales) {
  if (type == ULNA_FLOAT32) return vf_load(scales);
  return type == ULNA_FLOAT16 ? vf_load_f16(scales) : vf_load_bfloat16(scales);
}

void PER_ISA(multiply_blocks_exactly)(const block_call *call);
