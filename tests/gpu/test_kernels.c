/* What is particular to GpuAcc, against CpuRef: its views, its fused launches and its kinds of
 * build. Every network here runs on GpuAcc alone. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "graph/element.h"
#include "support.h"

static ulna_runtime *runtime;

static ulna_runtime *runtime_with(const char *more) {
  char settings[1024];
  const char *given = getenv("ULNA_TEST_GPU");
  (void)snprintf(settings, sizeof settings, "%s %s", given ? given : "", more);
  return test_gpu_runtime(settings);
}

static test_net *gpu_net(int seed) {
  test_net *net = net_create((uint64_t)seed);
  net->runtime = runtime;
  net->backends = "GpuAcc";
  net->keep_layers = true;
  return net;
}
#define GPU_TEST(name, rounds) SEEDED_TEST(name, rounds, gpu_net)

static ulna_shape shape_of(const test_net *net, ulna_id id) {
  return ulna_network_tensor(net->network, id)->shape;
}

static ulna_tensor any_values(test_net *net, ulna_type type, ulna_shape shape) {
  ulna_tensor t = plain_tensor(type, shape);
  return type_is_float(type) ? net_add_specials(net, net_fill(net, t, -9, 9)) : t;
}

/* Values never pass through a float, so the widest integers keep their bits. */
TEST(five_layers_of_every_type) {
  static const char *const modes[] = {"constant", "reflect", "symmetric", "edge", "wrap"};
  for (ulna_type type = ULNA_FLOAT32; type < ULNA_TYPE_COUNT; type++) {
    if (!type_size(type)) continue;
    test_net *net = gpu_net(type);
    ulna_id x = net_input(net, any_values(net, type, SHAPE(2, 3, 1, 5)));
    ulna_id value = net_input(net, plain_tensor(type, NO_SHAPE));
    net_output(net, NET_LAYER(net, "Fill", READS(NET_LIST(net, 3, 7), value)));
    net_output(net, NET_LAYER(net, "Reverse", READS(x, NET_LIST(net, 0, -1))));
    net_output(net, NET_LAYER(net, "BroadcastTo", READS(x, NET_LIST(net, 2, 2, 3, 4, 5))));
    ulna_tensor amounts = {
        .type = ULNA_INT64, .shape = SHAPE(4, 2), .data = (int64_t[]){1, 0, 2, 1, 0, 0, -1, 3}};
    for (size_t i = 0; i < COUNT_OF(modes); i++)
      net_output(net, NET_LAYER(net, "Pad", READS(x, net_constant(net, amounts), value),
                                WITH(ULNA_CHOICE("mode", modes[i]))));
    ulna_id other = net_input(net, any_values(net, type, SHAPE(4, 5)));
    if (type != ULNA_COMPLEX64)
      net_output(net,
                 NET_LAYER(net, "Binary", READS(x, other), WITH(ULNA_CHOICE("op", "minimum"))));
    net_check(net, 0);
  }
}

/* ---- Views ---- */

static ulna_id reshape_at_random(test_net *net, ulna_id x) {
  int64_t left = (int64_t)ulna_tensor_count(ulna_network_tensor(net->network, x)),
          dims[ULNA_MAX_RANK];
  size_t rank = 0;
  for (int tries = 0; tries < 5; tries++) {
    int64_t factor = net_pick(net, 1, 6);
    if (left % factor == 0) left /= dims[rank++] = factor;
  }
  dims[rank++] = left;
  return NET_LAYER(net, "Reshape", READS(x, net_list(net, dims, rank)));
}

