/* Tells a picture's format, and makes the decoded pixels opaque and upright. */
#include "picture.h"

#include <string.h>

#include <libexif/exif-data.h>

#include "decoders.h"

static const struct picture_format {
  const char *name;
  magic magic;
  void (*decode)(decoder *d);
} formats[] = {
    {"PNG", MAGIC("\x89PNG\r\n\x1a\n"), decode_png},
    {"JPEG", MAGIC("\xff\xd8\xff"), decode_jpeg},
    {"WebP", MAGIC("RIFF????WEBP"), decode_webp},
    {"TIFF", MAGIC("II\x2a\0"), decode_tiff},
    {"TIFF", MAGIC("MM\0\x2a"), decode_tiff},
    {"TIFF", MAGIC("II\x2b\0\x08\0"), decode_tiff},
    {"GIF", MAGIC("GIF8?a"), decode_bmp_or_gif},
    {"BMP", MAGIC("BM????\0\0\0\0"), decode_bmp_or_gif},
};

static const struct picture_format *format_of(bytes file) {
  for (size_t i = 0; i < COUNT_OF(formats); i++)
    if (has_magic(file, formats[i].magic)) return &formats[i];
  return NULL;
}

bool is_picture(bytes file) { return format_of(file) != NULL; }

/* Returns whether any pixel was transparent. */
static bool lay_over_white(decoder *d) {
  size_t colours = --d->channels;
  bool was_transparent = false;
  for (size_t i = 0; i < d->width * d->height; i++) {
    const uint8_t *from = d->pixels + i * (colours + 1);
    unsigned alpha = from[colours], weight = d->is_premultiplied ? 255 : alpha;
    was_transparent |= alpha < 255;
    for (size_t c = 0; c < colours; c++) {
      unsigned level = (from[c] * weight + 255 * (255 - alpha) + 127) / 255;
      d->pixels[i * colours + c] = (uint8_t)(level < 255 ? level : 255);
    }
  }
  return was_transparent;
}

static int orientation_of(bytes exif) {
  ExifData *data = exif.size ? exif_data_new_from_data(exif.data, (unsigned)exif.size) : NULL;
  if (!data) return 1;
  ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  bool usable = entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2;
  int orientation = usable ? exif_get_short(entry->data, exif_data_get_byte_order(data)) : 1;
  exif_data_unref(data);
  return orientation;
}

static void turn_upright(decoder *d, int orientation) {
  /* The flips are of the stored picture, and come before the transposition. */
  static const struct {
    bool transpose, flip_x, flip_y;
  } turns[] = {[2] = {0, 1, 0}, [3] = {0, 1, 1}, [4] = {0, 0, 1}, [5] = {1, 0, 0},
               [6] = {1, 0, 1}, [7] = {1, 1, 1}, [8] = {1, 1, 0}};
  if (orientation < 2 || orientation >= (int)COUNT_OF(turns)) return;
  decoder stored = *d;
  bool transpose = turns[orientation].transpose;
  if (transpose) d->width = stored.height, d->height = stored.width;
  d->pixels = allocate(d->width * d->height, d->channels);
  for (size_t y = 0; y < stored.height; y++) {
    for (size_t x = 0; x < stored.width; x++) {
      size_t column = turns[orientation].flip_x ? stored.width - 1 - x : x;
      size_t row = turns[orientation].flip_y ? stored.height - 1 - y : y;
      size_t to = transpose ? column * d->width + row : row * d->width + column;
      memcpy(d->pixels + to * d->channels, stored.pixels + (y * stored.width + x) * d->channels,
             d->channels);
    }
  }
}

ulna_status picture_decode(bytes file, size_t most_pixels, ulna_frame *frame,
                           bool *was_transparent) {
  const struct picture_format *format = format_of(file);
  decoder d = {.file = file, .most_pixels = most_pixels};
  format->decode(&d);
  if (d.message) return bad_input("cannot read this %s: %s", format->name, d.message);
  *was_transparent = d.channels % 2 == 0 && lay_over_white(&d);
  turn_upright(&d, d.orientation ? d.orientation : orientation_of(d.exif));
  *frame = (ulna_frame){.pixels = d.pixels,
                        .width = (int)d.width,
                        .height = (int)d.height,
                        .format = d.channels == 1 ? ULNA_GREY : ULNA_RGB};
  return NULL;
}
