/* Decodes recordings with libsndfile, and resamples them with libsamplerate. */
#include "sound.h"

#include <string.h>

#include <samplerate.h>
#include <sndfile.h>

enum { PIECE = 256, LOG_SIZE = 4096 };

struct recording {
  SNDFILE *file;
  SF_INFO info;
  SRC_STATE *resampler;
  double ratio;
  sf_count_t frames_read;
  float *piece;
  const char *fault;
};

/* libsndfile knows formats whose marks are so short that raw bytes could pass for them. */
bool is_sound(const char *path) {
  static const magic magics[] = {MAGIC("RIFF????WAVE"), MAGIC("RF64????WAVE"), MAGIC("FORM????AIF"),
                                 MAGIC("fLaC"),         MAGIC("OggS"),         MAGIC("caff"),
                                 MAGIC(".snd"),         MAGIC("ID3?\0"),       MAGIC("NIST_1A")};
  const char *suffix = strrchr(path, '.');
  return !strcmp(path, "-") || (suffix && !strcasecmp(suffix, ".mp3")) ||
         file_has_magic(path, magics, COUNT_OF(magics));
}

ulna_status recording_open(const char *path, recording **opened, recording_info *info) {
  recording *r = *opened = allocate(1, sizeof *r);
  if (!(r->file = sf_open(path, SFM_READ, &r->info)))
    return bad_input("cannot read this recording, which may be cut off: %s", sf_strerror(NULL));
  r->piece = allocate(PIECE * (size_t)r->info.channels, sizeof(float));
  char log[LOG_SIZE];
  sf_command(r->file, SFC_GET_LOG_INFO, log, sizeof log);
  /* libsndfile corrects a length that the file does not have, and says so only in its log. */
  const char *data = strstr(log, "data : ") ? strstr(log, "data : ") : strstr(log, "SSND : ");
  *info = (recording_info){.rate = r->info.samplerate,
                           .channels = r->info.channels,
                           .is_cut_off = r->info.seekable && data && strstr(data, "(should be")};
  return NULL;
}

/* Mixes up to `count` frames, no more than a piece, down to one channel. */
static long read_piece(recording *r, float *samples, sf_count_t count) {
  sf_count_t got = r->fault ? 0 : sf_readf_float(r->file, r->piece, count);
  for (sf_count_t i = 0; i < got; i++) {
    float sum = 0;
    for (int c = 0; c < r->info.channels; c++) sum += r->piece[i * r->info.channels + c];
    samples[i] = sum / (float)r->info.channels;
  }
  r->frames_read += got;
  bool is_flac = (r->info.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC;
  if (!r->fault && sf_error(r->file)) r->fault = sf_error_number(sf_error(r->file));
  if (!r->fault && got < count && is_flac && r->frames_read < r->info.frames &&
      r->info.frames < SF_COUNT_MAX)
    r->fault = "its header promises more.";
  return (long)got;
}

static long feed_resampler(void *user, float **samples) {
  recording *r = user;
  return read_piece(r, *samples = r->piece, PIECE);
}

ulna_status recording_set_rate(recording *r, int rate) {
  if (rate == r->info.samplerate) return NULL;
  r->ratio = (double)rate / r->info.samplerate;
  if (!src_is_valid_ratio(r->ratio))
    return bad_input("cannot resample from %d Hz to %d Hz", r->info.samplerate, rate);
  int error;
  r->resampler = src_callback_new(feed_resampler, SRC_SINC_MEDIUM_QUALITY, 1, &error, r);
  return r->resampler ? NULL : bad_input("%s", src_strerror(error));
}

ulna_status recording_read(recording *r, float *samples, size_t count, size_t *got) {
  long more = 1;
  for (*got = 0; more > 0 && *got < count; *got += (size_t)more) {
    long wanted = count - *got < PIECE ? (long)(count - *got) : PIECE;
    more = r->resampler ? src_callback_read(r->resampler, r->ratio, wanted, samples + *got)
                        : read_piece(r, samples + *got, wanted);
  }
  if (!r->fault || *got == count) return NULL;
  return bad_input("it is cut off or damaged after %.3f s: %s",
                   (double)r->frames_read / r->info.samplerate, r->fault);
}

void recording_close(recording *r) {
  if (r && r->file) sf_close(r->file);
  if (r) src_delete(r->resampler);
}
