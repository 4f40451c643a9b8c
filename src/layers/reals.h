/* Operands that stand for real values in any encoding, such as boxes and scores. */
#pragma once

#include "layers/common.h"

/* Floats, or integers with one scale. Passes NULL. */
static inline ulna_status require_simple_reals(const tensor *t) {
  TRY(require_reals(t));
  return require_one_scale(t);
}

/* load_real as a float, without a call for the usual type. */
static inline float load_float(const tensor *t, size_t index) {
  if (t->type != ULNA_FLOAT32) return (float)load_real(t, index);
  float value;
  memcpy(&value, (const char *)t->data + index * sizeof value, sizeof value);
  return value;
}
