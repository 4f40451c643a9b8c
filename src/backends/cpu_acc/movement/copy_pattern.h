/* Copies of short runs as a repeating pattern of vector shuffles. */
#pragma once

#include "backends/cpu_acc/movement/copy.h"

/* Takes a copy in bytes whose last axis is contiguous. If each vector of its output comes from a
 * few vectors of input, as in reversing, interleaving or taking every third byte, sets the loop's
 * kernel and pattern and returns the axis that the pattern repeats along. Otherwise returns -1. */
int copy_find_pattern(planner *p, const strided_copy *c, copy_loop *loop);
