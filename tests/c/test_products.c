/* CpuAcc's convolutions and matrix products against their references. */
#include <math.h>
#include <string.h>

#include "support.h"

/* How a layer's numbers are stored. */
typedef enum numerics {
  FLOATS,
  HALVES,
  HALF_WEIGHTS,
  BYTE_WEIGHTS,
  NIBBLE_WEIGHTS,
  DYNAMIC_INPUT,
  PER_CHANNEL,
  ASYMMETRIC,
  CHANNEL_ZERO_POINTS,
  HUGE_BIAS,
  WIDE_INPUT,
  FLOAT_OUTPUT,
  PLAIN_SUMS,
  NUMERICS
} numerics;

typedef struct product_case {
  test_net *net;
  numerics kind;
  bool constant; /* the weights and bias */
  ulna_param params[12];
  size_t param_count;
} product_case;

static void add_param(product_case *c, ulna_param param) { c->params[c->param_count++] = param; }

static product_case start_case(test_net *net, int seed) {
  return (product_case){
      .net = net, .kind = (numerics)(seed % NUMERICS), .constant = net_pick(net, 0, 4) > 0};
}

/* A float16 result may round the other way. */
static void check_case(const product_case *c) {
  net_check(c->net, c->kind == HALVES ? 0x1p-10 : 1e-4);
}

static ulna_tensor activations(const product_case *c, ulna_shape shape) {
  test_net *net = c->net;
  if (c->kind <= DYNAMIC_INPUT)
    return plain_tensor(c->kind == HALVES ? ULNA_FLOAT16 : ULNA_FLOAT32, shape);
  if (c->kind == WIDE_INPUT) return net_quantized(net, ULNA_INT16, shape, 4.0F / 32768, 0);
  bool is_signed = net_pick(net, 0, 1);
  return net_quantized(net, is_signed ? ULNA_INT8 : ULNA_UINT8, shape, 4.0F / 128,
                       (int32_t)net_pick(net, 80, 170) - (is_signed ? 128 : 0));
}

/* Weights whose sums over `depth` products stay near 1. */
static ulna_tensor make_weights(const product_case *c, ulna_shape shape, int axis, int64_t depth) {
  test_net *net = c->net;
  float size = 1 / sqrtf((float)depth);
  switch (c->kind) {
  case FLOATS: return net_fill(net, plain_tensor(ULNA_FLOAT32, shape), -size, size);
  case HALVES:
  case HALF_WEIGHTS:
    return net_fill(net, plain_tensor(net_pick(net, 0, 3) ? ULNA_FLOAT16 : ULNA_BFLOAT16, shape),
                    -size, size);
  case BYTE_WEIGHTS:
    return net_per_axis(net, ULNA_INT8, shape, (int)net_pick(net, 0, shape.rank - 1), size / 128);
  case NIBBLE_WEIGHTS: {
    ulna_tensor t = plain_tensor(net_pick(net, 0, 1) ? ULNA_INT4 : ULNA_UINT4, shape);
    int along = (int)net_pick(net, 0, shape.rank - 1), block = (int)NET_ONE_OF(net, 4, 32);
    shape.dims[along] = (shape.dims[along] + block - 1) / block;
    ulna_tensor scales = net_fill(net, plain_tensor(ULNA_FLOAT32, shape), size / 16, size / 8);
    t.quantization = (ulna_quantization){ulna_tensor_count(&scales), scales.data,
                                         net_fill(net, plain_tensor(ULNA_INT32, shape), 0, 7).data,
                                         along, block};
    return t;
  }
  case ASYMMETRIC:
    return net_quantized(net, ULNA_UINT8, shape, size / 128,
                         (int32_t)NET_ONE_OF(net, 0, 100, 128, 140, 255));
  case CHANNEL_ZERO_POINTS: {
    ulna_tensor t = net_per_axis(net, ULNA_UINT8, shape, axis, size / 128);
    t.quantization.zero_points =
        net_fill(net, plain_tensor(ULNA_INT32, SHAPE(shape.dims[axis])), 110, 150).data;
    return t;
  }
  default:
    if (net_pick(net, 0, 5) == 0) return net_quantized(net, ULNA_UINT8, shape, size / 128, 120);
    if (net_pick(net, 0, 5) == 0) return net_per_axis(net, ULNA_INT4, shape, axis, size / 8);
    /* Converters leave out -128, and some kernels count on that. */
    return net_fill(net, net_per_axis(net, ULNA_INT8, shape, axis, size / 128),
                    net_pick(net, 0, 3) ? -INT8_MAX : INT8_MIN, INT8_MAX);
  }
}

