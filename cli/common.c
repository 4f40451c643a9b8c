/* Errors, memory, files and text for every command. */
#include "common.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

ulna_status blame(ulna_status status, const char *subject) {
  if (!status) return NULL;
  ulna_status blamed = bad_input("%s: %s", subject, ulna_status_message(status));
  ulna_status_free(status);
  return blamed;
}

ulna_status file_error(const char *path) { return bad_input("%s: %s", path, strerror(errno)); }

typedef struct block {
  struct block *next;
  max_align_t data[];
} block;

static block *blocks;

void *allocate(size_t count, size_t size) {
  size_t total;
  bool fits = !__builtin_mul_overflow(count, size, &total) && total < PTRDIFF_MAX - sizeof(block);
  block *fresh = fits ? calloc(1, sizeof(block) + total) : NULL;
  if (!fresh) {
    fputs("ulna: out of memory\n", stderr);
    exit(EXIT_FAILURE);
  }
  fresh->next = blocks;
  blocks = fresh;
  return fresh->data;
}

void release_after(const void *mark) {
  while (blocks && blocks->data != mark) {
    block *next = blocks->next;
    free(blocks);
    blocks = next;
  }
}

char *text_format(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *text = allocate(size, 1);
  va_start(arguments, format);
  vsnprintf(text, size, format, arguments);
  va_end(arguments);
  return text;
}

ulna_status read_file(const char *path, bytes *contents) {
  FILE *file = fopen(path, "rb");
  if (!file) return file_error(path);
  struct stat info;
  bool sized = fstat(fileno(file), &info) == 0 && S_ISREG(info.st_mode);
  *contents = (bytes){0};
  for (size_t capacity = sized ? (size_t)info.st_size + 1 : BUFSIZ;; capacity *= 2) {
    uint8_t *data = allocate(capacity, 1);
    if (contents->size) memcpy(data, contents->data, contents->size);
    contents->data = data;
    contents->size += fread(data + contents->size, 1, capacity - contents->size, file);
    if (contents->size < capacity) break;
  }
  ulna_status status = ferror(file) ? file_error(path) : NULL;
  fclose(file);
  return status;
}

bool is_folder(const char *path) {
  struct stat info;
  return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool starts_with(bytes contents, const char *prefix) {
  return contents.size >= strlen(prefix) && memcmp(contents.data, prefix, strlen(prefix)) == 0;
}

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

bool shape_is_open(const ulna_shape *shape) {
  for (int i = 0; i < shape->rank; i++)
    if (shape->dims[i] == ULNA_OPEN) return true;
  return shape->rank == ULNA_OPEN;
}

bool shapes_equal(const ulna_shape *a, const ulna_shape *b) {
  for (int i = 0; i < a->rank && i < b->rank; i++)
    if (a->dims[i] != b->dims[i]) return false;
  return a->rank == b->rank;
}

json_t *json_text(const char *text) {
  if (!text) return json_null();
  json_t *value = json_string(text);
  if (value) return value;
  char *ascii = text_format("%s", text);
  for (char *c = ascii; *c; c++)
    if (!isascii(*c)) *c = '?';
  return json_string(ascii);
}

ulna_status print_json(json_t *value) {
  int failed = json_dumpf(value, stdout, JSON_REAL_PRECISION(9));
  json_decref(value);
  if (failed) return file_error("standard output");
  putchar('\n');
  return NULL;
}
