/* Unpacks .npz files with minizip. */
#include "npz.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include <unzip.h>

#define DAMAGED "this .npz is cut off or damaged"
enum { MOST_DEFLATION = 1032, CHUNK = 1 << 20 };

bool is_npz(const char *path) { return file_has_magic(path, &(magic)MAGIC("PK\3\4"), 1); }

static ulna_status read_member(unzFile zip, npz_member *member) {
  char name[FILENAME_MAX + 1] = "";
  unz_file_info64 info;
  /* A member lies before its entry in the directory, which bounds what its size may claim. */
  if (unzGetCurrentFileInfo64(zip, &info, name, FILENAME_MAX, NULL, 0, NULL, 0) != UNZ_OK ||
      info.uncompressed_size / MOST_DEFLATION > unzGetOffset64(zip) ||
      info.uncompressed_size >= PTRDIFF_MAX || unzOpenCurrentFile(zip) != UNZ_OK)
    return bad_input(DAMAGED);
  char *suffix = strrchr(name, '.');
  if (!suffix || strcmp(suffix, ".npy") != 0)
    return bad_input("it is a zip that holds '%s', and so no .npz", name);
  size_t size = (size_t)info.uncompressed_size, done = 0;
  *member =
      (npz_member){text_format("%.*s", (int)(suffix - name), name), {allocate(size + 1, 1), size}};
  while (done < size) {
    int got = unzReadCurrentFile(zip, member->contents.data + done,
                                 size - done < CHUNK ? (unsigned)(size - done) : CHUNK);
    if (got <= 0) break;
    done += (size_t)got;
  }
  return unzCloseCurrentFile(zip) == UNZ_OK && done == size ? NULL : bad_input(DAMAGED);
}

ulna_status npz_read(const char *path, ulna_status (*take)(void *user, npz_member member),
                     void *user) {
  unzFile zip = unzOpen64(path);
  int place = zip ? unzGoToFirstFile(zip) : UNZ_BADZIPFILE;
  ulna_status status = NULL;
  for (; !status && place == UNZ_OK; place = unzGoToNextFile(zip)) {
    npz_member member = {0};
    status = read_member(zip, &member);
    if (!status) status = take(user, member);
  }
  if (zip) unzClose(zip);
  return status || place == UNZ_END_OF_LIST_OF_FILE ? status : bad_input(DAMAGED);
}
