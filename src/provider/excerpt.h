/* Some of a graph's nodes, read as a network. */
#pragma once

#include "graph/network.h"
#include "provider/host.h"

typedef struct excerpt {
  const OrtGraph *graph;
  node_list nodes;
  value_list outputs;
  bool folds_defaults; /* an input that has an initialiser is read as a constant */
} excerpt;

/* The network's inputs are the values that the nodes take from elsewhere, apart from constants, and
 * `inputs` lists them. Its constants stay in ONNX Runtime's memory, or in `scratch`, which also
 * destroys it. */
ULNA_MUST_CHECK ulna_status excerpt_read(const OrtApi *api, const excerpt *part,
                                         ulna_runtime *runtime, region *scratch, network **net,
                                         value_list *inputs);
