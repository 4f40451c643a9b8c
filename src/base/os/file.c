/* Finding, reading and mapping a model's files. */
#include "base/os/file.h"

#include <string.h>

#include "base/os/native_file.h"
#include "base/status.h"

/* Fewer of a file's bytes are not worth a system call. */
enum { WORTH_DROPPING = 32 << 10 };

static ulna_status read_all(native_file opened, uint8_t *bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    ptrdiff_t count = native_read(opened, bytes + done, size - done);
    if (count < 0) return system_error("cannot read the file");
    REQUIRE(count, "the file was cut short while it was being read");
    done += (size_t)count;
  }
  return NULL;
}

static ulna_status view(native_file opened, file_stamp stamp, region *copy_in, file_view *file) {
  if (stamp.is_folder) return bad_argument("this is a folder, not a model file");
  if (!stamp.is_regular) return bad_argument("this is a pipe or device, not a model file");
  if (stamp.size > SIZE_MAX / 2) return over_limit("the file is too large");
  size_t size = (size_t)stamp.size;
  const void *bytes = NULL;
  if (size && copy_in) {
    void *copy = region_data(copy_in, size);
    if (!copy) return out_of_memory();
    TRY(read_all(opened, copy, size));
    bytes = copy;
  } else if (size && !(bytes = native_map(opened, size))) {
    return system_error("cannot map the file");
  }
  *file = (file_view){.bytes = bytes, .size = size, .stamp = stamp};
  return NULL;
}

ulna_status file_view_open(const char *path, region *copy_in, file_view *file) {
  *file = (file_view){0};
  native_file opened;
  file_stamp stamp;
  if (!native_open(path, &opened, &stamp)) return system_error("cannot open the file");
  ulna_status status = view(opened, stamp, copy_in, file);
  native_close(opened);
  return status;
}

void file_unmap(file_view *file) {
  if (file->bytes) native_unmap(file->bytes, file->size);
  *file = (file_view){.stamp = file->stamp};
}

bool file_drop_pages(const file_view *file, const void *start, size_t size) {
  size_t offset = (uintptr_t)start - (uintptr_t)file->bytes;
  if (offset >= file->size || size > file->size - offset) return false;
  if (size >= WORTH_DROPPING) native_drop_pages(file->bytes, offset, offset + size);
  return true;
}

/* ---- Files that a model names ---- */

static size_t folder_length(const char *path) { return (size_t)(path_name(path) - path); }

static ulna_status join(const char *anchor, const char *relative, char joined[PATH_BYTES]) {
  int length = snprintf(joined, PATH_BYTES, "%.*s%s", (int)folder_length(anchor), anchor, relative);
  return length >= 0 && length < PATH_BYTES ? NULL : bad_model("the path is too long");
}

static bool leaves_its_folder(const char *path) {
  if (path_is_absolute(path) || strspn(path, PATH_SEPARATORS)) return true;
  for (const char *part = path; *part; part += strspn(part, PATH_SEPARATORS)) {
    size_t length = strcspn(part, PATH_SEPARATORS);
    if (length == 2 && strncmp(part, "..", 2) == 0) return true;
    part += length;
  }
  return false;
}

/* Only a root, such as "/" or "C:/", ends in a separator. */
static bool is_within(const char *path, const char *folder) {
  size_t length = strlen(folder);
  return strncmp(path, folder, length) == 0 && (path[length] == '/' || !*path_name(folder));
}

static bool are_siblings(const char *a, const char *b) {
  return folder_length(a) == folder_length(b) && strncmp(a, b, folder_length(a)) == 0;
}

ulna_status path_beside(const char *anchor, const char *relative, char named[PATH_BYTES],
                        char resolved[PATH_BYTES]) {
  REQUIRE(!leaves_its_folder(relative), "the path leads outside the model's folder");
  char beside[PATH_BYTES], folder[PATH_BYTES], target[PATH_BYTES];
  TRY(join(anchor, ".", beside));
  TRY(join(anchor, relative, named));
  if (!path_resolve(beside, folder) || !path_resolve(anchor, target) ||
      !path_resolve(named, resolved))
    return system_error("cannot open the file");
  REQUIRE(is_within(resolved, folder) || are_siblings(resolved, target),
          "it is a link that leads outside the model's folder");
  return NULL;
}
