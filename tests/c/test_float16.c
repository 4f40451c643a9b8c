/* The float16 option: what it does with Arm's half-precision arithmetic, and what it leaves alone.
 * test_scaled.c has what it does on x86. */
#include <math.h>
#include <stdio.h>

#include "rig.h"

/* Of the sum of the products' sizes; see docs/arithmetic.md. */
#define ERROR_BOUND 0.043

static test_net *in_halves(uint64_t seed) {
  test_net *net = net_create(seed);
#if !defined(__x86_64__)
  net->float16 = true;
#endif
  net->kernel = ".f16";
  net->kernel_needs = CPU_NEON_FLOAT16;
  return net;
}

/* Float16 holds every sum of a few products of these, so a result is exact or wrong. */
static ulna_tensor small_integers(test_net *net, ulna_shape shape) {
  ulna_tensor t = net_fill(net, plain_tensor(ULNA_FLOAT32, shape), -2.4, 2.4);
  float *values = t.data;
  for (size_t i = 0, count = ulna_tensor_count(&t); i < count; i++) values[i] = rintf(values[i]);
  return t;
}

/* The same without zeros, which could mask a tap. */
static ulna_id small_weights(test_net *net, ulna_shape shape) {
  ulna_tensor t = small_integers(net, shape);
  float *values = t.data;
  for (size_t i = 0, count = ulna_tensor_count(&t); i < count; i++)
    if (values[i] == 0) values[i] = i % 2 ? 1 : -1;
  return net_constant(net, t);
}

static ulna_id add_binary(test_net *net, const char *op, ulna_id a, ulna_id b) {
  return NET_LAYER(net, "Binary", READS(a, b), WITH(ULNA_CHOICE("op", op)));
}

static ulna_id add_pointwise(test_net *net, ulna_id x, int64_t outputs) {
  return NET_LAYER(net, "Conv",
                   READS(x, small_weights(net, SHAPE(outputs, 1, 1, shape_at(net, x).dims[3]))));
}

/* ---- Products ---- */

SEEDED_TEST(exact_matrices, 100, in_halves) {
  int64_t rows = net_pick(net, 1, 20), columns = net_pick(net, 1, 70),
          depth = NET_ONE_OF(net, 1, 2, 7, 32, 33, 64, 65, 130, 302, 1025, 1100, 2177);
  bool by_rows = net_pick(net, 0, 1);
  ulna_id x = net_input(net, small_integers(net, SHAPE(rows, depth))),
          w = small_weights(net, by_rows ? SHAPE(columns, depth) : SHAPE(depth, columns)),
          bias = net_constant(net, small_integers(net, SHAPE(columns)));
  NET_LAYER(net, "MatMul", READS(x, w, bias),
            WITH(ULNA_FLAG("transpose_b", by_rows), ULNA_FLOAT("min", seed % 2 ? -9 : -INFINITY),
                 ULNA_FLOAT("max", seed % 3 ? INFINITY : 9)));
  net_check(net, 0);
}

/* At each streaming length. Odd runs lie beside NaN and infinities that they must not read. The
 * stride keeps Winograd's method away. */
SEEDED_TEST(exact_on_a_matrix_unit, 20, in_halves) {
  int64_t taps = seed % 3 ? 1 : 4, outputs = NET_ONE_OF(net, 64, 88, 123),
          inputs = 152 / taps + (seed % 2 == 0);
  ulna_tensor x = small_integers(net, SHAPE(1, NET_ONE_OF(net, 14, 18), 13, inputs));
  ulna_id y = NET_LAYER(net, "Conv",
                        READS(net_input(net, net_add_specials(net, x)),
                              small_weights(net, SHAPE(outputs, taps, 1, inputs)),
                              net_constant(net, small_integers(net, SHAPE(outputs)))),
                        WITH(ULNA_CHOICE("padding", "same"), ULNA_INTS("strides", 2, 1)));
  if (seed % 4 > 1)
    add_binary(net, "add", y, net_input(net, small_integers(net, shape_at(net, y))));
  set_streaming_length(seed);
  net->kernel = "direct.f16.sme2";
  net->kernel_needs = CPU_SME2;
  net_check(net, 0);
}

/* The clamp keeps the next layer's inputs small. */
static ulna_id add_window(test_net *net, const char *type, ulna_id x, ulna_shape weights,
                          int64_t stride, int64_t dilation) {
  return NET_LAYER(net, type,
                   READS(x, small_weights(net, weights),
                         net_constant(net, small_integers(net, SHAPE(weights.dims[0])))),
                   WITH(ULNA_CHOICE("padding", "same"),
                        ULNA_INT("groups", shape_at(net, x).dims[3] / weights.dims[3]),
                        ULNA_INTS("strides", stride, stride), ULNA_INTS("dilations", 1, dilation),
                        ULNA_FLOAT("min", -7), ULNA_FLOAT("max", 7)));
}

