/* Mapping files with POSIX calls. */
#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/status.h"

static ulna_status map_descriptor(int descriptor, mapped_file *file) {
  struct stat info;
  if (fstat(descriptor, &info) != 0) return system_error("cannot read the file");
  if (S_ISDIR(info.st_mode)) return bad_argument("this is a folder, not a model file");
  if (!S_ISREG(info.st_mode)) return bad_argument("this is a pipe or device, not a model file");
  if ((uint64_t)info.st_size > SIZE_MAX / 2) return over_limit("the file is too large to map");
  if (info.st_size == 0) return NULL;
  void *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (bytes == MAP_FAILED) return system_error("cannot map the file");
  *file = (mapped_file){bytes, (size_t)info.st_size};
  return NULL;
}

ulna_status file_map(const char *path, mapped_file *file) {
  *file = (mapped_file){0};
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return system_error("cannot open the file");
  ulna_status status = map_descriptor(descriptor, file);
  (void)close(descriptor);
  return status;
}

void file_unmap(mapped_file *file) {
  if (file->bytes) (void)munmap((void *)file->bytes, file->size);
  *file = (mapped_file){0};
}

void file_drop_pages(const mapped_file *file, const void *start, size_t size) {
  size_t offset = (uintptr_t)start - (uintptr_t)file->bytes;
  if (offset >= file->size || size > file->size - offset) return;
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  size_t first = offset / page * page, end = (offset + size) / page * page;
  if (first < end) (void)madvise((void *)(file->bytes + first), end - first, MADV_DONTNEED);
}
