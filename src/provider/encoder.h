/* Writing the protobuf wire format. Running out of memory sticks in `failed`. */
#pragma once

#include "base/memory.h"

/* Start with `encoder e = {region};`. */
typedef struct encoder {
  region *region;
  uint8_t *bytes;
  size_t size, capacity;
  bool failed;
} encoder;

void encode_number(encoder *e, uint32_t field, uint64_t value);
void encode_bytes(encoder *e, uint32_t field, const void *bytes, size_t size);
void encode_text(encoder *e, uint32_t field, const char *value);

/* The fields between these two calls make an inner message. */
size_t encode_begin(encoder *e, uint32_t field);
void encode_end(encoder *e, size_t begun);
