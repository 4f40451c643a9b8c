/* The FlexBuffers reader. Offsets point backwards, and a vector's length stands before it. */
#include "formats/tflite/flexbuffer.h"

#include <string.h>

#include "base/half.h"

enum {
  TYPE_INT = 1,
  TYPE_UINT = 2,
  TYPE_FLOAT = 3,
  TYPE_STRING = 5,
  TYPE_MAP = 9,
  TYPE_VECTOR = 10, /* each item has its own type, in a byte after the items */
  TYPE_INT_VECTOR = 11,
  TYPE_FLOAT_VECTOR = 13,
  TYPE_BOOL = 26,
};

typedef struct span {
  const uint8_t *bytes;
  size_t size;
} span;

static uint64_t read_bits(const uint8_t *bytes, size_t width) {
  uint64_t bits = 0;
  memcpy(&bits, bytes, width);
  return bits;
}

static bool is_width(uint64_t width) {
  return width == 1 || width == 2 || width == 4 || width == 8;
}

static bool read_number(const uint8_t *bytes, size_t width, int type, double *number) {
  uint64_t bits = read_bits(bytes, width), sign = UINT64_C(1) << (8 * width - 1);
  if (type == TYPE_INT) *number = (double)(int64_t)((bits ^ sign) - sign);
  else if (type == TYPE_UINT || type == TYPE_BOOL) *number = (double)bits;
  else if (type == TYPE_FLOAT && width == 4) *number = float_from_bits((uint32_t)bits);
  else if (type == TYPE_FLOAT && width == 8) memcpy(number, bytes, 8);
  else return false;
  return true;
}

/* The vector that the offset at `slot` leads to. Each of its items takes `stride` bytes in all. */
static flex_value read_vector(span s, const uint8_t *slot, size_t slot_width, size_t width,
                              size_t stride) {
  uint64_t position = (uint64_t)(slot - s.bytes), offset = read_bits(slot, slot_width);
  if (offset > position || position - offset < width) return (flex_value){0};
  const uint8_t *items = slot - offset;
  uint64_t count = read_bits(items - width, width);
  if (count > (s.size - (position - offset)) / stride) return (flex_value){0};
  return (flex_value){.kind = FLEX_VECTOR, .items = items, .count = (size_t)count, .width = width};
}

static flex_value read_value(span s, const uint8_t *slot, size_t slot_width, uint8_t packed_type) {
  int type = packed_type >> 2;
  size_t width = (size_t)1 << (packed_type & 3);
  flex_value value = {0};
  if (read_number(slot, slot_width, type, &value.number)) {
    value.kind = FLEX_NUMBER;
  } else if (type == TYPE_STRING) {
    value = read_vector(s, slot, slot_width, width, 1);
    if (value.kind) value.kind = FLEX_STRING;
  } else if (type == TYPE_VECTOR || type == TYPE_MAP) {
    value = read_vector(s, slot, slot_width, width, width + 1);
  } else if (type >= TYPE_INT_VECTOR && type <= TYPE_FLOAT_VECTOR) {
    value = read_vector(s, slot, slot_width, width, width);
    value.item_type = type - TYPE_INT_VECTOR + TYPE_INT;
  }
  return value;
}

static bool key_equals(span s, flex_value keys, size_t index, const char *key) {
  const uint8_t *slot = keys.items + index * keys.width;
  uint64_t position = (uint64_t)(slot - s.bytes), offset = read_bits(slot, keys.width);
  size_t size = strlen(key) + 1;
  return offset <= position && size <= s.size - (position - offset) &&
         !memcmp(slot - offset, key, size);
}

static flex_value read_root(span s, int type) {
  size_t width = s.size < 3 ? 0 : s.bytes[s.size - 1];
  if (!is_width(width) || s.size < width + 2 || s.bytes[s.size - 2] >> 2 != type)
    return (flex_value){0};
  return read_value(s, s.bytes + s.size - 2 - width, width, s.bytes[s.size - 2]);
}

/* Of a map, or a vector whose items have their own types. */
static flex_value read_item(span s, flex_value list, size_t index) {
  if (index >= list.count) return (flex_value){0};
  return read_value(s, list.items + index * list.width, list.width,
                    list.items[list.count * list.width + index]);
}

flex_value flex_item(const uint8_t *bytes, size_t size, size_t index) {
  span s = {bytes, size};
  return read_item(s, read_root(s, TYPE_VECTOR), index);
}

flex_value flex_find(const uint8_t *bytes, size_t size, const char *key) {
  const flex_value absent = {0};
  span s = {bytes, size};
  flex_value map = read_root(s, TYPE_MAP);
  /* Before a map's length stand the offset of its keys and their width. */
  if (map.kind != FLEX_VECTOR || (size_t)(map.items - bytes) < 3 * map.width) return absent;
  uint64_t key_width = read_bits(map.items - 2 * map.width, map.width);
  if (!is_width(key_width)) return absent;
  flex_value keys = read_vector(s, map.items - 3 * map.width, map.width, key_width, key_width);
  for (size_t i = 0; i < map.count && i < keys.count; i++)
    if (key_equals(s, keys, i, key)) return read_item(s, map, i);
  return absent;
}

bool flex_number_at(flex_value vector, size_t index, double *number) {
  if (vector.kind != FLEX_VECTOR || index >= vector.count) return false;
  int type =
      vector.item_type ? vector.item_type : vector.items[vector.count * vector.width + index] >> 2;
  return read_number(vector.items + index * vector.width, vector.width, type, number);
}

bool flex_equals(flex_value string, const char *wanted) {
  return string.kind == FLEX_STRING && string.count == strlen(wanted) &&
         !memcmp(string.items, wanted, string.count);
}