static ulna_id add_operand(const product_case *c, ulna_tensor t) {
  return c->constant ? net_constant(c->net, t) : net_input(c->net, t);
}

static ulna_id add_bias(const product_case *c, int64_t channels) {
  test_net *net = c->net;
  if (net_pick(net, 0, 5) == 0 || (c->kind == FLOAT_OUTPUT && !c->constant)) return ULNA_NONE;
  if (c->kind <= DYNAMIC_INPUT) return add_operand(c, plain_tensor(ULNA_FLOAT32, SHAPE(channels)));
  ulna_tensor t =
      plain_tensor(c->kind == WIDE_INPUT && c->constant ? ULNA_INT64 : ULNA_INT32, SHAPE(channels));
  t = net_fill(net, t, c->kind == WIDE_INPUT ? -5e6 : -5e3, c->kind == WIDE_INPUT ? 5e6 : 5e3);
  if (c->kind == HUGE_BIAS) ((int32_t *)t.data)[0] = net_pick(net, 0, 1) ? INT32_MAX : INT32_MIN;
  return add_operand(c, t);
}

static ulna_id add_product(product_case *c, const char *type, ulna_id x, ulna_tensor weights,
                           int64_t channels) {
  test_net *net = c->net;
  static const char *const roundings[] = {"symmetric", "asymmetric", "whole"};
  if (c->kind == DYNAMIC_INPUT)
    add_param(c, (ulna_param)ULNA_CHOICE("rounding", roundings[net_pick(net, 0, 2)]));
  if (c->kind != PLAIN_SUMS && net_pick(net, 0, 1)) {
    add_param(c, (ulna_param)ULNA_FLOAT("min", -0.5F));
    add_param(c, (ulna_param)ULNA_FLOAT("max", 1.5F));
  }
  ulna_tensor output = c->kind == PLAIN_SUMS     ? plain_tensor(ULNA_INT32, NO_SHAPE)
                       : c->kind == FLOAT_OUTPUT ? plain_tensor(ULNA_FLOAT32, NO_SHAPE)
                                                 : activations(c, NO_SHAPE);
  ulna_id w = add_operand(c, weights), bias = add_bias(c, channels);
  size_t param_count = c->param_count;
  c->param_count = 0;
  return NET_LAYER(net, type, READS(x, w, bias), .params = c->params, .param_count = param_count,
                   GIVES(output));
}

static ulna_param pick_ints(test_net *net, const char *name, int count, int64_t low, int64_t high) {
  ulna_param param = {name, ULNA_PARAM_INTS, .count = (size_t)count};
  for (int i = 0; i < count; i++)
    param.ints[i] = net_pick(net, 0, 2) ? low : net_pick(net, low, high);
  return param;
}