static ulna_id move_at_random(test_net *net, ulna_id x) {
  ulna_shape shape = shape_of(net, x);
  int64_t axis = net_pick(net, 0, shape.rank - 1), order[ULNA_MAX_RANK], length = shape.dims[axis];
  for (int i = 0; i < shape.rank; i++) {
    int64_t other = net_pick(net, 0, i);
    order[i] = other == i ? i : order[other];
    order[other] = i;
  }
  ulna_id axes = NET_LIST(net, axis), start = NET_LIST(net, net_pick(net, 0, length - 1) / 2);
  switch (net_pick(net, 0, 7)) {
  case 0: return NET_LAYER(net, "Reverse", READS(x, axes));
  case 1:
    return NET_LAYER(
        net, "Slice",
        READS(x, start, NET_LIST(net, length), axes, NET_LIST(net, net_pick(net, 1, 2))));
  case 2: return NET_LAYER(net, "Gather", READS(x, start), WITH(ULNA_INT("axis", axis)));
  case 3: return NET_LAYER(net, "Concat", READS(x, x), WITH(ULNA_INT("axis", axis)));
  case 4:
  case 5: return reshape_at_random(net, x);
  default: return NET_LAYER(net, "Transpose", READS(x, net_list(net, order, (size_t)shape.rank)));
  }
}

GPU_TEST(views_of_views, 300) {
  ulna_id x = net_input(
      net, plain_tensor(ULNA_FLOAT32, SHAPE(net_pick(net, 1, 4), 6, net_pick(net, 1, 3), 8)));
  for (int64_t left = net_pick(net, 1, 6); left > 0; left--) {
    x = move_at_random(net, x);
    if (net_pick(net, 0, 5) == 0) x = NET_LAYER(net, "Binary", READS(x, x));
    if (net_pick(net, 0, 5) == 0) net_output(net, x);
  }
  net_output(net, x);
  net_output(net, NET_LAYER(net, "Reduce", READS(x, NET_LIST(net, net_pick(net, -1, 0))),
                            WITH(ULNA_CHOICE("op", "max"))));
  net_check(net, 0);
}

/* ---- Blocks ---- */

static ulna_tensor activation(test_net *net, ulna_type type, ulna_shape shape) {
  if (type == ULNA_FLOAT32) return plain_tensor(type, shape);
  return net_quantized(net, type, shape, net_real(net, 0.01F, 0.02F),
                       (int32_t)(type_min(type) + net_pick(net, 60, 200)));
}

static ulna_id add_conv(test_net *net, ulna_id x, int64_t outputs, int64_t size, int64_t stride,
                        int64_t groups) {
  ulna_type type = ulna_network_tensor(net->network, x)->type;
  ulna_shape shape = SHAPE(outputs, size, size, shape_of(net, x).dims[3] / groups);
  float reach = 2 / sqrtf((float)(size * size * shape.dims[3]));
  ulna_tensor weights = type == ULNA_FLOAT32
                            ? net_fill(net, plain_tensor(type, shape), -reach, reach)
                        : type == ULNA_INT8 ? net_per_axis(net, type, shape, 0, reach / 128)
                                            : net_quantized(net, type, shape, reach / 128, 120);
  ulna_tensor bias = type == ULNA_FLOAT32
                         ? plain_tensor(type, SHAPE(outputs))
                         : net_fill(net, plain_tensor(ULNA_INT32, SHAPE(outputs)), -999, 999);
  return NET_LAYER(net, "Conv", READS(x, net_constant(net, weights), net_constant(net, bias)),
                   WITH(ULNA_INTS("strides", stride, stride), ULNA_INT("groups", groups),
                        ULNA_CHOICE("padding", "same"), ULNA_FLOAT("min", -1)),
                   GIVES(activation(net, type, NO_SHAPE)));
}

/* Widen, filter, narrow and add, as mobile networks do. */
static void check_block(test_net *net, int seed, ulna_type type, bool float16) {
  int64_t channels = NET_ONE_OF(net, 16, 48), wide = 16 * net_pick(net, 1, 4),
          stride = net_pick(net, 1, 2);
  ulna_shape shape =
      SHAPE(net_pick(net, 1, 2), net_pick(net, 1, 17), net_pick(net, 1, 17), channels);
  ulna_id x = net_input(net, activation(net, type, shape)), y = add_conv(net, x, wide, 1, 1, 1);
  y = NET_LAYER(net, "Unary", READS(y), WITH(ULNA_CHOICE("op", "hard_swish")));
  if (seed % 4 < 3) y = add_conv(net, y, wide, seed % 4 == 2 ? 5 : 3, stride, wide);
  else
    y = NET_LAYER(net, "Pool", READS(y),
                  WITH(ULNA_CHOICE("op", seed % 8 < 4 ? "max" : "average"), ULNA_INTS("size", 3, 2),
                       ULNA_INTS("strides", stride, stride), ULNA_CHOICE("padding", "same")));
  y = add_conv(net, y, channels, 1, 1, 1);
  if (stride == 1) NET_LAYER(net, "Binary", READS(x, y), GIVES(activation(net, type, NO_SHAPE)));
  net->float16 = float16;
  net_check(net, float16 ? 1e-2 : 1e-5);
}

