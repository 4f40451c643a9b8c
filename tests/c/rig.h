/* For tests of the runtime: a network, model and context on an allocator that counts and can fail.
 *
 * A SCENARIO is a test on a rig `r`. A FAILING_SCENARIO is repeated with each allocation failing in
 * turn; the call that meets the failure is repeated, and the scenario must still come out right. */
#pragma once

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "graph/tensor.h"
#include "support.h"

typedef struct rig {
  atomic_long allocations, live;
  long fail_at;  /* counting from 1 */
  int plans;     /* made so far */
  bool stateful; /* so a failed run is followed by a reset */
  ulna_options options;
  ulna_network *net;
  ulna_model *model;
  ulna_context *context;
} rig;

static inline void *rig_allocate(void *user, size_t size, size_t alignment) {
  rig *r = user;
  void *memory =
      ++r->allocations == r->fail_at ? NULL : default_allocator().allocate(NULL, size, alignment);
  if (!memory) return NULL;
  r->live++;
  return memset(memory, 0xa5, size);
}

static inline void rig_release(void *user, void *memory) {
  ((rig *)user)->live--;
  default_allocator().release(NULL, memory);
}

static inline void rig_log(void *user, ulna_log_level level, const char *message) {
  if (level == ULNA_LOG_DEBUG && strstr(message, "planned"))
    __atomic_add_fetch(&((rig *)user)->plans, 1, __ATOMIC_RELAXED);
}

static inline bool must_repeat(rig *r, ulna_status status, const char *file, int line) {
  bool injected = r->fail_at > 0 && ulna_status_code(status) == ULNA_ERROR_MEMORY;
  if (!injected) check_ok(status, file, line);
  else r->fail_at = -1;
  if (injected && r->stateful && r->context) ulna_context_reset(r->context);
  return injected;
}

#define MUST(r, call)                                                                              \
  do {                                                                                             \
  } while (must_repeat(r, call, __FILE__, __LINE__))

typedef void scenario(rig *r);

/* Returns the number of allocations. */
static inline long play_with(scenario *body, int threads, long fail_at, ulna_options options) {
  rig r = {.fail_at = fail_at, .options = options};
  ulna_runtime_options given = {threads, {rig_allocate, rig_release, &r}, rig_log, &r};
  MUST(&r, ulna_runtime_create(&given, &r.options.runtime));
  MUST(&r, ulna_network_create(r.options.runtime, &r.net));
  body(&r);
  ulna_context_destroy(r.context);
  ulna_model_destroy(r.model);
  ulna_network_destroy(r.net);
  ulna_runtime_destroy(r.options.runtime);
  assert_int_equal(r.live, 0);
  return r.allocations;
}

/* On both backends, with and without the optimiser. */
static inline void play(scenario *body) {
  play_with(body, 1, 0, (ulna_options){.backends = "CpuRef", .keep_layers = true});
  play_with(body, 2, 0, (ulna_options){0});
}

static inline void play_failing(scenario *body) {
  play(body);
  long fail_at = 1;
  while (play_with(body, 1, fail_at, (ulna_options){0}) >= fail_at) fail_at++;
}

