/* Translating paths and errors between Win32 and the rest of Ulna. */
#include "base/os/windows/win32.h"

#include <errno.h>
#include <string.h>

#define LONG_PREFIX L"\\\\?\\"
#define LONG_NETWORK_PREFIX L"\\\\?\\UNC\\"
#define DEVICE_PREFIX L"\\\\.\\"

/* A folder's path must leave room for a name of 12 characters. */
enum { LONGEST_PLAIN_PATH = MAX_PATH - 13 };

static int errno_of(DWORD error) {
  switch (error) {
  case ERROR_FILE_NOT_FOUND:
  case ERROR_PATH_NOT_FOUND:
  case ERROR_INVALID_DRIVE:
  case ERROR_BAD_NETPATH:
  case ERROR_BAD_NET_NAME:
  case ERROR_ENVVAR_NOT_FOUND: return ENOENT;
  case ERROR_ACCESS_DENIED: return EACCES;
  case ERROR_WRITE_PROTECT: return EROFS;
  case ERROR_SHARING_VIOLATION:
  case ERROR_LOCK_VIOLATION:
  case ERROR_USER_MAPPED_FILE: return EBUSY;
  case ERROR_FILE_EXISTS:
  case ERROR_ALREADY_EXISTS: return EEXIST;
  case ERROR_DIRECTORY: return ENOTDIR;
  case ERROR_DISK_FULL:
  case ERROR_HANDLE_DISK_FULL: return ENOSPC;
  case ERROR_NOT_ENOUGH_MEMORY:
  case ERROR_OUTOFMEMORY:
  case ERROR_COMMITMENT_LIMIT: return ENOMEM;
  case ERROR_TOO_MANY_OPEN_FILES: return EMFILE;
  case ERROR_BROKEN_PIPE:
  case ERROR_NO_DATA: return EPIPE;
  case ERROR_FILENAME_EXCED_RANGE:
  case ERROR_INSUFFICIENT_BUFFER: return ENAMETOOLONG;
  case ERROR_NO_UNICODE_TRANSLATION: return EILSEQ;
  case ERROR_INVALID_NAME: return EINVAL;
  default: return EIO;
  }
}

bool win32_failed(void) {
  errno = errno_of(GetLastError());
  return false;
}

static bool starts_with(const wchar_t *text, const wchar_t *prefix) {
  return wcsncmp(text, prefix, wcslen(prefix)) == 0;
}

bool win32_path(const char *path, wchar_t wide[PATH_BYTES]) {
  wchar_t given[PATH_BYTES];
  if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given, PATH_BYTES))
    return win32_failed();
  DWORD room = PATH_BYTES - wcslen(LONG_NETWORK_PREFIX);
  DWORD length = GetFullPathNameW(given, room, wide, NULL);
  if (length >= room) SetLastError(ERROR_FILENAME_EXCED_RANGE);
  if (!length || length >= room) return win32_failed();
  if (length <= LONGEST_PLAIN_PATH || starts_with(wide, LONG_PREFIX) ||
      starts_with(wide, DEVICE_PREFIX))
    return true;
  bool is_network = starts_with(wide, L"\\\\");
  wcscpy(given, wide + (is_network ? 2 : 0));
  wcscat(wcscpy(wide, is_network ? LONG_NETWORK_PREFIX : LONG_PREFIX), given);
  return true;
}

bool path_from_win32(const wchar_t *wide, char path[PATH_BYTES]) {
  int kept = 0;
  if (starts_with(wide, LONG_NETWORK_PREFIX)) {
    wide += wcslen(LONG_NETWORK_PREFIX) - 1;
    path[kept++] = '/';
  } else if (starts_with(wide, LONG_PREFIX)) {
    wide += wcslen(LONG_PREFIX);
  }
  if (!WideCharToMultiByte(CP_UTF8, 0, wide, -1, path + kept, PATH_BYTES - kept, NULL, NULL))
    return win32_failed();
  for (char *separator = path; (separator = strchr(separator, '\\'));) *separator = '/';
  return true;
}

bool win32_open(const char *path, DWORD access, HANDLE *file) {
  wchar_t wide[PATH_BYTES];
  if (!win32_path(path, wide)) return false;
  *file = CreateFileW(wide, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                      OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS /* which admits folders */, NULL);
  return *file != INVALID_HANDLE_VALUE || win32_failed();
}

bool win32_stamp(HANDLE file, file_stamp *stamp) {
  enum { NANOSECONDS_A_TICK = 100 };
  *stamp = (file_stamp){.exists = true};
  if (GetFileType(file) != FILE_TYPE_DISK) return true;
  BY_HANDLE_FILE_INFORMATION info;
  FILE_BASIC_INFO times;
  if (!GetFileInformationByHandle(file, &info) ||
      !GetFileInformationByHandleEx(file, FileBasicInfo, &times, sizeof times))
    return win32_failed();
  stamp->is_folder = info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
  stamp->is_regular = !stamp->is_folder;
  stamp->device = info.dwVolumeSerialNumber;
  stamp->inode = (uint64_t)info.nFileIndexHigh << 32 | info.nFileIndexLow;
  stamp->size = (uint64_t)info.nFileSizeHigh << 32 | info.nFileSizeLow;
  stamp->written_ns = (uint64_t)times.LastWriteTime.QuadPart * NANOSECONDS_A_TICK;
  stamp->touched_ns = (uint64_t)times.ChangeTime.QuadPart * NANOSECONDS_A_TICK;
  return true;
}
