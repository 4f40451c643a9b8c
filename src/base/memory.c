/* Blocks and regions on top of any allocator. */
#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#if defined(__SANITIZE_ADDRESS__)
#define SHARE_BLOCKS false /* a block for each allocation lets the sanitiser see overruns */
#else
#define SHARE_BLOCKS true
#endif

enum { FIRST_BLOCK = 4 << 10, LARGEST_BLOCK = 256 << 10 };

static void *allocate(const ulna_allocator *allocator, size_t size, size_t extra) {
  if (size > (size_t)MAX_ELEMENTS * 8) return NULL;
  return allocator->allocate(allocator->user, size + extra, CACHE_LINE);
}

void *memory_allocate(const ulna_allocator *allocator, size_t size) {
  return allocate(allocator, size, SLACK);
}

void memory_release(const ulna_allocator *allocator, void *memory) {
  if (memory) allocator->release(allocator->user, memory);
}

struct region_block {
  struct region_block *next;
};

static char *add_block(region *r, size_t size, size_t slack) {
  struct region_block *block = allocate(&r->allocator, size, CACHE_LINE + slack);
  if (!block) return NULL;
  block->next = r->blocks;
  r->blocks = block;
  r->total += size;
  return (char *)block + CACHE_LINE;
}

static void *take(region *r, size_t size, size_t alignment) {
  size_t skip = -(uintptr_t)r->next & (alignment - 1);
  if (!r->next || size_add(size, skip) > r->left) {
    size_t block_size = CLAMP(r->total, FIRST_BLOCK, LARGEST_BLOCK);
    if (!SHARE_BLOCKS) return add_block(r, size, alignment == CACHE_LINE ? SLACK : 0);
    if (size > block_size / 4) return add_block(r, size, SLACK);
    char *block = add_block(r, block_size, SLACK);
    if (!block) return NULL;
    r->next = block;
    r->left = block_size;
    skip = 0;
  }
  char *memory = r->next + skip;
  r->next = memory + size;
  r->left -= size + skip;
  return memory;
}

void *region_array(region *r, size_t count, size_t size) {
  size_t bytes = size_multiply(count, size);
  void *memory = take(r, bytes, _Alignof(max_align_t));
  return memory ? memset(memory, 0, bytes) : NULL;
}

void *region_data(region *r, size_t size) { return take(r, size, CACHE_LINE); }

bool region_reserve(region *r, size_t size) {
  if (!SHARE_BLOCKS || size <= MAX(r->left, LARGEST_BLOCK)) return true;
  r->next = add_block(r, size, SLACK);
  r->left = r->next ? size : 0;
  return r->next;
}

void *region_copy(region *r, const void *bytes, size_t size) {
  void *memory = take(r, size, _Alignof(max_align_t));
  return memory && size ? memcpy(memory, bytes, size) : memory;
}

char *region_text(region *r, const char *text, size_t length) {
  char *copy = take(r, size_add(length, 1), 1);
  if (!copy) return NULL;
  if (length) memcpy(copy, text, length);
  copy[length] = '\0';
  return copy;
}

char *region_format(region *r, const char *format, ...) {
  va_list args;
  va_start(args, format);
  int length = vsnprintf(NULL, 0, format, args);
  va_end(args);
  char *text = length < 0 ? NULL : take(r, (size_t)length + 1, 1);
  if (!text) return NULL;
  va_start(args, format);
  (void)vsnprintf(text, (size_t)length + 1, format, args);
  va_end(args);
  return text;
}

struct region_object {
  struct region_object *next;
  void (*release)(void *object);
  void *object;
};

bool region_own(region *r, void (*release)(void *object), void *object) {
  if (!release) return true;
  struct region_object *owned = REGION_NEW(r, struct region_object, 1);
  if (!owned) {
    release(object);
    return false;
  }
  *owned = (struct region_object){r->objects, release, object};
  r->objects = owned;
  return true;
}

void region_clear(region *r) {
  for (struct region_object *owned = r->objects; owned; owned = owned->next)
    owned->release(owned->object);
  region old = *r; /* the region may live in one of its own blocks */
  *r = (region){.allocator = old.allocator};
  while (old.blocks) {
    struct region_block *block = old.blocks;
    old.blocks = block->next;
    memory_release(&old.allocator, block);
  }
}

bool list_grow(region *r, void *items_address, size_t count, size_t *capacity, size_t item_size) {
  char *items;
  memcpy(&items, items_address, sizeof items);
  if (count >= *capacity) {
    size_t grown = MAX(2 * count, 8);
    char *larger = take(r, size_multiply(grown, item_size), _Alignof(max_align_t));
    if (!larger) return false;
    if (count) memcpy(larger, items, count * item_size);
    items = larger;
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
  }
  memset(items + count * item_size, 0, item_size);
  return true;
}

const void *find_bytes(const void *bytes, size_t size, const void *pattern, size_t pattern_size) {
  for (const char *at = bytes; size >= pattern_size; at++, size--)
    if (memcmp(at, pattern, pattern_size) == 0) return at;
  return NULL;
}