/* `size` is that of a square window, or 0 for any. */
static ulna_id add_convolution(product_case *c, const char *type, ulna_id x, int64_t groups,
                               int64_t outputs, int64_t size) {
  test_net *net = c->net;
  ulna_shape input = shape_at(net, x), shape = input;
  int spatial = input.rank - 2;
  ulna_param dilations = pick_ints(net, "dilations", spatial, 1, size ? 1 : 3);
  ulna_param before = pick_ints(net, "pad_before", spatial, 0, 3),
             after = pick_ints(net, "pad_after", spatial, 0, 3);
  bool fits = true, forward = type[0] == 'C';
  int64_t depth = shape.dims[spatial + 1] /= groups;
  shape.dims[0] = outputs;
  for (int i = 0; i < spatial; i++) {
    depth *= shape.dims[i + 1] =
        size ? size : NET_ONE_OF(net, 1, 2, 3, 3, 3, 5, spatial < 3 ? 7 : 1);
    int64_t span = (shape.dims[i + 1] - 1) * dilations.ints[i] + 1,
            padding = before.ints[i] + after.ints[i];
    fits &= forward ? span <= input.dims[i + 1] + padding : padding < span + input.dims[i + 1] - 1;
  }
  add_param(c, dilations);
  add_param(c, pick_ints(net, "strides", spatial, 1, size ? 2 : 3));
  add_param(c, (ulna_param)ULNA_INT("groups", groups));
  if (fits && net_pick(net, 0, 1)) {
    add_param(c, before);
    add_param(c, after);
  } else {
    add_param(c, (ulna_param)ULNA_CHOICE("padding", "same"));
  }
  return add_product(c, type, x, make_weights(c, shape, 0, depth), outputs);
}

static void check_convolution(const char *type, test_net *net, int seed) {
  product_case c = start_case(net, seed);
  int spatial = (int)NET_ONE_OF(net, 1, 2, 2, 2, 2, c.kind == DYNAMIC_INPUT ? 2 : 3);
  int64_t groups = 1, inputs = NET_ONE_OF(net, 1, 3, 5, 16, 24),
          outputs = NET_ONE_OF(net, 1, 3, 8, 17, 40, 70);
  int64_t style = net_pick(net, 0, 3);
  if (style == 0) {
    groups = NET_ONE_OF(net, 2, 3, 16, 24, 35, 64, 130);
    inputs = outputs = 1;
  } else if (style == 1) {
    groups = net_pick(net, 2, 6);
    inputs = net_pick(net, 1, 5);
    outputs = NET_ONE_OF(net, 1, 2, 4, 18);
  }
  ulna_shape shape = {spatial + 2, {net_pick(net, 1, 2)}};
  for (int i = 1; i <= spatial; i++)
    shape.dims[i] = net_pick(net, 1, (type[0] == 'C' ? 24 : 12) / spatial);
  shape.dims[spatial + 1] = groups * inputs;
  ulna_tensor x = activations(&c, shape);
  if (c.kind < DYNAMIC_INPUT && seed % 2) x = net_add_specials(net, net_fill(net, x, -1, 1));
  add_convolution(&c, type, net_input(net, x), groups, groups * outputs,
                  spatial < 3 ? NET_ONE_OF(net, 0, 0, 3, 5) : 0);
  check_case(&c);
}

RANDOM_TEST(convolutions, 480) { check_convolution("Conv", net, seed); }

RANDOM_TEST(transposed_convolutions, 180) { check_convolution("TransposedConv", net, seed); }

RANDOM_TEST(matrix_products, 300) {
  product_case c = start_case(net, seed);
  int64_t rows = NET_ONE_OF(net, 1, 2, 7, 13, 30), columns = NET_ONE_OF(net, 1, 5, 16, 50, 64, 100);
  int64_t depth =
              NET_ONE_OF(net, 1, 3, 16, 37, c.kind == FLOATS || c.kind == WIDE_INPUT ? 4100 : 130),
          batch = net_pick(net, 1, 3);
  bool transpose_a = net_pick(net, 0, 3) == 0, transpose_b = net_pick(net, 0, 1),
       batched = net_pick(net, 0, 2) == 0;
  ulna_shape a = SHAPE(net_pick(net, 1, 2), net_pick(net, 0, 1) ? batch : 1,
                       transpose_a ? depth : rows, transpose_a ? rows : depth);
  ulna_shape b =
      SHAPE(batched ? batch : 1, transpose_b ? columns : depth, transpose_b ? depth : columns);
  add_param(&c, (ulna_param)ULNA_FLAG("transpose_a", transpose_a));
  add_param(&c, (ulna_param)ULNA_FLAG("transpose_b", transpose_b));
  add_product(&c, "MatMul", net_input(net, activations(&c, a)),
              make_weights(&c, b, transpose_b ? 1 : 2, depth), columns);
  check_case(&c);
}

