/* The fuzz target for the command line's use of the sound decoders and the resampler. */
#include "sound.h"
#include "as_file.h"

/* libsndfile 1.2.0 leaks this where it refuses an Ogg file, and gives no handle to close. */
const char *__lsan_default_suppressions(void); /* NOLINT(bugprone-reserved-identifier) */
ULNA_EXPORT const char *__lsan_default_suppressions(void) { return "leak:vorbis_info_init"; }

static ulna_status read_start(const char *path, recording **r, int rate) {
  float samples[512];
  size_t got = COUNT_OF(samples);
  TRY(recording_open(path, r, &(recording_info){0}));
  TRY(recording_set_rate(*r, rate));
  for (int piece = 0; piece < 4 && got == COUNT_OF(samples); piece++)
    TRY(recording_read(*r, samples, COUNT_OF(samples), &got));
  return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const char *path = as_file(data, size);
  recording *r = NULL;
  if (is_sound(path)) ulna_status_free(read_start(path, &r, size % 4 ? 8000 : 11025));
  recording_close(r);
  release_after(NULL);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  (void)seed;
  return LLVMFuzzerMutate(data, size, room);
}
