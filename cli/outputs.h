/* Showing the results of a run. */
#pragma once

#include "findings.h"

/* Prints them, and draws them if asked. Without `given` labels, each output uses the model's own.
 * `path` names the input's file in JSON, unless it is NULL. */
ULNA_MUST_CHECK ulna_status outputs_show(const options *o, const session *s, labels given,
                                         const char *path);

/* ---- What the text and the JSON share ---- */

typedef struct ranked {
  float score;
  size_t index;
} ranked;

/* An output's best classes, for each of its batch entries in turn. */
typedef struct ranking {
  ranked *best;
  size_t entries, top; /* both 0 if it is not shown as classes */
  labels labels;
} ranking;

typedef struct results {
  output *outputs;
  ranking *rankings;
  ranked *shares; /* the classes that the map has, largest first */
  size_t count, share_count;
  findings found;
} results;

typedef struct summary {
  double min, mean, max;
} summary;

summary summary_of(reals real);

void results_print(const session *s, const results *r);
/* One line, for a window of a recording. */
void results_print_line(const session *s, const results *r);
ULNA_MUST_CHECK ulna_status results_print_json(const session *s, const results *r,
                                               const char *path);
