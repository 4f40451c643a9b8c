/* The thread pool, which balances by work stealing.
 *
 * Each thread has a share of a loop's tasks, held as one word. The owner takes from the front and
 * others from the back. The caller waits for tasks, never for threads, so it finishes alone if a
 * worker is asleep or has lost its core. */
#include "base/pool.h"

#include <string.h>

#include "base/cpu.h"
#include "base/memory.h"
#include "base/os/clock.h"
#include "base/os/cores.h"
#include "base/os/thread.h"
#include "base/status.h"

enum {
  MOST_THREADS = 1024,
  /* How long a worker waits for the next loop before it sleeps. Waking takes about 50 us. */
  SPIN_NS = 300000,
  SPINS_BETWEEN_CHECKS = 256,
};

typedef struct worker {
  _Alignas(2 * CACHE_LINE) _Atomic uint64_t share; /* first task, and in the high half the end */
  /* Set before the share, and read after taking from it, which keeps the loop from ending. */
  pool_task *task;
  void *user;
  thread_pool *pool;
  os_thread thread;
} worker;

struct thread_pool {
  ulna_allocator allocator;
  int threads;
  double lag;
  int started; /* counting the caller */
  /* Flags that are clear in a forked child, where the workers and any caller are gone. */
  struct process_state {
    atomic_int entered;
    int has_workers;
  } * process;
  os_mutex lock;
  os_condition wake;
  _Alignas(2 * CACHE_LINE) atomic_uint loop;
  atomic_int sleepers;
  atomic_bool stopping;
  _Alignas(2 * CACHE_LINE) atomic_size_t unfinished;
  worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static bool take(worker *from, bool front, size_t *task) {
  uint64_t share = atomic_load_explicit(&from->share, memory_order_relaxed);
  while ((uint32_t)share < share >> 32) {
    uint64_t rest = front ? share + 1 : share - (UINT64_C(1) << 32);
    if (atomic_compare_exchange_weak(&from->share, &share, rest)) {
      *task = front ? (uint32_t)share : (size_t)(rest >> 32);
      return true;
    }
  }
  return false;
}

static void work(thread_pool *pool, int thread) {
  for (int i = 0; i < pool->threads; i++) {
    worker *from = &pool->workers[(thread + i) % pool->threads];
    size_t done = 0;
    for (size_t task; take(from, i == 0, &task); done++) from->task(from->user, task, thread);
    if (done && atomic_fetch_sub(&pool->unfinished, done) == done) return;
  }
}

static void await_loop(thread_pool *pool, unsigned seen) {
  for (uint64_t deadline = 0;;) {
    for (int i = 0; i < SPINS_BETWEEN_CHECKS; i++) {
      if (atomic_load_explicit(&pool->loop, memory_order_acquire) != seen) return;
      relax();
    }
    uint64_t now = clock_nanoseconds();
    if (!deadline) deadline = now + SPIN_NS;
    if (now > deadline) break;
    thread_yield(); /* the caller may be waiting for this very core */
  }
  mutex_lock(&pool->lock);
  pool->sleepers++;
  while (pool->loop == seen) condition_wait(&pool->wake, &pool->lock);
  pool->sleepers--;
  mutex_unlock(&pool->lock);
}

static void *worker_main(void *argument) {
  worker *self = argument;
  thread_pool *pool = self->pool;
  (void)float_mode_flush();
  for (;;) {
    unsigned seen = pool->loop;
    if (pool->stopping) return NULL;
    work(pool, (int)(self - pool->workers));
    await_loop(pool, seen);
  }
}

static void announce(thread_pool *pool) {
  pool->loop++;
  if (!pool->sleepers) return;
  mutex_lock(&pool->lock);
  mutex_unlock(&pool->lock);
  condition_wake_all(&pool->wake);
}

static bool has_workers(const thread_pool *pool) {
  return pool->process->has_workers == unshared_flag();
}

/* If the system refuses a thread, the others take its share. */
static void start_workers(thread_pool *pool) {
  pool->process->has_workers = unshared_flag();
  pool->sleepers = 0;
  pool->lock = OS_MUTEX;
  pool->wake = OS_CONDITION;
  for (int i = 0; i < pool->threads; i++) pool->workers[i].share = 0;
  for (pool->started = 1; pool->started < pool->threads; pool->started++) {
    worker *w = &pool->workers[pool->started];
    w->pool = pool;
    if (thread_start(&w->thread, worker_main, w) != 0) break;
  }
}

ulna_status pool_create(const ulna_allocator *allocator, int threads, thread_pool **pool) {
  *pool = NULL;
  if (threads < 1 || threads > MOST_THREADS)
    return bad_argument("the number of threads is %d, but must be from 1 to %d", threads,
                        MOST_THREADS);
  if (threads == 1) return NULL;
  size_t size = sizeof(thread_pool) + (size_t)threads * sizeof(worker);
  thread_pool *p = allocator->allocate(allocator->user, size, _Alignof(thread_pool));
  if (!p) return out_of_memory();
  memset(p, 0, size);
  if (!(p->process = unshared_page_create())) {
    memory_release(allocator, p);
    return out_of_memory();
  }
  p->allocator = *allocator;
  p->threads = threads;
  p->lag = slowest_core_lag(threads);
  *pool = p;
  return NULL;
}

void pool_destroy(thread_pool *pool) {
  if (!pool) return;
  if (has_workers(pool)) {
    pool->stopping = true;
    announce(pool);
    for (int i = 1; i < pool->started; i++) thread_join(pool->workers[i].thread);
  }
  unshared_page_destroy(pool->process);
  ulna_allocator allocator = pool->allocator;
  memory_release(&allocator, pool);
}

int pool_threads(const thread_pool *pool) { return pool ? pool->threads : 1; }

double pool_lag(const thread_pool *pool) { return pool ? pool->lag : 0; }

thread_pool *pool_enter(thread_pool *pool) {
  if (!pool) return NULL;
  int set = unshared_flag();
  return atomic_exchange(&pool->process->entered, set) == set ? NULL : pool;
}

void pool_leave(thread_pool *entered) {
  if (entered) atomic_store_explicit(&entered->process->entered, 0, memory_order_release);
}

void pool_for(thread_pool *pool, pool_task *task, void *user, size_t count) {
  if (!pool || count <= 1 || count > UINT32_MAX) {
    for (size_t i = 0; i < count; i++) task(user, i, 0);
    return;
  }
  if (!has_workers(pool)) start_workers(pool);
  atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
  size_t threads = MIN((size_t)pool->threads, count);
  for (size_t i = 0; i < threads; i++) {
    worker *w = &pool->workers[i];
    w->task = task;
    w->user = user;
    uint64_t share = part_start(count, threads, i) | (uint64_t)part_start(count, threads, i + 1)
                                                         << 32;
    atomic_store_explicit(&w->share, share, memory_order_release);
  }
  announce(pool);
  work(pool, 0);
  for (unsigned spins = 1; atomic_load_explicit(&pool->unfinished, memory_order_acquire); spins++) {
    relax();
    if (spins % (16 * SPINS_BETWEEN_CHECKS) == 0) thread_yield(); /* a worker may need this core */
  }
}
