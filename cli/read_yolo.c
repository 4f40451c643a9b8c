/* Reads the YOLO family's outputs: one table with a box and its scores for each candidate.
 *
 *   [1, 4 + classes + extras, cells]           from YOLOv8 on; a box is its centre and its size
 *   [1, 3 * cells, 4 + 1 + classes + extras]   YOLOv5 and v7, with a score for being any object
 *   [1, 300, 4 + 2 + extras]                   end to end: corners, a score and a class
 *
 * The extras are key points, an angle, or the weights of a second output's masks. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "findings.h"

enum { BOX = 4, END_TO_END_ROWS = 300, MASK_WEIGHTS = 32 };

typedef enum yolo_form { NO_YOLO, ANCHOR_FREE, ANCHORED, END_TO_END } yolo_form;

typedef struct table {
  yolo_form form;
  const float *values;
  size_t rows, columns, row_stride, column_stride;
  size_t first_extra, point_count, point_size;
  bool has_angle;
  point unit; /* TFLite exports give fractions of the input */
} table;

/* ---- Telling the form ---- */

/* The levels have strides of 8 to 32, and perhaps 4 or 64. */
static bool counts_cells(int64_t count, picture_shape input) {
  for (int64_t finest = 4; finest <= 8 && input.width > 0 && input.height > 0; finest *= 2) {
    double cells = 0;
    for (int64_t stride = finest; stride <= 64; stride *= 2) {
      cells +=
          ceil((double)input.width / (double)stride) * ceil((double)input.height / (double)stride);
      if (stride >= 32 && cells == (double)count) return true;
    }
  }
  return false;
}

static bool is_declared(const session *s) {
  const char *author = session_metadata(s, "author"), *task = session_metadata(s, "task");
  return author && !strcmp(author, "Ultralytics") && task && strcmp(task, "classify") != 0;
}

static yolo_form form_of(const ulna_shape *shape, picture_shape input, bool is_certain) {
  if (shape->rank != 3 || shape->dims[0] != 1) return NO_YOLO;
  int64_t a = shape->dims[1], b = shape->dims[2];
  if (a > BOX && counts_cells(b, input)) return ANCHOR_FREE;
  if (b > BOX + 1 && a % 3 == 0 && counts_cells(a / 3, input)) return ANCHORED;
  if (a == END_TO_END_ROWS && b == BOX + 2 && input.channels == 3) return END_TO_END;
  if (!is_certain || a <= BOX || b <= BOX + 1) return NO_YOLO;
  return a < b ? ANCHOR_FREE : a <= END_TO_END_ROWS ? END_TO_END : ANCHORED;
}

bool is_yolo(const session *s, picture_shape input) {
  for (size_t i = 0; i < s->signature->output_count; i++)
    if (form_of(&s->signature->outputs[i].tensor.shape, input, false)) return true;
  return is_declared(s);
}

static void find_extras(const evidence *e, labels names, bool has_masks, table *t) {
  const char *task = session_metadata(e->session, "task"),
             *shape = session_metadata(e->session, "kpt_shape");
  size_t leading = BOX + 1 + (t->form != ANCHOR_FREE), room = t->columns - leading;
  if (shape && *shape) {
    char *end;
    t->point_count = strtoul(shape + 1, &end, 10);
    t->point_size = strchr(end, '3') ? 3 : 2;
  } else if (!task && room == 3 * BODY_POINTS && names.count <= 1) {
    t->point_count = BODY_POINTS;
    t->point_size = 3;
  }
  /* The columns after the classes are mask weights, key points or an angle, and only one of these.
   */
  if (has_masks || t->point_count > room / 2 || t->point_count * t->point_size > room)
    t->point_count = 0;
  t->has_angle = task && !strcmp(task, "obb") && room && !t->point_count && !has_masks;
  t->first_extra =
      t->columns - (has_masks ? MASK_WEIGHTS : t->point_count * t->point_size + t->has_angle);
}

/* ---- Reading ---- */

static float cell(const table *t, size_t row, size_t column) {
  return t->values[row * t->row_stride + column * t->column_stride];
}

static point point_at(const table *t, size_t row, size_t column) {
  return (point){cell(t, row, column) * t->unit.x, cell(t, row, column + 1) * t->unit.y, NAN};
}

static object score_row(const table *t, size_t row) {
  if (t->form == END_TO_END)
    return (object){.score = cell(t, row, BOX), .class = lrintf(cell(t, row, BOX + 1)), .row = row};
  size_t first = BOX + (t->form == ANCHORED);
  size_t class = index_of_largest(t->values + row * t->row_stride + first * t->column_stride,
                                  t->first_extra - first, t->column_stride);
  float score = cell(t, row, first + class) * (t->form == ANCHORED ? cell(t, row, BOX) : 1);
  return (object){.score = score, .class = (long)class, .row = row};
}

