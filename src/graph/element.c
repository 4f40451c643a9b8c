/* Single elements of any type. */
#include "graph/element.h"

#include <string.h>

#include "base/half.h"

#define LOAD(type)                                                                                 \
  (*(type *)memcpy(&(type){0}, (const char *)t->data + index * sizeof(type), sizeof(type)))
#define STORE(type, value)                                                                         \
  memcpy((char *)t->data + index * sizeof(type), &(type){(type)(value)}, sizeof(type))

static int load_nibble(const tensor *t, size_t index) {
  return ((const uint8_t *)t->data)[index / 2] >> (index % 2 * 4) & 15;
}

int64_t load_int(const tensor *t, size_t index) {
  switch (t->type) {
  case ULNA_INT4: return (load_nibble(t, index) ^ 8) - 8;
  case ULNA_UINT4: return load_nibble(t, index);
  case ULNA_INT8: return LOAD(int8_t);
  case ULNA_UINT8: return LOAD(uint8_t);
  case ULNA_BOOL: return LOAD(uint8_t) != 0;
  case ULNA_INT16: return LOAD(int16_t);
  case ULNA_UINT16: return LOAD(uint16_t);
  case ULNA_INT32: return LOAD(int32_t);
  case ULNA_UINT32: return LOAD(uint32_t);
  case ULNA_INT64:
  case ULNA_UINT64: return LOAD(int64_t);
  default: return 0;
  }
}

static void store_nibble(const tensor *t, size_t index, int64_t value) {
  uint8_t *byte = (uint8_t *)t->data + index / 2;
  if (index % 2) *byte = (uint8_t)((*byte & 0x0f) | (value & 15) << 4);
  else *byte = (uint8_t)((index + 1 < ulna_tensor_count(t) ? *byte & 0xf0 : 0) | (value & 15));
}

void store_int(const tensor *t, size_t index, int64_t value) {
  switch (ulna_type_bits(t->type)) {
  case 4: store_nibble(t, index, value); break;
  case 8: STORE(uint8_t, t->type == ULNA_BOOL ? value != 0 : value); break;
  case 16: STORE(uint16_t, value); break;
  case 32: STORE(uint32_t, value); break;
  default: STORE(int64_t, value); break;
  }
}

double load_real(const tensor *t, size_t index) {
  switch (t->type) {
  case ULNA_FLOAT32: return LOAD(float);
  case ULNA_FLOAT16: return float16_to_float(LOAD(uint16_t));
  case ULNA_BFLOAT16: return bfloat16_to_float(LOAD(uint16_t));
  case ULNA_FLOAT64: return LOAD(double);
  default: break;
  }
  int64_t value = load_int(t, index);
  double stored = t->type == ULNA_UINT64 ? (double)(uint64_t)value : (double)value;
  if (!is_quantized(t)) return stored;
  size_t entry = scale_index(t, index);
  return (float)(stored - zero_point_of(t, entry)) * scale_of(t, entry);
}

void store_real(const tensor *t, size_t index, double value) {
  switch (t->type) {
  case ULNA_FLOAT32: STORE(float, value); return;
  case ULNA_FLOAT16: STORE(uint16_t, float16_from_float((float)value)); return;
  case ULNA_BFLOAT16: STORE(uint16_t, bfloat16_from_float((float)value)); return;
  case ULNA_FLOAT64: STORE(double, value); return;
  case ULNA_BOOL: STORE(uint8_t, value != 0); return;
  default: break;
  }
  int_range range = whole_int_range(t->type);
  size_t entry = scale_index(t, index);
  store_int(t, index,
            is_quantized(t)
                ? quantize((float)value, scale_of(t, entry), zero_point_of(t, entry), range)
                : round_into(value, 0, range));
}

int_range quantized_range(const tensor *t, float min, float max) {
  int_range whole = whole_int_range(t->type);
  return (int_range){quantize(min, scale_of(t, 0), zero_point_of(t, 0), whole),
                     quantize(max, scale_of(t, 0), zero_point_of(t, 0), whole)};
}
