/* What Attention and CachedAttention share. */
#pragma once

#include "backends/gpu_acc/planner.h"

enum { QUERY, KEY, VALUE, MASK, RESULT, ATTENTION_OPERANDS };

/* The view's last axis has the columns. Its rows take the one before, or the two before if they
 * are `in_sections`. */
void gpu_set_matrices(gpu_planner *p, gpu_launch *l, gpu_matrices *m, const gpu_view *v,
                      bool in_sections);
/* Finishes and pushes a launch whose scale and masking are set. The mask need not exist. */
ULNA_MUST_CHECK ulna_status gpu_push_attention(gpu_planner *p, gpu_launch *l,
                                               const gpu_view views[ATTENTION_OPERANDS],
                                               bool in_sections);

/* As a backend's `run_layer`. The caller holds the device's lock. */
ULNA_MUST_CHECK ulna_status gpu_run_cached_attention(gpu_device *d, const layer_call *call,
                                                     bool waits);
