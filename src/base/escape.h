/* Putting a user's text between the double quotes of JSON or Graphviz. */
#pragma once

#include <stdio.h>

/* Control characters become spaces. NULL counts as empty. */
static inline void print_escaped(FILE *stream, const char *text) {
  for (const unsigned char *c = (const unsigned char *)text; c && *c; c++) {
    if (*c == '"' || *c == '\\') (void)putc('\\', stream);
    (void)putc(*c < ' ' || *c == 0x7f ? ' ' : *c, stream);
  }
}