static ulna_id add_follower(const product_case *c, ulna_id x, ulna_id earlier) {
  test_net *net = c->net;
  ulna_shape shape = shape_at(net, x);
  bool alike = !memcmp(shape_at(net, earlier).dims, shape.dims, 4 * sizeof *shape.dims);
  switch (net_pick(net, 0, 5)) {
  case 0: return NET_LAYER(net, "Unary", READS(x), WITH(ULNA_CHOICE("op", "hard_swish")));
  case 1:
    return NET_LAYER(net, "Binary",
                     READS(x, alike ? earlier : net_input(net, activations(c, shape))),
                     WITH(ULNA_FLOAT("min", 0)));
  case 2:
    return NET_LAYER(net, "Binary",
                     READS(x, net_constant(net, activations(c, SHAPE(shape.dims[3])))),
                     WITH(ULNA_CHOICE("op", "prelu")));
  default: return x;
  }
}

/* Maps that are large enough for bands, strips, slices, Winograd's tiles and several threads. */
RANDOM_TEST(fused_blocks, 48) {
  product_case c = start_case(net, seed);
  c.kind = (numerics[]){FLOATS, PER_CHANNEL, FLOATS, ASYMMETRIC}[seed % 4];
  c.constant = true;
  const ulna_shape shapes[] = {SHAPE(1, 45, 38, 24), SHAPE(2, 7, 9, 140), SHAPE(1, 5, 1500, 16),
                               SHAPE(1, 13, 14, 32)};
  ulna_shape shape = shapes[seed / 4 % 4];
  ulna_id first = net_input(net, activations(&c, shape)), x = first;
  for (int64_t layers = net_pick(net, 2, 4), channels = shape.dims[3]; layers > 0; layers--) {
    int64_t style = net_pick(net, 0, 4);
    if (style < 2)
      x = add_convolution(&c, "Conv", x, channels, channels, NET_ONE_OF(net, 0, 3, 3, 5));
    else
      x = add_convolution(&c, "Conv", x, 1,
                          channels =
                              shape.dims[3] * (style == 2 && channels == shape.dims[3] ? 2 : 1),
                          style == 4 ? 3 : 1);
    x = add_follower(&c, x, first);
  }
  check_case(&c);
}

/* So wide that only the windows at the edges are copied. No NaN may come round from another line.
 */
RANDOM_TEST(wide_depthwise_maps, 40) {
  product_case c = {net, FLOATS, true};
  int64_t channels = NET_ONE_OF(net, 16, 32, 80);
  ulna_shape shape = SHAPE(1 + seed % 2, net_pick(net, 12, 30), net_pick(net, 50, 130), channels);
  ulna_id x = net_input(net, net_add_specials(net, net_fill(net, activations(&c, shape), -1, 1))),
          y = add_convolution(&c, "Conv", x, channels, channels, NET_ONE_OF(net, 0, 3, 3, 5));
  if (seed % 3) add_follower(&c, add_convolution(&c, "Conv", y, 1, channels, 1), x);
  check_case(&c);
}

