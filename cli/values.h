/* The shapes of tensors, and reading and converting their elements. */
#pragma once

#include "common.h"

/* Exact for types of up to 32 bits. */
typedef struct value_range {
  double min, max;
} value_range;

/* Integers and bool. */
bool type_is_whole(ulna_type type);
value_range type_range(ulna_type type);

bool shape_is_open(const ulna_shape *shape);
bool shapes_equal(const ulna_shape *a, const ulna_shape *b);
/* Gives the tensor zeroed data, unless its shape is too large. */
ULNA_MUST_CHECK ulna_status tensor_allocate(ulna_tensor *tensor);

/* A value of any integer type. No C type holds both int64's and uint64's everywhere: on 32-bit Arm
 * and Apple's CPUs, a long double is only a double. */
typedef struct whole {
  bool is_negative;
  uint64_t magnitude;
} whole;

/* The value must be an integer whose magnitude is under 2^64. */
whole whole_of(double value);
double whole_value(whole w);
char *whole_text(whole w);
/* How far apart two values of one type are. */
uint64_t whole_distance(whole a, whole b);

/* The stored value of an integer or bool tensor. */
whole load_whole(const ulna_tensor *tensor, size_t index);
/* The value must be in the type's range. */
void store_whole(const ulna_tensor *tensor, size_t index, whole value);

/* The real values: dequantised, and two to a complex element. */
typedef struct reals {
  float *values;
  size_t count;
} reals;
ULNA_MUST_CHECK ulna_status tensor_reals(const ulna_tensor *tensor, reals *result);

/* Orders scores with their positions: best first, NaN last, and ties as they stand. */
int compare_scores(float a, size_t a_position, float b, size_t b_position);

/* Fills `to` from as many plain elements, and refuses a value that does not fit. Floats are
 * quantised if `to` is; integers are stored as they are. */
ULNA_MUST_CHECK ulna_status tensor_convert(const ulna_tensor *from, const ulna_tensor *to);
