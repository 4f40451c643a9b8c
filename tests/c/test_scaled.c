/* Scaled products on x86: crossed ones, and those in int16 and bfloat16 under the float16 option.
 */
#include <math.h>
#include <string.h>

#include "support.h"

typedef enum trap_kind {
  UNEVEN_SCALES,
  ODD_PIXELS,
  DEAD_INPUTS,
  LONE_ZERO,
  FAINT_BLOCKS,
  LONE_FAINT_WEIGHT,
  TRAP_KINDS
} trap_kind;

/* `x` and `w` have rows of `depth`. All but a few of the results stay near 1, or below. */
static void set_trap(test_net *net, trap_kind trap, ulna_tensor x, ulna_tensor w, size_t depth) {
  float *inputs = x.data, *weights = w.data;
  size_t pixels = ulna_tensor_count(&x) / depth, columns = ulna_tensor_count(&w) / depth;
  if (trap == ODD_PIXELS) {
    net_add_specials(net, x);
    memset(inputs + 2 * depth, 0, depth * sizeof *inputs);
  }
  for (size_t k = 0; k < depth; k++) {
    float scale = trap == UNEVEN_SCALES ? exp2f(net_real(net, -12, 12)) : 1;
    bool huge = trap == FAINT_BLOCKS ? k % 4 == 0 : trap >= DEAD_INPUTS && k == 5;
    for (size_t i = 0; i < pixels; i++)
      inputs[i * depth + k] =
          huge ? (trap == DEAD_INPUTS ? 1e16F : 1e7F) : inputs[i * depth + k] * scale;
    for (size_t n = 0; n < columns; n++) {
      float *weight = &weights[n * depth + k];
      if (!huge) *weight /= scale;
      else if (trap == DEAD_INPUTS) *weight = 0;
      else if (n % 8 == 3) *weight *= trap == LONE_ZERO ? 0 : 1e-8F;
      else *weight = 0.1F + fabsf(*weight);
    }
  }
}

static void add_trapped_product(test_net *net, int seed, int64_t depth) {
  int64_t rows = net_pick(net, 16, 40), columns = NET_ONE_OF(net, 64, 96, 111, 200);
  ulna_tensor x = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(rows, depth)), 0, 1),
              w = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(columns, depth)), -0.1, 0.1);
  set_trap(net, (trap_kind)(seed % TRAP_KINDS), x, w, (size_t)depth);
  NET_LAYER(net, "MatMul", READS(net_input(net, x), net_constant(net, w)),
            WITH(ULNA_FLAG("transpose_b", true)));
}

/* Crossed products add inputs to weights, which must not drown the smaller of them. */
RANDOM_TEST(crossed_products, 40) {
  add_trapped_product(net, seed, NET_ONE_OF(net, 65, 128, 530));
  net->core = "zen5";
  net->kernel = "crossed";
  net->kernel_needs = CPU_AVX512 | CPU_SPARE_ADDERS;
  net_check(net, 1e-5);
}

#if defined(__x86_64__)
/* The terms of these sums total about 1 in size, which the tolerances are shares of. */
static void check_loosely(test_net *net, const char *kernel) {
  cpu_info cpu;
  assert_ok(cpu_detect(&cpu));
  bool has_amx = cpu_has(&cpu, CPU_AMX);
  net->float16 = true;
  net->kernel = has_amx && kernel ? "bfloat16" : kernel;
  net->kernel_needs = has_amx ? CPU_AMX : CPU_AVX2;
  net_check(net, has_amx ? 0x1p-7 : 0x1p-10);
}

/* Every weight is positive, so the tolerance is a share of each output's own terms. */
RANDOM_TEST(outliers_do_not_drown_the_rest, 60) {
  int64_t rows = net_pick(net, 16, 40), depth = NET_ONE_OF(net, 66, 128, 1100),
          columns = NET_ONE_OF(net, 48, 64, 111);
  ulna_tensor x = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(rows, depth)), 0.5, 1),
              w = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(columns, depth)), 0.1, 1);
  float *inputs = x.data, *weights = w.data, huge = (float)NET_ONE_OF(net, 1, 100, 9999, 1e9, 1e18);
  int64_t channel = net_pick(net, 0, depth - 1), column = net_pick(net, 0, columns - 1);
  for (int64_t row = 0; row < rows; row += 1 + seed % 7) inputs[row * depth + channel] = huge;
  for (int64_t n = 0; n < columns; n++)
    if (seed % 2 || n == column) weights[n * depth + channel] = seed % 3 ? 0 : 1 / MIN(huge, 1e9F);
  if (seed % 5 == 0) net_add_specials(net, x);
  NET_LAYER(net, "MatMul", READS(net_input(net, x), net_constant(net, w)),
            WITH(ULNA_FLAG("transpose_b", true)));
  net->float16 = true;
  net_check(net, 0.043);
}

RANDOM_TEST(loose_convolutions, 120) {
  int64_t size = NET_ONE_OF(net, 1, 1, 2, 3),
          inputs = size == 1 ? NET_ONE_OF(net, 64, 90, 1060) : NET_ONE_OF(net, 32, 46, 130),
          outputs = NET_ONE_OF(net, 48, 64, 90, 150), stride = size > 1 ? 2 : net_pick(net, 1, 2);
  double weight = 4.0 / (double)(size * size * inputs);
  ulna_tensor x = net_fill(net,
                           plain_tensor(ULNA_FLOAT32, SHAPE(1, net_pick(net, 7, 12),
                                                            net_pick(net, 7, 12), inputs)),
                           -1, 1),
              w = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(outputs, size, size, inputs)),
                           -weight, weight);
  for (size_t i = 0; seed % 4 == 1 && i < ulna_tensor_count(&x) / 3; i++) ((float *)x.data)[i] = 0;
  ulna_id y =
      NET_LAYER(net, "Conv",
                READS(net_input(net, seed % 4 ? x : net_add_specials(net, x)), net_constant(net, w),
                      net_constant(net, plain_tensor(ULNA_FLOAT32, SHAPE(outputs)))),
                WITH(ULNA_CHOICE("padding", "same"), ULNA_INTS("strides", stride, stride),
                     ULNA_FLOAT("min", seed % 3 ? -INFINITY : 0)));
  if (seed % 2)
    NET_LAYER(net, "Binary",
              READS(y, net_input(net, plain_tensor(ULNA_FLOAT32, shape_at(net, y)))));
  check_loosely(net, "fixed");
}

RANDOM_TEST(loose_rows_and_winograd_tiles, 20) {
  int64_t size = seed % 2 ? 3 : 1, side = seed % 2 ? net_pick(net, 14, 20) : 1 + seed % 3,
          inputs = NET_ONE_OF(net, 48, 64);
  double weight = 4.0 / (double)(size * size * inputs);
  ulna_tensor x = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(1, side, side, inputs)), -1, 1),
              w = net_fill(
                  net,
                  plain_tensor(ULNA_FLOAT32, SHAPE(NET_ONE_OF(net, 64, 90), size, size, inputs)),
                  -weight, weight);
  NET_LAYER(net, "Conv",
            READS(net_input(net, seed % 3 ? x : net_add_specials(net, x)), net_constant(net, w)),
            WITH(ULNA_CHOICE("padding", "same")));
  check_loosely(net, NULL);
}
#endif