static ulna_id add_any_window(test_net *net, const char *type, ulna_id x, int64_t groups) {
  ulna_shape weights = SHAPE(groups * NET_ONE_OF(net, 1, 3, 8, 18, 28, 34), net_pick(net, 1, 4),
                             net_pick(net, 1, 3), shape_at(net, x).dims[3] / groups);
  int64_t stride = net_pick(net, 1, 2);
  return add_window(net, type, x, weights, stride, NET_ONE_OF(net, 1, 1, 3));
}

/* Odd runs and folded pixels lie beside NaN and infinities that they must not read. Winograd's
 * tiles may turn an infinity into NaN, so the window that gets those is never 3 by 3 with a stride
 * of 1 on an even count of channels. */
SEEDED_TEST(exact_convolutions, 150, in_halves) {
  int64_t groups = NET_ONE_OF(net, 1, 1, 2), inputs = NET_ONE_OF(net, 3, 5, 12, 35, 70);
  ulna_tensor x =
      small_integers(net, SHAPE(1, net_pick(net, 1, 5), net_pick(net, 1, 9), groups * inputs));
  if (inputs % 2) x = net_add_specials(net, x);
  ulna_id y = add_any_window(net, seed % 3 ? "Conv" : "TransposedConv", net_input(net, x), groups);
  if (seed % 2) add_any_window(net, "Conv", y, 1);
  net_check(net, 1e-4); /* for float32 tiles on other CPUs; float16 has no step so small */
}

SEEDED_TEST(exact_depthwise_convolutions, 150, in_halves) {
  int64_t channels = NET_ONE_OF(net, 2, 7, 8, 12, 16, 28, 41, 72),
          side = NET_ONE_OF(net, 1, 2, 3, 3, 5, 7, 9);
  ulna_tensor x =
      small_integers(net, SHAPE(1, net_pick(net, 1, 11), net_pick(net, 1, 11), channels));
  int64_t width = side == 1 ? net_pick(net, 3, 9) : seed % 5 ? side : 4;
  ulna_shape weights = SHAPE(channels * (seed % 7 ? 1 : 2), side, width, 1);
  int64_t stride = net_pick(net, 1, 2);
  add_window(net, "Conv", net_input(net, net_add_specials(net, x)), weights, stride,
             NET_ONE_OF(net, 1, 1, 1, 2));
  net_check(net, 0);
}

/* The tiles' factors are powers of two. A NaN reaches only the outputs whose windows hold it. */
SEEDED_TEST(exact_winograd_tiles, 12, in_halves) {
  net->kernel = "winograd.f16";
  net->kernel_yields_to = CPU_SME2;
  int64_t channels = NET_ONE_OF(net, 16, 18, 24), outputs = NET_ONE_OF(net, 16, 29, 40);
  ulna_tensor x =
      small_integers(net, SHAPE(1, net_pick(net, 11, 14), net_pick(net, 11, 14), channels));
  ((float *)x.data)[net_pick(net, 0, (int64_t)ulna_tensor_count(&x) - 1)] = NAN;
  add_window(net, "Conv", net_input(net, x), SHAPE(outputs, 3, 3, channels), 1, 1);
  /* Without halves the tiles are larger, and round. */
  net_check(net, 1e-3);
}

/* With positive terms the result is the sum of their sizes, and float16 alone would stop growing
 * after 2048 of them. */
TEST(error_stays_bounded) {
  for (int64_t depth = 32; depth <= 32768; depth *= 4) {
    test_net *net = in_halves((uint64_t)depth);
    net->float16 = true;
    ulna_id x = net_input(net, net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(2, depth)), 0, 3));
    ulna_tensor w = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(depth, 16)), 0.1, 2);
    NET_LAYER(net, "MatMul", READS(x, net_constant(net, w)));
    net_check(net, ERROR_BOUND);
  }
}

/* ---- Between products ---- */

