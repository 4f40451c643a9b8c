/* Rewrites a module's networks into ones that give the same results sooner. */
#pragma once

#include "graph/network.h"

typedef struct optimizer_options {
  /* The 8-bit type that the first backend computes in, or ULNA_TYPE_UNSET. */
  ulna_type byte_type;
} optimizer_options;

/* The module is pruned before and after. Inputs and outputs keep their
 * order, names, types and quantisation. */
ULNA_MUST_CHECK ulna_status optimize_module(module *m, const optimizer_options *options);
