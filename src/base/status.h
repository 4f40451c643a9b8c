/* Making errors and passing them up. */
#pragma once

#include "ulna/ulna.h"

/* Returns early with the error, if there is one. */
#define TRY(call)                                                                                  \
  do {                                                                                             \
    ulna_status try_status = (call);                                                               \
    if (try_status) return try_status;                                                             \
  } while (0)

/* Returns early with a malformed-model error unless the condition holds. */
#define REQUIRE(condition, ...)                                                                    \
  do {                                                                                             \
    if (!(condition)) return bad_model(__VA_ARGS__);                                               \
  } while (0)

/* An invariant that is kept elsewhere, for the reader and the analyser. UBSan checks it. */
#define ASSUME(condition) ((condition) ? (void)0 : __builtin_unreachable())

#define bad_argument(...) ulna_status_create(ULNA_ERROR_ARGUMENT, __VA_ARGS__)
#define bad_model(...) ulna_status_create(ULNA_ERROR_MODEL, __VA_ARGS__)
#define unsupported(...) ulna_status_create(ULNA_ERROR_UNSUPPORTED, __VA_ARGS__)
#define over_limit(...) ulna_status_create(ULNA_ERROR_LIMIT, __VA_ARGS__)

/* Allocates nothing. */
ULNA_MUST_CHECK ulna_status out_of_memory(void) __attribute__((returns_nonnull));

/* The error for the current errno, as "<what>: <reason>". */
ULNA_MUST_CHECK ulna_status system_error(const char *what) __attribute__((returns_nonnull));

/* Puts "<prefix>: " in front of an error's message. Takes the status, and passes success on. */
ULNA_MUST_CHECK ulna_status status_prefix(ulna_status status, const char *format, ...)
    ULNA_PRINTF(2, 3);

/* Passes on a lack of memory, and drops any other error. */
ULNA_MUST_CHECK ulna_status only_memory_errors(ulna_status status);
/* Whether it is an error, which is dropped. */
bool status_failed(ulna_status status);

#ifdef __clang_analyzer__ /* which sees one file, and must be told that an error stays one */
static inline ulna_status same_outcome(bool failed, ulna_status status) {
  ASSUME(failed == (status != NULL));
  return status;
}
#define status_prefix(status, ...)                                                                 \
  ({                                                                                               \
    ulna_status cause = (status);                                                                  \
    same_outcome(cause, status_prefix(cause, __VA_ARGS__));                                        \
  })
#endif
