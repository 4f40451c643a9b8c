/* Frames and real values into tensors. */
#include "support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"

static const ulna_pixel_scaling as_is = {{0, 0, 0}, {1, 1, 1}};

static ulna_tensor holding(ulna_type type, ulna_shape shape, void *data) {
  return (ulna_tensor){.type = type, .shape = shape, .data = data};
}

TEST(formats_layouts_and_scaling) {
  const uint8_t pixels[] = {10, 20, 30, 0, 0, 255};
  const ulna_pixel_scaling scaling = {{10, 0, 5}, {1, 2, 5}};
  float last[6], first[6], grey[2];
  ulna_frame frame = {pixels, 2, 1, 0, ULNA_RGB};
  ulna_tensor t = holding(ULNA_FLOAT32, SHAPE(1, 1, 2, 3), last);
  assert_ok(ulna_tensor_set_frame(&t, &frame, &scaling));
  assert_memory_equal(last, ((float[]){0, 10, 5, -10, 0, 50}), sizeof last);

  frame.format = ULNA_BGR;
  t = holding(ULNA_FLOAT32, SHAPE(1, 3, 1, 2), first);
  assert_ok(ulna_tensor_set_frame(&t, &frame, &as_is));
  assert_memory_equal(first, ((float[]){30, 255, 20, 0, 10, 0}), sizeof first);
  t = holding(ULNA_FLOAT32, SHAPE(1, 2, 1), grey);
  assert_ok(ulna_tensor_set_frame(&t, &frame, &as_is));
  assert_memory_equal(grey, ((float[]){22, 76}), sizeof grey);

  int8_t steps[6];
  frame.format = ULNA_GREY;
  t = holding(ULNA_INT8, SHAPE(1, 1, 2, 3), steps);
  t.quantization = (ulna_quantization){1, &(float){0.1F}, &(int32_t){-1}};
  assert_ok(ulna_tensor_set_frame(&t, &frame, &scaling));
  assert_memory_equal(steps, ((int8_t[]){-1, 49, 9, 99, 99, 29}), sizeof steps);
}

/* The last row has no gap after it, and ends at a guard page. */
RANDOM_TEST(row_gaps_change_nothing, 60) {
  ulna_frame dense = {NULL, net_pick(net, 1, 40), net_pick(net, 1, 40), 0, net_pick(net, 0, 2)};
  int64_t row = dense.width * (dense.format == ULNA_GREY ? 1 : 3);
  dense.pixels = net_fill(net, plain_tensor(ULNA_UINT8, SHAPE(dense.height, row)), 0, 255).data;
  ulna_frame gapped = dense;
  gapped.row_stride = row + net_pick(net, 1, 9);
  size_t size = gapped.row_stride * (dense.height - 1) + row;
  uint8_t *pixels = guarded_allocate(size);
  for (int y = 0; y < dense.height; y++)
    memcpy(pixels + y * gapped.row_stride, dense.pixels + y * row, row);
  gapped.pixels = pixels;

  ulna_type type = NET_ONE_OF(net, ULNA_UINT8, ULNA_FLOAT16, ULNA_FLOAT32, ULNA_INT64);
  ulna_shape shape = seed % 3 ? SHAPE(1, net_pick(net, 1, 30), net_pick(net, 1, 30), 3)
                              : SHAPE(1, dense.height, dense.width, 1);
  ulna_tensor expected = net_fill(net, plain_tensor(type, shape), 0, 0), got = expected;
  got.data = guarded_allocate(ulna_tensor_size(&got));
  assert_ok(ulna_tensor_set_frame(&expected, &dense, &as_is));
  assert_ok(ulna_tensor_set_frame(&got, &gapped, &as_is));
  assert_memory_equal(got.data, expected.data, ulna_tensor_size(&got));
  guarded_release(got.data, ulna_tensor_size(&got));
  guarded_release(pixels, size);
  net_destroy(net);
}

static void *counted_allocate(void *count, size_t size, size_t alignment) {
  ++*(int *)count;
  return default_allocator().allocate(NULL, size, alignment);
}

static void counted_release(void *count, void *memory) {
  (void)count;
  default_allocator().release(NULL, memory);
}

/* The frame and the tensor end at guard pages. Every instruction set is within a level of the
 * first. */
