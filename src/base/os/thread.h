/* Threads and locks, and what a fork does to them. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

/* OS_MUTEX and OS_CONDITION are the first values. Neither a mutex nor a condition needs
 * destroying. */
#ifdef _WIN32
typedef struct os_thread {
  void *handle;
  void *(*body)(void *);
  void *argument;
} os_thread;
typedef void *os_mutex;     /* an SRWLOCK */
typedef void *os_condition; /* a CONDITION_VARIABLE */
#define OS_MUTEX NULL
#define OS_CONDITION NULL
#else
#include <pthread.h>
typedef pthread_t os_thread;
typedef pthread_mutex_t os_mutex;
typedef pthread_cond_t os_condition;
#define OS_MUTEX ((os_mutex)PTHREAD_MUTEX_INITIALIZER)
#define OS_CONDITION ((os_condition)PTHREAD_COND_INITIALIZER)
#endif

/* Linux's default. That of macOS is 512 KiB, and musl's 128 KiB. */
enum { THREAD_STACK_BYTES = 8 << 20 };

/* Gives 0 or an errno. `*thread` must stay in place until it is joined. The thread blocks every
 * signal: those are for the application's threads. */
int thread_start(os_thread *thread, void *(*body)(void *), void *argument);
void thread_join(os_thread thread);
void thread_yield(void);
/* Sleeps for a millisecond or less, or for one tick of a coarser timer. */
void thread_nap(void);

void mutex_lock(os_mutex *m);
void mutex_unlock(os_mutex *m);
void condition_wait(os_condition *c, os_mutex *m);
void condition_wake_one(os_condition *c);
void condition_wake_all(os_condition *c);

/* Keeps other threads from writing to the stream. */
void stream_lock(FILE *stream);
void stream_unlock(FILE *stream);

int process_id(void);

/* A lock for rare, slow work. It starts zeroed, and names the process that holds it, so a forked
 * child takes over from a thread that was left behind in its parent. */
typedef atomic_int fork_safe_lock;

static inline bool lock_try(fork_safe_lock *lock) {
  return atomic_exchange(lock, process_id()) != process_id();
}

static inline void lock_acquire(fork_safe_lock *lock) {
  while (!lock_try(lock)) thread_nap();
}

static inline void lock_release(fork_safe_lock *lock) { *lock = 0; }