GPU_TEST(blocks, 60) {
  static const ulna_type types[] = {ULNA_FLOAT32, ULNA_INT8, ULNA_UINT8};
  check_block(net, seed, types[seed % 3], seed % 6 == 3);
}

/* Whatever the device's own choice is, each kind of build is right. */
GPU_TEST(specialised_builds, 8) {
  static const char *const kinds[] = {"GpuAcc.specialize=1",
                                      "GpuAcc.specialize=2 GpuAcc.instructions=dot"};
  ulna_runtime *special = net->runtime = runtime_with(kinds[seed % 2]);
  check_block(net, seed, seed % 4 < 2 ? ULNA_INT8 : ULNA_FLOAT32, seed % 8 > 5);
  ulna_runtime_destroy(special);
}

GPU_TEST(each_family, 18) {
  static const char *const families[] = {"GpuAcc.family=mali", "GpuAcc.family=adreno",
                                         "GpuAcc.family=intel"};
  ulna_runtime *forced = net->runtime = runtime_with(families[seed % 3]);
  check_block(net, seed, seed / 3 % 3 ? ULNA_FLOAT32 : ULNA_UINT8, seed / 3 % 3 == 1);
  ulna_runtime_destroy(forced);
}

/* Without the device's own exact division, quotients have the CPU's bits, and so ties round alike.
 */
TEST(division_is_exact_without_the_devices_help) {
  test_net *net = gpu_net(0);
  ulna_runtime *portable = net->runtime = runtime_with("GpuAcc.instructions=portable");
  ulna_tensor a = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(4000)), -9, 9);
  ulna_tensor b = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(4000)), -9, 9);
  ulna_tensor ties = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(4000)), 0, 0);
  for (int i = 0; i < 4000; i++) {
    ((float *)a.data)[i] = ldexpf(((float *)a.data)[i], (int)net_pick(net, -40, 40));
    ((float *)ties.data)[i] = ((float)i - 1999.5F) * 0.037F;
  }
  net_output(net, NET_LAYER(net, "Binary",
                            READS(net_input(net, net_add_specials(net, a)),
                                  net_input(net, net_add_specials(net, b))),
                            WITH(ULNA_CHOICE("op", "div"))));
  net_output(net, NET_LAYER(net, "Convert", READS(net_input(net, ties)),
                            GIVES(net_quantized(net, ULNA_INT16, NO_SHAPE, 0.037F, 0))));
  net_check(net, 0);
  ulna_runtime_destroy(portable);
}

/* A batch norm or a gate before a pointwise convolution. */
static void check_scaled_product(test_net *net, int seed, int64_t side) {
  int64_t batch = net_pick(net, 1, 3), channels = NET_ONE_OF(net, 8, 24, 40, 136, 6);
  ulna_id x = net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(batch, side, side + 1, 8)));
  x = add_conv(net, x, channels, 1, 1, 1);
  ulna_id scale = seed % 2
                      ? net_constant(net, plain_tensor(ULNA_FLOAT32, SHAPE(channels)))
                      : net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(batch, 1, 1, channels)));
  x = NET_LAYER(net, "Reverse",
                READS(x, NET_LIST(net, 1))); /* so that no chain takes the scaling */
  x = NET_LAYER(net, "Binary", READS(x, scale), WITH(ULNA_CHOICE("op", "mul")));
  if (seed % 4 < 2)
    x = NET_LAYER(net, "Binary",
                  READS(x, net_constant(net, plain_tensor(ULNA_FLOAT32, SHAPE(channels)))),
                  WITH(ULNA_FLOAT("min", 0)));
  x = add_conv(net, x, side > 9 ? 128 : 4 * net_pick(net, 1, 9), 1,
               side > 9 ? 1 : net_pick(net, 1, 2), 1);
  if (seed % 5 == 4) add_conv(net, x, shape_of(net, x).dims[3], 3, 1, shape_of(net, x).dims[3]);
  net->float16 = seed % 3 == 2;
  net_check(net, net->float16 ? 1e-2 : 1e-5);
}

