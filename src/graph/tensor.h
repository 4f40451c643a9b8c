/* Questions about types, shapes and quantisation. */
#pragma once

#include "base/sizes.h"
#include "base/status.h"

typedef ulna_tensor tensor;

/* ---- Types ---- */

static inline bool type_is_float(ulna_type type) {
  return type >= ULNA_FLOAT32 && type <= ULNA_FLOAT64;
}
static inline bool type_is_integer(ulna_type type) {
  return type >= ULNA_INT4 && type <= ULNA_UINT64;
}
static inline bool type_is_byte(ulna_type type) { return type == ULNA_INT8 || type == ULNA_UINT8; }
/* Bytes in an element; 0 for the 4-bit types. */
static inline size_t type_size(ulna_type type) { return (size_t)ulna_type_bits(type) / 8; }
/* The range of an integer or bool type. uint64's maximum is given as INT64_MAX. */
int64_t type_min(ulna_type type);
int64_t type_max(ulna_type type);

/* ---- Shapes ---- */

/* True if the rank and every dimension are known. */
bool shape_is_known(const ulna_shape *shape);
bool shape_equal(const ulna_shape *a, const ulna_shape *b);
/* The product of dimensions `first` to `end` - 1, or ULNA_OPEN. */
int64_t shape_product(const ulna_shape *shape, int first, int end);
static inline int64_t shape_last(const ulna_shape *shape) {
  return shape->rank > 0 ? shape->dims[shape->rank - 1] : 1;
}
/* False only if both are known and differ. */
static inline bool dims_agree(int64_t a, int64_t b) {
  return a == b || a == ULNA_OPEN || b == ULNA_OPEN;
}
/* A shape of this rank with every dimension open. */
ulna_shape shape_open(int rank);
/* Refuses a rank over the limit, a negative dimension other than ULNA_OPEN, or too many elements.
 */
ULNA_MUST_CHECK ulna_status shape_check(const ulna_shape *shape);
/* NumPy's broadcasting. `result` may be `a` or `b`. */
ULNA_MUST_CHECK ulna_status shape_broadcast(const ulna_shape *a, const ulna_shape *b,
                                            ulna_shape *result);
/* Row-major strides in elements. */
void shape_strides(const ulna_shape *shape, int64_t strides[ULNA_MAX_RANK]);
/* The strides that read `shape` broadcast to rank `rank`: 0 along dimensions of 1. */
void shape_broadcast_strides(const ulna_shape *shape, int rank, int64_t strides[ULNA_MAX_RANK]);
/* Steps `index` through the shape in row-major order; false once it wraps to all zeros. */
bool shape_next_index(const ulna_shape *shape, int64_t index[ULNA_MAX_RANK]);
/* Counts a negative axis from the end, and refuses one outside the rank. */
ULNA_MUST_CHECK ulna_status axis_resolve(int64_t axis, int rank, int *resolved);

/* For messages: `"%s", shape_text(&shape).text` gives "[1, ?, 3]". */
typedef struct shape_string {
  char text[ULNA_MAX_RANK * 22 + 3];
} shape_string;
shape_string shape_text(const ulna_shape *shape);

/* ---- Quantisation ---- */

static inline bool is_quantized(const tensor *t) { return t->quantization.count > 0; }
/* Entry `index` of the scales, or the only one. A plain tensor has scale 1 and zero point 0. */
static inline float scale_of(const tensor *t, size_t index) {
  const ulna_quantization *q = &t->quantization;
  return q->count ? q->scales[q->count > 1 ? index : 0] : 1.0F;
}
static inline int32_t zero_point_of(const tensor *t, size_t index) {
  const ulna_quantization *q = &t->quantization;
  return q->count && q->zero_points ? q->zero_points[q->count > 1 ? index : 0] : 0;
}
/* Which scale applies to the element at this row-major position. */
size_t scale_index(const tensor *t, size_t element);
/* True if the same bits mean the same values in both. */
bool same_encoding(const tensor *a, const tensor *b);

/* Refuses a bad type or shape, and quantisation that does not fit them. */
ULNA_MUST_CHECK ulna_status tensor_check(const tensor *t);
