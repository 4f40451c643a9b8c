/* Threads and locks, with Win32 calls. */
#include "base/os/thread.h"

#include <errno.h>
#include <process.h>

#include "base/os/windows/win32.h"

_Static_assert(sizeof(SRWLOCK) == sizeof(os_mutex), "a lock is a pointer");
_Static_assert(sizeof(CONDITION_VARIABLE) == sizeof(os_condition), "a condition is a pointer");

static unsigned __stdcall run_body(void *argument) {
  const os_thread *thread = argument;
  (void)thread->body(thread->argument);
  return 0;
}

int thread_start(os_thread *thread, void *(*body)(void *), void *argument) {
  *thread = (os_thread){.body = body, .argument = argument};
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  thread->handle = (void *)_beginthreadex(NULL, THREAD_STACK_BYTES, run_body, thread,
                                          STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  return thread->handle ? 0 : errno;
}

void thread_join(os_thread thread) {
  WaitForSingleObject(thread.handle, INFINITE);
  CloseHandle(thread.handle);
}

void thread_yield(void) { SwitchToThread(); }
void thread_nap(void) { Sleep(1); }

void mutex_lock(os_mutex *m) { AcquireSRWLockExclusive((SRWLOCK *)m); }
void mutex_unlock(os_mutex *m) { ReleaseSRWLockExclusive((SRWLOCK *)m); }

void condition_wait(os_condition *c, os_mutex *m) {
  SleepConditionVariableSRW((CONDITION_VARIABLE *)c, (SRWLOCK *)m, INFINITE, 0);
}

void condition_wake_one(os_condition *c) { WakeConditionVariable((CONDITION_VARIABLE *)c); }
void condition_wake_all(os_condition *c) { WakeAllConditionVariable((CONDITION_VARIABLE *)c); }

void stream_lock(FILE *stream) { _lock_file(stream); }
void stream_unlock(FILE *stream) { _unlock_file(stream); }

int process_id(void) { return (int)GetCurrentProcessId(); }
