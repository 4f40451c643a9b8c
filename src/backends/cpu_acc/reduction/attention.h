/* What a Transpose asks of Attention while planning. */
#pragma once

#include "backends/cpu_acc/acc.h"

/* True if the Transpose's only reader is an Attention that will read its input in place of its
 * output, so that it needs no step. */
bool attention_absorbs(planner *p, const layer *transpose);
