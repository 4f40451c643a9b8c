/* What the StableHLO lowerings share. */
#pragma once

#include "formats/tflite/node.h"

enum { BODY_KEEPS_SECOND = -1 };

/* The binary_op that the node's body applies to its two arguments, or BODY_KEEPS_SECOND. */
int stablehlo_body_op(tflite_node *n);
/* Reads a list of distinct axes below `rank`, and gives a bit for each. `axes` has room for all. */
unsigned stablehlo_axes(tflite_node *n, option_list list, int rank, int64_t *axes);
