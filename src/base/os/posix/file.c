/* Reading and mapping files, with POSIX calls. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/os/native_file.h"
#include "base/os/posix/stamp.h"
#include "base/sizes.h"

bool native_open(const char *path, native_file *file, file_stamp *stamp) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return false;
  struct stat info;
  if (fstat(descriptor, &info) != 0) {
    (void)close(descriptor);
    return false;
  }
  *file = descriptor;
  *stamp = stamp_from(&info);
  return true;
}

void native_close(native_file file) { (void)close(file); }

ptrdiff_t native_read(native_file file, void *bytes, size_t most) {
  ssize_t count;
  do count = read(file, bytes, MIN(most, MOST_AT_ONCE));
  while (count < 0 && errno == EINTR);
  return count;
}

const void *native_map(native_file file, size_t size) {
  void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
  return mapping == MAP_FAILED ? NULL : mapping;
}

void native_unmap(const void *mapping, size_t size) { (void)munmap((void *)mapping, size); }

void native_drop_pages(const uint8_t *mapping, size_t first, size_t end) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  first -= first % page;
  end -= end % page;
  if (first < end) (void)madvise((void *)(mapping + first), end - first, MADV_DONTNEED);
}
