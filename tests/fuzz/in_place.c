/* The mutator for formats that are held together by offsets: nearly always, nothing moves. */
#include "fuzz.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  uint64_t state = seed;
  if (size < 8 || !draw(&state, 32)) return LLVMFuzzerMutate(data, size, room);
  mutate_in_place(&state, data, size);
  return size;
}
