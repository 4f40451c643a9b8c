/* The time of each step of a run, as tables, JSON or a trace. */
#pragma once

#include "json.h"
#include "session.h"

typedef struct profile {
  ulna_step_profile *steps;
  size_t count;
  double milliseconds;
} profile;

/* What the context has measured since profiling began. */
profile profile_of(const ulna_context *context);
/* A table of the steps, and one of their kernels. */
void profile_print(const profile *p);
json_t *profile_json(const profile *p);
/* Says so if more than a tenth of the time went to other backends than the first, and why. */
void profile_note_fallback(const profile *p, const options *o, const session *s);
/* Chrome's trace format, which Perfetto opens. */
ULNA_MUST_CHECK ulna_status profile_write_trace(const profile *p, const ulna_model *model,
                                                const char *path);