/* Windows of any height, and those within one line. A NaN reaches only the windows that hold it. */
RANDOM_TEST(long_depthwise_windows, 200) {
  product_case c = {net, FLOATS, seed % 5};
  int64_t channels = NET_ONE_OF(net, 3, 16, 20, 42, 130), step = NET_ONE_OF(net, 1, 1, 1, 2),
          height = seed % 2 ? net_pick(net, 3, 14) : 1, width = net_pick(net, 1, seed % 2 ? 5 : 33);
  ulna_shape shape = SHAPE(1, seed % 4 ? net_pick(net, 2, 23) : 1, net_pick(net, 1, 70), channels);
  ulna_id x = net_input(net, net_add_specials(net, net_fill(net, activations(&c, shape), -1, 1)));
  add_param(&c, (ulna_param)ULNA_INT("groups", channels));
  add_param(&c, (ulna_param)ULNA_CHOICE("padding", "same"));
  add_param(&c, (ulna_param)ULNA_INTS("strides", NET_ONE_OF(net, 1, 1, 1, 2), step));
  add_param(&c, (ulna_param)ULNA_INTS("dilations", 1, seed % 3 ? step : 2));
  ulna_tensor w = make_weights(&c, SHAPE(channels, height, width, 1), 0, height * width);
  add_product(&c, "Conv", x, w, channels);
  check_case(&c);
}

/* Wide enough for Winograd's tiles on every instruction set, with the largest sums that bytes give,
 * and for 16-bit sums that int32 cannot hold. */
RANDOM_TEST(wide_windows, 12) {
  product_case c = start_case(net, seed);
  c.kind = (numerics[]){PER_CHANNEL, ASYMMETRIC, CHANNEL_ZERO_POINTS, WIDE_INPUT}[seed % 4];
  c.constant = true;
  int64_t inputs = c.kind == WIDE_INPUT ? 150 : NET_ONE_OF(net, 66, 128),
          side = c.kind == WIDE_INPUT ? 5 : 22;
  ulna_tensor x = activations(&c, SHAPE(1, side, side + 1, inputs)),
              w = make_weights(&c, SHAPE(70, 3, 3, inputs), 0, 9 * inputs);
  if (seed % 12 == 4) {
    double top = x.type == ULNA_INT8 ? 127 : 255;
    x = net_fill(net, x, top - 1, top);
    w = net_fill(net, net_quantized(net, ULNA_INT8, w.shape, 4e-6F, 0), 126, 127);
  }
  add_param(&c, (ulna_param)ULNA_CHOICE("padding", "same"));
  add_product(&c, "Conv", net_input(net, x), w, 70);
  check_case(&c);
}

/* Fills an image, and gives it values that are not finite and one huge element. */
static ulna_tensor with_outliers(test_net *net, ulna_tensor image) {
  image = net_add_specials(net, net_fill(net, image, -1, 1));
  ((float *)image.data)[net_pick(net, 0, (int64_t)ulna_tensor_count(&image) - 1)] = 1e8F;
  return image;
}

typedef enum tile_trap { NO_DATA, UNEVEN_BANDS, BLIND_COLUMN, MASKED_TAPS, TILE_TRAPS } tile_trap;

/* One band of a raster has a region with no data. It must not reach the windows beside it, even if
 * another band is far larger, or if a window covers it only with weights of 0. */
RANDOM_TEST(no_data_regions, 3 * TILE_TRAPS) {
  enum { SIDE = 22, BANDS = 32 };
  tile_trap trap = (tile_trap)(seed % TILE_TRAPS);
  ulna_tensor x = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(1, SIDE, SIDE, BANDS)), 0, 1),
              w = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(BANDS, 3, 3, BANDS)), 0, 0.01);
  float(*pixels)[BANDS] = x.data, (*taps)[BANDS] = w.data;
  int64_t first = net_pick(net, 5 * SIDE, 10 * SIDE), count = net_pick(net, 1, 8 * SIDE);
  for (int64_t i = 0; i < SIDE * SIDE; i++) {
    if (i >= first && i < first + count) pixels[i][3] = trap == MASKED_TAPS ? 1e8F : 9999;
    if (trap == UNEVEN_BANDS || trap == BLIND_COLUMN) pixels[i][7] *= 1e6F;
  }
  for (size_t i = 0; i < 9 * BANDS; i++) {
    if (trap == UNEVEN_BANDS || (trap == BLIND_COLUMN && i < 9)) taps[i][7] *= 1e-6F;
    if (trap == MASKED_TAPS && i % 9 >= 4) memset(taps[i], 0, sizeof taps[i]);
  }
  NET_LAYER(net, "Conv", READS(net_input(net, x), net_constant(net, w)),
            WITH(ULNA_CHOICE("padding", "same")));
  net->kernel = "winograd.f32";
  net->kernel_yields_to = CPU_SME2;
  net_check(net, 2e-5);
}

