/* Threads and locks, with pthreads. */
#include "base/os/thread.h"

#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

int thread_start(os_thread *thread, void *(*body)(void *), void *argument) {
  pthread_attr_t attributes;
  int error = pthread_attr_init(&attributes);
  if (error) return error;
  (void)pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  error = pthread_create(thread, &attributes, body, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  (void)pthread_attr_destroy(&attributes);
  return error;
}

void thread_join(os_thread thread) { pthread_join(thread, NULL); }
void thread_yield(void) { (void)sched_yield(); }
void thread_nap(void) { (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL); }

void mutex_lock(os_mutex *m) { pthread_mutex_lock(m); }
void mutex_unlock(os_mutex *m) { pthread_mutex_unlock(m); }
void condition_wait(os_condition *c, os_mutex *m) { pthread_cond_wait(c, m); }
void condition_wake_one(os_condition *c) { pthread_cond_signal(c); }
void condition_wake_all(os_condition *c) { pthread_cond_broadcast(c); }

void stream_lock(FILE *stream) { flockfile(stream); }
void stream_unlock(FILE *stream) { funlockfile(stream); }

int process_id(void) { return getpid(); }
