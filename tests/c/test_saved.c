/* .ulna files: what they keep, what damage does to them, and how they are written and mapped. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cpu.h"
#include "reseal.h"
#include "sample.h"

#define VERSION_1 "tests/data/version1"

typedef struct bytes {
  char *data;
  size_t size;
} bytes;

static ulna_status append(void *stream, const void *data, size_t size) {
  assert_int_equal(fwrite(data, 1, size, stream), size);
  return NULL;
}

static bytes written_from(const ulna_network *net, ulna_save_options options) {
  bytes file;
  FILE *stream = open_memstream(&file.data, &file.size);
  assert_ok(ulna_network_write(net, &options, append, stream));
  assert_int_equal(fclose(stream), 0);
  return file;
}

static bytes written(const rig *r, bool portable_only) {
  return written_from(r->net, (ulna_save_options){r->options, portable_only});
}

/* ---- Reports: all that a caller can see of a model, as text ---- */

static void report_ports(FILE *to, const ulna_port *ports, size_t count) {
  for (const ulna_port *p = ports; p < ports + count; p++) {
    (void)fprintf(to, "port %s alias %s %s %s scale %g zero %d labels %s", p->tensor.name,
                  p->alias ? p->alias : "-", ulna_type_name(p->tensor.type),
                  shape_text(&p->tensor.shape).text, scale_of(&p->tensor, 0),
                  zero_point_of(&p->tensor, 0), p->labels ? p->labels : "-");
    for (int c = 0; p->has_scaling && c < 3; c++)
      (void)fprintf(to, " mean %g std %g", p->scaling.mean[c], p->scaling.std[c]);
    (void)fputc('\n', to);
  }
}

static void report_run(FILE *to, ulna_context *context, const ulna_signature *s) {
  uint64_t data[512] = {0};
  for (size_t i = 0; i < s->input_count; i++) {
    tensor t = *ulna_context_input(context, i);
    assert_true(ulna_tensor_size(&t) <= sizeof data);
    t.data = data;
    fill_pattern(&t);
    assert_ok(ulna_context_bind_input(context, i, data, ulna_tensor_size(&t)));
  }
  assert_ok(ulna_context_run(context));
  for (size_t i = 0; i < s->output_count; i++) {
    const tensor *t = ulna_context_output(context, i);
    (void)fprintf(to, "output %s", shape_text(&t->shape).text);
    for (size_t k = 0; k < MIN(ulna_tensor_count(t), 64); k++)
      (void)fprintf(to, " %.9g", load_real(t, k));
    (void)fputc('\n', to);
  }
}

static char *report(const ulna_model *model) {
  ulna_context *context;
  assert_ok(ulna_context_create(model, &context));
  bytes words;
  FILE *to = open_memstream(&words.data, &words.size);
  const ulna_signature *s;
  for (size_t i = 0; (s = ulna_model_signature(model, i)); i++) {
    (void)fprintf(to, "signature %s\n", s->name);
    report_ports(to, s->inputs, s->input_count);
    report_ports(to, s->outputs, s->output_count);
    assert_ok(ulna_context_select(context, i));
    for (int run = 0; run < 2; run++) report_run(to, context, s); /* the second shows state */
  }
  assert_int_equal(fclose(to), 0);
  ulna_context_destroy(context);
  return words.data;
}

/* Takes the model, which must be just like one that is made from the rig's network. */
static void check_model(rig *r, ulna_model *model, bool precompiled) {
  ulna_model *direct;
  assert_ok(ulna_model_create(r->net, &r->options, &direct));
  char *expected = report(direct), *got = report(model);
  assert_string_equal(got, expected);
  assert_int_equal(ulna_model_is_precompiled(model), precompiled);
  free(expected);
  free(got);
  ulna_model_destroy(direct);
  ulna_model_destroy(model);
}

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
  char *build = memmem(file.data, file.size, "build ", 6);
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
    setenv("ULNA_MAX_ISA", cpu_level_name(i), 1);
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
  char *found = memmem(file.data, file.size, from, size);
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
  memcpy(memmem(file.data, file.size, "max", 4), "min", 4);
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

/* ---- On disk ---- */

enum { DEPTH = 512, WIDTH = 1024, WEIGHTS_SIZE = DEPTH * WIDTH * 4 };

