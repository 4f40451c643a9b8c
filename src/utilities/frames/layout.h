/* Where the pixels of a frame and of a tensor lie, and which part of one becomes which of the
 * other. */
#pragma once

#include "graph/tensor.h"

/* Where one of a pixel's three bytes is: at `step` * (x >> `shift`) + `offset` in a plane's row. */
typedef struct byte_place {
  uint8_t plane, step, offset, shift;
} byte_place;

typedef struct pixel_format {
  const char *name;
  size_t channels; /* 1, or R, G and B, or Y, U and V */
  byte_place places[3];
  size_t plane_count; /* those after the first have half as many rows */
  bool is_yuv;
} pixel_format;

typedef struct frame_layout {
  const pixel_format *format;
  struct frame_plane {
    const uint8_t *data;
    size_t stride, row_size;
  } planes[3];
} frame_layout;

ULNA_MUST_CHECK ulna_status frame_layout_of(const ulna_frame *frame, frame_layout *layout);

typedef struct picture_layout {
  size_t height, width, channels;
  bool is_planar; /* channels first, or just one */
} picture_layout;

ULNA_MUST_CHECK ulna_status picture_layout_of(const tensor *t, picture_layout *layout);

/* The frame's `source` is scaled, flipped along its own axes, perhaps transposed, and lands on the
 * tensor's `content`. */
typedef struct placement {
  ulna_rectangle source, content;
  bool flips_x, flips_y, transposes;
} placement;

ULNA_MUST_CHECK ulna_status placement_of(const ulna_frame *frame, const picture_layout *picture,
                                         const ulna_frame_options *options, placement *p);
ulna_frame_mapping placement_mapping(const placement *p);
