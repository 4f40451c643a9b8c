/* Names for a model's classes. */
#pragma once

#include "common.h"

typedef struct labels {
  const char **names;
  size_t count;
} labels;

/* One label to a line. NULL gives none. */
labels labels_parse(const char *text);
/* From a JSON list or object, or from Python's text for one, as in "{0: 'cat', 1: 'dog'}". Any
 * other text has a label on each line or between commas. */
labels labels_from_metadata(const char *text);
ULNA_MUST_CHECK ulna_status labels_read(const char *path, labels *result);

/* One label for each class, or none if they do not fit. Lists and models differ in whether they
 * start with a background class, as with ImageNet's 1001 and 1000. A blank line is a class
 * with no name, unless the list fits only without it. */
labels labels_for_classes(labels all, size_t classes);
/* "" if the list has none for that class. */
static inline const char *label_of(labels all, long class) {
  return class >= 0 && (size_t) class < all.count ? all.names[class] : "";
}
/* Detectors count from the first class after the background. */
labels labels_without_background(labels all);
