/* Errors, memory, files and text for every command. */
#pragma once

#include <jansson.h>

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
/* The error for the current errno. */
ULNA_MUST_CHECK ulna_status file_error(const char *path) __attribute__((returns_nonnull));

/* Zeroed memory that lasts until it is released. The program ends if there is none. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
/* Releases everything allocated after `mark`, which `allocate` gave; with NULL, everything. */
void release_after(const void *mark);
char *text_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

typedef struct bytes {
  uint8_t *data; /* followed by a NUL */
  size_t size;
} bytes;

/* Reads a file or a pipe to its end. */
ULNA_MUST_CHECK ulna_status read_file(const char *path, bytes *contents);
bool is_folder(const char *path);
bool starts_with(bytes contents, const char *prefix);

/* Text from a model, made safe for one line of a terminal. NULL gives "". */
const char *printable(const char *text);
/* Writes "ulna: <message>" to standard error, with no control characters but its line ends. */
void report(const char *message);
/* As "[1, ?, 3]". */
const char *shape_text(const ulna_shape *shape);
/* As "int8 [1, 4], scale 0.5, zero point 3". */
const char *tensor_text(const ulna_tensor *tensor);
bool shape_is_open(const ulna_shape *shape);
bool shapes_equal(const ulna_shape *a, const ulna_shape *b);

/* A string even if the text is not UTF-8, or null. */
json_t *json_text(const char *text);
/* Prints the value and releases it. */
ULNA_MUST_CHECK ulna_status print_json(json_t *value);
