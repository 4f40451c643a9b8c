/* Reading the protobuf wire format in place, with every length checked. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct proto_span {
  const uint8_t *bytes;
  size_t size;
} proto_span;

typedef enum proto_wire {
  WIRE_VARINT = 0,
  WIRE_FIXED64 = 1,
  WIRE_BYTES = 2,
  WIRE_FIXED32 = 5,
} proto_wire;

/* A number has an empty `span`, and bytes have a `value` of 0, so a field of the wrong wire type
 * reads as its default. */
typedef struct proto_field {
  uint32_t number;
  proto_wire wire;
  uint64_t value;
  proto_span span;
} proto_field;

/* Start with `proto_reader r = {message};`. */
typedef struct proto_reader {
  proto_span rest;
  bool damaged;
} proto_reader;

/* False at the end of the message, or once it proves damaged. */
bool proto_next(proto_reader *r, proto_field *field);

/* The entries of a repeated number, packed or not. Start with `{{message}, number, wire}`. */
typedef struct proto_numbers {
  proto_reader message;
  uint32_t number;
  proto_wire wire;
  proto_span packed;
} proto_numbers;

bool proto_next_number(proto_numbers *list, uint64_t *value);
/* How many entries are left. */
size_t proto_count_numbers(proto_numbers list);
/* How often a field stands in a message. */
size_t proto_count_fields(proto_span message, uint32_t number);
