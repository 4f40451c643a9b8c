/* The delegate's options, which are Arm NN's. docs/delegate.md says what each does. */
#pragma once

#include "base/memory.h"

enum { PROFILE_STEPS, PROFILE_LAYERS_AND_STEPS, PROFILE_LAYERS };

/* A text is NULL and a number -1 unless it was given or has a default. Flags are 0 or 1. */
typedef struct settings {
  const char *backends, *backend_path, *tuning_file, *cache_path, *dot_path;
  int severity, tuning_level, threads, profile_detail;
  int profiles, profiles_gpu, profiles_kernels;
  int saves_cache, float16, prints_data, forbids_fallback, infers_shapes, expands_dims;
  const char *without_effect; /* the keys that were given and are for Arm's tools, as a list */
} settings;

/* Copies what it keeps into the region. */
ULNA_MUST_CHECK ulna_status settings_parse(const char *const *keys, const char *const *values,
                                           size_t count, region *r, settings *s);

/* Whether messages of this level are wanted. */
bool settings_logs(const settings *s, ulna_log_level level);

static inline bool settings_profile(const settings *s) {
  return s->profiles || s->profiles_gpu || s->profiles_kernels;
}