typedef struct folder {
  char path[32], file[64];
} folder;

static folder make_folder(void) {
  folder f = {"/tmp/ulna-test-XXXXXX"};
  assert_non_null(mkdtemp(f.path));
  (void)snprintf(f.file, sizeof f.file, "%s/model.ulna", f.path);
  return f;
}

/* Fails if anything else was left there. */
static void remove_folder(const folder *f) {
  assert_int_equal(unlink(f->file), 0);
  assert_int_equal(rmdir(f->path), 0);
}

static void build_large(rig *r) {
  tensor weights = {"", ULNA_FLOAT32, SHAPE(DEPTH, WIDTH), .data = calloc(WEIGHTS_SIZE, 1)};
  for (int i = 0; i < DEPTH * WIDTH; i += 97) store_real(&weights, (size_t)i, i % 13 - 6);
  ulna_id x = input(r, r->net, ULNA_FLOAT32, SHAPE(1, DEPTH));
  x = ADD(r, r->net, "MatMul",
          READS(x, constant(r, r->net, ULNA_FLOAT32, weights.shape, weights.data)));
  x = binary(r, r->net, "maximum", x, REALS(r, r->net, 2, 1));
  SET_OUTPUTS(r, r->net, x);
  free(weights.data);
}

static ulna_status try_saving(rig *r, const char *path) {
  return ulna_network_save(r->net, &(ulna_save_options){r->options}, path);
}

static void save(rig *r, const char *path) { assert_ok(try_saving(r, path)); }

static ulna_model *load(rig *r, const char *path, size_t memory_limit) {
  ulna_options options = r->options;
  ulna_model *model;
  options.memory_limit = memory_limit;
  assert_ok(ulna_model_load(path, &options, &model));
  return model;
}

SCENARIO(weights_are_stored_once_and_mapped_on_request) {
  build_large(r);
  folder f = make_folder();
  save(r, f.file);
  struct stat info;
  assert_int_equal(stat(f.file, &info), 0);
  size_t copies = r->options.backends ? 1 : 2; /* CpuRef packs nothing */
  assert_in_range(info.st_size, copies * WEIGHTS_SIZE, copies * WEIGHTS_SIZE + 16384);
  r->options.map_file = true;
  ulna_model_destroy(load(r, f.file, WEIGHTS_SIZE / 8));
  ulna_model *replaced = load(r, f.file, 0);
  save(r, f.file);
  remove_folder(&f);
  check_model(r, replaced, true);
}

/* The last block holds the packed weights, or for CpuRef the only ones. */
SCENARIO(damaged_weights_in_a_file_are_found) {
  build_large(r);
  folder f = make_folder();
  bytes file = written(r, false);
  file.data[file.size - WEIGHTS_SIZE / 2] ^= 0x40;
  assert_ok(ulna_file_replace(NULL, f.file, file.data, file.size));
  ulna_model *model;
  ulna_status status = ulna_model_load(f.file, &r->options, &model);
  if (r->options.backends) assert_error(status, ULNA_ERROR_MODEL, "does not match its checksum");
  else check_model(r, model, false);
  free(file.data);
  remove_folder(&f);
}

static ulna_status try_loading(rig *r, const char *path) {
  ulna_model *model;
  ulna_status status = ulna_model_load(path, &r->options, &model);
  ulna_model_destroy(model);
  return status;
}

/* Under a sanitiser every small allocation is a call, and then only some of them are failed. */
static void fail_allocations(rig *r, ulna_status (*attempt)(rig *, const char *),
                             const char *path) {
  long start = r->allocations, live = r->live;
  assert_ok(attempt(r, path));
  long count = r->allocations - start;
  for (long n = 1; n <= count; n += 1 + count / test_rounds(150)) {
    r->fail_at = r->allocations + n;
    ulna_status status = attempt(r, path);
    if (status) assert_error(status, ULNA_ERROR_MEMORY, "out of memory");
    assert_int_equal(r->live, live);
  }
  r->fail_at = 0;
}

SCENARIO(failed_allocations_leave_nothing) {
  build_sample(r);
  folder f = make_folder();
  fail_allocations(r, try_saving, f.file);
  fail_allocations(r, try_loading, f.file);
  r->options.float16 = true; /* so the portable part is read */
  fail_allocations(r, try_loading, f.file);
  remove_folder(&f);
}

