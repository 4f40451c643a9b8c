/* A launch of strided copies. */
#pragma once

#include "backends/gpu_acc/planner.h"
#include "layers/strided.h"

/* The copy's offsets count from the two buffers' starts. */
void gpu_describe_copy(gpu_planner *p, gpu_launch *l, gpu_copy *described, gpu_view to,
                       gpu_view from, strided_copy c);
void gpu_push_copies(gpu_planner *p, gpu_launch *l, const gpu_copy *copies, size_t count);
