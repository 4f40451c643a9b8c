/* Turns names, shapes and messages into text for a terminal. */
#include "text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

const char *printable(const char *text) {
  char *copy = text_format("%s", text ? text : "");
  for (char *c = copy; *c; c++)
    if (iscntrl((unsigned char)*c)) *c = ' ';
    else if (*c == '\xc2' && (c[1] & 0xe0) == 0x80) c[0] = c[1] = ' '; /* U+0080 to U+009F */
  return copy;
}

void report(const char *message) {
  const void *mark = allocate(1, 1);
  char *text = text_format("%s", printable(message));
  for (size_t i = 0; message[i]; i++)
    if (message[i] == '\n') text[i] = '\n';
  fprintf(stderr, "ulna: %s\n", text);
  release_after(mark);
}

const char *shape_text(const ulna_shape *shape) {
  if (shape->rank == ULNA_OPEN) return "[...]";
  const char *text = "";
  for (int i = 0; i < shape->rank; i++) {
    const char *dim = shape->dims[i] == ULNA_OPEN ? "?" : text_format("%" PRId64, shape->dims[i]);
    text = text_format("%s%s%s", text, i ? ", " : "", dim);
  }
  return text_format("[%s]", text);
}

const char *tensor_text(const ulna_tensor *tensor) {
  const char *text = text_format("%s %s", ulna_type_name(tensor->type), shape_text(&tensor->shape));
  const ulna_quantization *q = &tensor->quantization;
  if (q->count == 0) return text;
  if (q->count > 1) return text_format("%s, %zu scales along axis %d", text, q->count, q->axis);
  return text_format("%s, scale %g, zero point %d", text, q->scales[0],
                     q->zero_points ? q->zero_points[0] : 0);
}

const char *port_name(const ulna_port *port) {
  return printable(port->alias ? port->alias : port->tensor.name);
}
