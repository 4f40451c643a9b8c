/* Reads lists of labels and lines them up with a model's classes. */
#include "labels.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "files.h"
#include "json.h"
#include "text.h"

#define UTF8_MARK "\xef\xbb\xbf"

static const char *trimmed(const char *text, size_t length) {
  while (length && isspace((unsigned char)text[length - 1])) length--;
  for (; length && isspace((unsigned char)*text); length--) text++;
  return printable(memcpy(allocate(length + 1, 1), text, length));
}

/* The class number that a line starts with, and the name after it; or -1. */
static long numbered(const char *line, const char **name) {
  enum { MOST_CLASSES = 1 << 20 };
  char *end;
  long number = strtol(line, &end, 10);
  size_t gap = strspn(end, " :,");
  *name = end + gap;
  bool fits = isdigit((unsigned char)*line) && gap && end[gap] && number < MOST_CLASSES;
  return fits ? number : -1;
}

static labels without_blanks(labels all) {
  labels kept = {allocate(all.count, sizeof(char *))};
  for (size_t i = 0; i < all.count; i++)
    if (*all.names[i]) kept.names[kept.count++] = all.names[i];
  return kept;
}

/* Lines whose numbers rise from 0, as in Coral's lists, may skip classes. */
static labels by_numbers(labels text) {
  labels lines = without_blanks(text);
  const char *name;
  long last = -1;
  for (size_t i = 0; i < lines.count; i++) {
    long number = numbered(lines.names[i], &name);
    if (i ? number <= last : number != 0) return text;
    last = number;
  }
  labels all = {allocate((size_t)(last + 1), sizeof(char *)), (size_t)(last + 1)};
  for (size_t i = 0; i < all.count; i++) all.names[i] = "";
  for (size_t i = 0; i < lines.count; i++) {
    long number = numbered(lines.names[i], &name);
    all.names[number] = name;
  }
  return all;
}

labels labels_parse(const char *text) {
  if (!text) return (labels){0};
  if (!strncmp(text, UTF8_MARK, strlen(UTF8_MARK))) text += strlen(UTF8_MARK);
  const char *line_end = strchr(text, '\n') ? "\n" : "\r";
  size_t lines = 1;
  for (const char *c = text; *c; c++) lines += *c == *line_end;
  labels all = {allocate(lines, sizeof(char *))};
  for (size_t i = 0; i < lines; i++) {
    size_t length = strcspn(text, line_end);
    all.names[i] = trimmed(text, length);
    if (*all.names[i]) all.count = i + 1; /* blank lines at the end are no labels */
    text += length + 1;
  }
  return by_numbers(all);
}

/* Python quotes with ' unless the text holds one. */
static const char *python_to_json(const char *text) {
  char *json = allocate(3 * strlen(text) + 1, 1), *end = json, quote = 0;
  for (const char *c = text; *c; c++) {
    if (quote && *c == '\\' && c[1]) {
      if (*++c != '\'') *end++ = '\\';
      *end++ = *c;
    } else if (quote ? *c == quote : *c == '"' || *c == '\'') {
      quote = quote ? 0 : *c;
      *end++ = '"';
    } else if (!quote && isdigit((unsigned char)*c)) {
      size_t digits = strspn(c, "0123456789");
      end += sprintf(end, "\"%.*s\"", (int)digits, c);
      c += digits - 1;
    } else {
      if (*c == '"') *end++ = '\\';
      *end++ = *c;
    }
  }
  return json;
}

labels labels_from_metadata(const char *text) {
  if (!text) return (labels){0};
  json_t *value = json_loads(python_to_json(text), 0, NULL);
  if (!value) {
    char *lines = text_format("%s", text);
    for (char *c = strchr(text, '\n') ? NULL : lines; c && (c = strchr(c, ','));) *c = '\n';
    return labels_parse(lines);
  }
  size_t count = json_array_size(value) + json_object_size(value);
  labels all = {allocate(count, sizeof(char *)), count};
  for (size_t i = 0; i < count; i++)
    all.names[i] = printable(
        json_string_value(json_is_array(value) ? json_array_get(value, i)
                                               : json_object_get(value, text_format("%zu", i))));
  json_decref(value);
  return all;
}

ulna_status labels_read(const char *path, labels *result) {
  bytes file;
  TRY(read_file(path, &file));
  if (memchr(file.data, 0, file.size))
    return bad_input("%s: labels must be UTF-8 text, and this is UTF-16 or not text", path);
  *result = labels_parse((const char *)file.data);
  return result->count ? NULL : bad_input("%s: it has no labels", path);
}

labels labels_without_background(labels all) {
  static const char *const marks[] = {"background", "dummy", "???"};
  char *first = text_format("%s", all.count ? all.names[0] : "");
  for (char *c = first; *c; c++) *c = (char)tolower((unsigned char)*c);
  for (size_t i = 0; i < COUNT_OF(marks); i++)
    if (strstr(first, marks[i])) return (labels){all.names + 1, all.count - 1};
  return all;
}

static labels line_up(labels all, size_t classes) {
  enum { IMAGENET_CLASSES = 1000 };
  if (all.count == classes) return all;
  labels rest = labels_without_background(all);
  if (rest.count == classes) return rest;
  if (all.count != IMAGENET_CLASSES || rest.count != all.count || classes != all.count + 1)
    return (labels){0};
  labels padded = {allocate(classes, sizeof(char *)), classes};
  padded.names[0] = "background";
  memcpy(padded.names + 1, all.names, all.count * sizeof(char *));
  return padded;
}

labels labels_for_classes(labels all, size_t classes) {
  labels found = line_up(all, classes);
  return found.count ? found : line_up(without_blanks(all), classes);
}
