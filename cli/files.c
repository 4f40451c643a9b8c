/* Reads files, and makes and lists folders. */
#include "files.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

ulna_status file_error(const char *path) { return bad_input("%s: %s", path, strerror(errno)); }

ulna_status read_file(const char *path, bytes *contents) {
  FILE *file = fopen(path, "rb");
  if (!file) return file_error(path);
  struct stat info;
  bool sized = fstat(fileno(file), &info) == 0 && S_ISREG(info.st_mode);
  *contents = (bytes){0};
  for (size_t capacity = sized ? (size_t)info.st_size + 1 : BUFSIZ;; capacity *= 2) {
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

bool is_folder(const char *path) {
  struct stat info;
  return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool is_same_file(const char *path, const char *other) {
  struct stat a, b;
  return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

bool has_magic(bytes contents, magic m) {
  for (size_t i = 0; i < m.size; i++)
    if (i >= contents.size || (m.pattern[i] != '?' && (uint8_t)m.pattern[i] != contents.data[i]))
      return false;
  return true;
}

bool file_has_magic(const char *path, const magic *magics, size_t count) {
  uint8_t start[16];
  struct stat info;
  FILE *file = stat(path, &info) == 0 && S_ISREG(info.st_mode) ? fopen(path, "rb") : NULL;
  if (!file) return false;
  bytes contents = {start, fread(start, 1, sizeof start, file)};
  fclose(file);
  for (size_t i = 0; i < count; i++)
    if (has_magic(contents, magics[i])) return true;
  return false;
}

char *within(const char *folder, const char *name) {
  if (!folder) return NULL;
  return text_format("%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

ulna_status make_folders(const char *path) {
  for (size_t end = 1; end <= strlen(path); end++) {
    if (path[end] != '/' && path[end] != '\0') continue;
    const char *folder = text_format("%.*s", (int)end, path);
    if (mkdir(folder, 0777) != 0 && errno != EEXIST) return file_error(folder);
  }
  return NULL;
}

ulna_status list_files(const char *folder, const char ***paths, size_t *count) {
  struct dirent **entries;
  int found = scandir(folder, &entries, NULL, versionsort);
  if (found < 0) return file_error(folder);
  *paths = allocate((size_t)found, sizeof **paths);
  *count = 0;
  for (int i = 0; i < found; i++) {
    const char *path = within(folder, entries[i]->d_name);
    if (entries[i]->d_name[0] != '.' && !is_folder(path)) (*paths)[(*count)++] = path;
    free(entries[i]);
  }
  free(entries);
  return *count ? NULL : bad_input("%s has no files", folder);
}
