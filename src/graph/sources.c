/* Opening a module's files, and knowing them again. */
#include "graph/sources.h"

#include <string.h>

ulna_status module_open_file(module *m, const char *path, const char *named, file_view *file) {
  source_file *entry = LIST_PUSH(&m->region, &m->files);
  if (!entry) return out_of_memory();
  TRY(file_view_open(path, m->maps_files ? NULL : &m->region, file));
  entry->mapping = m->maps_files ? *file : (file_view){.stamp = file->stamp};
  char absolute[PATH_BYTES];
  path_absolute(named, absolute);
  entry->path = region_text(&m->region, absolute, strlen(absolute));
  return entry->path ? NULL : out_of_memory();
}

void module_unmap_files(module *m) {
  for (size_t i = 0; i < m->files.count; i++) file_unmap(&m->files.items[i].mapping);
}

bool module_drop_pages(const module *m, const void *data, size_t size) {
  for (size_t i = 0; i < m->files.count; i++)
    if (file_drop_pages(&m->files.items[i].mapping, data, size)) return true;
  return false;
}

ulna_status module_check_files(const module *m, bool is_loading) {
  for (size_t i = 0; i < m->files.count; i++) {
    const source_file *f = &m->files.items[i];
    file_stamp then = f->mapping.stamp, now = file_stamp_of(f->path);
    bool same = is_same_file(then, now),
         written = then.size != now.size || then.written_ns != now.written_ns;
    if (is_loading ? same && written : !same || written || then.touched_ns != now.touched_ns)
      return ulna_status_create(ULNA_ERROR_SYSTEM, "%s was %s loaded", f->path,
                                is_loading ? "overwritten while it was being"
                                           : "changed or removed after it was");
  }
  return NULL;
}

ulna_status module_check_output(const module *m, const char *path) {
  file_stamp now = file_stamp_of(path);
  for (size_t i = 0; i < m->files.count; i++) {
    file_stamp then = m->files.items[i].mapping.stamp;
    /* The size tells a new file that was given the inode of one that is gone. */
    if (is_same_file(then, now) && then.size == now.size)
      return bad_argument("this would overwrite the model itself, which was read from that file");
  }
  return NULL;
}