/* Each form of Winograd's tiles, plain and dilated, on maps that end in partial tiles. */
TEST(tiled_windows) {
  static const struct {
    int64_t height, width, up; /* `up` is the stride of a TransposedConv */
  } windows[] = {{3, 3}, {5, 5},  {1, 3}, {3, 1},    {1, 4},    {5, 1},   {1, 7},
                 {7, 1}, {1, 11}, {9, 1}, {4, 4, 2}, {5, 5, 2}, {1, 6, 2}};
  for (int seed = 0; seed < test_rounds(4 * COUNT_OF(windows)); seed++) {
    test_net *net = net_create((uint64_t)seed);
    size_t index = (size_t)seed / 2 % COUNT_OF(windows);
    int64_t height = windows[index].height, width = windows[index].width, up = windows[index].up,
            inputs = up ? 58 : NET_ONE_OF(net, 62, 72), outputs = up ? 32 : NET_ONE_OF(net, 60, 96),
            dilation = seed % 2 && !up ? net_pick(net, 2, 3) : 1;
    bool bytes = seed % 2 && height == width && (up ? height == 5 : height == 3);
    product_case c = {net, bytes ? PER_CHANNEL : FLOATS, true};
    int64_t length = 12 * MAX(dilation, 1 + (MIN(height, width) == 1)) - net_pick(net, 0, 1);
    ulna_tensor image =
        activations(&c, SHAPE(1, height > 1 ? length : 5, width > 1 ? length : 5, inputs));
    if (!bytes && seed >= 2 * (int)COUNT_OF(windows)) image = with_outliers(net, image);
    ulna_id x = net_input(net, image);
    add_param(&c, (ulna_param)ULNA_CHOICE("padding", "same"));
    add_param(&c, (ulna_param)ULNA_INTS("dilations", dilation, dilation));
    if (up) add_param(&c, (ulna_param)ULNA_INTS("strides", MIN(height, up), up));
    ulna_tensor weights =
        make_weights(&c, SHAPE(outputs, height, width, inputs), 0, height * width * inputs);
    add_follower(&c, add_product(&c, up ? "TransposedConv" : "Conv", x, weights, outputs), x);
    net->core = "zen5";
    net->kernel = bytes ? NULL : "winograd.f32";
    net->kernel_yields_to = CPU_SME2;
    check_case(&c);
  }
}

/* Windows so dilated that most taps meet only padding. */
RANDOM_TEST(atrous_windows, 12) {
  product_case c = {net, FLOATS, true};
  int64_t channels = NET_ONE_OF(net, 50, 70), stride = seed % 3 ? 1 : 2;
  ulna_id x = net_input(
      net, activations(&c, SHAPE(1, net_pick(net, 3, 14), net_pick(net, 3, 14), channels)));
  add_param(&c, (ulna_param)ULNA_CHOICE("padding", "same"));
  add_param(&c, (ulna_param)ULNA_INTS("dilations", net_pick(net, 1, 9), net_pick(net, 4, 16)));
  add_param(&c, (ulna_param)ULNA_INTS("strides", stride, stride));
  ulna_tensor weights = make_weights(
      &c, SHAPE(channels, net_pick(net, 1, 3), net_pick(net, 2, 3), channels), 0, 9 * channels);
  ulna_id y = add_product(&c, "Conv", x, weights, channels);
  if (stride == 1) NET_LAYER(net, "Binary", READS(y, x));
  check_case(&c);
}

