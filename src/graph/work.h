/* The work that computing a layer takes, and how much of it loading a model may do. */
#pragma once

#include "graph/layer.h"

/* A model's constants are folded while this lasts. What is left over is computed in each run. */
#define FOLDING_FOR_ANY_MODEL ((size_t)1 << 24)
#define FOLDING_FOR_EACH_BYTE 128 /* of its files, or of the constants that it was built from */

/* About how many elements the reference visits, and seldom far fewer. The shapes are known. */
size_t layer_work(const layer_call *call);
