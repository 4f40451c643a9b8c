/* What models share: the allocator, the log, the threads, the backends and custom operators. */
#pragma once

#include "backends/backend.h"

#define BACKEND_COUNT 2

struct ulna_runtime {
  region region; /* holds the runtime, and carries the allocator */
  void (*log)(void *user, ulna_log_level level, const char *message);
  void *log_user;
  thread_pool *pool;
  isa isa;
  LIST(ulna_operator *) operators;
};

/* The default allocator for NULL. */
ulna_allocator runtime_allocator(const ulna_runtime *runtime);

void runtime_log(const ulna_runtime *runtime, ulna_log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Backends in order of preference. */
typedef struct backend_list {
  const backend *items[BACKEND_COUNT];
  size_t count;
} backend_list;

/* Reads names with commas between them. NULL or "" gives the default list. */
ULNA_MUST_CHECK ulna_status backend_list_parse(const char *names, backend_list *list);

/* Fills a fresh module from a file or, if `path` is NULL, from memory. */
ULNA_MUST_CHECK ulna_status module_read(module *m, const char *path, const void *bytes,
                                        size_t size);
