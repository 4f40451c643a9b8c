/* Telling UTF-8 from other bytes in a model's text. */
#pragma once

#include <stddef.h>

/* The bytes of the character that starts here, in a NUL-terminated text; 0 if none does. */
static inline size_t utf8_size(const unsigned char *c) {
  size_t size = *c < 0x80 ? 1 : *c < 0xc2 ? 0 : *c < 0xe0 ? 2 : *c < 0xf0 ? 3 : *c < 0xf5 ? 4 : 0;
  /* The second byte also rules out long forms, surrogates and what lies past U+10FFFF. */
  unsigned low = *c == 0xe0 ? 0xa0 : *c == 0xf0 ? 0x90 : 0x80;
  unsigned high = *c == 0xed ? 0x9f : *c == 0xf4 ? 0x8f : 0xbf;
  for (size_t i = 1; i < size; i++, low = 0x80, high = 0xbf)
    if (c[i] < low || c[i] > high) return 0;
  return size;
}