#define PLAYED_BY(player, name)                                                                    \
  static scenario name##_scenario;                                                                 \
  TEST(name) { player(name##_scenario); }                                                          \
  static void name##_scenario(rig *r)
#define SCENARIO(name) PLAYED_BY(play, name)
#define FAILING_SCENARIO(name) PLAYED_BY(play_failing, name)

/* ---- Building ---- */

#define OPEN ULNA_OPEN
#define ANY_SHAPE ((ulna_shape){ULNA_OPEN})
#define LIST_OF(type, ...) (type[]){__VA_ARGS__}, COUNT_ARGUMENTS(type, __VA_ARGS__)
#define FLOATS(...) LIST_OF(float, __VA_ARGS__)
#define INT32S(...) LIST_OF(int32_t, __VA_ARGS__)

static inline ulna_id input(rig *r, ulna_network *net, ulna_type type, ulna_shape shape) {
  ulna_id id;
  MUST(r, ulna_network_add_input(net, &(tensor){"in", type, shape}, &id));
  return id;
}

static inline ulna_id constant(rig *r, ulna_network *net, ulna_type type, ulna_shape shape,
                               void *data) {
  ulna_id id;
  MUST(r,
       ulna_network_add_constant(net, &(tensor){.type = type, .shape = shape, .data = data}, &id));
  return id;
}

static inline ulna_id floats(rig *r, ulna_network *net, float *values, size_t count) {
  return constant(r, net, ULNA_FLOAT32, SHAPE((int64_t)count), values);
}

static inline ulna_id int32s(rig *r, ulna_network *net, int32_t *values, size_t count) {
  return constant(r, net, ULNA_INT32, SHAPE((int64_t)count), values);
}

/* Returns the first output. The others have the ids that follow. */
static inline ulna_id add_spec(rig *r, ulna_network *net, const ulna_layer_spec *spec) {
  ulna_id outputs[8] = {ULNA_NONE};
  MUST(r, ulna_network_add_layer(net, spec, outputs));
  return outputs[0];
}
#define ADD(r, net, ...) add_spec(r, net, &(ulna_layer_spec){.type = __VA_ARGS__})

static inline ulna_id binary(rig *r, ulna_network *net, const char *op, ulna_id a, ulna_id b) {
  return ADD(r, net, "Binary", .name = op, READS(a, b), WITH(ULNA_CHOICE("op", op)));
}

static inline ulna_id unary(rig *r, ulna_network *net, const char *op, ulna_id x) {
  return ADD(r, net, "Unary", .name = op, READS(x), WITH(ULNA_CHOICE("op", op)));
}

static inline ulna_network *new_body(rig *r) {
  ulna_network *body;
  MUST(r, ulna_network_add_body(r->net, &body));
  return body;
}

static inline void set_outputs(rig *r, ulna_network *net, const ulna_id *ids, size_t count) {
  MUST(r, ulna_network_set_outputs(net, ids, count));
}
#define SET_OUTPUTS(r, net, ...) set_outputs(r, net, LIST_OF(ulna_id, __VA_ARGS__))

/* Makes the model and a context, and destroys the network, which they must not need. */
static inline void start(rig *r) {
  MUST(r, ulna_model_create(r->net, &r->options, &r->model));
  ulna_network_destroy(r->net);
  r->net = NULL;
  MUST(r, ulna_context_create(r->model, &r->context));
}
#define START_WITH_OUTPUTS(r, ...) (SET_OUTPUTS(r, (r)->net, __VA_ARGS__), start(r))

/* ---- Running ---- */

static inline void feed_shaped(rig *r, size_t index, ulna_shape shape, const void *data) {
  assert_ok(ulna_context_resize_input(r->context, index, &shape));
  size_t size = ulna_tensor_size(ulna_context_input(r->context, index));
  assert_ok(ulna_context_bind_input(r->context, index, data, size));
}

static inline void feed(rig *r, size_t index, const void *data, size_t count) {
  feed_shaped(r, index, SHAPE((int64_t)count), data);
}

static inline void run(rig *r) { MUST(r, ulna_context_run(r->context)); }

/* A run that neither plans nor allocates. */
static inline void run_warm(rig *r) {
  long before = r->allocations;
  run(r);
  if (!r->fail_at) assert_int_equal(r->allocations, before);
}

static inline void check_shape(const rig *r, size_t index, ulna_shape shape) {
  assert_string_equal(shape_text(&ulna_context_output(r->context, index)->shape).text,
                      shape_text(&shape).text);
}

static inline void check_output(const rig *r, size_t index, const void *expected, size_t count) {
  const tensor *output = ulna_context_output(r->context, index);
  assert_int_equal(ulna_tensor_count(output), count);
  assert_non_null(output->data);
  if (count) assert_memory_equal(output->data, expected, ulna_tensor_size(output));
}
