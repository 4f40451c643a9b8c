/* Every microkernel in the build's list that this CPU runs, against plain sums. */
#include <string.h>

#include "backends/cpu_acc/gemm/calls.h"
#include "backends/cpu_acc/gemm/pack.h"
#include "base/half.h"
#include "support.h"

/* Small whole numbers, so that every type's sums are exact. */
typedef struct operand {
  int *values;
  char *elements;
  size_t row_size;
} operand;

static operand random_operand(test_net *net, gemm_type type, size_t rows, size_t k, int low,
                              int high) {
  size_t size = 4 / word_elements(type);
  operand x = {REGION_NEW(&net->memory, int, rows *k), guarded_allocate(rows * k * size), k * size};
  for (size_t i = 0; i < rows * k; i++) {
    int value = x.values[i] = (int)NET_ONE_OF(net, low, high, net_pick(net, low, high));
    uint32_t bits = type == GEMM_F32   ? float_bits((float)value)
                    : type == GEMM_F16 ? float16_from_float((float)value)
                                       : (uint32_t)value;
    memcpy(x.elements + i * size, &bits, size);
  }
  return x;
}

static void read_column(const void *owner, size_t column, char *to) {
  const operand *w = owner;
  memcpy(to, w->elements + column * w->row_size, w->row_size);
}

/* Returns whether it wrote to its work memory. */
static bool check_problem(const gemm_microkernel *kernel, gemm_problem problem, int seed) {
  test_net *net = net_create((uint64_t)seed);
  size_t m = problem.m, n = problem.n, work_size = gemm_work_size(kernel, problem),
         words = problem.runs * problem.k_words, k = words * word_elements(kernel->type),
         padded = round_up(n, kernel->lanes);
  bool real = gemm_is_float(kernel->type);
  int low = real ? -3 : INT8_MIN, high = real ? 3 : INT8_MAX,
      shift = kernel->unsigned_input ? 128 : 0;
  operand x = random_operand(net, kernel->type, m, k, low + shift, high + shift),
          w = random_operand(net, kernel->type, n, k, low, high);
  for (size_t i = 0; kernel->pairs_products && !kernel->unsigned_input && i < n * k; i++)
    if (w.values[i] == INT8_MIN && i % k != i / k % k) w.elements[i] = (char)++w.values[i];
  cpu_info cpu = {.features = kernel->features};
  char *panels = guarded_allocate(4 * padded * words),
       *scratch = region_data(&net->memory, gemm_pack_scratch(&cpu, words));
  gemm_pack(&(gemm_weights){.cpu = &cpu,
                            .kernel = kernel->unit.partner ? kernel->unit.partner : kernel,
                            .runs = problem.runs,
                            .k_words = problem.k_words,
                            .read_column = read_column,
                            .owner = &w},
            n, panels, NULL, scratch);

  const epilogue *end = bare_epilogue(kernel->type);
  size_t size = end->element_size;
  char *sums = guarded_allocate(size * m * n);
  gemm_call g = gemm_of_rows((grid){x.elements, (ptrdiff_t)x.row_size}, m, problem.k_words, panels,
                             n, (grid){sums, (ptrdiff_t)(size * n)}, end);
  g.offsets = (ptrdiff_t[]){0, 4 * (ptrdiff_t)problem.k_words, 8 * (ptrdiff_t)problem.k_words};
  g.runs = problem.runs;
  g.header = (const char *)REGION_NEW(&net->memory, int32_t, padded);
  g.work = memset(guarded_allocate(work_size), 0xff, work_size);
  kernel->multiply(&g);
  for (size_t i = 0; i < m * n; i++) {
    int expected = 0, found = size == 2 ? (int)float16_to_float(((uint16_t *)sums)[i])
                              : real    ? (int)((float *)sums)[i]
                                        : ((int32_t *)sums)[i];
    for (size_t j = 0; j < k; j++) expected += x.values[i / n * k + j] * w.values[i % n * k + j];
    if (found != expected)
      fail_msg("%s, seed %d: sum %zu is %d, not %d", kernel->name, seed, i, found, expected);
  }
  bool used_work = false;
  for (size_t i = 0; i < work_size; i++) used_work |= g.work[i] != (char)0xff;
  guarded_release(g.work, work_size);
  guarded_release(panels, 4 * padded * words);
  guarded_release(sums, size * m * n);
  guarded_release(x.elements, m * x.row_size);
  guarded_release(w.elements, n * w.row_size);
  net_destroy(net);
  return used_work;
}

