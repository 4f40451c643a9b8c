/* Reads outputs that are key points, or maps of classes. */
#include <math.h>

#include "findings.h"

enum { MOVENET_ROW = 3 * BODY_POINTS + 5, COARSEST_STRIDE = 8 };

/* ---- Key points ---- */

static object *add_object(findings *found, size_t point_count) {
  object *o = &found->objects[found->count++];
  *o = (object){
      .score = NAN, .points = allocate(point_count, sizeof(point)), .point_count = point_count};
  return o;
}

/* Each point is y, x and a score, in fractions of the input. With several people, a box and a score
 * follow. */
static bool read_movenet(const evidence *e, const output *out, findings *found) {
  const ulna_shape *shape = &out->tensor->shape;
  bool is_single = shapes_equal(shape, &(ulna_shape){4, {1, 1, BODY_POINTS, 3}});
  if (!is_single && (shape->rank != 3 || shape->dims[0] != 1 || shape->dims[2] != MOVENET_ROW))
    return false;
  float width = (float)e->input.width, height = (float)e->input.height;
  found->form = "MoveNet's key points";
  found->objects = allocate((size_t)shape->dims[1], sizeof(object));
  for (int64_t row = 0; row < shape->dims[1]; row++) {
    const float *v = out->real.values + row * MOVENET_ROW;
    if (!is_single && !(v[MOVENET_ROW - 1] >= e->options->threshold)) continue;
    object *o = add_object(found, BODY_POINTS);
    for (size_t i = 0; i < BODY_POINTS; i++, v += 3)
      o->points[i] = (point){v[1] * width, v[0] * height, v[2]};
    if (is_single) break;
    o->has_box = true;
    o->low = (point){v[1] * width, v[0] * height};
    o->high = (point){v[3] * width, v[2] * height};
    o->score = v[4];
  }
  return true;
}

/* How many numbers each point has in MediaPipe's list for a hand, a body or a face; or 0. */
static size_t landmark_size(const ulna_tensor *t) {
  size_t count = ulna_tensor_count(t);
  if (!t->shape.rank || !count || (size_t)t->shape.dims[t->shape.rank - 1] != count) return 0;
  return count == 21 * 3 || count == 468 * 3 || count == 478 * 3 ? 3 : count == 39 * 5 ? 5 : 0;
}

/* Those models also say whether anything is there. */
bool has_landmarks(const ulna_signature *signature) {
  bool has_list = false, has_flag = false;
  for (size_t i = 0; i < signature->output_count; i++) {
    has_list |= landmark_size(&signature->outputs[i].tensor) > 0;
    has_flag |= ulna_tensor_count(&signature->outputs[i].tensor) == 1;
  }
  return has_list && has_flag;
}

/* Each point starts with x and y, in pixels or in fractions of the input. */
static bool read_list(const evidence *e, const output *out, findings *found) {
  const ulna_shape *shape = &out->tensor->shape;
  size_t count = out->real.count, last = shape->rank ? (size_t)shape->dims[shape->rank - 1] : 0;
  size_t size = landmark_size(out->tensor);
  if (!size && e->is_forced)
    size = last == 2 || last == 3 ? last : last == count && count % 2 == 0 ? 2 : 0;
  if (!size || !count || (!e->is_forced && !has_landmarks(e->session->signature))) return false;
  bool are_fractions = e->input.width && are_within(out->real, -2, 2);
  point unit =
      are_fractions ? (point){(float)e->input.width, (float)e->input.height} : (point){1, 1};
  found->form = "key points with x before y";
  found->objects = allocate(1, sizeof(object));
  object *o = add_object(found, count / size);
  for (size_t i = 0; i < o->point_count; i++)
    o->points[i] =
        (point){out->real.values[i * size] * unit.x, out->real.values[i * size + 1] * unit.y, NAN};
  return true;
}

static bool read_heat_maps(const evidence *e, const output *out, findings *found) {
  planes p;
  if (out->tensor->shape.rank != 4 || !planes_of(e, out, &p) ||
      (!e->is_forced &&
       (p.channels != BODY_POINTS || out->labels.count || 2 * (int64_t)p.width > e->input.width)))
    return false;
  found->form = "a heat map for each key point";
  found->objects = allocate(1, sizeof(object));
  object *o = add_object(found, p.channels);
  for (size_t i = 0; i < p.channels; i++) {
    const float *plane = p.values + i * p.channel_stride;
    size_t at = index_of_largest(plane, p.width * p.height, p.pixel_stride), column = at % p.width,
           row = at / p.width;
    o->points[i] = (point){((float)column + 0.5F) * (float)e->input.width / (float)p.width,
                           ((float)row + 0.5F) * (float)e->input.height / (float)p.height,
                           plane[at * p.pixel_stride]};
  }
  return true;
}

bool read_points(const evidence *e, findings *found) {
  for (const output *out = e->outputs; out < e->outputs + e->count; out++)
    if (read_movenet(e, out, found) || read_list(e, out, found) || read_heat_maps(e, out, found))
      return true;
  return false;
}

/* ---- Maps of classes ---- */

/* Three channels are more often a picture, one without bounds a depth map, and many coarse ones
 * features. */
static bool is_likely_mask(const evidence *e, const output *out, const planes *p) {
  enum { MOST_CLASSES = 200 };
  if ((int64_t)p->width * COARSEST_STRIDE < e->input.width) return false;
  if (labels_for_classes(out->labels, p->channels).count) return true;
  if (p->channels == 1) return are_within(out->real, 0, holds_integers(out) ? MOST_CLASSES : 1);
  return p->channels != 3 && p->channels <= MOST_CLASSES && e->count <= 2;
}

static bool read_map(const evidence *e, const output *out, findings *found) {
  planes p;
  if (!planes_of(e, out, &p) || (!e->is_forced && !is_likely_mask(e, out, &p))) return false;
  bool is_listed = p.channels == 1 && holds_integers(out);
  float edge = are_within(out->real, 0, 1) ? 0.5F : 0;
  if (is_listed && !are_within(out->real, -1, UINT16_MAX)) return false;
  class_map *map = &found->map;
  *map = (class_map){.width = p.width,
                     .height = p.height,
                     .class_count = p.channels > 1 ? p.channels : 2,
                     .classes = allocate(p.width * p.height, sizeof(int)),
                     .has_background = true};
  for (size_t i = 0; i < p.width * p.height; i++) {
    const float *v = p.values + i * p.pixel_stride;
    int class = is_listed         ? (int)*v
                : p.channels == 1 ? *v > edge
                                  : (int)index_of_largest(v, p.channels, p.channel_stride);
    map->classes[i] = class;
    if (class >= (int)map->class_count) map->class_count = (size_t) class + 1;
  }
  found->form = "a segmentation map";
  found->labels = out->labels;
  if (p.channels > 1) found->labels = labels_for_classes(out->labels, p.channels);
  found->is_guess = p.channels == 1 || !found->labels.count;
  if (is_listed || p.channels > 1 || out->labels.count > 1) return true;
  found->labels = labels_parse(
      text_format("background\n%s", out->labels.count ? out->labels.names[0] : "foreground"));
  return true;
}

bool read_mask(const evidence *e, findings *found) {
  for (const output *out = e->outputs; out < e->outputs + e->count; out++)
    if (read_map(e, out, found)) return true;
  return false;
}
