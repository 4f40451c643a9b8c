/* What picture.c asks of the libraries that decode each format. */
#pragma once

#include <setjmp.h>

#include "files.h"

/* Errors are reported by jumping, so what a decoder changes lives outside its frame. */
typedef struct decoder {
  bytes file, exif;
  size_t position; /* in the file */
  size_t most_pixels;
  uint8_t *pixels;
  size_t width, height, channels; /* of 2 or 4 channels, the last is the opacity */
  bool is_premultiplied;
  int orientation; /* as in Exif; 0 to take it from `exif` */
  jmp_buf failed;
  const char *message; /* NULL after success */
} decoder;

void decode_png(decoder *d);
void decode_jpeg(decoder *d);
void decode_webp(decoder *d);
void decode_tiff(decoder *d);
void decode_bmp_or_gif(decoder *d);
