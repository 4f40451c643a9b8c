/* Errors and memory for every command. */
#include "common.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

ulna_status blame(ulna_status status, const char *subject) {
  if (!status) return NULL;
  ulna_status blamed = bad_input("%s: %s", subject, ulna_status_message(status));
  ulna_status_free(status);
  return blamed;
}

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
