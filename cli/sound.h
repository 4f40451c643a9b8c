/* Recordings, read a piece at a time as one channel at a chosen rate. */
#pragma once

#include "files.h"

#define SOUND_FORMATS "WAV, FLAC, Ogg, MP3 or AIFF"

/* "-" is a recording on standard input. */
bool is_sound(const char *path);

typedef struct recording recording;

typedef struct recording_info {
  int rate, channels;
  bool is_cut_off; /* its header promises more than it holds */
} recording_info;

/* The recording is the caller's to close, even after an error. */
ULNA_MUST_CHECK ulna_status recording_open(const char *path, recording **r, recording_info *info);
ULNA_MUST_CHECK ulna_status recording_set_rate(recording *r, int rate);
/* Gives samples from -1 to 1. Fewer than `count` mean that it has ended. */
ULNA_MUST_CHECK ulna_status recording_read(recording *r, float *samples, size_t count, size_t *got);
void recording_close(recording *r);
