/* Reading FlatBuffers in place, with every offset checked.
 *
 * The first fault sticks in the buffer, and what could not be read looks absent, so a caller checks
 * once after many reads. Reads are also charged to a budget in proportion to the buffer's size,
 * since a small file can name one large table a great many times. */
#pragma once

#include <string.h>

#include "base/memory.h"
#include "base/sizes.h"
#include "base/status.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are read in place");

typedef enum flat_fault { FLAT_SOUND, FLAT_CUT_OFF, FLAT_CORRUPT, FLAT_OVER_BUDGET } flat_fault;

typedef struct flat_buffer {
  const uint8_t *bytes;
  size_t size, budget;
  flat_fault fault;
} flat_buffer;

/* An absent table has no slots, and an absent vector no items. */
typedef struct flat_table {
  flat_buffer *buffer;
  size_t position, vtable;
  int slots;
} flat_table;

typedef struct flat_vector {
  flat_buffer *buffer;
  const uint8_t *items; /* may be misaligned */
  size_t count;
} flat_vector;

flat_buffer flat_open(const uint8_t *bytes, size_t size);
/* The buffer's fault as an error, or NULL. */
ULNA_MUST_CHECK ulna_status flat_check(const flat_buffer *b);
/* Charges for work that is worth `bytes` of reading. False, with a fault, if that is too much. */
bool flat_charge(flat_buffer *b, size_t bytes);
/* NULL, with a fault, unless all `size` bytes lie in the buffer. */
const uint8_t *flat_range(flat_buffer *b, uint64_t position, uint64_t size);
/* The number in such a range, or 0. */
uint64_t flat_unsigned(flat_buffer *b, uint64_t position, size_t size);

flat_table flat_root(flat_buffer *b);
static inline bool flat_exists(flat_table t) { return t.position != 0; }
bool flat_has(flat_table t, int slot);

/* Scalar fields. `size` is 1, 2, 4 or 8 bytes, and the sign is extended. */
int64_t flat_int(flat_table t, int slot, size_t size, int64_t absent);
float flat_float(flat_table t, int slot);
static inline int flat_int8(flat_table t, int slot) { return (int)flat_int(t, slot, 1, 0); }
static inline int32_t flat_int32(flat_table t, int slot) {
  return (int32_t)flat_int(t, slot, 4, 0);
}

flat_table flat_child(flat_table t, int slot);
/* A vector or a string, which the caller will go through. Tables and strings take 4 bytes each. */
flat_vector flat_items(flat_table t, int slot, size_t item_size);
/* A vector of bytes that the caller only points at, which costs nothing. */
flat_vector flat_bytes(flat_table t, int slot);

/* Absent for an index past the end. */
flat_table flat_table_at(flat_vector v, size_t index);
/* The index must be in range. */
int64_t flat_int_at(flat_vector v, size_t index, size_t item_size);
static inline int32_t flat_int32_at(flat_vector v, size_t index) {
  return (int32_t)flat_int_at(v, index, 4);
}

/* A copy of a string in the region, with a NUL after it. NULL if memory ran out. */
static inline const char *flat_text(region *r, flat_vector string) {
  return region_text(r, (const char *)string.items, string.count);
}

static inline bool flat_starts_with(flat_vector string, const char *prefix) {
  return string.count >= strlen(prefix) && !memcmp(string.items, prefix, strlen(prefix));
}
