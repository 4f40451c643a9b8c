/* Range and NonZero, whose lengths come from their inputs' values. */
#include "layers/common.h"

/* ---- Range ---- */

#define BLOCK 16

ulna_status range_check(layer_call *call) {
  const tensor *start = input_of(call, 0);
  if (!type_is_float(start->type)) TRY(require_indices(start));
  TRY(require_same_encoding(input_of(call, 1), start));
  TRY(require_same_encoding(input_of(call, 2), start));
  return output_match(output_of(call, 0), start);
}

static double integer_steps(int64_t start, int64_t limit, int64_t step) {
  if (step > 0 ? limit <= start : limit >= start) return 0;
  uint64_t span = step > 0 ? (uint64_t)limit - (uint64_t)start : (uint64_t)start - (uint64_t)limit;
  uint64_t steps = (span - 1) / (step > 0 ? (uint64_t)step : -(uint64_t)step) + 1;
  return (double)steps;
}

/* In the type's own precision, so that three float32 steps of 0.1 reach 0.3. */
static double real_steps(ulna_type type, double start, double limit, double step) {
  return ceil(type == ULNA_FLOAT64 ? (limit - start) / step : (float)(limit - start) / (float)step);
}

ulna_status range_shape(layer_call *call) {
  const tensor *start = input_of(call, 0), *limit = input_of(call, 1), *step = input_of(call, 2);
  ulna_shape *output = &output_of(call, 0)->shape;
  for (int i = 0; i < 3; i++) TRY(require_one_element(input_of(call, i)));
  *output = shape_open(1);
  if (!start->data || !limit->data || !step->data) return NULL;
  REQUIRE(load_real(step, 0) != 0, "its step is 0");
  double count =
      type_is_float(start->type)
          ? real_steps(start->type, load_real(start, 0), load_real(limit, 0), load_real(step, 0))
          : integer_steps(load_int(start, 0), load_int(limit, 0), load_int(step, 0));
  if (!(count <= (double)MAX_ELEMENTS)) return over_limit("it would have %g elements", count);
  output->dims[0] = (int64_t)MAX(count, 0);
  return NULL;
}

/* The three usual types take whole blocks, which the compiler vectorises. Gives how many it
 * wrote. */
static size_t count_in_blocks(const tensor *output, const tensor *start, const tensor *step) {
  const size_t count = ulna_tensor_count(output) / BLOCK * BLOCK;
  if (output->type == ULNA_FLOAT32) {
    double first = load_real(start, 0), pace = load_real(step, 0);
    float *values = output->data;
    for (size_t at = 0; at < count; at += BLOCK, values += BLOCK)
      for (int i = 0; i < BLOCK; i++) values[i] = (float)(first + ((double)at + i) * pace);
    return count;
  }
  uint64_t first = (uint64_t)load_int(start, 0), pace = (uint64_t)load_int(step, 0);
  if (output->type == ULNA_INT32) {
    uint32_t *values = output->data, offsets[BLOCK];
    for (size_t i = 0; i < BLOCK; i++) offsets[i] = (uint32_t)(i * pace);
    for (size_t at = 0; at < count; at += BLOCK, values += BLOCK, first += BLOCK * pace)
      for (size_t i = 0; i < BLOCK; i++) values[i] = (uint32_t)first + offsets[i];
  } else if (output->type == ULNA_INT64) {
    uint64_t *values = output->data, offsets[BLOCK];
    for (size_t i = 0; i < BLOCK; i++) offsets[i] = i * pace;
    for (size_t at = 0; at < count; at += BLOCK, values += BLOCK, first += BLOCK * pace)
      for (size_t i = 0; i < BLOCK; i++) values[i] = first + offsets[i];
  }
  return output->type == ULNA_INT32 || output->type == ULNA_INT64 ? count : 0;
}

ulna_status range_reference(layer_call *call) {
  const tensor *start = input_of(call, 0), *step = input_of(call, 2), *output = output_of(call, 0);
  size_t done = count_in_blocks(output, start, step), count = ulna_tensor_count(output);
  if (type_is_float(output->type)) {
    double first = load_real(start, 0), pace = load_real(step, 0);
    for (size_t i = done; i < count; i++) store_real(output, i, first + (double)i * pace);
  } else {
    uint64_t first = (uint64_t)load_int(start, 0), pace = (uint64_t)load_int(step, 0);
    for (size_t i = done; i < count; i++) store_int(output, i, (int64_t)(first + i * pace));
  }
  return NULL;
}

/* ---- NonZero ---- */

#define MARKS 256

/* Marks which of up to MARKS elements from `first` on are not zero, and returns how many it saw. */
static size_t mark_non_zero(const tensor *t, size_t first, size_t end, uint8_t marks[MARKS]) {
  size_t count = MIN(end - first, MARKS);
  memset(marks, 0, MARKS);
  if (t->type == ULNA_BOOL) {
    memcpy(marks, (const uint8_t *)t->data + first, count);
  } else if (t->type == ULNA_FLOAT32) {
    float values[MARKS] = {0};
    memcpy(values, (const char *)t->data + first * sizeof(float), count * sizeof(float));
    for (size_t i = 0; i < MARKS; i++) marks[i] = values[i] != 0;
  } else {
    for (size_t i = 0; i < count; i++) marks[i] = load_real(t, first + i) != 0;
  }
  return count;
}

ulna_status non_zero_check(layer_call *call) {
  TRY(require_not_complex(input_of(call, 0)));
  return output_type(output_of(call, 0), ULNA_INT64);
}

ulna_status non_zero_shape(layer_call *call) {
  const tensor *input = input_of(call, 0);
  size_t count = ulna_tensor_count(input);
  int64_t found = input->data || (shape_is_known(&input->shape) && !count) ? 0 : ULNA_OPEN;
  for (size_t at = 0; input->data && at < count;) {
    uint8_t marks[MARKS];
    at += mark_non_zero(input, at, count, marks);
    uint16_t marked = 0;
    for (size_t i = 0; i < MARKS; i++) marked += marks[i] != 0;
    found += marked;
  }
  output_of(call, 0)->shape = (ulna_shape){2, {found, input->shape.rank}};
  return NULL;
}

ulna_status non_zero_reference(layer_call *call) {
  const tensor *input = input_of(call, 0);
  int64_t *output = output_of(call, 0)->data, coordinates[ULNA_MAX_RANK] = {0};
  int last = input->shape.rank - 1;
  ulna_shape rows = input->shape;
  size_t width = (size_t)rows.dims[--rows.rank], row_start = 0;
  for (size_t first = 0, count = ulna_tensor_count(input); first < count; first += MARKS) {
    uint8_t marks[MARKS], hits[MARKS];
    size_t seen = mark_non_zero(input, first, count, marks), hit_count = 0;
    for (size_t i = 0; i < seen; i++) { /* without a branch, which could not be predicted */
      hits[hit_count] = (uint8_t)i;
      hit_count += marks[i] != 0;
    }
    for (size_t i = 0; i < hit_count; i++) {
      for (; first + hits[i] >= row_start + width; row_start += width)
        shape_next_index(&rows, coordinates);
      for (int d = 0; d < last; d++) *output++ = coordinates[d];
      *output++ = (int64_t)(first + hits[i] - row_start);
    }
  }
  return NULL;
}
