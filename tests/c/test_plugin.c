/* Adding, finding and refusing backends, and the order of layers around them. */
#include <string.h>
#include <unistd.h>

#include "backends/plugin.h"
#include "base/os/plugin.h"
#include "support.h"
#include "ulna/backend.h"

/* A cross build's folder lacks its drive under Wine. */
static const char *absolute(const char *path, char result[PATH_BYTES]) {
  path_absolute(path, result);
  return result;
}
#define IN_EXAMPLES(name) absolute(BUILD_FOLDER "/examples" name, (char[PATH_BYTES]){0})
#define EXAMPLES IN_EXAMPLES("")
#define CLAMP_PLUGIN IN_EXAMPLES("/libulna_clamp" LIBRARY_SUFFIX)

static ulna_backend clamp_table(void) {
  void *library;
  assert_ok(library_open(CLAMP_PLUGIN, &library));
  void *entry = library_symbol(library, "ulna_backend_entry");
  assert_non_null(entry);
  return *((const ulna_backend *(*)(void))entry)();
}

static ulna_runtime *runtime_with(ulna_runtime_options options) {
  ulna_runtime *runtime;
  options.threads = 1;
  assert_ok(ulna_runtime_create(&options, &runtime));
  return runtime;
}

static ulna_id add_unary(test_net *net, const char *op, ulna_id x) {
  return NET_LAYER(net, "Unary", READS(x),
                   WITH(ULNA_CHOICE("op", op), ULNA_FLOAT("alpha", net_real(net, -1, 0)),
                        ULNA_FLOAT("beta", net_real(net, 0, 1))));
}

static test_net *one_clamp(void) {
  test_net *net = net_create(0);
  ulna_id y = add_unary(net, "clamp", net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(5))));
  assert_ok(ulna_network_set_outputs(net->network, &y, 1));
  return net;
}

static ulna_status try_backends(ulna_runtime *runtime, const char *backends) {
  test_net *net = one_clamp();
  ulna_model *model;
  ulna_status status = ulna_model_create(net->network, &(ulna_options){runtime, backends}, &model);
  ulna_model_destroy(model);
  net_destroy(net);
  return status;
}

TEST(found_by_path_and_by_name) {
  ulna_runtime *runtime = runtime_with((ulna_runtime_options){0});
  assert_error(try_backends(runtime, "Clamp"), ULNA_ERROR_ARGUMENT, "unknown backend 'Clamp'");
  assert_ok(ulna_runtime_load_backend(runtime, CLAMP_PLUGIN));
  assert_ok(try_backends(runtime, "Clamp"));
  assert_error(ulna_runtime_load_backend(runtime, CLAMP_PLUGIN), ULNA_ERROR_ARGUMENT, "already");
  assert_error(ulna_runtime_load_backend(runtime, IN_EXAMPLES("/none.so")), ULNA_ERROR_SYSTEM,
               "none.so");
  ulna_runtime_destroy(runtime);

  runtime = runtime_with((ulna_runtime_options){.backend_path = EXAMPLES});
  assert_ok(try_backends(runtime, "Clamp"));
  assert_error(try_backends(runtime, "../examples/libulna_clamp"), ULNA_ERROR_ARGUMENT, "unknown");
  ulna_runtime_destroy(runtime);
}

TEST(never_from_the_current_directory) {
  char before[PATH_BYTES];
  assert_non_null(getcwd(before, sizeof before));
  assert_int_equal(chdir(EXAMPLES), 0);
  ulna_runtime *runtime = runtime_with((ulna_runtime_options){0}), *none;
  assert_error(try_backends(runtime, "Clamp"), ULNA_ERROR_ARGUMENT, "unknown backend");
  assert_error(ulna_runtime_load_backend(runtime, "libulna_clamp" LIBRARY_SUFFIX),
               ULNA_ERROR_ARGUMENT, "absolute");
  assert_error(ulna_runtime_create(&(ulna_runtime_options){.backend_path = "."}, &none),
               ULNA_ERROR_ARGUMENT, "absolute");
  ulna_runtime_destroy(runtime);
  assert_int_equal(chdir(before), 0);
}

TEST(a_table_of_version_1_ends_at_close) {
  size_t size = offsetof(ulna_backend, create_buffer);
  ulna_backend table = clamp_table();
  table.version = 1;
  void *shorter = memcpy(guarded_allocate(size), &table, size);
  ulna_runtime *runtime = runtime_with((ulna_runtime_options){0});
  assert_ok(ulna_runtime_add_backend(runtime, shorter));
  assert_ok(try_backends(runtime, "Clamp"));
  ulna_runtime_destroy(runtime);
  guarded_release(shorter, size);
}

