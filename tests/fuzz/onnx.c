/* The mutator for ONNX files. It edits one protobuf field, and mends the lengths around it. */
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "formats/protobuf.h"
#include "fuzz.h"

/* A length is written before it is known, so it always takes this many bytes. */
enum { LENGTH_SIZE = 3 };

typedef struct editor {
  uint64_t random;
  uint8_t *out;
  size_t size, room; /* the size counts on past the room */
} editor;

static void put(editor *e, const uint8_t *bytes, size_t size) {
  if (size && e->size + size <= e->room) memcpy(e->out + e->size, bytes, size);
  e->size += size;
}

static void put_varint(editor *e, uint64_t value, int least_size) {
  for (bool more = true; more; value >>= 7) {
    more = --least_size > 0 || value > 0x7f;
    put(e, &(uint8_t){(uint8_t)((value & 0x7f) | (unsigned)more << 7)}, 1);
  }
}

static bool is_message(proto_span span) {
  proto_reader r = {span};
  for (proto_field field; proto_next(&r, &field);) {
  }
  return span.size && !r.damaged;
}

typedef struct choice {
  proto_field field;
  proto_span whole; /* with its tag; empty if there was none to choose */
} choice;

/* A random field with this number or, for 0, with any. A message counts for what it holds. */
static choice choose(editor *e, proto_span message, uint32_t number) {
  choice chosen = {.whole = {message.bytes}};
  proto_reader r = {message};
  const uint8_t *start = message.bytes;
  size_t total = 0;
  for (proto_field field; proto_next(&r, &field); start = r.rest.bytes) {
    if (number && field.number != number) continue;
    size_t weight = 1 + (is_message(field.span) ? MIN(field.span.size, 200) / 4 : 0);
    total += weight;
    if (draw(&e->random, total) < weight)
      chosen = (choice){field, {start, (size_t)(r.rest.bytes - start)}};
  }
  return chosen;
}

static void edit_message(editor *e, proto_span message, proto_span donor);

static void edit_bytes(editor *e, proto_field field, proto_span donor) {
  size_t start = e->size;
  if (is_message(field.span)) {
    edit_message(e, field.span, choose(e, donor, field.number).field.span);
  } else if (field.span.size < 32 && draw(&e->random, 2)) { /* likely a name */
    proto_span other = choose(e, donor, draw(&e->random, 2) ? field.number : 0).field.span;
    put(e, other.bytes, other.size);
  } else {
    put(e, field.span.bytes, field.span.size);
    if (e->size <= e->room) mutate_in_place(&e->random, e->out + start, field.span.size);
  }
}

static void edit_field(editor *e, proto_field field, proto_span donor) {
  put_varint(e, field.number << 3 | field.wire, 1);
  if (field.wire == WIRE_BYTES) {
    editor length = *e;
    e->size += LENGTH_SIZE;
    edit_bytes(e, field, donor);
    put_varint(&length, e->size - length.size - LENGTH_SIZE, LENGTH_SIZE);
    return;
  }
  int64_t value = draw_odd_number(&e->random, (int64_t)field.value);
  if (field.wire == WIRE_VARINT) put_varint(e, (uint64_t)value, 1);
  else put(e, (const uint8_t *)&value, field.wire == WIRE_FIXED32 ? 4 : 8);
}

/* `donor` is a message of the same type, from this file or another. */
static void edit_message(editor *e, proto_span message, proto_span donor) {
  choice c = choose(e, message, 0);
  size_t before = (size_t)(c.whole.bytes - message.bytes), after = before + c.whole.size;
  put(e, message.bytes, before);
  enum { DROP, REPEAT, BORROW } kind = draw(&e->random, is_message(c.field.span) ? 30 : 10);
  if (kind == REPEAT || kind == BORROW) {
    proto_span added = kind == REPEAT ? c.whole : choose(e, donor, 0).whole;
    put(e, c.whole.bytes, c.whole.size);
    put(e, added.bytes, added.size);
  } else if (kind != DROP) {
    edit_field(e, c.field, donor);
  }
  put(e, message.bytes + after, message.size - after);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed) {
  editor e = {seed, out, 0, room};
  edit_message(&e, (proto_span){data, size}, (proto_span){other, other_size});
  return MIN(e.size, room);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  if (seed % 32 == 0 || !is_message((proto_span){data, size}))
    return LLVMFuzzerMutate(data, size, room);
  uint8_t *old = memcpy(malloc(size), data, size);
  size = LLVMFuzzerCustomCrossOver(old, size, old, size, data, room, seed);
  free(old);
  return size;
}
