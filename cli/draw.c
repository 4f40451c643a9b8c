/* Draws boxes, key points and masks over a picture, and writes it as a PNG. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include <png.h>
#include <stb_easy_font.h>

#include "findings.h"

typedef struct colour {
  uint8_t rgb[3];
} colour;

typedef struct canvas {
  colour *pixels;
  int width, height;
  float pen; /* the width of a line, which grows with the picture */
} canvas;

static const colour black = {{0, 0, 0}}, white = {{255, 255, 255}};

/* Bright hues, far apart for neighbouring classes. */
static colour colour_of(long class) {
  const double golden_angle = 2.39996;
  colour c;
  for (int i = 0; i < 3; i++)
    c.rgb[i] = (uint8_t)(165 + 90 * cos(((double)class + 1) * golden_angle - i * 2 * M_PI / 3));
  return c;
}

static int clamped(float value, int most) {
  return (int)fminf(fmaxf(floorf(value + 0.5F), 0), (float)most);
}

static void fill(const canvas *c, point low, point high, colour ink) {
  for (int y = clamped(low.y, c->height); y < clamped(high.y, c->height); y++)
    for (int x = clamped(low.x, c->width); x < clamped(high.x, c->width); x++)
      c->pixels[(size_t)y * (size_t)c->width + (size_t)x] = ink;
}

static void dot(const canvas *c, point p, float size, colour ink) {
  fill(c, (point){p.x - size / 2, p.y - size / 2}, (point){p.x + size / 2, p.y + size / 2}, ink);
}

static void line(const canvas *c, point from, point to, colour ink) {
  int steps = clamped(hypotf(to.x - from.x, to.y - from.y), 2 * (c->width + c->height)) + 1;
  for (int i = 0; i <= steps; i++) {
    float part = (float)i / (float)steps;
    dot(c, (point){from.x + (to.x - from.x) * part, from.y + (to.y - from.y) * part}, c->pen, ink);
  }
}

/* The font has printable ASCII alone, and gives rectangles as four vertices each. */
static void caption_at(const canvas *c, point at, const char *words, colour ground) {
  enum { LONGEST = 60, MOST_BYTES_EACH = 1024, LINE_HEIGHT = 12 };
  typedef struct vertex {
    float x, y, z;
    uint8_t colour[4];
  } vertex;
  char *text = text_format("%.*s", LONGEST, words);
  for (char *letter = text; *letter; letter++)
    if (!isprint((unsigned char)*letter)) *letter = '?';
  float unit = ceilf(c->pen / 2), width = (float)(stb_easy_font_width(text) + 3) * unit;
  at = (point){fmaxf(fminf(at.x, (float)c->width - width), 0), fmaxf(at.y - LINE_HEIGHT * unit, 0)};
  fill(c, at, (point){at.x + width, at.y + LINE_HEIGHT * unit}, ground);
  vertex *v = allocate(LONGEST, MOST_BYTES_EACH);
  for (int left = stb_easy_font_print(2, 2, text, NULL, v, LONGEST * MOST_BYTES_EACH); left > 0;
       left--, v += 4)
    fill(c, (point){at.x + v[0].x * unit, at.y + v[0].y * unit},
         (point){at.x + v[2].x * unit, at.y + v[2].y * unit}, black);
}

static void draw_points(const canvas *c, const object *o, double threshold, colour ink) {
  static const uint8_t limbs[][2] = {{5, 6},  {5, 7},   {7, 9},   {6, 8},   {8, 10},  {5, 11},
                                     {6, 12}, {11, 12}, {11, 13}, {13, 15}, {12, 14}, {14, 16}};
  for (size_t i = 0; o->point_count == BODY_POINTS && i < COUNT_OF(limbs); i++) {
    point from = o->points[limbs[i][0]], to = o->points[limbs[i][1]];
    if (!(from.score < threshold) && !(to.score < threshold)) line(c, from, to, ink);
  }
  for (const point *p = o->points; p < o->points + o->point_count; p++) {
    if (p->score < threshold) continue;
    dot(c, *p, 2 * c->pen + 2, black);
    dot(c, *p, 2 * c->pen, white);
  }
}

static void draw_object(const canvas *c, const findings *found, const object *o, double threshold) {
  colour ink = colour_of(o->class);
  draw_points(c, o, threshold, ink);
  if (!o->has_box) return;
  point upright[] = {o->low, {o->high.x, o->low.y}, o->high, {o->low.x, o->high.y}};
  const point *corners = o->point_count == 4 && isnan(o->points->score) ? o->points : upright;
  for (int i = 0; i < 4; i++) line(c, corners[i], corners[(i + 1) % 4], ink);
  const char *label = label_of(found->labels, o->class);
  caption_at(c, o->low,
             text_format("%s %.2f", *label ? label : text_format("class %ld", o->class), o->score),
             ink);
}

/* The command line neither turns nor mirrors a picture, so the mapping has each axis apart. */
static void draw_map(const canvas *c, const session *s, const class_map *map) {
  const float(*m)[3] = s->picture->mapping.matrix;
  picture_shape input = picture_shape_of(&ulna_context_input(s->context, s->picture->input)->shape);
  colour *inks = allocate(map->class_count, sizeof *inks), *pixel = c->pixels;
  for (size_t i = 0; i < map->class_count; i++) inks[i] = colour_of((long)i);
  for (int y = 0; y < c->height; y++)
    for (int x = 0; x < c->width; x++, pixel++) {
      double column = (x + 0.5 - m[0][2]) / m[0][0] / (double)input.width * (double)map->width,
             row = (y + 0.5 - m[1][2]) / m[1][1] / (double)input.height * (double)map->height;
      if (column < 0 || row < 0 || column >= (double)map->width || row >= (double)map->height)
        continue;
      int class = map->classes[(size_t)row * map->width + (size_t)column];
      for (int i = 0; class >= map->has_background && i < 3; i++)
        pixel->rgb[i] = (uint8_t)((pixel->rgb[i] + inks[class].rgb[i]) / 2);
    }
}

static ulna_status write_png(const session *s, const canvas *c, const char *path) {
  png_image image = {.version = PNG_IMAGE_VERSION,
                     .width = (png_uint_32)c->width,
                     .height = (png_uint_32)c->height,
                     .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  void *file = allocate(size, 1);
  if (!png_image_write_to_memory(&image, file, &size, 0, c->pixels, 0, NULL))
    return bad_input("%s: %s", path, image.message);
  return ulna_file_replace(s->model, path, file, size);
}

ulna_status findings_draw(const options *o, const session *s, const findings *found,
                          const char *caption) {
  if (are_one_file(o->draw, s->picture->path))
    return bad_usage("%s: this would overwrite the picture itself", o->draw);
  const ulna_frame *frame = &s->picture->frame;
  size_t count = (size_t)frame->width * (size_t)frame->height;
  canvas c = {.pixels = allocate(count, sizeof(colour)),
              .width = frame->width,
              .height = frame->height,
              .pen = ceilf(sqrtf((float)count) / 250)};
  for (size_t i = 0; i < count; i++)
    for (size_t k = 0; k < 3; k++)
      c.pixels[i].rgb[k] = frame->pixels[frame->format == ULNA_GREY ? i : 3 * i + k];
  if (found->map.classes) draw_map(&c, s, &found->map);
  for (size_t i = found->count; i-- > 0;)
    if (!(found->objects[i].score < o->threshold))
      draw_object(&c, found, &found->objects[i], o->threshold);
  if (caption) caption_at(&c, (point){0, 0}, caption, white);
  return write_png(s, &c, o->draw);
}
