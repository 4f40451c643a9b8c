/* Errors: a code and a message in one allocation. */
#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct ulna_error {
  ulna_code code;
  const char *message;
};

static const struct ulna_error no_memory = {ULNA_ERROR_MEMORY, "out of memory"};

ulna_status out_of_memory(void) { return (ulna_status)&no_memory; }

/* An error outlives the runtime that met it, so it comes from malloc, not from that allocator. */
static ULNA_PRINTF(2, 0) ulna_status
    format_error(ulna_code code, const char *format, va_list args, const char *cause) {
  va_list measuring;
  va_copy(measuring, args);
  int length = vsnprintf(NULL, 0, format, measuring);
  va_end(measuring);
  if (length < 0) return out_of_memory();

  size_t size = (size_t)length + (cause ? strlen(cause) + 2 : 0) + 1;
  struct ulna_error *error = malloc(sizeof *error + size);
  if (!error) return out_of_memory();
  char *message = (char *)(error + 1);
  (void)vsnprintf(message, size, format, args);
  if (cause) (void)snprintf(message + length, size - (size_t)length, ": %s", cause);
  *error = (struct ulna_error){code, message};
  return error;
}

ulna_status ulna_status_create(ulna_code code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  ulna_status status = format_error(code, format, args, NULL);
  va_end(args);
  return status;
}

ulna_status(status_prefix)(ulna_status status, const char *format, ...) {
  if (!status || status == &no_memory) return status;
  va_list args;
  va_start(args, format);
  ulna_status prefixed = format_error(status->code, format, args, status->message);
  va_end(args);
  ulna_status_free(status);
  return prefixed;
}

ulna_status system_error(const char *what) {
  if (errno == ENOMEM) return out_of_memory();
  return ulna_status_create(ULNA_ERROR_SYSTEM, "%s: %s", what, strerror(errno));
}

ulna_code ulna_status_code(ulna_status status) { return status ? status->code : ULNA_OK; }

const char *ulna_status_message(ulna_status status) { return status ? status->message : "ok"; }

void ulna_status_free(ulna_status status) {
  if (status != &no_memory) free(status);
}

bool status_failed(ulna_status status) {
  bool failed = status != NULL;
  ulna_status_free(status);
  return failed;
}

ulna_status only_memory_errors(ulna_status status) {
  if (ulna_status_code(status) == ULNA_ERROR_MEMORY) return status;
  ulna_status_free(status);
  return NULL;
}