GPU_TEST(products_that_scale_their_input, 30) {
  check_scaled_product(net, seed, net_pick(net, 1, 9));
}

/* As in DenseNet, each layer reads all that came before: as a new list, or as the last and one
 * more. */
GPU_TEST(concats_in_place, 24) {
  ulna_type type = seed % 3 ? ULNA_FLOAT32 : ULNA_INT32;
  int64_t axis = net_pick(net, 0, 2);
  ulna_shape shape = SHAPE(net_pick(net, 1, 3), net_pick(net, 1, 3), NET_ONE_OF(net, 8, 8, 16, 5));
  ulna_id x = net_input(net, plain_tensor(type, shape)), parts[4], all = ULNA_NONE;
  for (size_t i = 0; i < COUNT_OF(parts); i++) {
    ulna_id read = i ? NET_LAYER(net, "Reduce", READS(all, NET_LIST(net, axis)),
                                 WITH(ULNA_CHOICE("op", "max"), ULNA_FLAG("keep_dims", true)))
                     : x;
    parts[i] = net_pick(net, 0, 7) ? NET_LAYER(net, "Binary", READS(x, read)) : x;
    if (!i) all = parts[0];
    else if (seed % 2)
      all = NET_LAYER(net, "Concat", READS(all, parts[i]), WITH(ULNA_INT("axis", axis - 3)));
    else
      all = NET_LAYER(net, "Concat", .inputs = parts, .input_count = i + 1,
                      WITH(ULNA_INT("axis", axis)));
    if (!net_pick(net, 0, 5)) net_output(net, parts[i]);
  }
  net_output(net, all);
  if (seed % 4 == 3)
    net_output(net, NET_LAYER(net, "Concat", READS(parts[3], parts[1]),
                              WITH(ULNA_INT("axis", axis + 1), ULNA_FLAG("stack", true))));
  net_check(net, 0);
}

/* ---- Sizes that take other paths ---- */

/* It would take hours. */
static void skip_on_a_simulator(void) {
  if (getenv("ULNA_TEST_MOST_ELEMENTS")) skip();
}

/* On a GPU with tensor instructions, these have enough rows to share them in local memory. */
TEST(large_products) {
  skip_on_a_simulator();
  for (int seed = 0; seed < test_rounds(8); seed++) {
    test_net *net = gpu_net(seed);
    ulna_shape shape = SHAPE(2, net_pick(net, 50, 60), net_pick(net, 50, 60),
                             8 * (seed % 3 ? net_pick(net, 9, 30) : 3));
    ulna_id x = net_input(net, plain_tensor(ULNA_FLOAT32, shape));
    ulna_id y = add_conv(net, x, net_pick(net, 230, 256), seed % 3 ? 1 : 3, 1, 1);
    NET_LAYER(net, "Binary",
              READS(y, net_input(net, plain_tensor(ULNA_FLOAT32, shape_of(net, y)))));
    net->float16 = seed % 2 == 0;
    net_check(net, net->float16 ? 5e-3 : 1e-5);
  }
}

TEST(large_products_that_scale_their_input) {
  skip_on_a_simulator();
  for (int seed = 0; seed < test_rounds(6); seed++) check_scaled_product(gpu_net(seed), seed, 93);
}

/* There are enough outputs for a work-item to make a strip of them. */
TEST(large_depthwise_convolutions) {
  skip_on_a_simulator();
  ulna_runtime *special = runtime_with("GpuAcc.specialize=1");
  for (int seed = 0; seed < test_rounds(10); seed++) {
    test_net *net = gpu_net(seed);
    net->runtime = special;
    int64_t channels = 4 * net_pick(net, 40, 50), stride = seed % 3 ? 1 : 2;
    ulna_shape shape =
        SHAPE(2, stride * net_pick(net, 60, 70), stride * NET_ONE_OF(net, 49, 53, 56), channels);
    if (seed % 5 == 1) shape.dims[1] = shape.dims[2] = 2; /* too few, but for a strip of one */
    ulna_id x = net_input(net, activation(net, seed % 2 ? ULNA_UINT8 : ULNA_FLOAT32, shape));
    add_conv(net, x, channels, seed % 5 == 1 ? 7 : NET_ONE_OF(net, 3, 4, 7), stride, channels);
    net_check(net, 1e-5);
  }
  ulna_runtime_destroy(special);
}

