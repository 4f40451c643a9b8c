/* CachedAttention, which runs with no plan. These are the backend's calls for it. */
#pragma once

#include "backends/backend.h"

const char *cached_attention_declines(const layer_call *call);
size_t cached_attention_scratch(const layer_call *call, const cpu_info *cpu, int threads);
ULNA_MUST_CHECK ulna_status cached_attention_run(layer_call *call, const cpu_info *cpu,
                                                 thread_pool *pool, step *described);
