/* Decodes pictures with libpng, libjpeg-turbo, libwebp, libtiff and stb_image. */
#include "decoders.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>
#include <png.h>
#include <tiffio.h>
#include <webp/demux.h>

#include "stb.h"

#define CUT_OFF "it is cut off"

static _Noreturn void fail(decoder *d, const char *message) {
  d->message = text_format("%s", message);
  longjmp(d->failed, 1);
}

static void check_size(decoder *d, uint64_t width, uint64_t height) {
  if (width * height > d->most_pixels)
    fail(d, text_format("it has more than %zu million pixels", d->most_pixels / 1000000));
}

static void set_size(decoder *d, size_t width, size_t height, size_t channels) {
  check_size(d, width, height);
  d->width = width;
  d->height = height;
  d->channels = channels;
  d->pixels = allocate(width * height, channels);
}

static uint8_t *row_of(const decoder *d, size_t y) {
  return d->pixels + y * d->width * d->channels;
}

static size_t read_bytes(decoder *d, void *to, size_t size) {
  size_t left = d->position < d->file.size ? d->file.size - d->position : 0;
  if (size > left) size = left;
  if (size) memcpy(to, d->file.data + d->position, size);
  d->position += size;
  return size;
}

/* libexif expects the prefix that a JPEG has, which some writers of other formats keep. */
static void set_exif(decoder *d, const uint8_t *exif, size_t size) {
  static const char prefix[] = "Exif\0";
  size_t lead = size >= sizeof prefix && !memcmp(exif, prefix, sizeof prefix) ? 0 : sizeof prefix;
  d->exif = (bytes){allocate(lead + size, 1), lead + size};
  memcpy(d->exif.data, prefix, lead);
  memcpy(d->exif.data + lead, exif, size);
}

/* ---- PNG ---- */

static void on_png_error(png_structp png, const char *message) {
  fail(png_get_error_ptr(png), message);
}

static void on_png_warning(png_structp png, const char *message) {
  (void)png;
  (void)message;
}

static void on_png_read(png_structp png, png_bytep to, size_t size) {
  decoder *d = png_get_io_ptr(png);
  if (read_bytes(d, to, size) < size) fail(d, CUT_OFF);
}

static void read_png(decoder *d, png_structp png, png_infop info) {
  png_set_read_fn(png, d, on_png_read);
  png_read_info(png, info);
  png_set_expand(png);
  png_set_scale_16(png);
  int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  set_size(d, png_get_image_width(png, info), png_get_image_height(png, info),
           png_get_channels(png, info));
  for (int pass = 0; pass < passes; pass++)
    for (size_t y = 0; y < d->height; y++) png_read_row(png, row_of(d, y), NULL);
  png_read_end(png, info);

  png_uint_32 size;
  png_bytep exif;
  if (png_get_eXIf_1(png, info, &size, &exif)) set_exif(d, exif, size);
}

void decode_png(decoder *d) {
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, d, on_png_error, on_png_warning);
  png_infop info = png_create_info_struct(png);
  if (!info) d->message = "out of memory";
  else if (!setjmp(d->failed)) read_png(d, png, info);
  png_destroy_read_struct(&png, &info, NULL);
}

/* ---- JPEG ---- */

static void on_jpeg_error(j_common_ptr jpeg) {
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  fail(jpeg->client_data, message);
}

/* libjpeg would go on and make up the missing pixels. */
static void on_jpeg_message(j_common_ptr jpeg, int level) {
  (void)level;
  if (jpeg->err->msg_code == JWRN_JPEG_EOF) fail(jpeg->client_data, CUT_OFF);
  if (jpeg->err->msg_code == JWRN_HIT_MARKER || jpeg->err->msg_code == JWRN_HUFF_BAD_CODE)
    on_jpeg_error(jpeg);
}

/* JPEG files store CMYK inverted. */
static void cmyk_to_rgb(decoder *d) {
  for (size_t i = 0; i < d->width * d->height; i++)
    for (size_t c = 0, black = d->pixels[4 * i + 3]; c < 3; c++)
      d->pixels[3 * i + c] = (uint8_t)((d->pixels[4 * i + c] * black + 127) / 255);
  d->channels = 3;
}

static void read_jpeg(decoder *d, j_decompress_ptr jpeg) {
  jpeg_create_decompress(jpeg);
  jpeg_mem_src(jpeg, d->file.data, d->file.size);
  jpeg_read_header(jpeg, TRUE);
  jpeg_calc_output_dimensions(jpeg);
  if (jpeg->out_color_space == JCS_UNKNOWN) fail(d, "its colour space is unknown");
  set_size(d, jpeg->output_width, jpeg->output_height, (size_t)jpeg->output_components);
  jpeg_start_decompress(jpeg);
  while (jpeg->output_scanline < d->height)
    jpeg_read_scanlines(jpeg, (JSAMPROW[]){row_of(d, jpeg->output_scanline)}, 1);
  if (jpeg->out_color_space == JCS_CMYK) cmyk_to_rgb(d);
  d->exif = d->file;
}