static ulna_id add_exact_layer(test_net *net, ulna_id x, ulna_id earlier) {
  static const char *const ops[] = {"add", "sub", "mul", "minimum", "maximum", "prelu"};
  ulna_shape shape = shape_at(net, x), other = shape_at(net, earlier);
  switch (net_pick(net, 0, 8)) {
  case 0:
    return add_binary(net, ops[net_pick(net, 0, 5)], x, small_weights(net, SHAPE(shape.dims[3])));
  case 1:
    if (memcmp(shape.dims, other.dims, 4 * sizeof *shape.dims) != 0) return x;
    return add_binary(net, ops[net_pick(net, 0, 1)], x, earlier);
  case 2:
    return NET_LAYER(net, "Unary", READS(x),
                     WITH(ULNA_CHOICE("op", "leaky_relu"), ULNA_FLOAT("alpha", 2)));
  case 3:
    return NET_LAYER(
        net, "Unary", READS(x),
        WITH(ULNA_CHOICE("op", "linear"), ULNA_FLOAT("alpha", -1), ULNA_FLOAT("beta", 1)));
  case 4:
    return NET_LAYER(net, "Pool", READS(x),
                     WITH(ULNA_CHOICE("op", "max"), ULNA_INTS("size", 3, 2),
                          ULNA_CHOICE("padding", "same"),
                          ULNA_INTS("strides", 1, net_pick(net, 1, 2))));
  case 5: return NET_LAYER(net, "Concat", READS(x, x), WITH(ULNA_INT("axis", net_pick(net, 1, 3))));
  case 6:
    return NET_LAYER(net, "Reduce", READS(x, NET_LIST(net, net_pick(net, 1, 2))),
                     WITH(ULNA_CHOICE("op", "max"), ULNA_FLAG("keep_dims", true)));
  case 7: return NET_LAYER(net, "Transpose", READS(x, NET_LIST(net, 0, 2, 1, 3)));
  default: return NET_LAYER(net, "Unary", READS(x), WITH(ULNA_CHOICE("op", "abs")));
  }
}

SEEDED_TEST(exact_graphs, 150, in_halves) {
  int64_t channels = NET_ONE_OF(net, 3, 8, 13, 32);
  ulna_id x = net_input(
      net, small_integers(net, SHAPE(1, net_pick(net, 1, 7), net_pick(net, 1, 7), channels)));
  ulna_id first = add_window(net, "Conv", x, SHAPE(channels, 1, 1, channels), 1, 1), y = first;
  if (seed % 2) y = add_pointwise(net, y, channels);
  for (int i = 0; i < 2; i++) y = add_exact_layer(net, y, seed % 3 ? first : x);
  if (seed % 5 == 0) net_output(net, y);
  y = NET_LAYER(net, "Unary", READS(y),
                WITH(ULNA_CHOICE("op", "clamp"), ULNA_FLOAT("alpha", -9), ULNA_FLOAT("beta", 9)));
  net_output(net, add_pointwise(net, y, 9));
  net_check(net, 0);
}

/* A product that gives its input, and so shows what float16 makes of that. */
static ulna_id add_identity(test_net *net, ulna_id x) {
  int64_t channels = shape_at(net, x).dims[3];
  ulna_tensor ones = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(channels, 1, 1, 1)), 1, 1);
  return NET_LAYER(net, "Conv", READS(x, net_constant(net, ones)),
                   WITH(ULNA_INT("groups", channels)));
}

static ulna_id add_picture(test_net *net, ulna_shape shape, double low, double high) {
  return net_input(net, net_fill(net, plain_tensor(ULNA_FLOAT32, shape), low, high));
}

SEEDED_TEST(activations_are_close, 28, in_halves) {
  static const char *const ops[] = {"hard_swish", "hard_sigmoid", "sigmoid", "tanh",
                                    "swish",      "gelu",         "elu"};
  ulna_id x = add_identity(net, add_picture(net, SHAPE(1, 3, 7, net_pick(net, 2, 40)), -5, 5));
  add_identity(net, NET_LAYER(net, "Unary", READS(x),
                              WITH(ULNA_CHOICE("op", ops[seed % COUNT_OF(ops)]),
                                   ULNA_FLOAT("alpha", 0.2F), ULNA_FLOAT("beta", 0.5F))));
  net_check(net, 0x1p-9);
}

/* Each of these sums is far beyond 65504. */
SEEDED_TEST(means_sum_in_float32, 12, in_halves) {
  int64_t side = seed == 0 ? 100 : 20;
  ulna_id x =
      add_identity(net, add_picture(net, SHAPE(1, side, side, net_pick(net, 2, 19)), 1e4, 6e4));
  if (seed % 3 == 2)
    x = NET_LAYER(net, "Pool", READS(x),
                  WITH(ULNA_CHOICE("op", "average"), ULNA_INTS("size", 5, 3)));
  else
    x = NET_LAYER(net, "Reduce", READS(x, NET_LIST(net, 1, 2)),
                  WITH(ULNA_CHOICE("op", "mean"), ULNA_FLAG("keep_dims", true)));
  add_identity(net, x);
  net_check(net, 0x1p-9);
}

/* ---- What stays float32. Float16 would spoil each of these. ---- */

static test_net *anyhow(uint64_t seed) {
  test_net *net = in_halves(seed);
  net->float16 = true;
  net->kernel = NULL;
  return net;
}

static ulna_id add_scalar(test_net *net, double value) {
  return net_constant(net, net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(1)), value, value));
}

