/* `starve FILE...` fails each allocation of each model's life in turn. The call that meets the
 * failure is repeated, and all statuses and outputs must be as if it had not happened. A run
 * that repeats the one before must allocate nothing. */
#include <stdio.h>

#include "exercise.h"
#include "fuzz.h"

static bool survives(const char *path, trial fed) {
  trial whole = fed;
  exercise(&whole);
  if (whole.late_allocations) {
    printf("%s allocates in a run that it has done before\n", path);
    return false;
  }
  for (long i = 1; i <= whole.allocations; i++) {
    trial starved = fed;
    starved.fail_at = i;
    exercise(&starved);
    if (starved.digest == whole.digest) continue;
    printf("%s gives another result after allocation %ld has failed\n", path, i);
    return false;
  }
  printf("%s: %ld allocations, %s\n", path, whole.allocations, whole.ran ? "ran" : "refused");
  return true;
}

int main(int argc, char **argv) {
  bool right = argc > 1;
  for (int i = 1; i < argc; i++) {
    size_t size;
    uint8_t *seed = read_seed(argv[i], &size);
    trial t = trial_of(seed, size);
    t.repeats = true;
    right &= survives(argv[i], t);
    t.plain = true;
    right &= survives(argv[i], t);
    free(seed);
  }
  return !right;
}