/* Such a window would need gigabytes of padding, so CpuRef takes it. */
TEST(vast_window) {
  product_case c = {net_create(0), FLOATS, true};
  c.net->backends = "CpuAcc,CpuRef";
  ulna_id x = net_input(c.net, activations(&c, SHAPE(1, 8, 8, 16)));
  add_param(&c, (ulna_param)ULNA_CHOICE("padding", "same"));
  add_param(&c, (ulna_param)ULNA_INTS("dilations", 60000, 60000));
  add_product(&c, "Conv", x, make_weights(&c, SHAPE(16, 3, 3, 16), 0, 16), 16);
  check_case(&c);
}

/* Quantised weights that are large enough to stay so. */
RANDOM_TEST(weight_only_products, 40) {
  product_case c = start_case(net, seed);
  c.kind = seed % 2 ? NIBBLE_WEIGHTS : BYTE_WEIGHTS;
  c.constant = true;
  int64_t rows = NET_ONE_OF(net, 1, 3, 5, 33), depth = NET_ONE_OF(net, 160, 512, 800),
          columns = 36000 / depth;
  bool transpose_b = net_pick(net, 0, 1);
  add_param(&c, (ulna_param)ULNA_FLAG("transpose_b", transpose_b));
  ulna_tensor weights =
      make_weights(&c, transpose_b ? SHAPE(columns, depth) : SHAPE(depth, columns), 0, depth);
  ulna_id y = add_product(&c, "MatMul", net_input(net, activations(&c, SHAPE(rows, depth))),
                          weights, columns);
  NET_LAYER(net, "Binary", READS(y, net_input(net, activations(&c, SHAPE(rows, columns)))));
  const ulna_quantization *q = &weights.quantization;
  bool along_k = q->count > 1 && q->axis == transpose_b;
  if (q->block ? along_k && q->block % 16 == 0 : !along_k) net->kernel = "weight-only";
  check_case(&c);
}

/* Each kind of numbers that a matrix unit multiplies, and so each epilogue, at each streaming
 * length. */
TEST(matrix_unit_products) {
  static const numerics kinds[] = {FLOATS,    PER_CHANNEL, ASYMMETRIC,  DYNAMIC_INPUT,
                                   HUGE_BIAS, PLAIN_SUMS,  FLOAT_OUTPUT};
  cpu_info cpu;
  assert_ok(cpu_detect(&cpu));
  cpu_features unit = cpu.features & (CPU_SME2 | CPU_AMX);
  for (int seed = 0; unit && seed < MAX(test_rounds(35), (int)COUNT_OF(kinds)); seed++) {
    test_net *net = net_create((uint64_t)seed);
    product_case c = start_case(net, seed);
    c.kind = kinds[(size_t)seed % COUNT_OF(kinds)];
    int64_t size = NET_ONE_OF(net, 1, 1, 3), outputs = NET_ONE_OF(net, 90, 96, 125),
            inputs = (c.kind == FLOATS ? 70 : 360) / size / size + net_pick(net, 0, 3);
    ulna_tensor image = activations(&c, SHAPE(1, NET_ONE_OF(net, 7, 9), 13, inputs));
    if (c.kind == FLOATS) image = net_add_specials(net, net_fill(net, image, -1, 1));
    ulna_id x = net_input(net, image);
    add_param(&c, (ulna_param)ULNA_CHOICE("padding", "same"));
    ulna_tensor w = make_weights(&c, SHAPE(outputs, size, size, inputs), 0, size * size * inputs);
    ulna_id y = add_product(&c, "Conv", x, w, outputs);
    if (c.kind == FLOATS)
      NET_LAYER(net, "Binary", READS(y, net_input(net, activations(&c, shape_at(net, y)))));
    set_streaming_length(seed);
    net->kernel = c.kind == FLOATS  ? "direct.f32.sme2"
                  : unit == CPU_AMX ? "direct.i8.amx"
                                    : "direct.i8.sme2";
    net->kernel_needs = c.kind == FLOATS ? CPU_SME2 : unit;
    check_case(&c);
  }
}

