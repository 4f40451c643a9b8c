/* Reading the FlexBuffers map in which most custom operators keep their options. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One entry of the map. Anything malformed reads as absent. */
typedef struct flex_value {
  enum { FLEX_ABSENT, FLEX_NUMBER, FLEX_STRING, FLEX_VECTOR } kind;
  double number;        /* an integer, a float or a bool; else 0 */
  const uint8_t *items; /* a string's bytes, with no NUL, or a vector's */
  size_t count, width;
  int item_type; /* of a typed vector */
} flex_value;

flex_value flex_find(const uint8_t *bytes, size_t size, const char *key);
/* One item of a buffer that is a vector of mixed types, in place of a map. */
flex_value flex_item(const uint8_t *bytes, size_t size, size_t index);
/* False if the vector has no such item, or it is no number. */
bool flex_number_at(flex_value vector, size_t index, double *number);
bool flex_equals(flex_value string, const char *wanted);
