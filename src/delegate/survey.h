/* What the delegate learns of a subgraph while it is being applied. */
#pragma once

#include "delegate/delegate.h"

typedef struct tensor_facts {
  int maker; /* a position in the plan, or -1 */
  /* A constant, or what claimed nodes compute from constants alone. Each partition that reads one
   * computes it while it is built, so that it is still weights there. */
  bool is_fixed;
  bool is_for_litert; /* an output of the subgraph, or read by a node that is not claimed */
  size_t excerpt;     /* the last that has it */
  int position;       /* there */
} tensor_facts;

struct survey {
  const delegate *delegate;
  litert_context *context;
  excerpt whole; /* with LiteRT's own tensor indices */
  tensor_facts *tensors;
  int *positions;       /* in the plan, by LiteRT's index of a node */
  size_t *last_excerpt; /* for each operator */
  size_t excerpt_count;
  litert_ints *claims;
  region region; /* holds the survey */
};

/* Decides which nodes to claim. Destroy the survey even if this fails. */
ULNA_MUST_CHECK ulna_status survey_create(delegate *d, litert_context *context, survey **created);
void survey_destroy(survey *s);
/* Copies out a partition's operators, with all those that compute its weights. */
ULNA_MUST_CHECK ulna_status survey_excerpt(survey *s, const litert_partition *part, region *r,
                                           excerpt *result);

/* trial.c: fills in the claims, and the facts that follow from them. */
ULNA_MUST_CHECK ulna_status survey_try_operators(survey *s, ulna_runtime *runtime);
