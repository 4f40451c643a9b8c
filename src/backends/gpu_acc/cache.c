/* Cache files: a checksum, and then the contents. */
#include "backends/gpu_acc/cache.h"

#include <string.h>

#include "base/checksum.h"

bool gpu_cache_read(const char *path, file_view *file, const void **bytes, size_t *size) {
  if (status_failed(file_map(path, file))) return false;
  uint64_t stored;
  if (file->size > sizeof stored) {
    memcpy(&stored, file->bytes, sizeof stored);
    *bytes = file->bytes + sizeof stored;
    *size = file->size - sizeof stored;
    if (checksum(*bytes, *size, 0) == stored) return true;
  }
  file_unmap(file);
  return false;
}

typedef struct contents {
  const void *bytes;
  size_t size;
} contents;

static ulna_status write_contents(void *source, ulna_writer *write, void *user) {
  const contents *c = source;
  uint64_t sum = checksum(c->bytes, c->size, 0);
  TRY(write(user, &sum, sizeof sum));
  return write(user, c->bytes, c->size);
}

void gpu_cache_write(const gpu_device *d, const char *path, const void *bytes, size_t size) {
  char folder[PATH_BYTES];
  (void)snprintf(folder, sizeof folder, "%.*s", (int)(path_name(path) - path), path);
  (void)folder_make_all(folder, true); /* if it fails, so does the writing */
  ulna_status status = file_replace(path, write_contents, &(contents){bytes, size});
  if (status) gpu_log(d, ULNA_LOG_INFO, "%s", ulna_status_message(status));
  ulna_status_free(status);
}