/* The sums pass 2^31 only with their zero points, or with their bias. */
TEST(sums_that_need_64_bits) {
  for (int seed = 0; seed < 2; seed++) {
    test_net *net = gpu_net(seed);
    int64_t depth = seed ? 40000 : 9000;
    ulna_tensor x = net_fill(net, net_quantized(net, ULNA_UINT8, SHAPE(1, depth), 1, 0), 250, 255);
    ulna_tensor w = net_fill(net, net_quantized(net, ULNA_UINT8, SHAPE(depth, 1), 1, 0), 250, 255);
    ulna_tensor bias = net_fill(net, plain_tensor(ULNA_INT32, SHAPE(1)), 0, 0);
    store_int(&bias, 0, seed ? 0 : INT32_MAX);
    NET_LAYER(net, "MatMul",
              READS(net_input(net, x), net_constant(net, w), net_constant(net, bias)),
              GIVES(net_quantized(net, ULNA_UINT8, NO_SHAPE, 2e7F, 0)));
    net_check(net, 0);
  }
}

/* There are enough queries for tensor instructions. */
TEST(a_long_prompt) {
  skip_on_a_simulator();
  for (int seed = 0; seed < test_rounds(3); seed++) {
    test_net *net = gpu_net(seed);
    int64_t steps = net_pick(net, 180, 200), past = net_pick(net, 0, 70);
    ulna_id packed = net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(2, steps, 10 * 32)));
    ulna_id cache = net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(2, 2, past, 32)));
    ulna_id turns = net_constant(net, plain_tensor(ULNA_FLOAT32, SHAPE(past + steps, 16)));
    ulna_id sinks = seed % 2 ? ULNA_NONE : net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(6)));
    NET_LAYER(net, "CachedAttention",
              READS(packed, ULNA_NONE, ULNA_NONE, cache, cache, ULNA_NONE, ULNA_NONE, ULNA_NONE,
                    turns, turns, ULNA_NONE, sinks),
              WITH(ULNA_INT("heads", 6), ULNA_INT("key_heads", 2), ULNA_INT("right_window", 0),
                   ULNA_INT("left_window", seed % 3 ? -1 : 45)),
              GIVES({0}, {0}, {0}));
    net_check(net, 1e-5);
  }
}

GPU_TEST(pictures_cut_into_patches, 12) {
  int64_t size = NET_ONE_OF(net, 4, 8, 16);
  ulna_shape planes =
      SHAPE(2, net_pick(net, 1, 3), net_pick(net, 1, 20), size * net_pick(net, 1, 3));
  ulna_id x = net_input(net, activation(net, seed % 3 ? ULNA_FLOAT32 : ULNA_UINT8, planes));
  add_conv(net, NET_LAYER(net, "Transpose", READS(x, NET_LIST(net, 0, 2, 3, 1))), 5, size, size, 1);
  net->float16 = seed % 3 == 1;
  net_check(net, net->float16 ? 5e-3 : 1e-5);
}

/* As PyTorch exports it: the batch and the heads are one axis for a moment, which no stride fits.
 */
static ulna_id add_heads(test_net *net, int64_t batch, int64_t heads, int64_t length,
                         int64_t depth) {
  ulna_id x = net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(length, batch, 4)));
  x = NET_LAYER(
      net, "MatMul",
      READS(x, net_constant(net, plain_tensor(ULNA_FLOAT32, SHAPE(4, 2 * heads * depth)))));
  x = NET_LAYER(net, "Slice",
                READS(x, NET_LIST(net, 0), NET_LIST(net, heads * depth), NET_LIST(net, 2)));
  x = NET_LAYER(net, "Reshape", READS(x, NET_LIST(net, length, batch * heads, depth)));
  x = NET_LAYER(net, "Transpose", READS(x, NET_LIST(net, 1, 0, 2)));
  return NET_LAYER(net, "Reshape", READS(x, NET_LIST(net, batch, heads, length, depth)));
}