/* A turned box has its corners as points, and the upright box that holds them. */
static void place(const table *t, object *o) {
  point a = point_at(t, o->row, 0), b = point_at(t, o->row, 2);
  o->has_box = true;
  if (t->form == END_TO_END && !t->has_angle) {
    o->low = a, o->high = b;
    return;
  }
  float angle = t->has_angle ? cell(t, o->row, t->first_extra) : 0, c = cosf(angle),
        s = sinf(angle);
  point half = {(fabsf(c) * b.x + fabsf(s) * b.y) / 2, (fabsf(s) * b.x + fabsf(c) * b.y) / 2};
  o->low = (point){a.x - half.x, a.y - half.y};
  o->high = (point){a.x + half.x, a.y + half.y};
  if (!t->has_angle) return;
  o->points = allocate(o->point_count = 4, sizeof(point));
  for (int i = 0; i < 4; i++) {
    float x = (i == 1 || i == 2 ? b.x : -b.x) / 2, y = (i < 2 ? -b.y : b.y) / 2;
    o->points[i] = (point){a.x + c * x - s * y, a.y + s * x + c * y, NAN};
  }
}

static void add_points(const table *t, object *o) {
  o->points = allocate(o->point_count = t->point_count, sizeof(point));
  for (size_t i = 0, column = t->first_extra; i < t->point_count; i++, column += t->point_size) {
    o->points[i] = point_at(t, o->row, column);
    if (t->point_size == 3) o->points[i].score = cell(t, o->row, column + 2);
  }
}

/* An object has the pixels of its box where its sum of the masks is positive. The best has first
 * choice. */
static void add_masks(const evidence *e, const table *t, const planes *masks, findings *found) {
  class_map *map = &found->map;
  *map = (class_map){.width = masks->width,
                     .height = masks->height,
                     .classes = allocate(masks->width * masks->height, sizeof(int))};
  for (size_t i = 0; i < map->width * map->height; i++) {
    size_t column = i % map->width, row = i / map->width;
    float x = ((float)column + 0.5F) * (float)e->input.width / (float)map->width,
          y = ((float)row + 0.5F) * (float)e->input.height / (float)map->height;
    map->classes[i] = -1;
    for (const object *o = found->objects; o < found->objects + found->count && map->classes[i] < 0;
         o++) {
      if (x < o->low.x || x > o->high.x || y < o->low.y || y > o->high.y || o->class < 0 ||
          o->class > INT16_MAX)
        continue;
      float sum = 0;
      for (size_t c = 0; c < MASK_WEIGHTS; c++)
        sum += cell(t, o->row, t->first_extra + c) *
               masks->values[i * masks->pixel_stride + c * masks->channel_stride];
      if (sum > 0) map->classes[i] = (int)o->class;
      if ((size_t)o->class >= map->class_count) map->class_count = (size_t)o->class + 1;
    }
  }
}

static table table_of(const evidence *e, const output *out, yolo_form form) {
  const int64_t *dims = out->tensor->shape.dims;
  bool by_columns = form == ANCHOR_FREE, are_fractions = e->input.width > 0;
  table t = {.form = form,
             .values = out->real.values,
             .rows = (size_t)dims[1 + by_columns],
             .columns = (size_t)dims[2 - by_columns]};
  t.row_stride = by_columns ? 1 : t.columns;
  t.column_stride = by_columns ? t.rows : 1;
  for (size_t row = 0; row < t.rows; row++)
    are_fractions &= cell(&t, row, 0) < 2 && cell(&t, row, 2) < 4;
  t.unit = are_fractions ? (point){(float)e->input.width, (float)e->input.height} : (point){1, 1};
  return t;
}

bool read_yolo(const evidence *e, findings *found) {
  static const char *const names[] = {NULL, "YOLOv8's form", "YOLOv5's form",
                                      "YOLO's end-to-end form"};
  bool declared = is_declared(e->session), has_masks = false;
  table t = {0};
  planes masks;
  for (const output *out = e->outputs; out < e->outputs + e->count && !t.form; out++) {
    yolo_form form = form_of(&out->tensor->shape, e->input, declared || e->is_forced);
    if (form) t = table_of(e, out, form);
    found->labels = out->labels;
  }
  if (!t.form) return false;
  for (const output *out = e->outputs; out < e->outputs + e->count && !has_masks; out++)
    has_masks = planes_of(e, out, &masks) && masks.channels == MASK_WEIGHTS &&
                t.columns > BOX + (t.form != ANCHOR_FREE) + (size_t)MASK_WEIGHTS;
  find_extras(e, found->labels, has_masks, &t);
  found->form = names[t.form];
  found->is_guess = !declared;
  found->objects = allocate(t.rows, sizeof(object));
  for (size_t row = 0; row < t.rows; row++) {
    object o = score_row(&t, row);
    if (!(o.score >= e->options->threshold)) continue;
    place(&t, &o);
    found->objects[found->count++] = o;
  }
  keep_best(e->options, t.form != END_TO_END, MOST_OBJECTS, found);
  for (size_t i = 0; t.point_count && i < found->count; i++) add_points(&t, &found->objects[i]);
  if (has_masks) add_masks(e, &t, &masks, found);
  return true;
}
