/* A backend that is written against the public interface, as the runtime sees it. */
#pragma once

#include "backends/backend.h"
#include "ulna/backend.h"

enum { MOST_PARAMS = 32 }; /* of a layer in the table */

typedef struct plugged_backend {
  backend backend;
  const ulna_backend *table;
  void *state;
} plugged_backend;

/* Its `state` is for the caller to open. */
plugged_backend plugged_backend_of(const ulna_backend *table);
