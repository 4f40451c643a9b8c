/* Scaling, quantising and arranging levels. */
#include "utilities/frames/store.h"

#include <math.h>
#include <string.h>

enum { LEVELS = 256 };

/* Inlined for each element size, so that the copies are single moves. */
__attribute__((always_inline)) static inline void look_up_each(const char *elements,
                                                               const uint8_t *levels, size_t count,
                                                               size_t size, size_t step, char *to) {
  for (size_t i = 0; i < count; i++)
    memcpy(to + i * step * size, elements + levels[i] * size, size);
}

static void store_channel(const level_store *s, size_t c, const uint8_t *levels, size_t count,
                          size_t step, char *to) {
  size_t size = type_size(s->type);
  if (size == 1)
    s->look_ups[c].kernel(&s->look_ups[c], (map_place[]){{to}, {(char *)levels}}, 1, count);
  else if (s->type == ULNA_FLOAT32) s->kernels->scale(&s->scalings[c], levels, count, to);
  else if (size == 2) look_up_each(s->elements[c], levels, count, 2, step, to);
  else if (size == 4) look_up_each(s->elements[c], levels, count, 4, step, to);
  else look_up_each(s->elements[c], levels, count, 8, step, to);
}

/* `plane` is the bytes from one channel to the next, if they are planar. */
static void store_run(const level_store *s, const uint8_t *levels, size_t stride, size_t count,
                      size_t plane, char *to) {
  uint8_t *channels[3];
  for (size_t c = 0; c < 3; c++) channels[c] = (uint8_t *)levels + s->colours[c] * stride;
  size_t size = type_size(s->type);
  if (s->picture.is_planar) {
    for (size_t c = 0; c < MIN(s->picture.channels, 3); c++)
      store_channel(s, c, channels[c], count, 1, to + c * plane);
  } else if (size == 1) {
    for (size_t c = 0; c < 3; c++)
      store_channel(s, c, channels[c], count, 1, (char *)s->scratch[c]);
    s->kernels->interleave(s->scratch, count, (uint8_t *)to);
  } else if (s->type == ULNA_FLOAT32) {
    s->kernels->interleave(channels, count, s->scratch[0]);
    s->kernels->scale(s->scalings, s->scratch[0], 3 * count, to);
  } else {
    for (size_t c = 0; c < 3; c++) store_channel(s, c, channels[c], count, 3, to + c * size);
  }
}

/* The bytes from one pixel to the next. */
static size_t pixel_size(const level_store *s) {
  return type_size(s->type) * (s->picture.is_planar ? 1 : 3);
}

void store_levels(const level_store *s, const uint8_t *levels, size_t stride, size_t x, size_t y,
                  size_t count, char *data) {
  size_t row = s->picture.width * pixel_size(s);
  store_run(s, levels, stride, count, s->picture.height * row, data + y * row + x * pixel_size(s));
}

void store_padding(const level_store *s, size_t x, size_t y, size_t count, char *data) {
  size_t size = pixel_size(s), row = s->picture.width * size;
  for (size_t c = 0; count && c < (s->picture.is_planar ? s->picture.channels : 1); c++)
    memcpy(data + (c * s->picture.height + y) * row + x * size, s->padding + c * row, count * size);
}

/* ---- Tables ---- */

static ulna_status make_elements(const tensor *t, float mean, float std, void *elements) {
  if (!isfinite(mean) || !isfinite(std) || std == 0)
    return bad_argument("pixel scaling needs a finite mean, and a finite std other than 0");
  float reals[LEVELS];
  for (int level = 0; level < LEVELS; level++) reals[level] = ((float)level - mean) / std;
  tensor entries = *t;
  entries.shape = (ulna_shape){1, {LEVELS}};
  entries.data = elements;
  entries.quantization.axis = entries.quantization.block = 0;
  return ulna_tensor_quantize(&entries, reals, LEVELS);
}

static ulna_status make_channel(level_store *s, size_t c, const tensor *t,
                                const ulna_pixel_scaling *scaling, const cpu_info *cpu, region *r) {
  byte_table *table = region_data(r, sizeof *table);
  s->elements[c] = region_data(r, LEVELS * type_size(t->type));
  s->scratch[c] = region_data(r, 3 * s->picture.width);
  if (!table || !s->elements[c] || !s->scratch[c]) return out_of_memory();
  TRY(make_elements(t, scaling->mean[s->colours[c]], scaling->std[s->colours[c]], s->elements[c]));
  byte_table_fill(table, (const uint8_t *)s->elements[c]);
  s->look_ups[c] =
      (map_instruction){.kernel = look_up_kernel(cpu), .in = {1}, .constants.table = table};
  for (size_t i = 0; i < COUNT_OF(s->scalings->means); i++) {
    size_t colour = s->colours[s->picture.is_planar ? c : i % 3];
    s->scalings[c].means[i] = scaling->mean[colour];
    s->scalings[c].factors[i] = 1 / scaling->std[colour];
  }
  return NULL;
}

ulna_status store_create(const tensor *t, const picture_layout *picture,
                         const ulna_frame_options *options, const cpu_info *cpu, region *r,
                         level_store *s) {
  bool swaps = options->bgr && picture->channels == 3;
  size_t width = picture->width;
  *s = (level_store){.kernels = frame_kernels_for(cpu),
                     .picture = *picture,
                     .type = t->type,
                     .colours = {swaps ? 2 : 0, 1, swaps ? 0 : 2},
                     .scalings = region_data(r, 3 * sizeof(level_scaling)),
                     .padding = region_data(r, size_multiply(3 * width, type_size(t->type)))};
  uint8_t *levels = region_data(r, 3 * width);
  if (!s->scalings || !s->padding || !levels) return out_of_memory();
  for (size_t c = 0; c < 3; c++) {
    TRY(make_channel(s, c, t, &options->scaling, cpu, r));
    memset(levels + c * width, options->padding[c], width);
  }
  store_run(s, levels, width, width, width * pixel_size(s), s->padding);
  return NULL;
}
