/* Questions about types and quantisation. */
#pragma once

#include "graph/shape.h"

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

/* ---- Quantisation ---- */

static inline bool is_quantized(const tensor *t) { return t->quantization.count > 0; }
static inline bool has_many_scales(const tensor *t) { return t->quantization.count > 1; }

/* Float or quantised: its elements stand for real numbers, where others are integers or bools. */
static inline bool holds_reals(const tensor *t) {
  return type_is_float(t->type) || is_quantized(t);
}

/* Quantised with one scale, in at most 16 bits, so that float32 holds each value exactly. */
static inline bool is_narrow_quantized(const tensor *t) {
  return t->quantization.count == 1 && ulna_type_bits(t->type) <= 16;
}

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
