/* .ulna files: what they keep, and what damage does to them. */
#include "base/cpu.h"
#include "reseal.h"
#include "saved.h"

#define VERSION_1 "tests/data/version1"

/* The bytes are misaligned, end at a page that faults, and are gone before the model runs. */
static void check_bytes(rig *r, bytes file, bool precompiled) {
  char *copy = memcpy(guarded_allocate(file.size + 1), file.data, file.size);
  ulna_model *model;
  assert_ok(ulna_model_load_memory(copy, file.size, &r->options, &model));
  guarded_release(copy, file.size + 1);
  check_model(r, model, precompiled);
}

/* ---- What a file keeps ---- */

SCENARIO(both_parts_give_the_same_model) {
  build_sample(r);
  for (int portable = 0; portable < 2; portable++) {
    bytes file = written(r, portable);
    check_bytes(r, file, !portable);
    free(file.data);
  }
}

/* The rig fills fresh memory with junk, and the default allocator does not. */
SCENARIO(a_network_always_gives_the_same_bytes) {
  build_sample(r);
  bytes first = written(r, false);
  ulna_runtime *runtime;
  ulna_network *loaded;
  ulna_save_options options = {r->options};
  assert_ok(ulna_runtime_create(NULL, &runtime));
  assert_ok(ulna_runtime_add_operator(runtime, &sample_operator));
  assert_ok(ulna_network_load_memory(runtime, first.data, first.size, &loaded));
  options.model.runtime = NULL;
  bytes second = written_from(loaded, options);
  assert_int_equal(first.size, second.size);
  assert_memory_equal(first.data, second.data, first.size);
  ulna_network_destroy(loaded);
  ulna_runtime_destroy(runtime);
  free(first.data);
  free(second.data);
}

static ulna_status ignore(void *user, const ulna_observation *observation) {
  (void)user, (void)observation;
  return NULL;
}

SCENARIO(other_options_use_the_portable_part) {
  build_sample(r);
  bytes file = written(r, false);
  ulna_options saved = r->options, others[] = {saved, saved, saved, saved};
  others[0].backends = "CpuRef,CpuAcc";
  others[1].keep_layers = !saved.keep_layers;
  others[2].float16 = true;
  others[3].observe = ignore;
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    r->options = others[i];
    check_bytes(r, file, false);
  }
  r->options = saved;
  char *build = (char *)find_bytes(file.data, file.size, "build ", 6);
  build[6] ^= 1;
  reseal((uint8_t *)file.data, file.size);
  check_bytes(r, file, false);
  free(file.data);
}

SCENARIO(each_cpu_level_has_its_own_packing) {
  build_sample(r);
  cpu_info best, cpu = {0};
  assert_ok(cpu_detect(&best));
  ulna_runtime *own = r->options.runtime;
  for (size_t i = 0; cpu.level != best.level; i++) {
    set_environment("ULNA_MAX_ISA", cpu_level_name(i));
    assert_ok(cpu_detect(&cpu));
    ulna_runtime *capped;
    assert_ok(ulna_runtime_create(NULL, &capped));
    assert_ok(ulna_runtime_add_operator(capped, &sample_operator));
    r->options.runtime = capped;
    bytes file = written(r, false);
    check_bytes(r, file, true);
    r->options.runtime = own;
    check_bytes(r, file, cpu.level == best.level);
    ulna_runtime_destroy(capped);
    free(file.data);
  }
}

static bytes read_whole(const char *path) {
  file_view file;
  assert_ok(file_map(path, &file));
  bytes copy = {calloc(file.size + 1, 1), file.size};
  memcpy(copy.data, file.bytes, file.size);
  file_unmap(&file);
  return copy;
}

SCENARIO(version_1_is_still_read) {
  assert_error(ulna_model_load(VERSION_1 ".ulna", &r->options, &r->model), ULNA_ERROR_UNSUPPORTED,
               "no custom operator 'AddOptions'");
  assert_ok(ulna_runtime_add_operator(r->options.runtime, &sample_operator));
  assert_ok(ulna_model_load(VERSION_1 ".ulna", &r->options, &r->model));
  char *expected = read_whole(VERSION_1 ".txt").data, *got = report(r->model);
  char *e = expected, *g = got;
  while (*e || *g) {
    char *e_end, *g_end;
    double wanted = strtod(e, &e_end), found = strtod(g, &g_end);
    if (e_end == e ? *e != *g : !(fabs(found - wanted) <= 1e-5))
      fail_msg("expected \"%.40s\", not \"%.40s\"", e, g);
    g = e_end == e ? g + 1 : g_end;
    e = e_end == e ? e + 1 : e_end;
  }
  free(expected);
  free(got);
}

/* ---- Damage ---- */

static ulna_status try_bytes(rig *r, const char *data, size_t size) {
  ulna_model *model;
  ulna_status status = ulna_model_load_memory(data, size, &r->options, &model);
  ulna_model_destroy(model);
  return status;
}

SCENARIO(a_short_file_is_refused) {
  build_sample(r);
  bytes file = written(r, false);
  for (size_t size = 5; size < file.size; size += 1 + size / 16)
    assert_error(try_bytes(r, file.data, size), ULNA_ERROR_MODEL, "cut short");
  assert_error(try_bytes(r, file.data, file.size - 1), ULNA_ERROR_MODEL, "cut short");
  free(file.data);
}