/* The next one from this index on that the CPU runs, or NULL. */
static const gemm_microkernel *next_microkernel(size_t *index) {
  cpu_info cpu;
  assert_ok(cpu_detect(&cpu));
  while (gemm_microkernels[*index])
    if (cpu_has(&cpu, gemm_microkernels[(*index)++]->features))
      return gemm_microkernels[*index - 1];
  return NULL;
}

TEST(microkernels) {
  const gemm_microkernel *k;
  for (size_t index = 0; (k = next_microkernel(&index));) {
    for (int seed = 0; seed < 20 + test_rounds(80); seed++) {
      test_net *net = net_create((uint64_t)seed);
      gemm_problem problem = {.type = k->type,
                              .m = (size_t)net_pick(net, 1, seed % 8 ? 20 : 300),
                              .runs = (size_t)net_pick(net, 1, 3),
                              .k_words = (size_t)net_pick(net, 1, 21),
                              .n = (size_t)net_pick(net, 1, 3 * (int64_t)k->tile.n)};
      net_destroy(net);
      set_streaming_length(seed);
      check_problem(k, problem, seed);
    }
  }
}

/* Several batches, several blocks of columns, and so long a K that batches shrink. */
TEST(matrix_units_at_every_length) {
  static const gemm_problem problems[] = {{.m = 251, .runs = 1, .k_words = 17, .n = 150},
                                          {.m = 49, .runs = 2, .k_words = 19, .n = 48},
                                          {.m = 33, .runs = 3, .k_words = 7, .n = 71},
                                          {.m = 65, .runs = 1, .k_words = 700, .n = 2}};
  const gemm_microkernel *k;
  for (size_t index = 0; (k = next_microkernel(&index));) {
    for (int i = 0; k->unit.partner && i < 5 * (int)COUNT_OF(problems); i++) {
      set_streaming_length(i);
      assert_true(check_problem(k, problems[i / 5], i));
    }
  }
}

TEST(matrix_units_take_only_large_products) {
  for (const gemm_microkernel *const *k = gemm_microkernels; *k; k++) {
    if (!(*k)->unit.partner) continue;
    gemm_problem large = {.type = (*k)->type, .m = 196, .runs = 1, .k_words = 128, .n = 256},
                 one_row = large, narrow = large, crowded = large,
                 small = {.type = (*k)->type, .m = 32, .runs = 1, .k_words = 16, .n = 32};
    one_row.m = 1;
    narrow.n = 4;
    crowded.threads = 4;
    cpu_info cpu = {.features = (*k)->unit.partner->features | CPU_NEON | CPU_NEON_I8MM};
    assert_null(gemm_select_unit(&cpu, large));
    cpu.features |= (*k)->features;
    assert_ptr_equal(gemm_select_unit(&cpu, large), *k);
    assert_null(gemm_select_unit(&cpu, one_row));
    assert_null(gemm_select_unit(&cpu, narrow));
    assert_null(gemm_select_unit(&cpu, small));
    assert_true(gemm_unit_saving(*k, one_row) == 0);
    assert_true((*k)->unit.sharers == 1 ||
                gemm_unit_saving(*k, crowded) < gemm_unit_saving(*k, large));
    /* Recurrent cells and Winograd's tiles rely on this. */
    assert_null(gemm_select(&cpu, large)->work_size);
  }
}

#if defined(__aarch64__)
/* A caller that keeps data in ZA says so in TPIDR2_EL0. */
static void set_za_save_block(const void *block) {
  __asm__ volatile("msr s3_3_c13_c0_5, %0" : : "r"(block) : "memory");
}

TEST(matrix_units_leave_a_callers_za_alone) {
  static const uint64_t block[2] = {0};
  const gemm_microkernel *k;
  for (size_t index = 0; (k = next_microkernel(&index));) {
    if (!k->unit.partner) continue;
    set_za_save_block(block);
    bool used_work = check_problem(k, (gemm_problem){.m = 40, .runs = 1, .k_words = 9, .n = 40}, 0);
    set_za_save_block(NULL);
    assert_false(used_work);
  }
}
#endif
