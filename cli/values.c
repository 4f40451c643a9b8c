/* The shapes of tensors, and reading and converting their elements. */
#include "values.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "text.h"

bool type_is_whole(ulna_type type) { return type >= ULNA_INT4 && type <= ULNA_BOOL; }

value_range type_range(ulna_type type) {
  if (type == ULNA_BOOL) return (value_range){0, 1};
  double span = ldexp(1, ulna_type_bits(type));
  bool is_unsigned = ulna_type_name(type)[0] == 'u';
  return is_unsigned ? (value_range){0, span - 1} : (value_range){-span / 2, span / 2 - 1};
}

bool shape_is_open(const ulna_shape *shape) {
  for (int i = 0; i < shape->rank; i++)
    if (shape->dims[i] == ULNA_OPEN) return true;
  return shape->rank == ULNA_OPEN;
}

bool shapes_equal(const ulna_shape *a, const ulna_shape *b) {
  for (int i = 0; i < a->rank && i < b->rank; i++)
    if (a->dims[i] != b->dims[i]) return false;
  return a->rank == b->rank;
}

ulna_status tensor_allocate(ulna_tensor *tensor) {
  const double most_elements = 0x1p36;
  double count = 1;
  for (int i = 0; i < tensor->shape.rank; i++) count *= fmax(1, (double)tensor->shape.dims[i]);
  if (count > most_elements) return bad_input("shape %s is too large", shape_text(&tensor->shape));
  tensor->data = allocate(ulna_tensor_size(tensor), 1);
  return NULL;
}

whole whole_of(double value) { return (whole){value < 0, (uint64_t)fabs(value)}; }

double whole_value(whole w) { return w.is_negative ? -(double)w.magnitude : (double)w.magnitude; }

char *whole_text(whole w) {
  return text_format("%s%" PRIu64, w.is_negative ? "-" : "", w.magnitude);
}

uint64_t whole_distance(whole a, whole b) {
  if (a.is_negative != b.is_negative) return a.magnitude + b.magnitude;
  return a.magnitude > b.magnitude ? a.magnitude - b.magnitude : b.magnitude - a.magnitude;
}

static bool whole_fits(whole w, ulna_type type) {
  if (type == ULNA_UINT64) return !w.is_negative;
  if (type == ULNA_INT64) return w.magnitude - w.is_negative <= INT64_MAX;
  value_range range = type_range(type);
  return whole_value(w) >= range.min && whole_value(w) <= range.max;
}

/* Any type but uint64. */
static int64_t load_signed(const ulna_tensor *tensor, size_t index) {
  const void *data = tensor->data;
  switch (tensor->type) {
  case ULNA_INT4: return ((((const uint8_t *)data)[index / 2] >> index % 2 * 4 & 15) ^ 8) - 8;
  case ULNA_UINT4: return ((const uint8_t *)data)[index / 2] >> index % 2 * 4 & 15;
  case ULNA_INT8: return ((const int8_t *)data)[index];
  case ULNA_INT16: return ((const int16_t *)data)[index];
  case ULNA_UINT16: return ((const uint16_t *)data)[index];
  case ULNA_INT32: return ((const int32_t *)data)[index];
  case ULNA_UINT32: return ((const uint32_t *)data)[index];
  case ULNA_INT64: return ((const int64_t *)data)[index];
  default: return ((const uint8_t *)data)[index];
  }
}

whole load_whole(const ulna_tensor *tensor, size_t index) {
  if (tensor->type == ULNA_UINT64) return (whole){false, ((const uint64_t *)tensor->data)[index]};
  int64_t value = load_signed(tensor, index);
  return (whole){value < 0, value < 0 ? -(uint64_t)value : (uint64_t)value};
}

void store_whole(const ulna_tensor *tensor, size_t index, whole value) {
  uint64_t bits = value.is_negative ? -value.magnitude : value.magnitude;
  uint8_t *data = tensor->data;
  size_t size = (size_t)ulna_type_bits(tensor->type) / 8;
  if (size) memcpy(data + index * size, &bits, size); /* the library is little-endian only */
  else if (index % 2) data[index / 2] = (uint8_t)((data[index / 2] & 0x0f) | bits << 4);
  else data[index / 2] = (uint8_t)((data[index / 2] & 0xf0) | (bits & 0x0f));
}

ulna_status tensor_reals(const ulna_tensor *tensor, reals *result) {
  size_t count = ulna_tensor_count(tensor);
  if (tensor->type == ULNA_COMPLEX64) {
    *result = (reals){tensor->data, 2 * count};
    return NULL;
  }
  *result = (reals){allocate(count, sizeof(float)), count};
  return count ? ulna_tensor_dequantize(tensor, result->values, count) : NULL;
}

int compare_scores(float a, size_t a_position, float b, size_t b_position) {
  if (!isnan(a) != !isnan(b)) return isnan(a) ? 1 : -1;
  if (islessgreater(a, b)) return a > b ? -1 : 1;
  return a_position < b_position ? -1 : 1;
}

/* `singles` holds the tensor's values if it is a float type of up to 32 bits. */
static double load_real(const ulna_tensor *tensor, const float *singles, size_t index) {
  if (singles) return singles[index];
  if (tensor->type == ULNA_FLOAT64) return ((const double *)tensor->data)[index];
  return whole_value(load_whole(tensor, index));
}

static ulna_status misfit(size_t index, const char *value, const ulna_tensor *to) {
  return bad_input("element %zu is %s, which does not fit the input's %s%s", index, value,
                   ulna_type_name(to->type),
                   to->quantization.count ? "; give floats to have them quantised" : "");
}

static ulna_status convert_to_wholes(const ulna_tensor *from, const float *singles,
                                     const ulna_tensor *to) {
  for (size_t i = 0, count = ulna_tensor_count(to); i < count; i++) {
    double real = type_is_whole(from->type) ? 0 : load_real(from, singles, i);
    if (real != rint(real) || fabs(real) >= 0x1p64) return misfit(i, text_format("%g", real), to);
    whole value = type_is_whole(from->type) ? load_whole(from, i) : whole_of(real);
    if (!whole_fits(value, to->type)) return misfit(i, whole_text(value), to);
    store_whole(to, i, value);
  }
  return NULL;
}

ulna_status tensor_convert(const ulna_tensor *from, const ulna_tensor *to) {
  size_t count = ulna_tensor_count(to);
  if (from->type == to->type) {
    memcpy(to->data, from->data, ulna_tensor_size(to));
    return NULL;
  }
  if (from->type == ULNA_COMPLEX64 || to->type == ULNA_COMPLEX64)
    return bad_input("it holds %s, but the input is %s", ulna_type_name(from->type),
                     ulna_type_name(to->type));
  reals singles = {0};
  if (!type_is_whole(from->type) && from->type != ULNA_FLOAT64) TRY(tensor_reals(from, &singles));

  if (type_is_whole(to->type) && (type_is_whole(from->type) || !to->quantization.count))
    return convert_to_wholes(from, singles.values, to);
  float *staged = to->type == ULNA_FLOAT64 ? NULL : allocate(count, sizeof(float));
  for (size_t i = 0; i < count; i++) {
    double value = load_real(from, singles.values, i);
    if (!staged) ((double *)to->data)[i] = value;
    else if (isinf(staged[i] = (float)value) && !isinf(value))
      return misfit(i, text_format("%g", value), to);
  }
  return staged && count ? ulna_tensor_quantize(to, staged, count) : NULL;
}
