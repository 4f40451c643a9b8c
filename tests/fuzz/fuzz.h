/* What a fuzz target gives to libFuzzer or to replay.c, and what the targets share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed);
/* The driver's own mutations, which know no format. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/* A file's bytes, for the caller to free. Ends the program if it cannot read them. */
static inline uint8_t *read_seed(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END)) abort();
  *size = (size_t)ftell(file);
  uint8_t *seed = malloc(*size);
  if (fseek(file, 0, SEEK_SET) || fread(seed, 1, *size, file) < *size || fclose(file)) abort();
  return seed;
}

/* A random number below `end`. */
static inline size_t draw(uint64_t *state, size_t end) {
  *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (size_t)(*state >> 33) % end;
}

/* A neighbour of `old`, or a number that sizes, axes and indices often get wrong. */
int64_t draw_odd_number(uint64_t *state, int64_t old);
/* Changes a number of 1, 4 or 8 bytes or a few bytes in a row, and moves nothing. */
void mutate_in_place(uint64_t *state, uint8_t *data, size_t size);
