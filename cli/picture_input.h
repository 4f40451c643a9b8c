/* How a picture becomes an input. */
#pragma once

#include "files.h"
#include "session.h"

/* The sizes of a tensor that holds a picture. */
typedef struct picture_shape {
  int64_t width, height, channels;
  bool channels_first;
} picture_shape;

/* All zeros unless the rank is 3 or 4. */
picture_shape picture_shape_of(const ulna_shape *shape);

typedef struct picture_input {
  const char *path;
  size_t input; /* which of the signature's */
  ulna_frame frame;
  ulna_pixel_scaling scaling;
  ulna_frame_mapping mapping;
} picture_input;

/* Fills `tensor`, which starts as the port's. The session keeps the first picture. */
ULNA_MUST_CHECK ulna_status input_from_picture(const options *o, session *s, size_t input,
                                               const char *path, bytes file, ulna_tensor *tensor);
