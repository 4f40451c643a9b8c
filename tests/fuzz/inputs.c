/* The fuzz target for the command line's readers of .npy files, .npz files and labels. */
#include <string.h>

#include "as_file.h"
#include "labels.h"
#include "npy.h"
#include "npz.h"
#include "values.h"

static ulna_status read_and_convert(bytes file) {
  ulna_quantization halves = {1, (float[]){0.5F}, (int32_t[]){3}};
  ulna_tensor array;
  TRY(npy_parse(file, &array));
  for (ulna_type type = ULNA_FLOAT32; type < ULNA_TYPE_COUNT; type++) {
    ulna_tensor input = {.type = type, .shape = array.shape};
    if (type_is_whole(type) && type < ULNA_INT64 && file.size % 2) input.quantization = halves;
    TRY(tensor_allocate(&input));
    ulna_status_free(tensor_convert(&array, &input));
  }
  return NULL;
}

static ulna_status take_member(void *user, npz_member member) {
  (void)user;
  return is_npy(member.contents) ? read_and_convert(member.contents) : NULL;
}

static ulna_status read_labels(const char *path, const char *text) {
  labels all = labels_from_metadata(text);
  (void)labels_for_classes(labels_without_background(all), all.count + 1);
  return labels_read(path, &all);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bytes file = {memcpy(allocate(size + 1, 1), data, size), size};
  const char *path = as_file(data, size);
  ulna_status_free(is_npy(file)   ? read_and_convert(file)
                   : is_npz(path) ? npz_read(path, take_member, NULL)
                                  : read_labels(path, (const char *)file.data));
  release_after(NULL);
  return 0;
}

/* In a version 1 file, half of the mutations edit the header alone and mend its length. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  enum { LENGTH_AT = 8, HEADER_AT = 10, GROWTH = 32 };
  uint16_t length = UINT16_MAX;
  if (size >= HEADER_AT) memcpy(&length, data + LENGTH_AT, sizeof length);
  size_t end = HEADER_AT + (size_t)length;
  if (seed % 2 || !length || end > size || size + GROWTH > room)
    return LLVMFuzzerMutate(data, size, room);
  memmove(data + end + GROWTH, data + end, size - end);
  length = (uint16_t)LLVMFuzzerMutate(data + HEADER_AT, length, length + GROWTH);
  memmove(data + HEADER_AT + length, data + end + GROWTH, size - end);
  memcpy(data + LENGTH_AT, &length, sizeof length);
  return HEADER_AT + length + size - end;
}
