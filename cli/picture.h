/* Pictures from files. */
#pragma once

#include "files.h"

#define PICTURE_FORMATS "PNG, JPEG, WebP, BMP, GIF or TIFF"
/* A small file may describe this many pixels, whose decoding may take gigabytes. */
enum { MOST_PICTURE_PIXELS = 1 << 28 };

bool is_picture(bytes file);
/* Gives upright 8-bit RGB or grey pixels. A picture with transparent parts is laid over white, and
 * one with several frames or pages gives the first. */
ULNA_MUST_CHECK ulna_status picture_decode(bytes file, size_t most_pixels, ulna_frame *frame,
                                           bool *was_transparent);