RANDOM_TEST(a_repeated_conversion_allocates_nothing_and_stays_in_bounds, 300) {
  static const int pixel_bytes[] = {3, 3, 1, 4, 4, 2, 1, 1, 1};
  ulna_frame frame = {NULL, net_pick(net, 1, 90),        net_pick(net, 1, 50),
                      0,    net_pick(net, 0, ULNA_I420), net_pick(net, 0, 3)};
  int pairs = (frame.width + 1) / 2;
  size_t size = (size_t)frame.height *
                (frame.format == ULNA_YUYV ? 4 * pairs : frame.width * pixel_bytes[frame.format]);
  if (frame.format >= ULNA_NV12) size += (size_t)2 * pairs * ((frame.height + 1) / 2);
  uint8_t *pixels = guarded_allocate(size);
  frame.pixels = memcpy(
      pixels, net_fill(net, plain_tensor(ULNA_UINT8, SHAPE((int64_t)size)), 0, 255).data, size);
  ulna_frame_options options = {.quarter_turns = net_pick(net, -4, 4),
                                .mirror = seed & 1,
                                .fit = net_pick(net, 0, 2),
                                .antialias = seed & 2};
  int64_t height = net_pick(net, 4, 70), width = net_pick(net, 4, 70);
  ulna_tensor t = plain_tensor(NET_ONE_OF(net, ULNA_UINT8, ULNA_FLOAT32, ULNA_INT16),
                               seed & 4 ? SHAPE(height, width, 3) : SHAPE(3, height, width));
  size_t count = ulna_tensor_count(&t);
  float *values = calloc(2 * count, sizeof(float));
  t.data = guarded_allocate(ulna_tensor_size(&t));
  for (size_t level = 0; cpu_level_name(level); level++) {
    int allocations = 0;
    ulna_runtime *runtime;
    ulna_converter *converter;
    set_environment("ULNA_MAX_ISA", cpu_level_name(level));
    assert_ok(ulna_runtime_create(
        &(ulna_runtime_options){1, {counted_allocate, counted_release, &allocations}}, &runtime));
    assert_ok(ulna_converter_create(runtime, &converter));
    for (int run = 0; run < 2; run++) {
      allocations = 0;
      assert_ok(ulna_converter_run(converter, &frame, &options, &t, NULL));
      assert_int_equal(allocations == 0, run);
    }
    assert_ok(ulna_tensor_dequantize(&t, values + (level ? count : 0), count));
    for (size_t i = 0; level && i < count; i++)
      assert_true(fabsf(values[i] - values[count + i]) <= 1);
    ulna_converter_destroy(converter);
    ulna_runtime_destroy(runtime);
  }
  set_environment("ULNA_MAX_ISA", NULL);
  free(values);
  guarded_release(t.data, ulna_tensor_size(&t));
  guarded_release(pixels, size);
  net_destroy(net);
}

/* Without antialiasing every sample would fall on a dark column. */
TEST(shrinking_averages) {
  uint8_t stripes[27], small[9];
  for (int x = 0; x < 27; x++) stripes[x] = x % 3 == 1 ? 0 : 150;
  ulna_tensor t = holding(ULNA_UINT8, SHAPE(1, 1, 9, 1), small);
  assert_ok(ulna_tensor_set_frame(&t, &(ulna_frame){stripes, 27, 1, 0, ULNA_GREY}, &as_is));
  for (int x = 1; x < 8; x++) assert_int_equal(small[x], 100);
}

TEST(bad_frames_are_refused) {
  uint8_t bytes[12] = {0};
  const ulna_frame frame = {bytes, 2, 2, 0, ULNA_RGB};
  const ulna_tensor good = holding(ULNA_UINT8, SHAPE(1, 2, 2, 3), bytes);
  const struct {
    ulna_tensor tensor;
    ulna_frame frame;
    ulna_pixel_scaling scaling;
    const char *words;
  } cases[] = {
      {holding(ULNA_UINT8, SHAPE(12), bytes), frame, as_is, "not one picture"},
      {holding(ULNA_UINT8, SHAPE(2, 2, 1, 3), bytes), frame, as_is, "not one picture"},
      {holding(ULNA_UINT8, SHAPE(1, ULNA_OPEN, 2, 3), bytes), frame, as_is, "not one picture"},
      {holding(ULNA_BOOL, good.shape, bytes), frame, as_is, "cannot hold pixels"},
      {holding(ULNA_UINT8, good.shape, NULL), frame, as_is, "no data"},
      {good, {bytes, 0, 2}, as_is, "no pixels"},
      {good, {bytes, 2, 2, 5}, as_is, "stride"},
      {good, {bytes, 2, 2, 0, 77}, as_is, "format"},
      {good, frame, {{0}}, "std"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    assert_error(ulna_tensor_set_frame(&cases[i].tensor, &cases[i].frame, &cases[i].scaling),
                 ULNA_ERROR_ARGUMENT, cases[i].words);
}

TEST(quantising_rounds_to_even_and_saturates) {
  float values[] = {0.25F, 0.75F, -1e9F, INFINITY, NAN};
  int8_t steps[5];
  ulna_tensor t = holding(ULNA_INT8, SHAPE(5), steps);
  t.quantization = (ulna_quantization){1, &(float){0.5F}, &(int32_t){-3}};
  assert_ok(ulna_tensor_quantize(&t, values, 5));
  assert_memory_equal(steps, ((int8_t[]){-3, -1, -128, 127, -3}), sizeof steps);
  assert_ok(ulna_tensor_dequantize(&t, values, 5));
  assert_memory_equal(values, ((float[]){0, 1, -62.5F, 65, 0}), sizeof values);
  assert_error(ulna_tensor_dequantize(&t, values, 4), ULNA_ERROR_ARGUMENT, "4 values");
}
