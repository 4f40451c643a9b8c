/* Sizing named dimensions. */
#include "dimensions.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

/* A sliding cache must hold its window from the start. This is Gemma 2's, the widest in use. */
enum { SLIDING_CACHE_ROWS = 4096 };

static bool has_name(const session *s, const ulna_port *port, int axis, const char *name) {
  const char *own = ulna_model_dimension_name(s->model, port, axis);
  return own && !strcmp(own, name);
}

bool is_dimension(const session *s, const char *name) {
  for (size_t i = 0; i < s->signature->input_count; i++)
    for (int axis = 0; axis < ULNA_MAX_RANK; axis++)
      if (has_name(s, &s->signature->inputs[i], axis, name)) return true;
  return false;
}

int64_t dimension_option(const options *o, const char *name) {
  for (size_t i = o->shape_count; i-- > 0;)
    if (o->shapes[i].input && o->shapes[i].shape.rank == 1 && !strcmp(o->shapes[i].input, name))
      return o->shapes[i].shape.dims[0];
  return ULNA_OPEN;
}

/* ULNA_OPEN if neither the options, nor the inputs, nor the outputs that the model infers tell. */
static int64_t known_size(const dimensions *d, const char *name) {
  const session *s = d->session;
  if (dimension_option(d->options, name) != ULNA_OPEN) return dimension_option(d->options, name);
  for (size_t i = 0; i < s->signature->input_count + s->signature->output_count; i++) {
    bool is_input = i < s->signature->input_count;
    const ulna_port *port =
        is_input ? &s->signature->inputs[i] : &s->signature->outputs[i - s->signature->input_count];
    const ulna_shape *shape = is_input ? &d->inputs[i].shape : &port->tensor.shape;
    for (int axis = 0; axis < shape->rank; axis++)
      if (shape->dims[axis] != ULNA_OPEN && has_name(s, port, axis, name)) return shape->dims[axis];
  }
  return ULNA_OPEN;
}

/* A name, a number, or what a language model's exporter calls the length of its cache. */
static int64_t term_size(const dimensions *d, const char *term) {
  int64_t size = isdigit((unsigned char)*term) ? strtoll(term, NULL, 10) : known_size(d, term);
  if (size != ULNA_OPEN) return size;
  if (!strcmp(term, "past_sliding_length")) return SLIDING_CACHE_ROWS;
  if (strncmp(term, "past_", 5) != 0) return 1;
  size = known_size(d, text_format("total_%s", term + 5));
  int64_t added = known_size(d, term + 5);
  if (added == ULNA_OPEN) added = 1;
  return size > added ? size - added : 0;
}

int64_t dimension_size(dimensions *d, const char *name) {
  int64_t size = known_size(d, name);
  if (size != ULNA_OPEN) return size;
  const char *sum =
      strncmp(name, "total_", 6) ? name : text_format("past_%s+%s", name + 6, name + 6);
  for (size = 0; *(sum += strspn(sum, " +")); sum += strcspn(sum, " +"))
    if (__builtin_add_overflow(
            size, term_size(d, text_format("%.*s", (int)strcspn(sum, " +"), sum)), &size))
      size = INT64_MAX;
  d->assumed = text_format("%s%s%s=%" PRId64, d->assumed ? d->assumed : "", d->assumed ? ", " : "",
                           printable(name), size);
  return size;
}
