/* Reads files, and makes and lists folders. */
#include "files.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ulna_status file_error(const char *path) { return bad_input("%s: %s", path, strerror(errno)); }

ulna_status read_file(const char *path, bytes *contents) {
  FILE *file = path_open(path);
  if (!file) return file_error(path);
  file_stamp stamp = file_stamp_of(path);
  *contents = (bytes){0};
  for (size_t capacity = stamp.is_regular ? (size_t)stamp.size + 1 : BUFSIZ;; capacity *= 2) {
    uint8_t *data = allocate(capacity, 1);
    if (contents->size) memcpy(data, contents->data, contents->size);
    contents->data = data;
    contents->size += fread(data + contents->size, 1, capacity - contents->size, file);
    if (feof(file) || ferror(file)) break;
  }
  ulna_status status = ferror(file) ? file_error(path) : NULL;
  fclose(file);
  return status;
}

bool is_folder(const char *path) { return file_stamp_of(path).is_folder; }

bool are_one_file(const char *path, const char *other) {
  return is_same_file(file_stamp_of(path), file_stamp_of(other));
}

bool has_magic(bytes contents, magic m) {
  for (size_t i = 0; i < m.size; i++)
    if (i >= contents.size || (m.pattern[i] != '?' && (uint8_t)m.pattern[i] != contents.data[i]))
      return false;
  return true;
}

bool file_has_magic(const char *path, const magic *magics, size_t count) {
  uint8_t start[16];
  FILE *file = file_stamp_of(path).is_regular ? path_open(path) : NULL;
  if (!file) return false;
  bytes contents = {start, fread(start, 1, sizeof start, file)};
  fclose(file);
  for (size_t i = 0; i < count; i++)
    if (has_magic(contents, magics[i])) return true;
  return false;
}

char *within(const char *folder, const char *name) {
  if (!folder) return NULL;
  return text_format("%s%s%s", folder, *path_name(folder) ? "/" : "", name);
}

ulna_status make_folders(const char *path) {
  return !*path || folder_make_all(path, false) ? NULL : file_error(path);
}

/* Runs of digits compare as numbers, so that "9.png" comes before "10.png". */
static int compare_paths(const void *left, const void *right) {
  const char *whole_a = *(const char *const *)left, *whole_b = *(const char *const *)right;
  const char *a = whole_a, *b = whole_b, *digits = "0123456789";
  while (*a && *b) {
    size_t length = 1;
    if (isdigit((unsigned char)*a) && isdigit((unsigned char)*b)) {
      a += strspn(a, "0"), b += strspn(b, "0");
      length = strspn(a, digits);
      if (length != strspn(b, digits)) return length < strspn(b, digits) ? -1 : 1;
    }
    int order = strncmp(a, b, length);
    if (order) return order;
    a += length, b += length;
  }
  return *a || *b ? strcmp(a, b) : strcmp(whole_a, whole_b);
}

typedef struct listing {
  const char *folder, **paths;
  size_t count, capacity;
} listing;

static void add_visible_file(void *user, const char *name) {
  listing *l = user;
  const char *path = within(l->folder, name);
  if (*name == '.' || is_folder(path)) return;
  if (l->count == l->capacity) {
    const char **grown = allocate(l->capacity = 2 * l->count + 16, sizeof *grown);
    for (size_t i = 0; i < l->count; i++) grown[i] = l->paths[i];
    l->paths = grown;
  }
  l->paths[l->count++] = path;
}

ulna_status list_files(const char *folder, const char ***paths, size_t *count) {
  listing l = {.folder = folder};
  if (!folder_list(folder, add_visible_file, &l)) return file_error(folder);
  if (!l.count) return bad_input("%s has no files", folder);
  qsort((void *)l.paths, l.count, sizeof *l.paths, compare_paths);
  *paths = l.paths;
  *count = l.count;
  return NULL;
}
