/* Prints a run's results for a person. */
#include <math.h>
#include <stdio.h>

#include "outputs.h"
#include "stream.h"
#include "text.h"

enum { MOST_VALUES_SHOWN = 12, MOST_POINTS_SHOWN = 40 };

static void print_values(const output *out) {
  bool exact = holds_integers(out);
  if (out->real.count > MOST_VALUES_SHOWN) {
    summary all = summary_of(out->real);
    printf("  min %g, mean %g, max %g", all.min, all.mean, all.max);
    return;
  }
  for (size_t i = 0; i < out->real.count; i++)
    if (exact) printf("  %s", whole_text(load_whole(out->tensor, i)));
    else printf("  %g", out->real.values[i]);
}

static void print_class(const ranked *r, labels names) {
  printf("  %9.4f  %4zu%s%s", r->score, r->index, names.count ? "  " : "",
         label_of(names, (long)r->index));
}

static void print_ranking(const ranking *r) {
  for (size_t i = 0; i < r->entries * r->top; i++) {
    if (r->entries > 1 && i % r->top == 0) printf(" batch entry %zu\n", i / r->top);
    print_class(&r->best[i], r->labels);
    putchar('\n');
  }
}

static void print_points(const object *o) {
  printf("%skey points: number, x, y%s\n", o->has_box ? "  " : "",
         isnan(o->points->score) ? "" : ", score");
  for (size_t i = 0; i < o->point_count && i < MOST_POINTS_SHOWN; i++) {
    printf("  %9zu  %7.1f %7.1f", i, o->points[i].x, o->points[i].y);
    if (!isnan(o->points[i].score)) printf("  %6.4f", o->points[i].score);
    putchar('\n');
  }
  if (o->point_count > MOST_POINTS_SHOWN)
    printf("  and %zu more, which --json gives\n", o->point_count - MOST_POINTS_SHOWN);
}

static void print_objects(const session *s, const findings *found) {
  int digits = s->picture ? 1 : 3;
  if (found->kind == KIND_BOXES || found->kind == KIND_YOLO ||
      (found->count && found->objects->has_box))
    printf("detections: score, class, box %sas %s\n", s->picture ? "in the picture's pixels " : "",
           found->is_raw ? "the model gives it" : "top, left, bottom, right");
  for (const object *o = found->objects; o < found->objects + found->count; o++) {
    if (o->has_box)
      printf("  %9.4f  %4ld  %6.*f %6.*f %6.*f %6.*f  %s\n", o->score, o->class, digits, o->low.y,
             digits, o->low.x, digits, o->high.y, digits, o->high.x,
             label_of(found->labels, o->class));
    if (o->point_count) print_points(o);
  }
  if (!found->count && found->kind > KIND_CLASSES && found->kind != KIND_MASK)
    puts("  nothing was found; a lower --threshold may show more");
}

void results_print(const session *s, const results *r) {
  for (size_t i = 0; i < r->count; i++) {
    const output *out = &r->outputs[i];
    printf("output %zu, %s: %s\n", i, port_name(out->port), tensor_text(out->tensor));
    print_ranking(&r->rankings[i]);
    bool is_read = r->found.kind > KIND_CLASSES && out->real.count > MOST_VALUES_SHOWN;
    if (r->rankings[i].top || is_read || !out->real.count) continue;
    print_values(out);
    putchar('\n');
  }
  print_objects(s, &r->found);
  if (r->share_count) puts("segmentation: share of the picture, class");
  for (size_t i = 0; i < r->share_count; i++)
    printf("  %8.2f%%  %4zu  %s\n", 100 * r->shares[i].score, r->shares[i].index,
           label_of(r->found.labels, (long)r->shares[i].index));
}

void results_print_line(const session *s, const results *r) {
  printf("%9.3f s", stream_time(s));
  for (size_t i = 0; i < r->count; i++) {
    if (stream_keeps(s, i)) continue;
    const ranking *k = &r->rankings[i];
    printf("  %s:", port_name(r->outputs[i].port));
    for (size_t n = 0; n < k->entries * k->top; n++) print_class(&k->best[n], k->labels);
    if (!k->top) print_values(&r->outputs[i]);
  }
  putchar('\n');
}
