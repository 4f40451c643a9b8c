/* The memory planner, alone. */
#include "base/placement.h"
#include "support.h"

static size_t place(lifetime *buffers, size_t count, size_t steps) {
  region scratch = {.allocator = default_allocator()};
  size_t total;
  assert_ok(place_buffers(buffers, count, steps, &scratch, &total));
  region_clear(&scratch);
  return total;
}

static size_t peak_in_use(const lifetime *buffers, size_t count, size_t steps) {
  size_t peak = 0;
  for (size_t step = 0; step < steps; step++) {
    size_t sum = 0;
    for (const lifetime *b = buffers; b < buffers + count; b++)
      if (b->first <= step && step <= b->last) sum += round_up(b->size, CACHE_LINE);
    peak = MAX(peak, sum);
  }
  return peak;
}

static void check_apart(const lifetime *buffers, size_t count, size_t total) {
  for (const lifetime *a = buffers; a < buffers + count; a++) {
    assert_true(a->offset % CACHE_LINE == 0 && a->offset + a->size <= total);
    for (const lifetime *b = a + 1; b < buffers + count && b->first <= a->last; b++)
      assert_true(!a->size || !b->size || a->offset + a->size <= b->offset ||
                  b->offset + b->size <= a->offset);
  }
}

static void random_buffers_never_overlap_and_waste_little(void **state) {
  (void)state;
  enum { COUNT = 200 };
  double totals = 0, peaks = 0;
  for (int seed = 0; seed < test_rounds(200); seed++) {
    test_net *random = net_create((uint64_t)seed);
    lifetime buffers[COUNT];
    size_t step = 0, steps = 0;
    for (lifetime *b = buffers; b < buffers + COUNT; b++) {
      step += (size_t)net_pick(random, 0, 1);
      size_t span = (size_t)net_pick(random, 0, NET_ONE_OF(random, 1, 2, 5, 100));
      *b = (lifetime){(size_t)net_pick(random, 0, NET_ONE_OF(random, 1, 500, 9000)), step,
                      step + span};
      steps = MAX(steps, b->last + 1);
    }
    size_t total = place(buffers, COUNT, steps);
    check_apart(buffers, COUNT, total);
    totals += (double)total;
    peaks += (double)peak_in_use(buffers, COUNT, steps);
    net_destroy(random);
  }
  assert_true(totals < 1.3 * peaks);
}

static void a_long_chain_needs_only_its_largest_pair(void **state) {
  (void)state;
  enum { COUNT = 200000 };
  lifetime *buffers = test_malloc(COUNT * sizeof *buffers);
  for (size_t i = 0; i < COUNT; i++) buffers[i] = (lifetime){1024 * (1 + i * 3 % 7), i, i + 1};
  assert_int_equal(place(buffers, COUNT, COUNT + 1), 1024 * (4 + 7));
  test_free(buffers);
}

static void the_latest_gap_is_reused(void **state) {
  (void)state;
  lifetime buffers[] = {{64, 0, 0}, {64, 0, 3}, {64, 0, 1}, {64, 0, 3}, {64, 2, 3}};
  place(buffers, COUNT_OF(buffers), 4);
  assert_int_equal(buffers[4].offset, buffers[2].offset);
}

static void a_total_that_overflows_saturates(void **state) {
  (void)state;
  lifetime buffers[] = {{SIZE_MAX / 2, 0, 1}, {SIZE_MAX / 2, 0, 1}, {SIZE_MAX, 1, 1}};
  assert_true(place(buffers, COUNT_OF(buffers), 2) == SIZE_MAX);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_buffers_never_overlap_and_waste_little),
      cmocka_unit_test(a_long_chain_needs_only_its_largest_pair),
      cmocka_unit_test(the_latest_gap_is_reused),
      cmocka_unit_test(a_total_that_overflows_saturates),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