void decode_jpeg(decoder *d) {
  struct jpeg_error_mgr errors;
  struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = d};
  errors.error_exit = on_jpeg_error;
  errors.emit_message = on_jpeg_message;
  if (!setjmp(d->failed)) read_jpeg(d, &jpeg);
  jpeg_destroy_decompress(&jpeg);
}

/* ---- WebP ---- */

static void read_webp(decoder *d, WebPAnimDecoder *webp) {
  uint8_t *canvas;
  if (!webp || !WebPAnimDecoderGetNext(webp, &canvas, &(int){0})) fail(d, CUT_OFF " or damaged");
  memcpy(d->pixels, canvas, d->width * d->height * d->channels);
  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(webp), "EXIF", 1, &exif))
    set_exif(d, exif.chunk.bytes, exif.chunk.size);
}

void decode_webp(decoder *d) {
  WebPAnimDecoder *volatile webp = NULL;
  if (!setjmp(d->failed)) {
    int width, height;
    if (!WebPGetInfo(d->file.data, d->file.size, &width, &height)) fail(d, CUT_OFF " or damaged");
    set_size(d, (size_t)width, (size_t)height, 4);
    read_webp(d, webp = WebPAnimDecoderNew(&(WebPData){d->file.data, d->file.size}, NULL));
  }
  WebPAnimDecoderDelete(webp);
}

/* ---- TIFF ---- */

static void on_tiff_error(thandle_t handle, const char *module, const char *format,
                          va_list values) {
  (void)module;
  decoder *d = handle;
  if (d && !d->message) d->message = text_format_list(format, values);
}

static tmsize_t on_tiff_read(thandle_t handle, void *to, tmsize_t size) {
  decoder *d = handle;
  size_t got = read_bytes(d, to, (size_t)size);
  if (got < (size_t)size && !d->message) d->message = CUT_OFF;
  return (tmsize_t)got;
}

static toff_t on_tiff_size(thandle_t handle) { return ((decoder *)handle)->file.size; }

static toff_t on_tiff_seek(thandle_t handle, toff_t offset, int whence) {
  decoder *d = handle;
  offset += whence == SEEK_CUR ? d->position : whence == SEEK_END ? d->file.size : 0;
  d->position = offset < d->file.size ? (size_t)offset : d->file.size;
  return offset;
}

static int on_tiff_close(thandle_t handle) { return !handle; }

/* libtiff would mirror the picture but not turn it, so it is asked for the stored orientation. */
static void read_tiff(decoder *d, TIFF *tiff) {
  uint32_t width = 0, height = 0, tile_width = 0, tile_height = 0;
  uint16_t orientation;
  TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &height);
  TIFFGetField(tiff, TIFFTAG_TILEWIDTH, &tile_width);
  TIFFGetField(tiff, TIFFTAG_TILELENGTH, &tile_height);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_ORIENTATION, &orientation);
  check_size(d, tile_width, tile_height);
  set_size(d, width, height, 4);
  d->orientation = orientation;
  d->is_premultiplied = true;
  d->message = NULL;
  if (TIFFReadRGBAImageOriented(tiff, width, height, (uint32_t *)d->pixels, orientation, 1))
    d->message = NULL;
  else if (!d->message) d->message = "it is damaged";
}

void decode_tiff(decoder *d) {
  TIFFSetWarningHandler(NULL);
  TIFFSetErrorHandler(NULL);
  TIFFSetErrorHandlerExt(on_tiff_error);
  TIFF *tiff = TIFFClientOpen("it", "rm", d, on_tiff_read, on_tiff_read, on_tiff_seek,
                              on_tiff_close, on_tiff_size, NULL, NULL);
  if (!tiff && !d->message) d->message = "it is damaged";
  if (!tiff) return;
  if (!setjmp(d->failed)) read_tiff(d, tiff);
  TIFFClose(tiff);
}

/* ---- BMP and GIF ---- */

/* stb_image asks again only when it needs a byte, and would take zeros for those that are missing.
 */
static int on_stb_read(void *user, char *to, int size) {
  size_t got = read_bytes(user, to, (size_t)size);
  if (!got) fail(user, CUT_OFF);
  return (int)got;
}

static void on_stb_skip(void *user, int size) { ((decoder *)user)->position += (size_t)size; }

static int on_stb_end(void *user) {
  const decoder *d = user;
  return d->position >= d->file.size;
}

void decode_bmp_or_gif(decoder *d) {
  static const stbi_io_callbacks callbacks = {on_stb_read, on_stb_skip, on_stb_end};
  int width, height, channels;
  if (setjmp(d->failed)) return;
  if (stbi_info_from_callbacks(&callbacks, d, &width, &height, &channels))
    check_size(d, (uint64_t)llabs(width), (uint64_t)llabs(height));
  d->position = 0;
  if (!(d->pixels = stbi_load_from_callbacks(&callbacks, d, &width, &height, &channels, 4)))
    fail(d, stbi_failure_reason());
  d->width = (size_t)width;
  d->height = (size_t)height;
  d->channels = 4;
}
