/* The part of cmocka's interface that the tests use, for a machine that has only a compiler and
 * CMake, as a borrowed one with a GPU may. */
#pragma once

#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { TEST_PASSED, TEST_FAILED, TEST_SKIPPED };

__attribute__((weak)) jmp_buf test_exit;

#define print_error(...) ((void)fprintf(stderr, __VA_ARGS__))
#define _fail(file, line)                                                                          \
  (print_error("%s:%d: failed\n", file, line), longjmp(test_exit, TEST_FAILED))
#define fail_msg(...) (print_error(__VA_ARGS__), _fail(__FILE__, __LINE__))
#define skip() longjmp(test_exit, TEST_SKIPPED)

#define assert_true(x) ((x) ? (void)0 : fail_msg("%s is false\n", #x))
#define assert_false(x) assert_true(!(x))
#define assert_null(x) assert_false(x)
#define assert_non_null(x) assert_true((uintptr_t)(x) != 0)
#define assert_int_equal(a, b) assert_true((uintmax_t)(a) == (uintmax_t)(b))
#define assert_in_range(x, low, high)                                                              \
  assert_true((uintmax_t)(x) - (low) <= (uintmax_t)(high) - (low))
#define assert_memory_equal(a, b, size) assert_false(memcmp(a, b, size))
#define assert_string_equal(a, b) assert_false(strcmp(a, b))
#define assert_string_not_equal(a, b) assert_true(strcmp(a, b))

struct CMUnitTest {
  const char *name;
  void (*run)(void **state);
};
#define cmocka_unit_test(function)                                                                 \
  { #function, function }

static inline int run_one_test(const struct CMUnitTest *test) {
  switch (setjmp(test_exit)) {
  case TEST_PASSED: test->run(&(void *){NULL}); return TEST_PASSED;
  case TEST_FAILED: return TEST_FAILED;
  default: return TEST_SKIPPED;
  }
}

static inline int run_all_tests(const struct CMUnitTest *tests, size_t count) {
  static const char *const verdicts[] = {"OK", "FAILED", "SKIPPED"};
  int failures = 0;
  for (size_t i = 0; i < count; i++) {
    int result = run_one_test(&tests[i]);
    print_error("[ %7s ] %s\n", verdicts[result], tests[i].name);
    failures += result == TEST_FAILED;
  }
  return failures;
}
#define cmocka_run_group_tests(tests, setup, teardown)                                             \
  run_all_tests(tests, sizeof(tests) / sizeof *(tests))
