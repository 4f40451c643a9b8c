/* The fuzz target for the command line's use of the picture decoders. */
#include <string.h>

#include "fuzz.h"
#include "picture.h"

/* The command's own limit allows more memory than libFuzzer does. */
enum { MOST_PIXELS = 1 << 22 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bytes file = {memcpy(allocate(size + 1, 1), data, size), size};
  if (is_picture(file))
    ulna_status_free(picture_decode(file, MOST_PIXELS, &(ulna_frame){0}, &(bool){0}));
  release_after(NULL);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  (void)seed;
  return LLVMFuzzerMutate(data, size, room);
}
