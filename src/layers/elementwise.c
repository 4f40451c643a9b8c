/* Checks, loads and stores that the elementwise layers share. */
#include "layers/elementwise.h"

#include <complex.h>

ulna_status output_for_values(tensor *output, const tensor *like) {
  if (!holds_reals(like)) return output_match(output, like);
  output_default(output, like);
  return require_reals(output);
}

void store_clamped(const tensor *t, size_t index, double value, output_range range) {
  if (isnan(value) && is_quantized(t)) value = 0;
  store_real(t, index, clamp_real(value, range.min, range.max));
}

void store_wrapped(const tensor *t, size_t index, uint64_t value, output_range range) {
  store_int(t, index, (int64_t)value);
  double real = load_real(t, index), clamped = clamp_real(real, range.min, range.max);
  if (clamped != real) store_real(t, index, clamped);
}

double complex load_complex(const tensor *t, size_t index) {
  if (t->type != ULNA_COMPLEX64) return load_real(t, index);
  float complex value;
  memcpy(&value, (const char *)t->data + index * sizeof value, sizeof value);
  return value;
}

void store_complex(const tensor *t, size_t index, double complex value) {
  float complex narrow = (float complex)value;
  if (t->type != ULNA_COMPLEX64) store_real(t, index, creal(value));
  else memcpy((char *)t->data + index * sizeof narrow, &narrow, sizeof narrow);
}
