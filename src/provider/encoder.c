/* Appending protobuf fields to a growing buffer. */
#include "provider/encoder.h"

#include <string.h>

#include "formats/protobuf.h"

/* Every varint is padded to the longest form, so that a length can be filled in afterwards. */
enum { VARINT_SIZE = 10 };

static void append(encoder *e, const void *bytes, size_t size) {
  if (!e->failed && size > e->capacity - e->size) {
    e->capacity = size_multiply(size_add(e->size, size), 2);
    uint8_t *grown = region_data(e->region, e->capacity);
    if (grown && e->size) memcpy(grown, e->bytes, e->size);
    e->bytes = grown;
    e->failed = !grown;
  }
  if (e->failed || !size) return;
  memcpy(e->bytes + e->size, bytes, size);
  e->size += size;
}

static void store_varint(uint8_t bytes[VARINT_SIZE], uint64_t value) {
  for (int i = 0; i < VARINT_SIZE; i++, value >>= 7)
    bytes[i] = (uint8_t)((value & 0x7f) | (i + 1 < VARINT_SIZE ? 0x80 : 0));
}

static void append_head(encoder *e, uint32_t field, proto_wire wire, uint64_t value) {
  uint8_t head[2 * VARINT_SIZE];
  store_varint(head, field << 3 | wire);
  store_varint(head + VARINT_SIZE, value);
  append(e, head, sizeof head);
}

void encode_number(encoder *e, uint32_t field, uint64_t value) {
  append_head(e, field, WIRE_VARINT, value);
}

void encode_bytes(encoder *e, uint32_t field, const void *bytes, size_t size) {
  append_head(e, field, WIRE_BYTES, size);
  append(e, bytes, size);
}

void encode_text(encoder *e, uint32_t field, const char *value) {
  encode_bytes(e, field, value, strlen(value));
}

size_t encode_begin(encoder *e, uint32_t field) {
  append_head(e, field, WIRE_BYTES, 0);
  return e->size;
}

void encode_end(encoder *e, size_t begun) {
  if (!e->failed) store_varint(e->bytes + begun - VARINT_SIZE, e->size - begun);
}
