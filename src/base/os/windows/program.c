/* What a whole program needs, with Win32 calls. */
#include "base/os/program.h"

#include <fcntl.h>
#include <io.h>
#include <stdlib.h>

#include "base/os/windows/win32.h"

#include <psapi.h>
#include <shellapi.h>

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

/* The C library gives `main` its arguments in a code page that lacks most characters. */
bool program_set_up(int *argc, char ***argv) {
  shell_code_page = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8)) (void)atexit(restore_code_page);
  (void)_setmode(_fileno(stdin), _O_BINARY);
  (void)_setmode(_fileno(stdout), _O_BINARY);

  wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), argc);
  size_t count = (size_t)*argc, room = 3 * wcslen(GetCommandLineW()) + count;
  *argv = wide ? calloc((count + 1) * sizeof **argv + room, 1) : NULL;
  for (size_t i = 0, used = 0; *argv && i < count; i++) {
    (*argv)[i] = (char *)(*argv + count + 1) + used;
    used += (size_t)WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, (*argv)[i], (int)(room - used),
                                        NULL, NULL);
  }
  LocalFree((void *)wide);
  return *argv;
}

/* Not _isatty, which takes NUL for a terminal. */
bool stream_is_terminal(FILE *stream) {
  return GetConsoleMode((HANDLE)_get_osfhandle(_fileno(stream)), &(DWORD){0});
}
