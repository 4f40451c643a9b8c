/* Reading and mapping files, with Win32 calls. */
#include "base/os/native_file.h"
#include "base/os/windows/win32.h"
#include "base/sizes.h"

bool native_open(const char *path, native_file *file, file_stamp *stamp) {
  HANDLE handle;
  if (!win32_open(path, GENERIC_READ, &handle)) return false;
  *file = handle;
  if (win32_stamp(handle, stamp)) return true;
  CloseHandle(handle);
  return false;
}

void native_close(native_file file) { CloseHandle(file); }

ptrdiff_t native_read(native_file file, void *bytes, size_t most) {
  DWORD count;
  if (ReadFile(file, bytes, (DWORD)MIN(most, MOST_AT_ONCE), &count, NULL)) return count;
  (void)win32_failed();
  return -1;
}

const void *native_map(native_file file, size_t size) {
  HANDLE section = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
  const void *mapping = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, size) : NULL;
  if (!mapping) (void)win32_failed();
  if (section) CloseHandle(section);
  return mapping;
}

void native_unmap(const void *mapping, size_t size) {
  (void)size;
  UnmapViewOfFile(mapping);
}

/* Unlocking pages that are not locked takes them out of the working set. */
void native_drop_pages(const uint8_t *mapping, size_t first, size_t end) {
  enum { PAGE = 4096 };
  end -= end % PAGE;
  if (first < end) VirtualUnlock((void *)(mapping + first), end - first);
}
