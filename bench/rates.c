/* Times each microkernel that this CPU runs, and fits the rates for its row in src/base/machines.c.
 * It needs two idle cores. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu_acc/gemm/calls.h"
#include "base/memory.h"
#include "base/os/clock.h"
#include "base/pool.h"

enum { TRIALS = 200, M = 48, K_WORDS = 96, SCALAR_ROUNDS = 10000, MEMORY_BYTES = 32 << 20 };

static char *memory; /* zeros */

static int by_size(const void *a, const void *b) {
  return (*(const uint64_t *)a > *(const uint64_t *)b) -
         (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* Of a call, in nanoseconds. */
static double median_time(void (*call)(const void *), const void *argument) {
  uint64_t times[TRIALS];
  for (int trial = 0; trial < TRIALS; trial++) {
    uint64_t start = clock_nanoseconds();
    call(argument);
    times[trial] = clock_nanoseconds() - start;
  }
  qsort(times, TRIALS, sizeof *times, by_size);
  size_t middle = TRIALS / 2;
  return (double)times[middle];
}

static void multiply(const void *argument) {
  const gemm_microkernel *kernel = argument;
  gemm_call g = gemm_of_rows((grid){memory, 4 * K_WORDS}, M, K_WORDS, memory, 4 * kernel->tile.n,
                             (grid){memory + (1 << 20), 16 * (ptrdiff_t)kernel->tile.n},
                             gemm_is_float(kernel->type) ? &unclamped_floats : &plain_sums);
  g.header = memory;
  g.work = memory + (2 << 20);
  kernel->multiply(&g);
}

/* Eight operations a round, with the loop's own two. */
static void count(const void *argument) {
  size_t a = (size_t)argument, b = a, c = a;
  for (size_t i = 0; i < SCALAR_ROUNDS; i++) {
    a = (a + i) ^ 5, b = (b - i) ^ 9, c = (c ^ i) + 3;
    __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c));
  }
}

static void scan(const void *size) {
  if (memchr(memory, 1, *(const size_t *)size)) abort();
}

/* Two tasks meet, so that each has a thread. The second reads what the caller has just written. */
typedef struct meeting {
  thread_pool *pool;
  size_t size;
  atomic_int arrived;
} meeting;

static void meet(void *user, size_t task, int thread) {
  (void)task;
  meeting *m = user;
  for (m->arrived++; m->arrived % 2;) {
  }
  if (thread) scan(&m->size);
}

static void hand_off(const void *argument) {
  meeting *m = (meeting *)argument;
  memset(memory, 0, m->size);
  pool_for(m->pool, meet, m, 2);
}

int main(void) {
  cpu_info cpu;
  thread_pool *pool;
  const ulna_allocator allocator = default_allocator();
  ulna_status status = cpu_detect(&cpu);
  if (!status) status = pool_create(&allocator, 2, &pool);
  memory = status ? NULL : default_allocator().allocate(NULL, MEMORY_BYTES, CACHE_LINE);
  if (!memory) {
    fprintf(stderr, "%s\n", status ? ulna_status_message(status) : "out of memory");
    return EXIT_FAILURE;
  }
  memset(memory, 0, MEMORY_BYTES);
  core_rates rates = {.scalar_op = median_time(count, &cpu) / (8.0 * SCALAR_ROUNDS)};
  for (const gemm_microkernel *const *k = gemm_microkernels; *k; k++) {
    if (!cpu_has(&cpu, (*k)->features)) continue;
    double word = median_time(multiply, *k) / (double)(M * K_WORDS * 4 * (*k)->tile.n);
    printf("%-20s %7.1f multiply-adds a nanosecond\n", (*k)->name,
           (double)word_elements((*k)->type) / word);
    if (*k == gemm_select_type(&cpu, GEMM_F32))
      rates.vector_op = word * (double)(*k)->lanes / (*k)->cost.word;
  }
  size_t near = cpu_cache_share(&cpu) / 2, far = MEMORY_BYTES;
  rates.near_byte = median_time(scan, &near) / (double)near;
  rates.far_byte = median_time(scan, &far) / (double)far;
  pool_enter(pool);
  rates.handoff = median_time(hand_off, &(meeting){.pool = pool});
  rates.remote_byte =
      (median_time(hand_off, &(meeting){pool, near / 4}) - rates.handoff) * 4 / (double)near;
  pool_leave(pool);
  printf("%s: RATES(%.2g, %.2g, %.2g, %.2g, %.2g, %.0f)\n", cpu.core.name, rates.vector_op,
         rates.scalar_op, rates.near_byte, rates.far_byte, rates.remote_byte, rates.handoff);
  pool_destroy(pool);
  default_allocator().release(NULL, memory);
  return 0;
}