TEST(bad_tables_and_settings) {
  ulna_runtime *runtime = runtime_with((ulna_runtime_options){
      .backend_path = EXAMPLES, .backend_settings = (const char *[]){"Clamp.speed=9", NULL}});
  ulna_backend table = clamp_table();
  table.name = "CpuAcc";
  assert_error(ulna_runtime_add_backend(runtime, &table), ULNA_ERROR_ARGUMENT, "already");
  table.name = "A,B";
  assert_error(ulna_runtime_add_backend(runtime, &table), ULNA_ERROR_ARGUMENT, "letters");
  table.name = "Other";
  table.run = NULL;
  assert_error(ulna_runtime_add_backend(runtime, &table), ULNA_ERROR_ARGUMENT, "'run'");
  table.version++;
  assert_error(ulna_runtime_add_backend(runtime, &table), ULNA_ERROR_UNSUPPORTED, "version 3");
  assert_error(try_backends(runtime, "Clamp,CpuRef"), ULNA_ERROR_ARGUMENT, "it has no settings");
  ulna_runtime_destroy(runtime);
  ulna_runtime_options options = {.backend_settings = (const char *[]){"device=1", NULL}};
  assert_error(ulna_runtime_create(&options, &runtime), ULNA_ERROR_ARGUMENT, "Backend.key=value");
  const char *const strays[][2] = {{"Gpu.device=1", "unknown backend 'Gpu'"},
                                   {"CpuAcc.threads=1", "CpuAcc has no settings"}};
  for (size_t i = 0; i < COUNT_OF(strays); i++) {
    options.backend_settings = (const char *[]){strays[i][0], NULL};
    assert_ok(ulna_runtime_create(&options, &runtime));
    assert_error(try_backends(runtime, "CpuRef"), ULNA_ERROR_ARGUMENT, strays[i][1]);
    ulna_runtime_destroy(runtime);
  }
}

static ulna_status open_nothing(const ulna_backend_host *host, void **state,
                                const char **description) {
  (void)state, (void)description;
  return host->error(ULNA_ERROR_SYSTEM, "the cable is out");
}

static void count_warnings(void *count, ulna_log_level level, const char *message) {
  if (level < ULNA_LOG_WARNING) return;
  assert_string_equal(message, "Clamp is not available: the cable is out; using CpuRef");
  ++*(int *)count;
}

TEST(a_list_goes_on_without_a_backend) {
  int warnings = 0;
  ulna_runtime *runtime =
      runtime_with((ulna_runtime_options){.log = count_warnings, .log_user = &warnings});
  ulna_backend table = clamp_table();
  table.open = open_nothing;
  assert_ok(ulna_runtime_add_backend(runtime, &table));
  assert_ok(try_backends(runtime, "Clamp,CpuRef"));
  assert_error(try_backends(runtime, "Clamp"), ULNA_ERROR_UNSUPPORTED, "the cable is out");
  assert_int_equal(warnings, 1);
  ulna_runtime_destroy(runtime);
}

static const char *take_all(void *state, const ulna_backend_layer *l, const ulna_tensor *tensors) {
  (void)state, (void)l, (void)tensors;
  return NULL;
}

TEST(a_backend_without_run_layer_does_not_support_cached_attention) {
  ulna_runtime *runtime = runtime_with((ulna_runtime_options){0});
  ulna_backend table = clamp_table();
  table.declines = take_all;
  assert_ok(ulna_runtime_add_backend(runtime, &table));
  test_net *net = net_create(0);
  ulna_id x = net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(1, 2, 4)));
  NET_LAYER(net, "CachedAttention", READS(x, x, x));
  assert_error(ulna_backend_supports(runtime, "Clamp", net->network, 0), ULNA_ERROR_UNSUPPORTED,
               "can be planned");
  net_destroy(net);
  ulna_runtime_destroy(runtime);
}

TEST(every_layer_can_be_described) {
  for (size_t type = 0; ulna_layer_type_get(type); type++)
    assert_false(ulna_layer_type_param(type, MOST_PARAMS, &(ulna_param){0}, NULL));
}

static int count_visits(const ulna_model *model) {
  int visits = 0;
  bool was_there = false;
  ulna_layer_info info;
  for (size_t i = 0; ulna_network_layer(ulna_model_network(model, 0), i, &info); i++) {
    bool is_there = strcmp(info.backend, "Clamp") == 0;
    visits += is_there && !was_there;
    was_there = is_there;
  }
  return visits;
}

/* No order can do with fewer visits than the most that one path through the layers makes. */
TEST(random_graphs_cross_seldom) {
  enum { LAYERS = 24 };
  ulna_runtime *runtime = runtime_with((ulna_runtime_options){.backend_path = EXAMPLES});
  for (int seed = 0; seed < test_rounds(200); seed++) {
    test_net *net = net_create((uint64_t)seed);
    ulna_id ids[LAYERS + 1] = {net_input(net, plain_tensor(ULNA_FLOAT32, SHAPE(3, 7)))};
    int visits[LAYERS + 1] = {0}, most = 0;
    bool clamps[LAYERS + 1] = {0};
    for (int i = 1; i <= LAYERS; i++) {
      int64_t a = net_pick(net, 0, i - 1), b = net_pick(net, 0, i - 1);
      clamps[i] = net_pick(net, 0, 1);
      ids[i] = clamps[i] ? add_unary(net, "clamp", ids[a])
                         : NET_LAYER(net, "Binary", READS(ids[a], ids[b]));
      visits[i] = clamps[i] ? visits[a] + !clamps[a] : MAX(visits[a], visits[b]);
      most = MAX(most, visits[i]);
      net_output(net, ids[i]);
    }
    assert_ok(ulna_network_set_outputs(net->network, ids + 1, LAYERS));
    ulna_model *model;
    assert_ok(ulna_model_create(
        net->network, &(ulna_options){runtime, "Clamp,CpuAcc", .keep_layers = true}, &model));
    assert_int_equal(count_visits(model), most);
    ulna_model_destroy(model);
    net->runtime = runtime;
    net->backends = "Clamp,CpuAcc";
    net_check(net, 1e-6);
  }
  ulna_runtime_destroy(runtime);
}