SEEDED_TEST(constants_out_of_range, 3, anyhow) {
  ulna_id x = add_picture(net, SHAPE(1, 2, 2, 8), 1, 2);
  double size = seed == 0 ? 1e6 : seed == 1 ? 1e-9 : 1;
  ulna_tensor w = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(8, 1, 1, 8)), size, 2 * size),
              bias = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(8)), 0, seed == 2 ? 1e6 : 0);
  x = NET_LAYER(net, "Conv", READS(x, net_constant(net, w), net_constant(net, bias)));
  NET_LAYER(net, "Unary", READS(x), WITH(ULNA_CHOICE("op", "log")));
  net_check(net, 1e-5);
}

/* The squares overflow float16, on the way to a result that does not. */
SEEDED_TEST(squares_on_the_way_to_a_root, 1, anyhow) {
  ulna_id x = add_identity(net, add_picture(net, SHAPE(1, 2, 2, 8), 300, 900));
  x = add_binary(net, "add", add_binary(net, "mul", x, x), add_scalar(net, 1));
  add_identity(net, NET_LAYER(net, "Unary", READS(x), WITH(ULNA_CHOICE("op", "sqrt"))));
  net_check(net, 0x1p-9);
}

/* A huge input that a product's zeros mask would be infinite in float16, and give NaN. */
SEEDED_TEST(masked_factors, 1, anyhow) {
  ulna_shape shape = SHAPE(1, 2, 2, 8);
  ulna_id zeros = add_identity(net, add_picture(net, shape, 0, 0));
  add_identity(net, add_binary(net, "mul", zeros, add_picture(net, shape, 1e20, 1e30)));
  net_check(net, 0);
}

/* As in PixelCNN, the window's last line is masked. It meets the large values alone. */
SEEDED_TEST(masked_taps, 1, anyhow) {
  enum { SIDE = 14, CHANNELS = 16, LINE = SIDE * CHANNELS };
  ulna_tensor x = small_integers(net, SHAPE(1, SIDE, SIDE, CHANNELS)),
              w = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(CHANNELS, 3, 3, CHANNELS)), -1, 1);
  for (size_t i = 0; i < LINE; i++) ((float *)x.data)[(SIDE - 1) * LINE + i] *= 10000;
  for (size_t i = 0; i < ulna_tensor_count(&w); i++)
    if (i / CHANNELS % 9 >= 6) ((float *)w.data)[i] = 0;
  NET_LAYER(net, "Conv", READS(net_input(net, x), net_constant(net, w)));
  net_check(net, 1e-3);
}

/* ---- The option ---- */

/* A product of ones with a value that float16 rounds to 1. */
static void add_sum_just_over_one(rig *r) {
  float w[64];
  for (size_t i = 0; i < COUNT_OF(w); i++) w[i] = 1 + 0x1p-12F;
  ulna_id a = input(r, r->net, ULNA_FLOAT32, SHAPE(1, 4)),
          b = constant(r, r->net, ULNA_FLOAT32, SHAPE(4, 16), w);
  SET_OUTPUTS(r, r->net, ADD(r, r->net, "MatMul", READS(a, b)));
}

static void rounds_if_it_may(rig *r) {
  cpu_info cpu;
  assert_ok(cpu_detect(&cpu));
  feed_shaped(r, 0, SHAPE(1, 4), (float[]){1, 0, 0, 0});
  run(r);
  const ulna_tensor *y = ulna_context_output(r->context, 0);
  assert_int_equal(y->type, ULNA_FLOAT32);
  bool rounds = r->options.float16 && !r->options.keep_layers && cpu_has(&cpu, CPU_NEON_FLOAT16);
  assert_true(*(const float *)y->data == (rounds ? 1 : 1 + 0x1p-12F));
}

static void built(rig *r) {
  add_sum_just_over_one(r);
  start(r);
  rounds_if_it_may(r);
}

TEST(takes_effect_only_if_asked) {
  play_with(built, 1, 0, (ulna_options){0});
  play_with(built, 1, 0, (ulna_options){.float16 = true, .keep_layers = true});
  long fail_at = 1;
  while (play_with(built, 1, fail_at, (ulna_options){.float16 = true}) >= fail_at) fail_at++;
}

static void saved_with_the_option(rig *r) {
  test_folder f = make_folder();
  add_sum_just_over_one(r);
  ulna_save_options options = {.model = r->options};
  options.model.float16 = true;
  assert_ok(ulna_network_save(r->net, &options, f.file));
  assert_ok(ulna_model_load(f.file, &r->options, &r->model));
  remove_folder(&f);
  assert_int_equal(ulna_model_is_precompiled(r->model), r->options.float16);
  assert_ok(ulna_context_create(r->model, &r->context));
  rounds_if_it_may(r);
}

TEST(a_saved_file_keeps_its_precision) {
  play_with(saved_with_the_option, 1, 0, (ulna_options){0});
  play_with(saved_with_the_option, 1, 0, (ulna_options){.float16 = true});
}
