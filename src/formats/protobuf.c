/* The protobuf wire format. */
#include "formats/protobuf.h"

#include "base/sizes.h"

static bool take_bytes(proto_span *from, uint64_t size, proto_span *taken) {
  if (size > from->size) return false;
  *taken = (proto_span){from->bytes, (size_t)size};
  *from = (proto_span){from->bytes + size, from->size - (size_t)size};
  return true;
}

static inline bool take_varint(proto_span *from, uint64_t *value) {
  uint64_t bits = *value = 0;
  for (size_t i = 0; i < MIN(from->size, 10); i++) {
    bits |= (uint64_t)(from->bytes[i] & 0x7f) << 7 * i;
    if (from->bytes[i] >= 0x80) continue;
    *from = (proto_span){from->bytes + i + 1, from->size - i - 1};
    *value = bits;
    return true;
  }
  return false;
}

static bool take_number(proto_span *from, proto_wire wire, uint64_t *value) {
  if (wire == WIRE_VARINT) return take_varint(from, value);
  proto_span fixed;
  if (wire != WIRE_FIXED32 && wire != WIRE_FIXED64) return false;
  if (!take_bytes(from, wire == WIRE_FIXED32 ? 4 : 8, &fixed)) return false;
  *value = 0;
  for (size_t i = 0; i < fixed.size; i++) *value |= (uint64_t)fixed.bytes[i] << 8 * i;
  return true;
}

static bool take_field(proto_span *from, proto_field *field) {
  uint64_t tag, size;
  if (!take_varint(from, &tag) || tag < 8 || tag > UINT32_MAX) return false;
  *field = (proto_field){.number = (uint32_t)(tag >> 3), .wire = (proto_wire)(tag & 7)};
  if (field->wire != WIRE_BYTES) return take_number(from, field->wire, &field->value);
  return take_varint(from, &size) && take_bytes(from, size, &field->span);
}

bool proto_next(proto_reader *r, proto_field *field) {
  if (r->damaged || !r->rest.size) return false;
  r->damaged = !take_field(&r->rest, field);
  return !r->damaged;
}

bool proto_next_number(proto_numbers *list, uint64_t *value) {
  while (!list->packed.size) {
    proto_field field;
    if (!proto_next(&list->message, &field)) return false;
    if (field.number != list->number) continue;
    if (field.wire == list->wire) {
      *value = field.value;
      return true;
    }
    list->packed = field.span;
  }
  if (take_number(&list->packed, list->wire, value)) return true;
  list->message.damaged = true;
  list->packed.size = 0;
  return false;
}

size_t proto_count_numbers(proto_numbers list) {
  size_t count = 0;
  for (uint64_t value; proto_next_number(&list, &value);) count++;
  return count;
}

size_t proto_count_fields(proto_span message, uint32_t number) {
  size_t count = 0;
  proto_reader r = {message};
  for (proto_field field; proto_next(&r, &field);) count += field.number == number;
  return count;
}
