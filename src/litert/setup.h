/* What an interpreter is made from: a model's file, and options. */
#pragma once

#include "base/os/file.h"
#include "litert/api.h"

/* With no function, errors go to the standard error stream, as LiteRT's do. */
typedef struct reporter {
  report_function *function;
  void *user;
} reporter;

/* Takes the status, and reports it if it is an error. */
litert_status report_status(const reporter *to, ulna_status status);

struct model_file {
  file_view file;
  bool is_mapped;
};

struct interpreter_options {
  reporter reporter;
  int threads, xnnpack_threads;
  bool can_cancel, replaces_builtin;
};
