/* For layers whose reference is already as quick as their work allows. */
#pragma once

#include "backends/cpu_acc/acc.h"

/* An acc_layer's `plan` that runs the reference, and so keeps the partition in one piece. */
ulna_status plan_reference(planner *p, const layer_call *call, const void *packed);