/* A flipped bit is refused, or lies where it does not count. */
SCENARIO(damage_never_changes_a_result) {
  build_sample(r);
  bytes file = written(r, false);
  start(r);
  char *expected = report(r->model);
  int refused = 0, mended = 0;
  for (size_t at = 0; at < file.size; at += 1 + MIN(at / 16, (size_t)(20000 / test_rounds(200)))) {
    ulna_model *model;
    file.data[at] ^= 0x10;
    ulna_status status = ulna_model_load_memory(file.data, file.size, &r->options, &model);
    file.data[at] ^= 0x10;
    refused += status != NULL;
    ulna_status_free(status);
    if (!model) continue;
    char *got = report(model);
    assert_string_equal(got, expected);
    mended += !ulna_model_is_precompiled(model);
    free(got);
    ulna_model_destroy(model);
  }
  assert_true(refused > 0 && mended > 0);
  free(expected);
  free(file.data);
}

static void check_edit(rig *r, const char *from, const char *to, size_t size, ulna_code code,
                       const char *words) {
  bytes file = written(r, true);
  char *found = (char *)find_bytes(file.data, file.size, from, size);
  assert_non_null(found);
  memcpy(found, to, size);
  reseal((uint8_t *)file.data, file.size);
  assert_error(try_bytes(r, file.data, file.size), code, words);
  free(file.data);
}
#define CHECK_EDIT(r, from, to, ...) check_edit(r, from, to, sizeof(from) - 1, __VA_ARGS__)

SCENARIO(what_is_unknown_is_named) {
  build_sample(r);
  const ulna_code later = ULNA_ERROR_UNSUPPORTED;
  CHECK_EDIT(r, "Softmax", "Hardmax", later, "no layer type 'Hardmax'; the file may need a later");
  CHECK_EDIT(r, "round_up", "round_on", later, "Pool has no parameter 'round_on'");
  CHECK_EDIT(r, "reflect", "deflect", later, "'deflect' is not one of");
  CHECK_EDIT(r, "total\0\0\0\1", "total\0\0\0\143", later, "'total' has the unknown type 99");
  CHECK_EDIT(r, "ULNA\r\n", "ULNA\n\x1a", ULNA_ERROR_MODEL, "text mode");
  bytes file = written(r, true);
  file.data[16] = 3;
  assert_error(try_bytes(r, file.data, file.size), later, "version 3 of the .ulna format");
  free(file.data);
}

/* As in a file from before the parameter was added: here the first stands twice instead. */
SCENARIO(a_missing_parameter_takes_its_default) {
  ulna_id x = input(r, r->net, ULNA_FLOAT32, SHAPE(3));
  x = ADD(r, r->net, "Binary", READS(x, x), WITH(ULNA_FLOAT("min", -9), ULNA_FLOAT("max", 0)));
  SET_OUTPUTS(r, r->net, x);
  bytes file = written(r, true);
  memcpy((char *)find_bytes(file.data, file.size, "max", 4), "min", 4);
  reseal((uint8_t *)file.data, file.size);
  ulna_network *loaded;
  ulna_param max;
  assert_ok(ulna_network_load_memory(NULL, file.data, file.size, &loaded));
  assert_true(ulna_network_layer_param(loaded, 0, 2, &max));
  assert_string_equal(max.name, "max");
  assert_true(max.real == INFINITY);
  ulna_network_destroy(loaded);
  free(file.data);
}

/* With right checksums, any word may change. Loading must not crash or leak. */
SCENARIO(forged_files_are_safe) {
  static const int32_t words[] = {0, 1, 2, 3, 5, 9, 64, -1, -2, INT32_MAX, INT32_MIN};
  build_sample(r);
  r->options.memory_limit = 16 << 20;
  test_net *random = net_create(1);
  int refused = 0, accepted = 0;
  for (int portable = 0; portable < 2; portable++) {
    bytes file = written(r, portable), forged = {guarded_allocate(file.size), file.size};
    for (int round = 0; round < test_rounds(300); round++) {
      memcpy(forged.data, file.data, file.size);
      memcpy(forged.data + 4 * net_pick(random, 4, (int64_t)file.size / 4 - 1),
             &words[net_pick(random, 0, COUNT_OF(words) - 1)], 4);
      reseal((uint8_t *)forged.data, file.size);
      ulna_status status = try_bytes(r, forged.data, forged.size);
      ++*(status ? &refused : &accepted);
      ulna_status_free(status);
    }
    guarded_release(forged.data, file.size);
    free(file.data);
  }
  assert_true(refused > 0 && accepted > 0);
  net_destroy(random);
}

/* Values from the xxHash library. */
TEST(the_checksum_is_xxh64) {
  uint8_t data[111];
  for (size_t i = 0; i < sizeof data; i++) data[i] = (uint8_t)(i * 7);
  assert_true(checksum(NULL, 0, 0) == 0xef46db3751d8e999);
  assert_true(checksum(data, 31, 0) == 0xf187c62b1e722b7);
  assert_true(checksum(data, sizeof data, 5) == 0xdd8936d0fcd97791);
  for (size_t size = 0; size <= sizeof data; size++) {
    uint8_t copy[sizeof data];
    assert_true(checksum_copy(copy, data, size) == checksum(data, size, 0));
    assert_memory_equal(copy, data, size);
  }
}
