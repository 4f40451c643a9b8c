/* Gathers a run's results, ranks its classes, and has them shown. */
#include "outputs.h"

#include <math.h>
#include <stdlib.h>

#include "stream.h"

enum { MOST_ROWS_RANKED = 32, USUAL_TOP_IN_A_LINE = 2 };

static int compare_ranked(const void *left, const void *right) {
  const ranked *a = left, *b = right;
  return compare_scores(a->score, a->index, b->score, b->index);
}

/* How many scores each batch entry has, or 0 if the output is no list of scores. */
static size_t class_count(const ulna_tensor *tensor) {
  const ulna_shape *shape = &tensor->shape;
  size_t count = ulna_tensor_count(tensor);
  bool scores = !type_is_whole(tensor->type) || tensor->quantization.count ||
                ulna_type_bits(tensor->type) == 8;
  if (!scores || tensor->type == ULNA_COMPLEX64 || tensor->type == ULNA_BOOL || !count) return 0;
  if (shape->rank < 2) return count;
  size_t rows = (size_t)shape->dims[0];
  for (int axis = 1; axis < shape->rank && rows <= MOST_ROWS_RANKED; axis++)
    if (rows * (size_t)shape->dims[axis] == count) return count / rows;
  return 0;
}

static ranking rank_classes(const options *o, const session *s, const output *out, bool is_alone) {
  size_t classes = class_count(out->tensor);
  labels names = classes ? labels_for_classes(out->labels, classes) : (labels){0};
  if (!names.count && (classes < 2 || !(is_alone || GIVEN(o, TOP) || GIVEN(o, KIND))))
    return (ranking){0};
  size_t top = s->stream && !GIVEN(o, TOP) ? USUAL_TOP_IN_A_LINE : (size_t)o->top;
  ranking r = {.best = allocate(out->real.count, sizeof(ranked)),
               .entries = out->real.count / classes,
               .top = top < classes ? top : classes,
               .labels = names};
  for (size_t entry = 0; entry < r.entries; entry++) {
    ranked *order = r.best + entry * r.top;
    for (size_t i = 0; i < classes; i++)
      order[i] = (ranked){out->real.values[entry * classes + i], i};
    qsort(order, classes, sizeof *order, compare_ranked);
  }
  return r;
}

static void rank_shares(results *r) {
  r->shares = allocate(r->found.map.class_count, sizeof(ranked));
  for (size_t i = 0; i < r->found.map.class_count; i++)
    if (r->found.shares[i] > 0)
      r->shares[r->share_count++] = (ranked){(float)r->found.shares[i], i};
  qsort(r->shares, r->share_count, sizeof(ranked), compare_ranked);
}

summary summary_of(reals real) {
  summary all = {INFINITY, 0, -INFINITY};
  for (size_t i = 0; i < real.count; i++)
    all = (summary){fmin(all.min, real.values[i]), all.mean + real.values[i],
                    fmax(all.max, real.values[i])};
  all.mean /= (double)real.count;
  return all;
}

static labels stated_labels(const session *s) {
  static const char *const keys[] = {"names", "labels", "id2label", "class_names", "classes"};
  labels found = {0};
  for (size_t i = 0; i < COUNT_OF(keys) && !found.count; i++)
    found = labels_from_metadata(session_metadata(s, keys[i]));
  return found;
}

static ulna_status gather(const options *o, const session *s, labels given, results *r) {
  size_t count = s->signature->output_count, shown = 0;
  labels stated = stated_labels(s);
  *r = (results){.outputs = allocate(count, sizeof(output)),
                 .rankings = allocate(count, sizeof(ranking)),
                 .count = count};
  for (size_t i = 0; i < count; i++) {
    output *out = &r->outputs[i];
    *out =
        (output){.port = &s->signature->outputs[i], .tensor = ulna_context_output(s->context, i)};
    out->labels = given.count         ? given
                  : out->port->labels ? labels_parse(out->port->labels)
                                      : stated;
    TRY(tensor_reals(out->tensor, &out->real));
    shown += !stream_keeps(s, i);
  }
  TRY(findings_read(o, s, r->outputs, &r->found));
  rank_shares(r);
  bool is_labelled = r->found.labels.count;
  for (size_t i = 0; r->found.kind == KIND_CLASSES && i < count; i++) {
    r->rankings[i] = rank_classes(o, s, &r->outputs[i], shown == 1);
    is_labelled |= r->rankings[i].labels.count > 0;
  }
  if (given.count && !is_labelled)
    note(o, "warning: %s has %zu labels, and no output has that many classes", o->labels,
         given.count);
  return NULL;
}

/* The best class of the first output that has classes, or NULL. */
static const char *caption_of(const results *r) {
  for (const ranking *k = r->rankings; k < r->rankings + r->count; k++)
    if (k->top)
      return text_format("%s %.2f",
                         k->labels.count ? k->labels.names[k->best->index]
                                         : text_format("class %zu", k->best->index),
                         k->best->score);
  return NULL;
}

ulna_status outputs_show(const options *o, const session *s, labels given, const char *path) {
  if (o->draw && !s->picture) return bad_usage("--draw needs a picture among the inputs");
  results r;
  TRY(gather(o, s, given, &r));
  if (r.found.is_guess)
    note(o, "reading the outputs as %s (a guess; --kind chooses another, such as --kind values)",
         r.found.form);
  if (GIVEN(o, JSON)) TRY(results_print_json(s, &r, path));
  else (s->stream ? results_print_line : results_print)(s, &r);
  if (!o->draw) return NULL;
  const char *caption = caption_of(&r);
  if (r.found.kind <= KIND_CLASSES && !caption)
    return bad_input(
        "--draw finds no classes, boxes, mask or points in the outputs; --kind can name them");
  return findings_draw(o, s, &r.found, caption);
}
