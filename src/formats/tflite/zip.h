/* Reading a zip in place. Nothing is decompressed. */
#pragma once

#include "formats/tflite/flatbuffer.h"

typedef struct zip_listing {
  flat_buffer *zip;
  uint64_t origin, next, end;
} zip_listing;

typedef struct zip_member {
  flat_vector name, data;
  bool is_compressed;
} zip_member;

/* Bytes that do not end with a zip have no members. */
zip_listing zip_open(flat_buffer *zip);
/* False past the last, and after a fault. */
bool zip_next(zip_listing *listing, zip_member *member);
/* The contents of an uncompressed member, or nothing. */
flat_vector zip_find(flat_buffer *zip, flat_vector name);
