/* Describing the lines that a reduction works along. */
#pragma once

#include "backends/gpu_acc/planner.h"

enum { GPU_ITEMS_A_UNIT = 1024 }; /* that keep a compute unit busy */

/* The mask of the input's axes from `first` to `last`, either of which may count from the end. */
unsigned gpu_axes_between(const layer_call *call, int first, int last);

/* Fills in `lines` and the launch's groups. The view's axes in `mask` run along the lines, and the
 * walks over those and over the others must fit. */
void gpu_set_lines(gpu_planner *p, gpu_launch *l, gpu_lines *lines, const gpu_view *v,
                   unsigned mask);

/* The view itself if gpu_set_lines can walk it, and else a dense copy. */
gpu_view gpu_walkable(gpu_planner *p, const gpu_view *v, unsigned mask);

/* The length of the rows of quads in an output that has the input's shape. */
size_t gpu_lines_row(const gpu_lines *lines);
