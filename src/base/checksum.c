/* XXH64, from its specification. The library links nothing but libc, which has no checksum. */
#include "base/checksum.h"

#include <string.h>

static const uint64_t prime1 = 0x9E3779B185EBCA87, prime2 = 0xC2B2AE3D27D4EB4F,
                      prime3 = 0x165667B19E3779F9, prime4 = 0x85EBCA77C2B2AE63,
                      prime5 = 0x27D4EB2F165667C5;

static uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static uint64_t load(const uint8_t *from, size_t size) {
  uint64_t word = 0;
  memcpy(&word, from, size);
  return word;
}

static uint64_t absorb(uint64_t sum, uint64_t word) {
  return rotate(sum + word * prime2, 31) * prime1;
}

static uint64_t merge(uint64_t sum, uint64_t lane) {
  return (sum ^ absorb(0, lane)) * prime1 + prime4;
}

static uint64_t sum_stripes(const uint8_t *at, size_t stripes, uint64_t seed) {
  uint64_t a = seed + prime1 + prime2, b = seed + prime2, c = seed, d = seed - prime1;
  for (; stripes; stripes--, at += 32) {
    a = absorb(a, load(at, 8));
    b = absorb(b, load(at + 8, 8));
    c = absorb(c, load(at + 16, 8));
    d = absorb(d, load(at + 24, 8));
  }
  uint64_t sum = rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18);
  return merge(merge(merge(merge(sum, a), b), c), d);
}

uint64_t checksum(const void *bytes, size_t size, uint64_t seed) {
  const uint8_t *data = bytes;
  uint64_t sum = (size >= 32 ? sum_stripes(data, size / 32, seed) : seed + prime5) + size;
  size_t at = size / 32 * 32;
  for (; size - at >= 8; at += 8)
    sum = rotate(sum ^ absorb(0, load(data + at, 8)), 27) * prime1 + prime4;
  for (; size - at >= 4; at += 4)
    sum = rotate(sum ^ load(data + at, 4) * prime1, 23) * prime2 + prime3;
  for (; at < size; at++) sum = rotate(sum ^ data[at] * prime5, 11) * prime1;
  sum = (sum ^ sum >> 33) * prime2;
  sum = (sum ^ sum >> 29) * prime3;
  return sum ^ sum >> 32;
}
