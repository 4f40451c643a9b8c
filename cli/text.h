/* Text for a terminal. */
#pragma once

#include "common.h"

/* Text from a model, made safe for one line of a terminal. NULL gives "". */
const char *printable(const char *text);
/* Writes "ulna: <message>" to standard error, with no control characters but its line ends. */
void report(const char *message);
/* As "[1, ?, 3]". */
const char *shape_text(const ulna_shape *shape);
/* As "int8 [1, 4], scale 0.5, zero point 3". */
const char *tensor_text(const ulna_tensor *tensor);
/* What to call a port when printing. */
const char *port_name(const ulna_port *port);
