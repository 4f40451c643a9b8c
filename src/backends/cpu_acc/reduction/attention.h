/* What a Transpose asks of Attention while planning. */
#pragma once

#include "backends/cpu_acc/acc.h"

/* True if the Transpose's only reader is an Attention that will read its input in place of its
 * output, so that it needs no step. */
bool attention_absorbs(planner *p, const layer *transpose);
/* The same for a BroadcastTo and a Reshape that repeat its keys or values for several heads. */
bool attention_absorbs_repeats(planner *p, const layer *broadcast);
