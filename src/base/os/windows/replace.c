/* Writing a draft that Windows deletes unless it is finished, and renaming it over the old file. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/file.h"
#include "base/os/native_file.h"
#include "base/os/thread.h"
#include "base/os/windows/win32.h"
#include "base/status.h"

#include <aclapi.h>

#define CANNOT_WRITE "cannot write the file"

static ulna_status write_error(void) {
  (void)win32_failed();
  return system_error(CANNOT_WRITE);
}

static ulna_status write_all(void *file, const void *bytes, size_t size) {
  DWORD written;
  for (size_t done = 0; done < size; done += written)
    if (!WriteFile(file, (const char *)bytes + done, (DWORD)MIN(size - done, MOST_AT_ONCE),
                   &written, NULL))
      return write_error();
  return NULL;
}

static bool delete_on_close(HANDLE file, bool deletes) {
  FILE_DISPOSITION_INFO disposition = {deletes};
  return SetFileInformationByHandle(file, FileDispositionInfo, &disposition, sizeof disposition);
}

/* Creates a file beside the target, under a name that nothing has. */
static bool create_draft(const char *target, SECURITY_ATTRIBUTES *security,
                         wchar_t name[PATH_BYTES], HANDLE *draft) {
  char path[PATH_BYTES + 32];
  for (unsigned attempt = 0;; attempt++) {
    (void)snprintf(path, sizeof path, "%.*s.ulna-%d-%u", (int)(path_name(target) - target), target,
                   process_id(), attempt);
    if (!win32_path(path, name)) return false;
    *draft = CreateFileW(name, GENERIC_WRITE | DELETE, FILE_SHARE_READ | FILE_SHARE_DELETE,
                         security, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, NULL);
    if (*draft != INVALID_HANDLE_VALUE) return true;
    /* Another thread's draft denies access, since it is marked for deletion. */
    enum { MOST_DENIALS = 64 };
    DWORD error = GetLastError();
    if (error != ERROR_FILE_EXISTS && (error != ERROR_ACCESS_DENIED || attempt >= MOST_DENIALS))
      return win32_failed();
  }
}

/* MoveFileEx cannot replace a file that is open or mapped. NTFS can, if it is asked this way. */
static bool rename_over_open_file(HANDLE draft, const wchar_t *target) {
  enum { FILE_RENAME_INFO_EX = 22, REPLACE_IF_EXISTS = 1, POSIX_SEMANTICS = 2 };
  struct {
    DWORD flags;
    HANDLE root;
    DWORD name_bytes;
    wchar_t name[PATH_BYTES];
  } request = {.flags = REPLACE_IF_EXISTS | POSIX_SEMANTICS,
               .name_bytes = (DWORD)(wcslen(target) * sizeof *target)};
  wcscpy(request.name, target);
  return SetFileInformationByHandle(draft, (FILE_INFO_BY_HANDLE_CLASS)FILE_RENAME_INFO_EX, &request,
                                    sizeof request);
}

static ulna_status publish(HANDLE draft, const wchar_t *name, const wchar_t *target) {
  if (!FlushFileBuffers(draft) || !delete_on_close(draft, false)) return write_error();
  if (MoveFileExW(name, target, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH)) return NULL;
  (void)win32_failed();
  if (errno == EACCES && rename_over_open_file(draft, target)) return NULL;
  ulna_status status = system_error("cannot replace the file, which may be in use or read-only");
  (void)delete_on_close(draft, true);
  return status;
}

static ulna_status replace_regular(const char *path, file_contents *contents, void *source) {
  char target[PATH_BYTES];
  wchar_t wide_target[PATH_BYTES], name[PATH_BYTES];
  if (!path_resolve(path, target)) path_absolute(path, target);
  if (!win32_path(target, wide_target)) return system_error(CANNOT_WRITE);
  /* With no old file there is no descriptor, and the draft inherits its folder's permissions. */
  SECURITY_ATTRIBUTES security = {.nLength = sizeof security};
  (void)GetNamedSecurityInfoW(wide_target, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL, NULL,
                              NULL, NULL, &security.lpSecurityDescriptor);
  HANDLE draft;
  ulna_status status =
      create_draft(target, &security, name, &draft)
          ? NULL
          : system_error(errno == ENOENT ? "cannot open the folder" : CANNOT_WRITE);
  LocalFree(security.lpSecurityDescriptor);
  if (status) return status;
  status = delete_on_close(draft, true) ? contents(source, write_all, draft) : write_error();
  if (!status) status = publish(draft, name, wide_target);
  CloseHandle(draft);
  return status;
}

ulna_status file_replace(const char *path, file_contents *contents, void *source) {
  file_stamp old = file_stamp_of(path);
  if (!old.exists || old.is_regular) return replace_regular(path, contents, source);
  HANDLE device;
  errno = EISDIR;
  if (old.is_folder || !win32_open(path, GENERIC_WRITE, &device)) return system_error(CANNOT_WRITE);
  ulna_status status = contents(source, write_all, device);
  CloseHandle(device);
  return status;
}
