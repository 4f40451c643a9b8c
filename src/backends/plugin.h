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

/* For a backend that `has_buffers`. */
ULNA_MUST_CHECK ulna_status backend_create_buffer(const backend *b,
                                                  const ulna_buffer_request *request,
                                                  void **address);
void backend_release_buffer(const backend *b, void *address);
/* NULL if it has none. */
void *backend_opencl_context(const backend *b);
