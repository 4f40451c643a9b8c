/* Errors and memory for every command. */
#pragma once

#include <stdarg.h>

#include "ulna/ulna.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define TRY(call)                                                                                  \
  do {                                                                                             \
    ulna_status try_status = (call);                                                               \
    if (try_status) return try_status;                                                             \
  } while (0)

/* An argument error ends the program with status 2, and any other with 1. */
#define bad_usage(...) ulna_status_create(ULNA_ERROR_ARGUMENT, __VA_ARGS__)
#define bad_input(...) ulna_status_create(ULNA_ERROR_MODEL, __VA_ARGS__)

/* Makes any error a bad input, as "<subject>: <message>". Passes success on. */
ULNA_MUST_CHECK ulna_status blame(ulna_status status, const char *subject);

/* Zeroed memory that lasts until it is released. The program ends if there is none. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
/* Releases everything allocated after `mark`, which `allocate` gave; with NULL, everything. */
void release_after(const void *mark);
char *text_format(const char *format, ...) ULNA_PRINTF(1, 2) __attribute__((returns_nonnull));
char *text_format_list(const char *format, va_list values) ULNA_PRINTF(1, 0)
    __attribute__((returns_nonnull));

/* The next of a seeded sequence from 0 up to 1: that of POSIX's drand48, on every system. */
double random_fraction(uint64_t *seed);
