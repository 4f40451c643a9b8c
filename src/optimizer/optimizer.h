/* Rewrites a module's networks into ones that give the same results sooner. */
#pragma once

#include "graph/network.h"

/* What the first backend likes. */
typedef struct optimizer_target {
  ulna_type byte_type; /* the 8-bit type that it computes in, or ULNA_TYPE_UNSET */
  bool halves;         /* float32 tensors become float16 where their range allows */
  bool runs_decoders;  /* it has CachedAttention and BlockMatMul */
} optimizer_target;

/* The module is pruned before and after. Inputs and outputs keep their order, names, types and
 * quantisation. */
ULNA_MUST_CHECK ulna_status optimize_module(module *m, const optimizer_target *target);
