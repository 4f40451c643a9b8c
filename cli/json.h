/* Printing JSON. */
#pragma once

#include <jansson.h>

#include "common.h"

/* A string even if the text is not UTF-8, or null. */
json_t *json_text(const char *text);
/* Null for an infinity or a NaN, which JSON lacks. */
json_t *json_number(double value);
json_t *json_integers(const int64_t *values, size_t count);
/* Prints the value and releases it. */
ULNA_MUST_CHECK ulna_status print_json(json_t *value);
