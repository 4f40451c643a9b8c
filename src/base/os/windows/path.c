/* Paths and folders, with Win32 calls. */
#include "base/os/path.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/os/windows/win32.h"

file_stamp file_stamp_of(const char *path) {
  HANDLE file;
  file_stamp stamp;
  if (!win32_open(path, FILE_READ_ATTRIBUTES, &file)) return (file_stamp){0};
  bool known = win32_stamp(file, &stamp);
  CloseHandle(file);
  return known ? stamp : (file_stamp){0};
}

/* "C:x" depends on that drive's current folder, and "\x" on the current drive. */
bool path_is_absolute(const char *path) {
  if (isalpha((unsigned char)path[0]) && path[1] == ':') return strspn(path + 2, PATH_SEPARATORS);
  return strspn(path, PATH_SEPARATORS) >= 2;
}

void path_absolute(const char *path, char absolute[PATH_BYTES]) {
  wchar_t wide[PATH_BYTES];
  if (!win32_path(path, wide) || !path_from_win32(wide, absolute))
    (void)snprintf(absolute, PATH_BYTES, "%s", path);
}

/* For calls that give the length they need if that is more than they were given. */
static bool take_path(const wchar_t *wide, DWORD length, char path[PATH_BYTES]) {
  if (length >= PATH_BYTES) SetLastError(ERROR_FILENAME_EXCED_RANGE);
  return length && length < PATH_BYTES ? path_from_win32(wide, path) : win32_failed();
}

bool path_resolve(const char *path, char resolved[PATH_BYTES]) {
  HANDLE file;
  wchar_t wide[PATH_BYTES];
  if (!win32_open(path, FILE_READ_ATTRIBUTES, &file)) return false;
  bool found = take_path(wide, GetFinalPathNameByHandleW(file, wide, PATH_BYTES, 0), resolved);
  CloseHandle(file);
  return found;
}

FILE *path_open(const char *path) {
  wchar_t wide[PATH_BYTES];
  return win32_path(path, wide) ? _wfopen(wide, L"rb") : NULL;
}

/* A folder inherits its permissions, and those in a user's profile admit no other user. */
bool folder_make(const char *path, bool for_this_user_alone) {
  (void)for_this_user_alone;
  wchar_t wide[PATH_BYTES];
  if (!win32_path(path, wide)) return false;
  if (GetFileAttributesW(wide) != INVALID_FILE_ATTRIBUTES) return true;
  return CreateDirectoryW(wide, NULL) || GetLastError() == ERROR_ALREADY_EXISTS || win32_failed();
}

bool folder_list(const char *path, void (*visit)(void *user, const char *name), void *user) {
  char name[PATH_BYTES];
  wchar_t pattern[PATH_BYTES];
  (void)snprintf(name, sizeof name, "%s/*", path);
  if (!win32_path(name, pattern)) return false;
  WIN32_FIND_DATAW entry;
  HANDLE search = FindFirstFileW(pattern, &entry);
  if (search == INVALID_HANDLE_VALUE) return win32_failed();
  do {
    /* Explorer leaves hidden files, such as desktop.ini and Thumbs.db, among pictures. */
    if (!(entry.dwFileAttributes & FILE_ATTRIBUTE_HIDDEN) && path_from_win32(entry.cFileName, name))
      visit(user, name);
  } while (FindNextFileW(search, &entry));
  bool whole = GetLastError() == ERROR_NO_MORE_FILES || win32_failed();
  FindClose(search);
  return whole;
}

bool folder_of_caches(char folder[PATH_BYTES]) {
  wchar_t wide[PATH_BYTES];
  return take_path(wide, GetEnvironmentVariableW(L"LOCALAPPDATA", wide, PATH_BYTES), folder);
}
