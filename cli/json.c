/* What the commands that print JSON share. */
#include "json.h"

#include <ctype.h>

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

ulna_status print_json(json_t *value) {
  int failed = json_dumpf(value, stdout, JSON_REAL_PRECISION(9));
  json_decref(value);
  if (failed) return file_error("standard output");
  putchar('\n');
  return NULL;
}
