/* Describe a tiny network in a few lines, and check CpuAcc against CpuRef on it:
 *
 *   RANDOM_TEST(strided_convolutions, 50) {
 *     int64_t channels = net_pick(net, 1, 40);
 *     ulna_id x = net_input(net, net_quantized(net, ULNA_INT8, SHAPE(1, 5, 5, channels), 0.1F, 3));
 *     ulna_id w = net_constant(net, net_per_axis(net, ULNA_INT8, SHAPE(8, 3, 3, channels), 0, 1));
 *     NET_LAYER(net, "Conv", READS(x, w), WITH(ULNA_INTS("strides", 2, 2)),
 *               GIVES(net_quantized(net, ULNA_INT8, NO_SHAPE, 200, 0)));
 *     net_check(net, 0);
 *   }
 *
 * Any error fails the running test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/cpu.h"
#include "base/memory.h"
#include "system.h"
#include "ulna/network.h"

/* ---- For any test ---- */

/* Defines a test and adds it to the program, which runs its tests in the order of their lines. */
#define TEST(name)                                                                                 \
  static void name(void **state);                                                                  \
  __attribute__((constructor(1000 + __LINE__))) static void register_##name(void) {                \
    add_test((struct CMUnitTest)cmocka_unit_test(name));                                           \
  }                                                                                                \
  static void name(__attribute__((unused)) void **state)
void add_test(struct CMUnitTest test);
/* Returns how many failed. Only a program with a `main` of its own calls it. */
int run_all_tests(void);

/* `rounds` times the environment variable ULNA_TEST_SCALE, and at least 1. */
int test_rounds(int rounds);

#define assert_ok(call) check_ok(call, __FILE__, __LINE__)
/* The call fails with this code, and with a message that contains `words`. */
#define assert_error(call, code, words) check_error(call, code, words, __FILE__, __LINE__)
void check_ok(ulna_status status, const char *file, int line);
void check_error(ulna_status status, ulna_code code, const char *words, const char *file, int line);

/* `size` bytes of junk that end at a page which faults when touched. */
void *guarded_allocate(size_t size);
void guarded_release(void *memory, size_t size);

/* Gives this thread, and those that it starts, SME's streaming vectors of 128 << (index % 5) bits,
 * or the nearest that the CPU has. It does nothing without SME. */
void set_streaming_length(int index);

/* A runtime that finds GpuAcc, with these settings, which have spaces between them. It keeps no
 * cache unless they name one. */
ulna_runtime *test_gpu_runtime(const char *settings);

/* ---- A network under test ---- */

typedef struct test_net {
  ulna_network *network;
  /* A test may change these before net_check. */
  const char *backends;  /* under test: "CpuAcc" */
  ulna_runtime *runtime; /* for them, in place of one for each instruction set */
  bool keep_layers;      /* for the backends under test; the reference always keeps them */
  bool float16;          /* the option, for the backends under test */
  int steps;             /* how far apart integers that come from float arithmetic may be: 0 */
  const char *core;   /* a row of the table of machines, in place of the one that the seed picks */
  const char *kernel; /* part of the name of one that CpuAcc must run, given these features */
  cpu_features kernel_needs;
  cpu_features kernel_yields_to; /* any of these lets it run another */

  uint64_t seed, random;
  region memory; /* lasts as long as the network */
  LIST(ulna_tensor) inputs;
  LIST(ulna_id) outputs;
} test_net;

test_net *net_create(uint64_t seed);
void net_destroy(test_net *net);

/* Defines a test whose body runs for each `seed` below test_rounds(rounds), on a new `net`. */
#define RANDOM_TEST(name, rounds) SEEDED_TEST(name, rounds, net_create)
#define SEEDED_TEST(name, rounds, create)                                                          \
  static void name##_round(test_net *net, int seed);                                               \
  TEST(name) {                                                                                     \
    for (int seed = 0; seed < test_rounds(rounds); seed++) name##_round(create(seed), seed);       \
  }                                                                                                \
  static void name##_round(test_net *net, __attribute__((unused)) int seed)