/* Neon takes sums as floats where it can bound them. These reach each bound and pass it, leave a
 * channel one value, meet ties, and have the most negative products that can be paired. */
TEST(bounded_sums) {
  for (int seed = 0; seed < test_rounds(200) + 30; seed++) {
    test_net *net = net_create((uint64_t)seed);
    bool depthwise = seed % 2, extreme = seed % 3 == 0;
    int64_t side = NET_ONE_OF(net, 1 + 2 * depthwise, 3, 5), stride = net_pick(net, 1, 2),
            outputs = NET_ONE_OF(net, 8, 16, 27, 40),
            inputs = depthwise ? outputs : NET_ONE_OF(net, 4, 16, 24);
    double bias = (double)NET_ONE_OF(net, 0, 1 << 22, 1 << 23, -(1 << 22), -(1 << 29),
                                     INT32_MAX - 999, INT32_MIN);
    float factor =
        ldexpf(net_pick(net, 0, 1) ? 1 : net_real(net, 0.5F, 1),
               bias ? (int)NET_ONE_OF(net, -8, -16, -17, -24, -27) : (int)net_pick(net, -9, -1));
    ulna_tensor x = net_quantized(net, ULNA_INT8,
                                  SHAPE(1, net_pick(net, 1, 9), net_pick(net, 1, 70), inputs), 1,
                                  (int32_t)NET_ONE_OF(net, -128, 3, 127)),
                w = net_quantized(net, ULNA_INT8,
                                  SHAPE(outputs, side, side, depthwise ? 1 : inputs), factor,
                                  (int32_t)NET_ONE_OF(net, 0, 0, 0, -7));
    w = net_fill(net, w, -INT8_MAX, extreme ? -INT8_MAX : INT8_MAX);
    memset(w.data, INT8_MIN, (size_t)NET_ONE_OF(net, 0, 1, 1, 9));
    double spread = (double)(side * side * w.shape.dims[3]) * 0x1p15;
    ulna_tensor b = net_fill(net, plain_tensor(ULNA_INT32, SHAPE(outputs)), 0, 999);
    for (int64_t i = 0, shift = (int64_t)(spread * net_real(net, 0, 2)); i < outputs; i++)
      ((int32_t *)b.data)[i] += (int32_t)(bias - ((bias > 0) - (bias < 0)) * (double)shift);
    NET_LAYER(net, "Conv",
              READS(net_input(net, net_fill(net, x, INT8_MIN, extreme ? -120 : INT8_MAX)),
                    net_constant(net, w), net_constant(net, b)),
              WITH(ULNA_CHOICE("padding", "same"), ULNA_INT("groups", depthwise ? outputs : 1),
                   ULNA_INTS("strides", stride, stride)),
              GIVES(net_quantized(net, ULNA_INT8, NO_SHAPE, 1,
                                  (int32_t)NET_ONE_OF(net, -128, -128, -3, 10))));
    if (depthwise && side == 3 && !w.quantization.zero_points[0] &&
        ((int8_t *)w.data)[1] != INT8_MIN)
      net->kernel = "sliding";
    net->kernel_needs = CPU_NEON;
    net_check(net, 0);
  }
}

/* Layers that share weights each keep their own bias and scales. */
TEST(shared_weights) {
  test_net *net = net_create(PER_CHANNEL);
  product_case c = {net, PER_CHANNEL, true};
  ulna_id x = net_input(net, activations(&c, SHAPE(3, 20))),
          w = net_constant(net, make_weights(&c, SHAPE(20, 20), 0, 20));
  for (int i = 0; i < 4; i++)
    x = NET_LAYER(net, "MatMul", READS(x, w, add_bias(&c, 20)),
                  WITH(ULNA_FLAG("transpose_b", true)), GIVES(activations(&c, NO_SHAPE)));
  net_check(net, 0);
}
