/* Finding and loading DLLs. */
#include "base/os/plugin.h"

#include <string.h>

#include "base/os/windows/win32.h"
#include "base/status.h"

bool library_own_path(char path[PATH_BYTES]) {
  HMODULE self;
  wchar_t wide[PATH_BYTES];
  DWORD how = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  return GetModuleHandleExW(how, L"any address in this library", &self) &&
         GetModuleFileNameW(self, wide, PATH_BYTES) && path_from_win32(wide, path);
}

bool library_exists(const char *path) { return file_stamp_of(path).exists; }

/* Neither a library nor those that it needs are looked for in the current folder. */
static HMODULE load(const char *name) {
  wchar_t wide[PATH_BYTES];
  bool is_path = path_name(name) != name;
  if (is_path ? !win32_path(name, wide)
              : !MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, name, -1, wide, PATH_BYTES))
    return NULL;
  return LoadLibraryExW(wide, NULL,
                        LOAD_LIBRARY_SEARCH_DEFAULT_DIRS |
                            (is_path ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0));
}

ulna_status library_open(const char *name, void **library) {
  if ((*library = *name ? load(name) : GetModuleHandleW(NULL))) return NULL;
  DWORD error = GetLastError();
  const char *reason = error == ERROR_MOD_NOT_FOUND    ? "it, or a DLL that it needs, was not found"
                       : error == ERROR_BAD_EXE_FORMAT ? "it is not a DLL for this CPU"
                                                       : "it cannot be loaded";
  return ulna_status_create(ULNA_ERROR_SYSTEM, "%s: %s (Windows error %lu)", name, reason, error);
}

void *library_symbol(void *library, const char *name) {
  return (void *)GetProcAddress(library, name);
}

bool is_code_beside(const void *function, const void *address) {
  MEMORY_BASIC_INFORMATION known, other;
  return VirtualQuery(function, &known, sizeof known) &&
         VirtualQuery(address, &other, sizeof other) &&
         known.AllocationBase == other.AllocationBase && known.Protect == other.Protect;
}
