/* Printing JSON. */
#pragma once

#include <jansson.h>

#include "common.h"

/* A string even if the text is not UTF-8, or null. */
json_t *json_text(const char *text);
/* Prints the value and releases it. */
ULNA_MUST_CHECK ulna_status print_json(json_t *value);
