/* The numbers that descriptions use. Files depend on them, so each list only grows at its end. */
#pragma once

#include "ulna/network.h"

static const ulna_type saved_types[] = {
    ULNA_TYPE_UNSET, ULNA_FLOAT32, ULNA_FLOAT16, ULNA_BFLOAT16, ULNA_FLOAT64,   ULNA_INT4,
    ULNA_UINT4,      ULNA_INT8,    ULNA_UINT8,   ULNA_INT16,    ULNA_UINT16,    ULNA_INT32,
    ULNA_UINT32,     ULNA_INT64,   ULNA_UINT64,  ULNA_BOOL,     ULNA_COMPLEX64,
};
_Static_assert(sizeof saved_types / sizeof *saved_types == ULNA_TYPE_COUNT, "a type has no code");

static const ulna_param_kind saved_param_kinds[] = {
    ULNA_PARAM_INT,    ULNA_PARAM_BOOL, ULNA_PARAM_INTS, ULNA_PARAM_FLOAT,
    ULNA_PARAM_CHOICE, ULNA_PARAM_TEXT, ULNA_PARAM_BODY,
};

/* In place of the block that holds a tensor's data. */
enum {
  NO_DATA,
  PACKED_DATA, /* a constant of the precompiled part that packed weights replace */
};

/* What a note on an input or output holds. */
enum {
  NOTE_ALIAS = 1,
  NOTE_LABELS = 2,
  NOTE_SHAPE = 4,
  NOTE_SCALING = 8,
  NOTE_DIMENSIONS = 16,
  NOTE_ALL = 31
};
