/* .ulna files on disk: how they are written, replaced and mapped. */
#ifndef _WIN32
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "saved.h"

enum { DEPTH = 512, WIDTH = 1024, WEIGHTS_SIZE = DEPTH * WIDTH * 4 };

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
  test_folder f = make_folder();
  save(r, f.file);
  size_t copies = r->options.backends ? 1 : 2; /* CpuRef packs nothing */
  assert_in_range(file_stamp_of(f.file).size, copies * WEIGHTS_SIZE, copies * WEIGHTS_SIZE + 16384);
  r->options.map_file = true;
  ulna_model_destroy(load(r, f.file, WEIGHTS_SIZE / 8));
  ulna_model *replaced = load(r, f.file, 0);
#ifdef _WIN32 /* where only some file systems let a mapped file be replaced */
  ulna_status status = try_saving(r, f.file);
  if (status) assert_error(status, ULNA_ERROR_SYSTEM, "may be in use");
  check_model(r, replaced, true);
  remove_folder(&f);
#else
  save(r, f.file);
  remove_folder(&f);
  check_model(r, replaced, true);
#endif
}

/* The last block holds the packed weights, or for CpuRef the only ones. */
SCENARIO(damaged_weights_in_a_file_are_found) {
  build_large(r);
  test_folder f = make_folder();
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
  test_folder f = make_folder();
  fail_allocations(r, try_saving, f.file);
  fail_allocations(r, try_loading, f.file);
  r->options.float16 = true; /* so the portable part is read */
  fail_allocations(r, try_loading, f.file);
  remove_folder(&f);
}

SCENARIO(failed_allocations_leave_no_mapping) {
  build_large(r);
  test_folder f = make_folder();
  save(r, f.file);
  fail_allocations(r, try_loading, f.file);
  r->options.map_file = true;
  fail_allocations(r, try_loading, f.file);
  remove_folder(&f);
}

SCENARIO(a_model_outlives_its_file) {
  build_large(r);
  test_folder f = make_folder();
  save(r, f.file);
  ulna_model *replaced = load(r, f.file, 0);
  save(r, f.file);
  ulna_model *first = load(r, f.file, 0), *second = load(r, f.file, 0);
  overwrite_file(f.file, "junk");
  save(r, f.file);
  ulna_model *opened = load(r, f.file, 0);
  overwrite_file(f.file, "");
  remove_folder(&f);
  ulna_model *models[] = {replaced, first, second, opened};
  for (size_t i = 0; i < COUNT_OF(models); i++) check_model(r, models[i], true);
}

SCENARIO(a_folder_is_not_replaced_or_made) {
  build_sample(r);
  test_folder f = make_folder();
  assert_error(ulna_network_save(r->net, NULL, f.path), ULNA_ERROR_SYSTEM, "Is a directory");
  remove_file_or_folder(f.path);
  assert_error(ulna_network_save(r->net, NULL, f.file), ULNA_ERROR_SYSTEM,
               "cannot open the folder");
}

#ifndef _WIN32 /* test_system.c ends a process in the middle of writing on every system */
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
  test_folder f = make_folder();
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
  test_folder f = make_folder(), linked = make_folder();
  assert_int_equal(close(open(f.file, O_CREAT | O_WRONLY, 0640)), 0);
  assert_int_equal(chmod(f.file, 0640), 0);
  assert_int_equal(symlink(f.file, linked.file), 0);
  save(r, linked.file);
  struct stat info;
  assert_int_equal(lstat(f.file, &info), 0);
  assert_int_equal(info.st_mode, S_IFREG | 0640);
  check_model(r, load(r, f.file, 0), true);
  remove_folder(&linked);
  remove_folder(&f);
}
#endif

/* A program that was compiled before `map_file` existed leaves anything in its place. */
SCENARIO(options_are_read_as_their_version_has_them) {
  build_large(r);
  test_folder f = make_folder();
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
