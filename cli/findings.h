/* What a model's outputs say about a picture: objects, key points or a map of classes. */
#pragma once

#include "labels.h"
#include "picture_input.h"
#include "values.h"

typedef struct output {
  const ulna_port *port;
  const ulna_tensor *tensor;
  reals real;
  labels labels;
} output;

typedef struct point {
  float x, y, score; /* the score is NaN if the model gives none */
} point;

typedef struct object {
  float score; /* NaN if the model gives none */
  long class;
  size_t row; /* in the output that it came from */
  bool has_box;
  point low, high; /* its box's corners */
  point *points;
  size_t point_count;
} object;

/* It covers the whole input. */
typedef struct class_map {
  size_t width, height, class_count;
  int *classes;        /* -1 where there is nothing */
  bool has_background; /* class 0 */
} class_map;

/* Coordinates are in the input's pixels, until findings_read maps them to the picture's. */
typedef struct findings {
  result_kind kind;
  const char *form; /* how the outputs were read, in words */
  bool is_guess;
  bool is_raw; /* there is no picture, and the boxes are the model's own numbers */
  labels labels;
  object *objects;
  size_t count;
  class_map map;
  double *shares; /* of the picture, for each class in the map */
} findings;

/* What the readers of each form see. */
typedef struct evidence {
  const options *options;
  const session *session;
  const output *outputs;
  size_t count;
  picture_shape input; /* zeros if no input has a picture's shape */
  bool is_forced;      /* by --kind */
} evidence;

/* The kind is KIND_VALUES or KIND_CLASSES if nothing is found. */
ULNA_MUST_CHECK ulna_status findings_read(const options *o, const session *s, const output *outputs,
                                          findings *found);
/* Writes a PNG of the session's picture with the findings, and a caption unless that is NULL. */
ULNA_MUST_CHECK ulna_status findings_draw(const options *o, const session *s, const findings *found,
                                          const char *caption);

/* Each gives false if the outputs do not have its form. */
bool read_final_boxes(const evidence *e, findings *found);
bool read_scored_boxes(const evidence *e, findings *found);
bool read_yolo(const evidence *e, findings *found);
bool read_points(const evidence *e, findings *found);
bool read_mask(const evidence *e, findings *found);

/* By what the model declares, before it has run. */
bool is_yolo(const session *s, picture_shape input);
bool has_landmarks(const ulna_signature *signature);

/* ---- For the readers ---- */

enum { MOST_OBJECTS = 300, BODY_POINTS = 17 /* as in COCO */ };

/* Sorts the objects, best first, and drops those that `suppresses` or --top rule out. */
void keep_best(const options *o, bool suppresses, size_t usual_top, findings *found);
bool are_within(reals real, float low, float high);
size_t index_of_largest(const float *values, size_t count, size_t stride);

static inline bool holds_integers(const output *out) {
  return type_is_whole(out->tensor->type) && !out->tensor->quantization.count;
}

/* An output as planes over the input, with its channels first or last. */
typedef struct planes {
  const float *values;
  size_t width, height, channels, pixel_stride, channel_stride;
} planes;

/* False unless the output's aspect is the input's, or --kind is given. */
bool planes_of(const evidence *e, const output *out, planes *p);