SCENARIO(failed_allocations_leave_no_mapping) {
  build_large(r);
  folder f = make_folder();
  save(r, f.file);
  fail_allocations(r, try_loading, f.file);
  r->options.map_file = true;
  fail_allocations(r, try_loading, f.file);
  remove_folder(&f);
}

/* As `cp` does. */
static void overwrite(const char *path) {
  int file = open(path, O_WRONLY | O_TRUNC);
  assert_int_equal(write(file, "junk", 4), 4);
  assert_int_equal(close(file), 0);
}

SCENARIO(a_model_outlives_its_file) {
  build_large(r);
  folder f = make_folder();
  save(r, f.file);
  ulna_model *replaced = load(r, f.file, 0);
  save(r, f.file);
  ulna_model *first = load(r, f.file, 0), *second = load(r, f.file, 0);
  overwrite(f.file);
  save(r, f.file);
  int writer = open(f.file, O_WRONLY);
  ulna_model *opened = load(r, f.file, 0);
  assert_int_equal(ftruncate(writer, 0), 0);
  assert_int_equal(close(writer), 0);
  remove_folder(&f);
  ulna_model *models[] = {replaced, first, second, opened};
  for (size_t i = 0; i < COUNT_OF(models); i++) check_model(r, models[i], true);
}

/* Saves in a child that may write no more than half the file. Returns its wait status. */
static int save_within_limit(rig *r, const char *path, void (*on_limit)(int)) {
  pid_t child = fork();
  if (child == 0) {
    (void)signal(SIGXFSZ, on_limit);
    (void)setrlimit(RLIMIT_FSIZE, &(struct rlimit){WEIGHTS_SIZE / 2, WEIGHTS_SIZE / 2});
    ulna_status status =
        ulna_network_save(r->net, &(ulna_save_options){.portable_only = true}, path);
    _exit(strstr(ulna_status_message(status), "cannot write the file") ? 7 : 0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  return status;
}

static void die(int number) {
  (void)number;
  (void)raise(SIGKILL);
}

SCENARIO(a_failure_or_kill_leaves_the_old_file) {
  build_large(r);
  folder f = make_folder();
  save(r, f.file);
  int status = save_within_limit(r, f.file, SIG_IGN);
  assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 7);
  status = save_within_limit(r, f.file, die);
  assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  check_model(r, load(r, f.file, 0), true);
  remove_folder(&f);
}

SCENARIO(links_and_permissions_stay) {
  build_sample(r);
  folder f = make_folder(), linked = make_folder();
  assert_int_equal(close(open(f.file, O_CREAT | O_WRONLY, 0640)), 0);
  assert_int_equal(chmod(f.file, 0640), 0);
  assert_int_equal(symlink(f.file, linked.file), 0);
  save(r, linked.file);
  struct stat info;
  assert_int_equal(lstat(f.file, &info), 0);
  assert_int_equal(info.st_mode, S_IFREG | 0640);
  check_model(r, load(r, f.file, 0), true);
  assert_error(ulna_network_save(r->net, NULL, f.path), ULNA_ERROR_SYSTEM, "Is a directory");
  remove_folder(&linked);
  remove_folder(&f);
  assert_error(ulna_network_save(r->net, NULL, f.file), ULNA_ERROR_SYSTEM,
               "cannot open the folder");
}

/* A program that was compiled before `map_file` existed leaves anything in its place. */
SCENARIO(options_are_read_as_their_version_has_them) {
  build_large(r);
  folder f = make_folder();
  save(r, f.file);
  ulna_options old = r->options;
  old.map_file = true;
  old.memory_limit = WEIGHTS_SIZE / 8;
  assert_error((ulna_model_load)(f.file, &old, &r->model), ULNA_ERROR_MEMORY, "limit");
  assert_error(ulna_model_load_versioned(ULNA_OPTIONS_VERSION + 1, f.file, &old, &r->model),
               ULNA_ERROR_UNSUPPORTED, "of the options");
  ulna_save_options saving = {r->options};
  memset((void *)&saving.model.overridden, true, 1); /* where version 1 has `portable_only` */
  assert_ok((ulna_network_save)(r->net, &saving, f.file));
  check_model(r, load(r, f.file, 0), false);
  remove_folder(&f);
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
