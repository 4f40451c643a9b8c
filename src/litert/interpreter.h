/* An interpreter, and the runners of its signatures, which it owns. */
#pragma once

#include "litert/setup.h"
#include "litert/subgraph.h"

typedef LIST(struct named_port {
  const char *name;
  port *port;
}) name_list; /* in the order of the names */

struct signature_runner {
  const interpreter *owner;
  const char *key;
  subgraph *subgraph;
  name_list inputs, outputs;
};

struct interpreter {
  interpreter_options options;
  ulna_model *model;
  ulna_context *context;
  subgraph *main;
  LIST(signature_runner) runners; /* in the file's order */
  region region;
};

/* Lists the signatures of the file whose root table is `file`. */
ULNA_MUST_CHECK ulna_status runners_create(interpreter *it, flat_table file);
