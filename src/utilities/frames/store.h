/* From lines of levels to a tensor's elements. */
#pragma once

#include "backends/cpu_acc/kernels/frame.h"
#include "backends/cpu_acc/kernels/map.h"
#include "base/memory.h"
#include "utilities/frames/layout.h"

typedef struct level_store {
  const frame_kernels *kernels;
  picture_layout picture;
  ulna_type type;
  /* These are for each of the tensor's channels. */
  size_t colours[3];           /* 0 for red, 1 for green and 2 for blue */
  char *elements[3];           /* what each level becomes */
  map_instruction look_ups[3]; /* the same, for bytes */
  level_scaling *scalings;     /* the same, for float32; one serves interleaved channels */
  uint8_t *scratch[3];         /* room for a row */
  char *padding;               /* a row of the padding's colour */
} level_store;

ULNA_MUST_CHECK ulna_status store_create(const tensor *t, const picture_layout *picture,
                                         const ulna_frame_options *options, const cpu_info *cpu,
                                         region *r, level_store *s);

/* Writes `count` pixels from (x, y) on. The levels of each colour lie `stride` apart. */
void store_levels(const level_store *s, const uint8_t *levels, size_t stride, size_t x, size_t y,
                  size_t count, char *data);
void store_padding(const level_store *s, size_t x, size_t y, size_t count, char *data);
