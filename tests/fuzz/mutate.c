/* Mutations that keep a file's structure, so that most mutants get past the reader. */
#include <string.h>

#include "base/sizes.h"
#include "fuzz.h"

int64_t draw_odd_number(uint64_t *state, int64_t old) {
  /* The last row holds floats: the infinities, NaN, the largest, the least normal, and -1. */
  static const int64_t odd[] = {
      -9,         16,         17,         33,         64,         127,       255,
      256,        1000,       65535,      65536,      1 << 30,    INT32_MAX, INT32_MIN,
      UINT32_MAX, 1LL << 32,  1LL << 35,  1LL << 62,  INT64_MAX,  INT64_MIN, INT64_MIN + 1,
      0x7f800000, 0xff800000, 0x7fc00000, 0x7f7fffff, 0x00800000, 0xbf800000};
  switch (draw(state, 4)) {
  case 0: return (int64_t)((uint64_t)old + draw(state, 5) - 2);
  case 1: return (int64_t)draw(state, 4) - 1;
  case 2: return (int64_t)draw(state, 24) - 4;
  default: return odd[draw(state, COUNT_OF(odd))];
  }
}

/* Weights fill most of a file, so this prefers words that hold small numbers. */
static size_t draw_word(uint64_t *state, const uint8_t *data, size_t size) {
  size_t at = 0;
  for (size_t tries = 1 + draw(state, 16); tries--;) {
    int32_t word;
    at = draw(state, size / 4) * 4;
    memcpy(&word, data + at, sizeof word);
    if (word > -256 && word < 256) break;
  }
  return at;
}

void mutate_in_place(uint64_t *state, uint8_t *data, size_t size) {
  if (!size) return;
  size_t width = (size_t[]){1, 1, 4, 4, 4, 4, 8, 0}[draw(state, 8)];
  size_t at = width > 1 && size >= 4 ? draw_word(state, data, size) : draw(state, size);
  if (width) {
    int64_t value = 0;
    width = MIN(width, size - at);
    memcpy(&value, data + at, width);
    value = draw_odd_number(state, value);
    memcpy(data + at, &value, width);
  } else {
    size_t length = MIN(size - at, 16);
    (void)LLVMFuzzerMutate(data + at, length, length);
  }
}
