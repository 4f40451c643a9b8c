/* Types, sizes and quantisation. */
#include "graph/tensor.h"

#include <inttypes.h>
#include <math.h>

static const struct type_facts {
  const char *name;
  int bits;
  int64_t min, max;
} types[ULNA_TYPE_COUNT] = {
    [ULNA_TYPE_UNSET] = {"unset", 0, 0, 0},
    [ULNA_FLOAT32] = {"float32", 32, 0, 0},
    [ULNA_FLOAT16] = {"float16", 16, 0, 0},
    [ULNA_BFLOAT16] = {"bfloat16", 16, 0, 0},
    [ULNA_FLOAT64] = {"float64", 64, 0, 0},
    [ULNA_INT4] = {"int4", 4, -8, 7},
    [ULNA_UINT4] = {"uint4", 4, 0, 15},
    [ULNA_INT8] = {"int8", 8, INT8_MIN, INT8_MAX},
    [ULNA_UINT8] = {"uint8", 8, 0, UINT8_MAX},
    [ULNA_INT16] = {"int16", 16, INT16_MIN, INT16_MAX},
    [ULNA_UINT16] = {"uint16", 16, 0, UINT16_MAX},
    [ULNA_INT32] = {"int32", 32, INT32_MIN, INT32_MAX},
    [ULNA_UINT32] = {"uint32", 32, 0, UINT32_MAX},
    [ULNA_INT64] = {"int64", 64, INT64_MIN, INT64_MAX},
    [ULNA_UINT64] = {"uint64", 64, 0, INT64_MAX},
    [ULNA_BOOL] = {"bool", 8, 0, 1},
    [ULNA_COMPLEX64] = {"complex64", 64, 0, 0},
};

static const struct type_facts *facts(ulna_type type) {
  return &types[(unsigned)type < ULNA_TYPE_COUNT ? type : ULNA_TYPE_UNSET];
}

const char *ulna_type_name(ulna_type type) { return facts(type)->name; }
int ulna_type_bits(ulna_type type) { return facts(type)->bits; }
int64_t type_min(ulna_type type) { return facts(type)->min; }
int64_t type_max(ulna_type type) { return facts(type)->max; }

size_t ulna_tensor_count(const ulna_tensor *t) {
  int64_t count = t->shape.rank > ULNA_MAX_RANK ? 0 : shape_count(&t->shape);
  return count < 0 ? 0 : (size_t)count;
}

size_t ulna_tensor_size(const ulna_tensor *t) {
  size_t count = ulna_tensor_count(t), size = type_size(t->type);
  return size ? size_multiply(count, size) : divide_up(count, 2);
}

size_t scale_index(const tensor *t, size_t element) {
  const ulna_quantization *q = &t->quantization;
  if (q->count <= 1) return 0;
  size_t inner = (size_t)shape_product(&t->shape, q->axis + 1, t->shape.rank);
  size_t length = (size_t)t->shape.dims[q->axis], along = element / inner % length;
  if (!q->block) return along;
  size_t outer = element / inner / length, block = (size_t)q->block;
  return (outer * divide_up(length, block) + along / block) * inner + element % inner;
}

bool same_encoding(const tensor *a, const tensor *b) {
  const ulna_quantization *p = &a->quantization, *q = &b->quantization;
  if (a->type != b->type || p->count != q->count) return false;
  if (p->count > 1 && (p->axis != q->axis || p->block != q->block)) return false;
  for (size_t i = 0; i < p->count; i++)
    if (p->scales[i] != q->scales[i] || zero_point_of(a, i) != zero_point_of(b, i)) return false;
  return true;
}

static ulna_status check_scale_count(const tensor *t) {
  const ulna_quantization *q = &t->quantization;
  if (q->count == 1 || t->shape.rank == ULNA_OPEN) return NULL;
  REQUIRE(q->axis >= 0 && q->axis < t->shape.rank && q->block >= 0,
          "it is quantised along axis %d, which shape %s lacks", q->axis,
          shape_text(&t->shape).text);
  int64_t expected = t->shape.dims[q->axis];
  if (q->block && expected != ULNA_OPEN) {
    ulna_shape scales = t->shape;
    scales.dims[q->axis] = (expected + q->block - 1) / q->block;
    expected = shape_count(&scales);
  }
  REQUIRE(dims_agree(expected, (int64_t)q->count), "shape %s needs %" PRId64 " scales, not %zu",
          shape_text(&t->shape).text, expected, q->count);
  return NULL;
}

ulna_status tensor_check(const tensor *t) {
  REQUIRE(ulna_type_bits(t->type), "%d is not an element type", (int)t->type);
  TRY(shape_check(&t->shape));
  const ulna_quantization *q = &t->quantization;
  if (!q->count) return NULL;
  REQUIRE(type_is_integer(t->type), "a %s tensor cannot be quantised", ulna_type_name(t->type));
  REQUIRE(q->scales, "its quantisation has no scales");
  TRY(check_scale_count(t));
  /* Quantisers give a dead channel scale 0, and a block of int4 weights may have a negative one. */
  for (size_t i = 0; i < q->count; i++)
    REQUIRE(isfinite(q->scales[i]) && (q->scales[i] > 0 || q->count > 1),
            "quantisation scale %g is not a positive number", (double)q->scales[i]);
  int64_t min = type_min(t->type), max = type_max(t->type);
  for (size_t i = 0; q->zero_points && i < q->count; i++) {
    int32_t zero_point = q->zero_points[i];
    REQUIRE(zero_point >= min && zero_point <= max, "zero point %" PRId32 " is outside %s",
            zero_point, ulna_type_name(t->type));
    /* Layers subtract zero points in 64 bits. */
    REQUIRE(!zero_point || type_size(t->type) < sizeof(int64_t),
            "a 64-bit tensor must have zero point 0, not %" PRId32, zero_point);
  }
  return NULL;
}