/* There are enough queries for tensor instructions. */
TEST(attention_with_many_heads) {
  skip_on_a_simulator();
  for (int seed = 0; seed < test_rounds(8); seed++) {
    test_net *net = gpu_net(seed);
    int64_t batch = 8, heads = 9, queries = net_pick(net, 17, 80), keys = net_pick(net, 1, 140);
    int64_t depth = 8 * net_pick(net, 1, 6), width = 8 * net_pick(net, 1, 10);
    ulna_id query = add_heads(net, batch, heads, queries, depth),
            key = add_heads(net, batch, heads, keys, depth);
    ulna_id value = add_heads(net, batch, heads, keys, width), mask = ULNA_NONE;
    if (seed % 4 > 1) mask = net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(queries, keys)));
    NET_LAYER(net, "Attention", READS(query, key, value, mask), WITH(ULNA_FLOAT("scale", 0.2F)));
    net->float16 = seed % 2;
    net_check(net, net->float16 ? 5e-3 : 1e-5);
  }
}

/* Both inputs pass through the same pinned memory, and the larger does not fit it at once. */
TEST(large_transfers) {
  skip_on_a_simulator();
  test_net *net = gpu_net(0);
  ulna_runtime *threaded = net->runtime = runtime_with("GpuAcc.threads=3");
  for (int64_t count = 600001; count < 5000000; count *= 7) {
    ulna_id x = net_input(net, plain_tensor(ULNA_INT64, SHAPE(count)));
    net_output(net, NET_LAYER(net, "Reshape", READS(x, NET_LIST(net, 1, count))));
  }
  net_check(net, 0);
  ulna_runtime_destroy(threaded);
}

GPU_TEST(long_reductions, 8) {
  ulna_shape shape = SHAPE(net_pick(net, 17000, 20000), seed % 2 ? 1 : net_pick(net, 2, 5));
  ulna_id x = net_input(net, activation(net, seed / 2 % 2 ? ULNA_FLOAT32 : ULNA_UINT8, shape));
  net_output(net,
             NET_LAYER(net, "Reduce", READS(x, NET_LIST(net, 0)), WITH(ULNA_CHOICE("op", "mean"))));
  net_output(net, NET_LAYER(net, "ArgMax", READS(x, NET_LIST(net, 0)),
                            WITH(ULNA_FLAG("last", seed / 4 % 2))));
  net_check(net, 1e-5);
}

GPU_TEST(group_norms, 30) {
  int64_t group = NET_ONE_OF(net, 2, 3, 4, 8), channels = group * net_pick(net, 1, 3);
  ulna_id x =
      net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(2, net_pick(net, 2, 9), 5, channels)));
  ulna_id scale = net_constant(net, plain_tensor(ULNA_FLOAT32, SHAPE(channels)));
  NET_LAYER(net, "Normalize", READS(x, scale, scale),
            WITH(ULNA_INT("first_axis", 1), ULNA_INT("last_axis", 2), ULNA_INT("group", group)));
  net_check(net, 1e-5);
}

TEST(float16_keeps_huge_masks_and_padding) {
  test_net *net = gpu_net(0);
  ulna_id x = net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(8, 8)));
  ulna_id huge =
      net_constant(net, net_fill(net, plain_tensor(ULNA_FLOAT32, NO_SHAPE), -1e30, -1e30));
  ulna_id masked = NET_LAYER(net, "Binary", READS(NET_LAYER(net, "MatMul", READS(x, x)), huge));
  net_output(net, NET_LAYER(net, "Softmax", READS(masked)));
  ulna_id amounts = net_constant(net, net_fill(net, plain_tensor(ULNA_INT32, SHAPE(2, 2)), 1, 1));
  net_output(net,
             NET_LAYER(net, "Pad", READS(NET_LAYER(net, "MatMul", READS(x, x)), amounts, huge)));
  net->float16 = true;
  net_check(net, 5e-3);
}

