/* Prints a run's results as JSON. docs/cli.md lists the keys. */
#include "json.h"
#include "outputs.h"
#include "stream.h"
#include "text.h"

enum { MOST_VALUES = 4096 };

static json_t *label_json(labels names, long class) {
  const char *label = label_of(names, class);
  return json_text(*label ? label : NULL);
}

static json_t *classes_json(const ranked *best, size_t count, labels names, const char *measure) {
  json_t *list = json_array();
  for (const ranked *r = best; r < best + count; r++)
    json_array_append_new(list, json_pack("{sI so so}", "class", (json_int_t)r->index, "label",
                                          label_json(names, (long)r->index), measure,
                                          json_number(r->score)));
  return list;
}

/* Jansson's integers end at int64's range. */
static json_t *whole_json(whole w) {
  if (w.is_negative) return json_integer(-(json_int_t)(w.magnitude - 1) - 1);
  return w.magnitude <= INT64_MAX ? json_integer((json_int_t)w.magnitude)
                                  : json_number(whole_value(w));
}

static json_t *values_json(const output *out) {
  json_t *list = json_array();
  for (size_t i = 0; i < out->real.count; i++)
    json_array_append_new(list, holds_integers(out) ? whole_json(load_whole(out->tensor, i))
                                                    : json_number(out->real.values[i]));
  return list;
}

static json_t *output_json(const output *out, const ranking *r) {
  const ulna_tensor *t = out->tensor;
  summary all = summary_of(out->real);
  json_t *entries = r->top ? json_array() : NULL;
  for (size_t i = 0; i < r->entries; i++)
    json_array_append_new(entries, classes_json(r->best + i * r->top, r->top, r->labels, "score"));
  return json_pack("{so ss so so so so so* so*}", "name", json_text(port_name(out->port)), "type",
                   ulna_type_name(t->type), "shape",
                   json_integers(t->shape.dims, (size_t)t->shape.rank), "min", json_number(all.min),
                   "mean", json_number(all.mean), "max", json_number(all.max), "values",
                   out->real.count <= MOST_VALUES ? values_json(out) : NULL, "classes", entries);
}

static json_t *box_json(const object *o) {
  return json_pack("{so so so so}", "top", json_number(o->low.y), "left", json_number(o->low.x),
                   "bottom", json_number(o->high.y), "right", json_number(o->high.x));
}

static json_t *object_json(const findings *found, const object *o) {
  json_t *points = o->point_count ? json_array() : NULL;
  for (const point *p = o->points; points && p < o->points + o->point_count; p++)
    json_array_append_new(points, json_pack("{so so so}", "x", json_number(p->x), "y",
                                            json_number(p->y), "score", json_number(p->score)));
  return json_pack("{sI so so so* so*}", "class", (json_int_t)o->class, "label",
                   label_json(found->labels, o->class), "score", json_number(o->score), "box",
                   o->has_box && !found->is_raw ? box_json(o) : NULL, "points", points);
}

ulna_status results_print_json(const session *s, const results *r, const char *path) {
  const findings *found = &r->found;
  json_t *outputs = json_array(), *objects = found->objects ? json_array() : NULL;
  bool has_classes = false;
  for (size_t i = 0; i < r->count; i++) {
    if (stream_keeps(s, i)) continue;
    json_array_append_new(outputs, output_json(&r->outputs[i], &r->rankings[i]));
    has_classes |= r->rankings[i].top > 0;
  }
  for (size_t i = 0; objects && i < found->count; i++)
    json_array_append_new(objects, object_json(found, &found->objects[i]));
  return print_json(json_pack(
      "{so* so* ss sb so so* so*}", "file", path ? json_text(path) : NULL, "seconds",
      s->stream ? json_real(stream_time(s)) : NULL, "kind",
      kind_names[found->kind == KIND_CLASSES && !has_classes ? KIND_VALUES : found->kind],
      "guessed", found->is_guess, "outputs", outputs, "objects", objects, "shares",
      found->map.classes ? classes_json(r->shares, r->share_count, found->labels, "share") : NULL));
}
