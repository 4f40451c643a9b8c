/* The calls in src/base/os, which must act alike on every system. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "base/os/cores.h"
#include "base/os/file.h"
#include "base/os/plugin.h"
#include "base/os/program.h"
#include "base/os/thread.h"
#include "base/status.h"
#include "support.h"

#ifdef _WIN32
#include "base/os/windows/win32.h"
#else
#include <sys/wait.h>
#include <unistd.h>
#endif

static void check_contents(const char *path, const char *text) {
  file_view file;
  assert_ok(file_map(path, &file));
  assert_int_equal(file.size, strlen(text));
  assert_memory_equal(file.bytes, text, file.size);
  file_unmap(&file);
}

static ulna_status write_text(void *text, ulna_writer *write, void *user) {
  return write(user, text, strlen(text));
}

static ulna_status write_and_fail(void *text, ulna_writer *write, void *user) {
  TRY(write_text(text, write, user));
  return bad_model("the source failed");
}

static ulna_status write_and_die(void *text, ulna_writer *write, void *user) {
  TRY(write_text(text, write, user));
  _Exit(7);
}

/* Gives the exit status of a process that ends while it replaces the file. */
static int die_replacing(const char *path) {
#ifdef _WIN32
  wchar_t program[PATH_BYTES], wide[PATH_BYTES], command[PATH_BYTES + 8] = L"test \"";
  assert_true(GetModuleFileNameW(NULL, program, PATH_BYTES) && win32_path(path, wide));
  PROCESS_INFORMATION child;
  assert_true(CreateProcessW(program, wcscat(wcscat(command, wide), L"\""), NULL, NULL, false, 0,
                             NULL, NULL, &(STARTUPINFOW){sizeof(STARTUPINFOW)}, &child));
  DWORD status;
  WaitForSingleObject(child.hProcess, INFINITE);
  assert_true(GetExitCodeProcess(child.hProcess, &status));
  return (int)status;
#else
  pid_t child = fork();
  if (child == 0) _Exit(status_failed(file_replace(path, write_and_die, "half")));
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  return WEXITSTATUS(status);
#endif
}

TEST(a_file_is_replaced_whole_or_not_at_all) {
  test_folder f = make_folder();
  assert_ok(file_replace(f.file, write_text, "old"));
  file_stamp old = file_stamp_of(f.file);
  assert_error(file_replace(f.file, write_and_fail, "half"), ULNA_ERROR_MODEL, "the source failed");
  assert_int_equal(die_replacing(f.file), 7);
  check_contents(f.file, "old");
  assert_true(is_same_file(old, file_stamp_of(f.file)));
  assert_ok(file_replace(f.file, write_text, "newer"));
  check_contents(f.file, "newer");
  assert_false(is_same_file(old, file_stamp_of(f.file)));
  remove_folder(&f); /* which finds a draft that was left behind */
}

static void count_models(void *count, const char *name) {
  *(int *)count += strcmp(name, "模型.ulna") == 0;
}

/* Windows limits most calls to 260 characters. */
TEST(a_long_path_works) {
  test_folder f = make_folder();
  char deep[PATH_BYTES / 2], file[PATH_BYTES], absolute[PATH_BYTES];
  (void)snprintf(deep, sizeof deep, "%s/%0150d/%0150d", f.path, 1, 2);
  (void)snprintf(file, sizeof file, "%s/模型.ulna", deep);
  assert_true(folder_make_all(deep, false) && file_stamp_of(deep).is_folder);
  assert_ok(file_replace(file, write_text, "deep"));
  path_absolute(file, absolute);
  check_contents(absolute, "deep");
  int count = 0;
  assert_true(folder_list(deep, count_models, &count));
  assert_int_equal(count, 1);
  for (; strcmp(file, f.path) != 0; *strrchr(file, '/') = '\0') remove_file_or_folder(file);
  remove_file_or_folder(f.path);
  assert_false(folder_list(f.path, count_models, &count));
  assert_int_equal(errno, ENOENT);
}

TEST(what_is_no_file_is_named) {
  file_view file;
  assert_error(file_map("tests", &file), ULNA_ERROR_ARGUMENT, "folder");
  assert_error(file_map("tests/none", &file), ULNA_ERROR_SYSTEM, "No such file");
}

TEST(a_models_other_files_lie_within_its_folder) {
  char named[PATH_BYTES], resolved[PATH_BYTES];
  assert_ok(path_beside("tests/CMakeLists.txt", "c/support.h", named, resolved));
  assert_true(is_same_file(file_stamp_of(resolved), file_stamp_of("tests/c/support.h")));
  assert_true(path_resolve("README.md", resolved));
  const char *outside[] = {
      resolved,
      "../README.md",
      "/README.md",
#ifdef _WIN32
      "c\\..\\..\\README.md",
      "\\README.md",
#endif
  };
  for (size_t i = 0; i < COUNT_OF(outside); i++)
    assert_error(path_beside("tests/CMakeLists.txt", outside[i], named, (char[PATH_BYTES]){0}),
                 ULNA_ERROR_MODEL, "outside");
}

TEST(the_system_describes_this_process) {
  char path[PATH_BYTES];
  assert_true(library_own_path(path) && library_exists(path));
  assert_non_null(strstr(path_name(path), "test_system"));
  assert_true(is_code_beside((void *)write_text, (void *)file_replace));
  assert_false(is_code_beside((void *)write_text, (void *)path));
  assert_true(available_cores() >= 1);
  assert_true(program_peak_memory() > 100000);
  uint64_t before = clock_nanoseconds();
  thread_nap();
  assert_true(clock_nanoseconds() > before);
}

/* With a path, it is the child that die_replacing starts on Windows. */
int main(int argc, char **argv) {
  return argc > 1 ? status_failed(file_replace(argv[1], write_and_die, "half")) : run_all_tests();
}
