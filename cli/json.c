/* What the commands that print JSON share. */
#include "json.h"

#include <ctype.h>
#include <math.h>

#include "files.h"

json_t *json_text(const char *text) {
  if (!text) return json_null();
  json_t *value = json_string(text);
  if (value) return value;
  char *ascii = text_format("%s", text);
  for (char *c = ascii; *c; c++)
    if (!isascii(*c)) *c = '?';
  return json_string(ascii);
}

json_t *json_number(double value) { return isfinite(value) ? json_real(value) : json_null(); }

json_t *json_integers(const int64_t *values, size_t count) {
  json_t *list = json_array();
  for (size_t i = 0; i < count; i++) json_array_append_new(list, json_integer(values[i]));
  return list;
}

ulna_status print_json(json_t *value) {
  int failed = json_dumpf(value, stdout, JSON_REAL_PRECISION(9));
  json_decref(value);
  if (failed) return file_error("standard output");
  putchar('\n');
  return NULL;
}