/* Seeded random numbers. Both ends are included. */
int64_t net_pick(test_net *net, int64_t low, int64_t high);
float net_real(test_net *net, float low, float high);
#define NET_ONE_OF(net, ...)                                                                       \
  ((int64_t[]){__VA_ARGS__})[net_pick(net, 0, COUNT_ARGUMENTS(int64_t, __VA_ARGS__) - 1)]

/* ---- Describing tensors ---- */

#define COUNT_ARGUMENTS(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define SHAPE(...) ((ulna_shape){COUNT_ARGUMENTS(int64_t, __VA_ARGS__), {__VA_ARGS__}})
/* A scalar, or the shape of an output, which its layer decides. */
#define NO_SHAPE ((ulna_shape){0})

ulna_tensor plain_tensor(ulna_type type, ulna_shape shape);
ulna_tensor net_quantized(test_net *net, ulna_type type, ulna_shape shape, float scale,
                          int32_t zero_point);
/* Each index along `axis` has a random scale from half of `scale` to all of it, and zero point 0.
 */
ulna_tensor net_per_axis(test_net *net, ulna_type type, ulna_shape shape, int axis, float scale);

/* Gives the tensor random data, whose stored values run from `low` to `high`. The test may edit it.
 */
ulna_tensor net_fill(test_net *net, ulna_tensor description, double low, double high);
/* Overwrites a few elements of a float tensor with NaN, infinities and zeros of either sign. */
ulna_tensor net_add_specials(test_net *net, ulna_tensor filled);

/* ---- Building ---- */

/* Where there is no data it is random: floats from -1 to 1, integers over their type's range. */
ulna_id net_input(test_net *net, ulna_tensor description);
ulna_id net_constant(test_net *net, ulna_tensor description);
/* A constant int64 list, for axes and sizes. */
ulna_id net_list(test_net *net, const int64_t *values, size_t count);
#define NET_LIST(net, ...)                                                                         \
  net_list(net, (int64_t[]){__VA_ARGS__}, COUNT_ARGUMENTS(int64_t, __VA_ARGS__))

/* Adds a layer and returns its first output. The others have the ids that follow. */
ulna_id net_layer(test_net *net, const ulna_layer_spec *layer);
#define NET_LAYER(net, ...) net_layer(net, &(ulna_layer_spec){.type = __VA_ARGS__})
#define READS(...)                                                                                 \
  .inputs = (ulna_id[]){__VA_ARGS__}, .input_count = COUNT_ARGUMENTS(ulna_id, __VA_ARGS__)
#define WITH(...)                                                                                  \
  .params = (ulna_param[]){__VA_ARGS__}, .param_count = COUNT_ARGUMENTS(ulna_param, __VA_ARGS__)
#define GIVES(...)                                                                                 \
  .outputs = (ulna_tensor[]){__VA_ARGS__}, .output_count = COUNT_ARGUMENTS(ulna_tensor, __VA_ARGS__)

static inline ulna_shape shape_at(const test_net *net, ulna_id id) {
  return ulna_network_tensor(net->network, id)->shape;
}

/* Marks an output. If none is marked, the last layer's outputs are the network's. */
void net_output(test_net *net, ulna_id id);

/* ---- Checking ---- */

/* Asserts that the backends under test, on every instruction set here and with 1 and 3 threads,
 * give what CpuRef gives, and then destroys the network. Integers have the same bits. Floats have
 * NaN and infinities in the same places, and differ by at most tolerance * max(1, |expected|).
 * A failure prints the seed and the network.
 *
 * With ULNA_TEST_GPU set, to a list of settings that may be empty, it checks GpuAcc instead,
 * and that no layer fell back but those in gpu_gaps.c. */
void net_check(test_net *net, double tolerance);

/* Fails if a layer fell back from GpuAcc, unless docs/gpu.md says that GpuAcc declines such a
 * layer. */
ULNA_MUST_CHECK ulna_status check_gpu_ran_its_layers(const ulna_model *model);
