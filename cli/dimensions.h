/* The sizes of the dimensions that a model names, such as "batch_size". */
#pragma once

#include "session.h"

typedef struct dimensions {
  const options *options;
  const session *session;
  const ulna_tensor *inputs; /* as far as files and options have shaped them */
  const char *assumed;       /* "NAME=SIZE" for those that nothing gave, or NULL */
} dimensions;

/* Whether an input has an open dimension with this name. */
bool is_dimension(const session *s, const char *name);
/* The size that --shape gives it, or ULNA_OPEN. */
int64_t dimension_option(const options *o, const char *name);
/* That size, or the one that another input has there, or else a likely one. */
int64_t dimension_size(dimensions *d, const char *name);
