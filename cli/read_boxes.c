/* Reads the outputs of detectors that list boxes apart from their scores. */
#include <math.h>
#include <string.h>

#include "findings.h"

enum { USUAL_TOP = 5 };

typedef struct detections {
  const output *boxes, *classes, *scores, *count; /* the count may be NULL */
} detections;

static bool all_whole(reals real) {
  for (size_t i = 0; i < real.count; i++)
    if (real.values[i] != rintf(real.values[i])) return false;
  return true;
}

/* Exporters list the boxes, classes, scores and number in many orders. Where two would fit, the
 * first here counts. */
static bool find_detections(const output *outputs, size_t count, detections *found) {
  static const char *const orders[] = {"bcsn", "sbnc", "nbsc", "bcs", "cbs", "bsc"};
  for (const char *const *o = orders; o < orders + COUNT_OF(orders); o++) {
    if (strlen(*o) != count) continue;
    detections d = {.boxes = &outputs[strcspn(*o, "b")],
                    .classes = &outputs[strcspn(*o, "c")],
                    .scores = &outputs[strcspn(*o, "s")],
                    .count = count == 4 ? &outputs[strcspn(*o, "n")] : NULL};
    int64_t most = (int64_t)d.scores->real.count;
    const ulna_shape *shape = &d.boxes->tensor->shape;
    bool boxes = shapes_equal(shape, &(ulna_shape){3, {1, most, 4}}) ||
                 shapes_equal(shape, &(ulna_shape){2, {most, 4}});
    bool counted = d.count && d.count->real.count == 1 && all_whole(d.count->real);
    if (boxes && d.classes->real.count == (size_t)most && all_whole(d.classes->real) &&
        (d.count ? counted : holds_integers(d.classes))) {
      *found = d;
      return true;
    }
  }
  return false;
}

/* What takes the boxes' numbers to the input's pixels. They are fractions if all are small. */
static point unit_of(const evidence *e, const output *boxes) {
  if (!e->session->picture || !are_within(boxes->real, -2, 3)) return (point){1, 1};
  return (point){(float)e->input.width, (float)e->input.height};
}

static void set_box(object *o, const float *box, bool y_first, point unit) {
  o->has_box = true;
  o->low = (point){box[y_first] * unit.x, box[!y_first] * unit.y};
  o->high = (point){box[2 + y_first] * unit.x, box[2 + !y_first] * unit.y};
}

/* TensorFlow's detectors give classes as floats, which leave out the background, and y before x.
 * Others give integers, and their boxes follow no one rule. */
bool read_final_boxes(const evidence *e, findings *found) {
  detections d;
  if (!find_detections(e->outputs, e->count, &d)) return false;
  bool tensorflow = !holds_integers(d.classes), has_picture = e->session->picture;
  found->labels = tensorflow ? labels_without_background(d.classes->labels) : d.classes->labels;
  found->form = tensorflow ? "TensorFlow's detections" : "detections with x before y";
  found->is_guess = !tensorflow && has_picture;
  found->is_raw = !tensorflow && !has_picture;
  size_t count = d.scores->real.count;
  if (d.count && d.count->real.values[0] < (float)count)
    count = (size_t)fmaxf(d.count->real.values[0], 0);
  point unit = tensorflow && has_picture ? (point){(float)e->input.width, (float)e->input.height}
                                         : unit_of(e, d.boxes);
  found->objects = allocate(count, sizeof(object));
  for (size_t i = 0; i < count; i++) {
    object o = {
        .score = d.scores->real.values[i], .class = lrintf(d.classes->real.values[i]), .row = i};
    set_box(&o, &d.boxes->real.values[4 * i], tensorflow || found->is_raw, unit);
    if (!GIVEN(e->options, THRESHOLD) || o.score >= e->options->threshold)
      found->objects[found->count++] = o;
  }
  keep_best(e->options, false, GIVEN(e->options, THRESHOLD) ? MOST_OBJECTS : USUAL_TOP, found);
  return true;
}

static bool are_corners(reals boxes) {
  for (const float *box = boxes.values; box < boxes.values + boxes.count; box += 4)
    if (!(box[2] >= box[0] && box[3] >= box[1])) return false;
  return true;
}

/* Boxes [1, N, 4] and scores [1, N, classes], whose class 0 is the background unless it is alone.
 */
bool read_scored_boxes(const evidence *e, findings *found) {
  if (e->count != 2) return false;
  bool boxes_first = e->outputs->tensor->shape.rank == 3 && e->outputs->tensor->shape.dims[2] == 4;
  const output *boxes = &e->outputs[!boxes_first], *scores = &e->outputs[boxes_first];
  const ulna_shape *shape = &scores->tensor->shape;
  if (shape->rank != 3 || shape->dims[0] != 1 || !scores->real.count ||
      !shapes_equal(&boxes->tensor->shape, &(ulna_shape){3, {1, shape->dims[1], 4}}) ||
      (!e->is_forced && (!are_within(scores->real, 0, 1) || !are_corners(boxes->real))))
    return false;
  size_t count = (size_t)shape->dims[1], classes = (size_t)shape->dims[2], first = classes > 1;
  point unit = unit_of(e, boxes);
  found->form = "boxes with x before y, and a score for each class";
  found->labels = scores->labels;
  found->objects = allocate(count, sizeof(object));
  for (size_t i = 0; i < count; i++) {
    const float *row = scores->real.values + i * classes;
    size_t class = first + index_of_largest(row + first, classes - first, 1);
    object o = {.score = row[class], .class = (long)class, .row = i};
    set_box(&o, &boxes->real.values[4 * i], false, unit);
    if (o.score >= e->options->threshold) found->objects[found->count++] = o;
  }
  keep_best(e->options, true, MOST_OBJECTS, found);
  return true;
}
