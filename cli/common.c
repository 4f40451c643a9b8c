/* Errors and memory for every command. */
#include "common.h"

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

char *text_format_list(const char *format, va_list values) {
  va_list again;
  va_copy(again, values);
  size_t size = (size_t)vsnprintf(NULL, 0, format, values) + 1;
  char *text = allocate(size, 1);
  vsnprintf(text, size, format, again);
  va_end(again);
  return text;
}

char *text_format(const char *format, ...) {
  va_list values;
  va_start(values, format);
  char *text = text_format_list(format, values);
  va_end(values);
  return text;
}

double random_fraction(uint64_t *seed) {
  *seed = (*seed * 0x5deece66d + 11) % (UINT64_C(1) << 48);
  return (double)*seed * 0x1p-48;
}
