/* What models share: the allocator, the log, the threads, the backends and custom operators. */
#pragma once

#include "backends/backend.h"

#define MOST_LISTED_BACKENDS 16

typedef struct backend_registry backend_registry;

/* Copies what it needs of the options. */
ULNA_MUST_CHECK ulna_status backend_registry_create(const ulna_runtime_options *options,
                                                    ulna_allocator allocator,
                                                    backend_registry **created);
void backend_registry_destroy(backend_registry *registry);

/* Backends in order of preference. */
typedef struct backend_list {
  const backend *items[MOST_LISTED_BACKENDS];
  size_t count;
} backend_list;

/* Reads names with commas between them. NULL or "" gives the default list. A backend that is not
 * available here is left out with a warning, unless that would leave none. */
ULNA_MUST_CHECK ulna_status backend_list_parse(const ulna_runtime *runtime, const char *names,
                                               backend_list *list);

/* Why the backend cannot run the layer, or NULL if it can. */
const char *backend_declines(const backend *b, const layer_call *call);

struct ulna_runtime {
  region region; /* holds the runtime, and carries the allocator */
  void (*log)(void *user, ulna_log_level level, const char *message);
  void *log_user;
  thread_pool *pool;
  cpu_info cpu;
  backend_registry *backends;
  LIST(ulna_operator *) operators;
};

/* The default allocator for NULL. */
ulna_allocator runtime_allocator(const ulna_runtime *runtime);

void runtime_log(const ulna_runtime *runtime, ulna_log_level level, const char *format, ...)
    ULNA_PRINTF(3, 4);
