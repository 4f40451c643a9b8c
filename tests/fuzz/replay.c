/* Stands in for libFuzzer with any compiler: `fuzz_onnx MUTANTS FILE...` runs the target on each
 * file and on that many seeded mutants of it. A file's name is printed before it runs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

enum { GROWTH = 1024 };

static uint64_t random_state;

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room) {
  (void)room;
  if (!size) return 0;
  data[draw(&random_state, size)] = (uint8_t)draw(&random_state, 256);
  return draw(&random_state, 8) ? size : draw(&random_state, size);
}

static void replay(const uint8_t *seed, size_t seed_size, unsigned mutants) {
  random_state = seed_size;
  uint8_t *data = malloc(seed_size + GROWTH);
  for (unsigned i = 0; i <= mutants; i++) {
    size_t size = seed_size;
    memcpy(data, seed, size);
    for (unsigned edits = i ? 1 + i % 2 : 0; edits--;)
      size = LLVMFuzzerCustomMutator(data, size, seed_size + GROWTH,
                                     (unsigned)draw(&random_state, INT32_MAX));
    uint8_t *exact = memcpy(malloc(size), data, size);
    LLVMFuzzerTestOneInput(exact, size);
    free(exact);
  }
  free(data);
}

int main(int argc, char **argv) {
  for (int i = 2; i < argc; i++) {
    if (puts(argv[i]) < 0 || fflush(stdout)) return 1;
    size_t size;
    uint8_t *seed = read_seed(argv[i], &size);
    replay(seed, size, (unsigned)strtoul(argv[1], NULL, 10));
    free(seed);
  }
  return argc < 3;
}
