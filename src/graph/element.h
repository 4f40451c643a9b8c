/* Reading and writing single elements of any type, and the one definition of rounding.
 *
 * These are for references and for packing. Data may be misaligned. */
#pragma once

#include <math.h>

#include "graph/tensor.h"

/* The stored integer or bool. A uint64 keeps its bits. Storing keeps the low bits. */
int64_t load_int(const tensor *t, size_t index);
void store_int(const tensor *t, size_t index, int64_t value);

/* The real value of any type but complex: a quantised q gives (q - zero_point) * scale in float32.
 * Storing into an integer type quantises, with scale 1 if the tensor has none. */
double load_real(const tensor *t, size_t index);
void store_real(const tensor *t, size_t index, double value);

/* The stored integers that a result may take. */
typedef struct int_range {
  int64_t min, max;
} int_range;

static inline int_range whole_int_range(ulna_type type) {
  return (int_range){type_min(type), type_max(type)};
}

/* The middle of the range of an integer type of at most 16 bits: 0 if it is signed, 128 for uint8
 * and 8 for uint4. Subtracting it makes the values signed. */
static inline int32_t middle_code(ulna_type type) {
  return type_min(type) ? 0 : 1 << (ulna_type_bits(type) - 1);
}

/* The range of `t`'s type that stands for real values from `min` to `max`. */
int_range quantized_range(const tensor *t, float min, float max);

/* Rounds to nearest even, adds the zero point and clamps. NaN counts as 0. */
static inline int64_t round_into(double steps, int32_t zero_point, int_range range) {
  double stored = (isnan(steps) ? 0 : rint(steps)) + zero_point;
  if (stored <= (double)range.min) return range.min;
  return stored >= (double)range.max ? range.max : (int64_t)stored;
}

/* Quantisation: a float32 division, then rounding. */
static inline int64_t quantize(float real, float scale, int32_t zero_point, int_range range) {
  return round_into(real / scale, zero_point, range);
}

/* The factor that turns a sum in units of `input_scale` into steps of `output_scale`. */
static inline float rescale_factor(double input_scale, float output_scale) {
  return (float)CLAMP(input_scale / output_scale, -0x1p64, 0x1p64);
}

/* Requantisation: the sum as a float32, times a float32 factor, then rounding. Every backend must
 * give these bits. */
static inline int64_t requantize(int64_t sum, float factor, int32_t zero_point, int_range range) {
  return round_into((float)sum * factor, zero_point, range);
}

/* The same in float64, for sums of 16-bit activations. */
static inline int64_t requantize_wide(int64_t sum, float factor, int32_t zero_point,
                                      int_range range) {
  return round_into((double)sum * factor, zero_point, range);
}

/* Clamps, and keeps NaN. */
static inline double clamp_real(double x, double min, double max) {
  if (x < min) x = min;
  return x > max ? max : x;
}

/* A tensor with one scale, in steps: its stored integers less the zero point. Storing rounds. */
static inline int64_t load_in_steps(const tensor *t, size_t index) {
  return load_int(t, index) - zero_point_of(t, 0);
}

static inline void store_in_steps(const tensor *t, size_t index, double steps) {
  store_int(t, index, round_into(steps, zero_point_of(t, 0), whole_int_range(t->type)));
}
