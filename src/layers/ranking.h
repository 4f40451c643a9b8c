/* Picking the best of many. An entry packs a 32-bit key with a position, so that one comparison
 * ranks the larger key first and, among equals, the earlier position. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define FLOAT_INFINITY_BITS 0x7f800000

/* An integer that orders and equates floats as their values do, with NaN above all. */
static inline int32_t float_key(float value) {
  int32_t bits;
  memcpy(&bits, &value, sizeof bits);
  int32_t size = bits & INT32_MAX;
  return size > FLOAT_INFINITY_BITS ? INT32_MAX : bits < 0 ? -size : size;
}

#define MAX_RANKED UINT32_MAX /* positions are below this */

static inline uint64_t ranked(int32_t key, size_t position) {
  return (uint64_t)((uint32_t)key ^ 0x80000000U) << 32 | (uint32_t)~position;
}
static inline int32_t ranked_key(uint64_t entry) { return (int32_t)(entry >> 32 ^ 0x80000000U); }
static inline size_t ranked_position(uint64_t entry) { return (uint32_t)~entry; }

/* Both take distinct entries, and keep all of them. */
/* Moves the best k, for k from 1 to `count`, to the front, and returns the last of these. */
uint64_t rank_select(uint64_t *entries, size_t count, size_t k);
/* Moves the best k, or all if there are fewer, to the front in order. */
void rank_sort(uint64_t *entries, size_t count, size_t k);

/* A heap, for taking the best entries one at a time when few of them will be needed. */
typedef struct rank_queue {
  uint64_t *entries; /* the best is first */
  size_t count;
} rank_queue;

/* Orders entries that were appended freely. */
void rank_queue_start(rank_queue *q);
/* Replace the best entry, or remove it. */
void rank_queue_replace(rank_queue *q, uint64_t entry);
void rank_queue_pop(rank_queue *q);
