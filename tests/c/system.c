/* The tests' system calls, for Windows and for POSIX. */
#include "system.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/clock.h"
#include "base/os/thread.h"
#include "support.h"

#ifdef _WIN32
#include "base/os/windows/win32.h"

void set_environment(const char *name, const char *value) {
  assert_int_equal(_putenv_s(name, value ? value : ""), 0);
}

size_t page_size(void) { return 4096; }

char *guarded_pages_allocate(size_t size) {
  char *pages = VirtualAlloc(NULL, size + page_size(), MEM_RESERVE, PAGE_NOACCESS);
  assert_true(pages && (!size || VirtualAlloc(pages, size, MEM_COMMIT, PAGE_READWRITE)));
  return pages;
}

void guarded_pages_release(char *pages, size_t size) {
  (void)size;
  assert_true(VirtualFree(pages, 0, MEM_RELEASE));
}

static void find_temporary_folder(char path[PATH_BYTES]) {
  wchar_t wide[PATH_BYTES];
  assert_true(GetTempPathW(PATH_BYTES, wide) && path_from_win32(wide, path));
}

void remove_file_or_folder(const char *path) {
  wchar_t wide[PATH_BYTES];
  assert_true(win32_path(path, wide) && (DeleteFileW(wide) || RemoveDirectoryW(wide)));
}

static FILE *open_for_writing(const char *path) {
  wchar_t wide[PATH_BYTES];
  return win32_path(path, wide) ? _wfopen(wide, L"wb") : NULL;
}

#else
#include <sys/mman.h>
#include <unistd.h>

void set_environment(const char *name, const char *value) {
  assert_int_equal(value && *value ? setenv(name, value, true) : unsetenv(name), 0);
}

size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

char *guarded_pages_allocate(size_t size) {
  char *pages =
      mmap(NULL, size + page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(pages != MAP_FAILED);
  assert_int_equal(mprotect(pages + size, page_size(), PROT_NONE), 0);
  return pages;
}

void guarded_pages_release(char *pages, size_t size) {
  assert_int_equal(munmap(pages, size + page_size()), 0);
}

static void find_temporary_folder(char path[PATH_BYTES]) { memcpy(path, "/tmp/", sizeof "/tmp/"); }

void remove_file_or_folder(const char *path) { assert_int_equal(remove(path), 0); }

static FILE *open_for_writing(const char *path) { return fopen(path, "wb"); }
#endif

test_folder make_folder(void) {
  char above[PATH_BYTES];
  find_temporary_folder(above);
  test_folder f;
  (void)snprintf(f.path, sizeof f.path, "%.900sulna-é模型-%d-%llx", above, process_id(),
                 (unsigned long long)clock_nanoseconds());
  assert_true(!file_stamp_of(f.path).exists && folder_make(f.path, true));
  (void)snprintf(f.file, sizeof f.file, "%s/model.ulna", f.path);
  return f;
}

void remove_folder(const test_folder *f) {
  remove_file_or_folder(f->file);
  remove_file_or_folder(f->path);
}

void overwrite_file(const char *path, const char *text) {
  FILE *file = open_for_writing(path);
  assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}
