/* Chooses how to read a model's outputs, and maps what they show back to the picture. */
#include "findings.h"

#include <math.h>
#include <stdlib.h>

/* ---- For the readers ---- */

bool are_within(reals real, float low, float high) {
  for (size_t i = 0; i < real.count; i++)
    if (!(real.values[i] >= low && real.values[i] <= high)) return false;
  return true;
}

size_t index_of_largest(const float *values, size_t count, size_t stride) {
  size_t best = 0;
  for (size_t i = 1; i < count; i++)
    if (values[i * stride] > values[best * stride]) best = i;
  return best;
}

static int best_first(const void *left, const void *right) {
  const object *a = left, *b = right;
  return compare_scores(a->score, a->row, b->score, b->row);
}

static float area_of(point low, point high) {
  return fmaxf(high.x - low.x, 0) * fmaxf(high.y - low.y, 0);
}

static bool hides(const object *better, const object *o) {
  const float most_overlap = 0.45F;
  float shared =
      area_of((point){fmaxf(better->low.x, o->low.x), fmaxf(better->low.y, o->low.y)},
              (point){fminf(better->high.x, o->high.x), fminf(better->high.y, o->high.y)});
  float both = area_of(better->low, better->high) + area_of(o->low, o->high) - shared;
  return better->class == o->class && shared > most_overlap * both;
}

void keep_best(const options *o, bool suppresses, size_t usual_top, findings *found) {
  size_t kept = 0, top = GIVEN(o, TOP) ? (size_t)o->top : usual_top;
  object *objects = found->objects;
  qsort(objects, found->count, sizeof *objects, best_first);
  for (size_t i = 0; i < found->count && kept < top; i++) {
    bool is_hidden = false;
    for (size_t k = 0; suppresses && k < kept; k++) is_hidden |= hides(&objects[k], &objects[i]);
    if (!is_hidden) objects[kept++] = objects[i];
  }
  found->count = kept;
}

static bool has_aspect(const evidence *e, int64_t height, int64_t width) {
  double aspect =
      (double)width * (double)e->input.height / ((double)height * (double)e->input.width);
  return height > 1 && width > 1 && fabs(aspect - 1) < 0.05;
}

bool planes_of(const evidence *e, const output *out, planes *p) {
  const ulna_shape *shape = &out->tensor->shape;
  int rank = shape->rank;
  if (rank < 2 || rank > 4 || !out->real.count || (rank == 4 && shape->dims[0] != 1)) return false;
  const int64_t *dims = shape->dims + rank - 2;
  bool first = has_aspect(e, dims[0], dims[1]), last = rank > 2 && has_aspect(e, dims[-1], dims[0]);
  if (!first && !last && !e->is_forced) return false;
  if (first == last) first = rank < 4 || e->input.channels_first;
  size_t height = (size_t)dims[first ? 0 : -1], width = (size_t)dims[first],
         channels = out->real.count / (height * width);
  *p = (planes){.values = out->real.values,
                .width = width,
                .height = height,
                .channels = channels,
                .pixel_stride = first ? 1 : channels,
                .channel_stride = first ? height * width : 1};
  return true;
}

/* ---- Back to the picture ---- */

static point in_picture(const ulna_frame_mapping *mapping, point p) {
  const float(*m)[3] = mapping->matrix;
  return (point){m[0][0] * p.x + m[0][1] * p.y + m[0][2], m[1][0] * p.x + m[1][1] * p.y + m[1][2],
                 p.score};
}

static point within_picture(const picture_input *picture, point p) {
  p = in_picture(&picture->mapping, p);
  return (point){fminf(fmaxf(p.x, 0), (float)picture->frame.width),
                 fminf(fmaxf(p.y, 0), (float)picture->frame.height)};
}

static void map_objects(const picture_input *picture, findings *found) {
  for (object *o = found->objects; o < found->objects + found->count; o++) {
    o->low = within_picture(picture, o->low);
    o->high = within_picture(picture, o->high);
    for (size_t i = 0; i < o->point_count; i++)
      o->points[i] = in_picture(&picture->mapping, o->points[i]);
  }
}

/* Leaves a letterbox's padding out. */
static void count_shares(const evidence *e, findings *found) {
  const class_map *map = &found->map;
  const picture_input *picture = e->session->picture;
  double *shares = found->shares = allocate(map->class_count, sizeof *shares), total = 0;
  for (size_t y = 0; y < map->height; y++)
    for (size_t x = 0; x < map->width; x++) {
      double column = ((double)x + 0.5) * (double)e->input.width / (double)map->width,
             row = ((double)y + 0.5) * (double)e->input.height / (double)map->height;
      const ulna_rectangle *r = picture ? &picture->mapping.content : NULL;
      if (r && (column < r->x || column > r->x + r->width || row < r->y || row > r->y + r->height))
        continue;
      int class = map->classes[y * map->width + x];
      if (class >= 0) shares[class]++;
      total++;
    }
  for (size_t i = 0; i < map->class_count; i++) shares[i] /= fmax(total, 1);
}

/* ---- Choosing ---- */

static const struct reader {
  bool (*read)(const evidence *e, findings *found);
  result_kind kind;
  bool needs_picture; /* unless --kind asks for it */
} readers[] = {{read_final_boxes, KIND_BOXES, false},
               {read_yolo, KIND_YOLO, false},
               {read_scored_boxes, KIND_BOXES, true},
               {read_points, KIND_POINTS, true},
               {read_mask, KIND_MASK, true}};

ulna_status findings_read(const options *o, const session *s, const output *outputs,
                          findings *found) {
  const ulna_tensor *input = ulna_context_input(s->context, s->picture ? s->picture->input : 0);
  evidence e = {.options = o,
                .session = s,
                .outputs = outputs,
                .count = s->signature->output_count,
                .is_forced = GIVEN(o, KIND)};
  if (input) e.input = picture_shape_of(&input->shape);
  for (const struct reader *r = readers; r < readers + COUNT_OF(readers) && !s->stream; r++) {
    if (e.is_forced ? o->kind != (int)r->kind : r->needs_picture && !s->picture) continue;
    *found = (findings){.kind = r->kind, .is_guess = true};
    if (!r->read(&e, found)) continue;
    found->is_guess &= !e.is_forced;
    if (s->picture) map_objects(s->picture, found);
    if (found->map.classes) count_shares(&e, found);
    return NULL;
  }
  *found = (findings){.kind = e.is_forced && o->kind == KIND_VALUES ? KIND_VALUES : KIND_CLASSES};
  if (!e.is_forced || o->kind <= KIND_CLASSES) return NULL;
  return bad_input("the outputs have no form that --kind %s reads; 'ulna inspect' lists them",
                   kind_names[o->kind]);
}
