/* What a whole program needs, with Win32 calls. */
#include "base/os/program.h"

#include <fcntl.h>
#include <io.h>
#include <stdlib.h>

#include "base/os/windows/win32.h"

#include <psapi.h>

bool program_on_fork(void (*in_child)(void)) {
  (void)in_child; /* Windows has no fork */
  return true;
}

bool program_may_be_on_main_thread(void) { return true; }

size_t program_peak_memory(void) {
  PROCESS_MEMORY_COUNTERS counters;
  return K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters)
             ? counters.PeakWorkingSetSize
             : 0;
}

static UINT shell_code_page;

static void restore_code_page(void) { SetConsoleOutputCP(shell_code_page); }

/* program.manifest has made the arguments UTF-8 already. */
void program_set_up(void) {
  shell_code_page = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8)) (void)atexit(restore_code_page);
  (void)_setmode(_fileno(stdin), _O_BINARY);
  (void)_setmode(_fileno(stdout), _O_BINARY);
}

/* Not _isatty, which takes NUL for a terminal. */
bool stream_is_terminal(FILE *stream) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  return GetConsoleMode((HANDLE)_get_osfhandle(_fileno(stream)), &(DWORD){0});
}
