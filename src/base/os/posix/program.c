/* What a whole program needs, with POSIX calls. */
#include "base/os/program.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

bool program_on_fork(void (*in_child)(void)) { return pthread_atfork(NULL, NULL, in_child) == 0; }

bool program_may_be_on_main_thread(void) {
#ifdef __APPLE__
  return pthread_main_np();
#else
  return syscall(SYS_gettid) == getpid();
#endif
}

size_t program_peak_memory(void) {
#ifdef __APPLE__
  struct rusage usage;
  return getrusage(RUSAGE_SELF, &usage) == 0 ? (size_t)usage.ru_maxrss : 0;
#else /* Linux's getrusage includes the peak of the process that started this one. */
  const char key[] = "VmHWM:";
  size_t kibibytes = 0;
  FILE *status = fopen("/proc/self/status", "re");
  for (char line[128]; status && fgets(line, sizeof line, status);)
    if (strncmp(line, key, sizeof key - 1) == 0) kibibytes = strtoul(line + sizeof key, NULL, 10);
  if (status) (void)fclose(status);
  return kibibytes << 10;
#endif
}

void program_set_up(void) { (void)signal(SIGXFSZ, SIG_IGN); }

bool stream_is_terminal(FILE *stream) { return isatty(fileno(stream)); }