TEST(weights_that_make_no_groups_are_refused) {
  test_net *net = gpu_net(0);
  ulna_id x, weights = net_constant(net, plain_tensor(ULNA_FLOAT32, SHAPE(1999, 1, 1, 2)));
  assert_ok(
      ulna_network_add_input(net->network, &(ulna_tensor){"x", ULNA_FLOAT32, {ULNA_OPEN}}, &x));
  ulna_id y = NET_LAYER(net, "Conv", READS(x, weights), WITH(ULNA_INT("groups", 1000)));
  assert_ok(ulna_network_set_outputs(net->network, &y, 1));
  assert_error(
      ulna_model_create(net->network, &(ulna_options){runtime, "GpuAcc"}, &(ulna_model *){0}),
      ULNA_ERROR_MODEL, "1000 groups");
  net_destroy(net);
}

static void check_fault(test_net *net, ulna_id output, int32_t bad, const char *words) {
  assert_ok(ulna_network_set_outputs(net->network, &output, 1));
  ulna_model *model;
  ulna_context *context;
  assert_ok(ulna_model_create(net->network, &(ulna_options){runtime, "GpuAcc"}, &model));
  assert_ok(ulna_context_create(model, &context));
  int32_t values[] = {1, -1, -5, 4, bad};
  assert_ok(ulna_context_bind_input(context, 0, values, sizeof values));
  assert_error(ulna_context_run(context), ULNA_ERROR_ARGUMENT, words);
  values[4] = 2;
  assert_ok(ulna_context_run(context));
  ulna_context_destroy(context);
  ulna_model_destroy(model);
}

TEST(bad_data_is_an_error) {
  test_net *net = gpu_net(0);
  ulna_id x = net_input(net, (ulna_tensor){"x", ULNA_INT32, SHAPE(5)});
  check_fault(net, NET_LAYER(net, "Binary", READS(x, x), WITH(ULNA_CHOICE("op", "floor_div"))), 0,
              "tensor 'x' holds a 0");
  static const int32_t indices[] = {5, -6, INT32_MAX, INT32_MIN};
  for (size_t i = 0; i < COUNT_OF(indices); i++)
    check_fault(net, NET_LAYER(net, "Gather", READS(x, x)), indices[i],
                "'x' holds an index that is out of range");
  net_destroy(net);
}

/* Tensor instructions multiply a float in parts, which must add up to float32's precision. */
TEST(float_products_keep_their_precision) {
  test_net *net = gpu_net(0);
  ulna_tensor a = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(5, 2048)), 0.5, 1);
  float *values = a.data;
  values[0] = INFINITY;
  values[2048] = NAN;
  values[4096] = 0x1.fffffep127F;
  NET_LAYER(net, "MatMul",
            READS(net_input(net, a),
                  net_constant(
                      net, net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(2048, 9)), 0.25, 0.5))));
  net_check(net, 2e-6);
}

GPU_TEST(detections, 40) {
  int64_t batch = net_pick(net, 1, 2), anchors = net_pick(net, 0, 300),
          classes = net_pick(net, 1, 20);
  ulna_shape scores = SHAPE(batch, anchors, classes + net_pick(net, 0, 1));
  NET_LAYER(
      net, "DetectionPostProcess",
      READS(
          net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(batch, anchors, net_pick(net, 4, 6)))),
          net_input(net, activation(net, seed % 3 ? ULNA_UINT8 : ULNA_FLOAT32, scores)),
          net_constant(net, net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(anchors, 4)), 0.3, 1))),
      WITH(ULNA_INT("classes", classes), ULNA_INT("max_detections", net_pick(net, 1, 12)),
           ULNA_INT("classes_per_box", net_pick(net, 1, 3)), ULNA_FLAG("per_class", seed % 2),
           ULNA_INT("max_per_class", net_pick(net, 0, 4)),
           ULNA_FLOAT("min_score", net_real(net, 0, 1)),
           ULNA_FLOAT("max_overlap", net_real(net, 0, 0.5F)), ULNA_FLOAT("y_scale", 10),
           ULNA_FLOAT("width_scale", 5)));
  net_check(net, 1e-5);
}

int main(void) {
  runtime = runtime_with("");
  int failures = run_all_tests();
  ulna_runtime_destroy(runtime);
  return failures;
}
