/* The order in which a graph's nodes can run. */
#pragma once

#include "formats/onnx/messages.h"

/* Moves each node after those that it depends on, and lists the graph's outer names. Its subgraphs
 * must have been through this. Nodes that are in order stay as they are, and a cycle is an error.
 */
ULNA_MUST_CHECK ulna_status order_graph(region *r, graph_message *graph);
