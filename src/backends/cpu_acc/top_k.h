/* TopK on CpuAcc. */
#pragma once

#include "backends/cpu_acc/acc.h"

ulna_status plan_top_k(planner *p, const layer_call *call, const void *packed);
