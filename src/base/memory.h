/* Allocation through the user's allocator: single blocks, regions and growing arrays. */
#pragma once

#include "base/os/pages.h"
#include "base/sizes.h"
#include "base/status.h"

/* Uninitialised, aligned to a cache line and followed by SLACK readable bytes; NULL on failure. */
void *memory_allocate(const ulna_allocator *allocator, size_t size);
void memory_release(const ulna_allocator *allocator, void *memory);

/* Many allocations that are released together. Start with `region r = {.allocator = a};`. */
typedef struct region {
  ulna_allocator allocator;
  struct region_block *blocks;
  char *next;
  size_t left, total;
  struct region_object *objects;
} region;

/* `count` zeroed items aligned for any type; NULL on failure, never for a count of 0. */
void *region_array(region *r, size_t count, size_t size);
#define REGION_NEW(r, type, count) ((type *)region_array(r, count, sizeof(type)))
/* Like memory_allocate, for tensor data and packed weights. */
void *region_data(region *r, size_t size);
/* Says that about this much is to come, so that it can lie in one block. False on failure. */
bool region_reserve(region *r, size_t size);
void *region_copy(region *r, const void *bytes, size_t size);
/* A NUL-terminated copy of `length` bytes. */
char *region_text(region *r, const char *text, size_t length);
char *region_format(region *r, const char *format, ...) ULNA_PRINTF(2, 3);
/* Has `release`, unless it is NULL, called on `object` when the region is cleared, newest first. On
 * failure it calls it at once, and returns false. */
bool region_own(region *r, void (*release)(void *object), void *object);
/* Releases everything. The region can be used again. */
void region_clear(region *r);

/* A growing array in a region. Growing moves the items, so hold indices across a push. */
#define LIST(type)                                                                                 \
  struct {                                                                                         \
    type *items; /* NOLINT(bugprone-macro-parentheses) */                                          \
    size_t count, capacity;                                                                        \
  }

/* The address past the last item. An empty list's items may be NULL, to which C lets nothing be
 * added. */
#define LIST_END(list) ((list)->count ? (list)->items + (list)->count : (list)->items)

/* Appends a zeroed item and gives its address, or NULL on failure. */
#define LIST_PUSH(r, list)                                                                         \
  (list_grow(r, &(list)->items, (list)->count, &(list)->capacity,                                  \
             sizeof(__typeof__(*(list)->items)))                                                   \
       ? &(list)->items[(list)->count++]                                                           \
       : NULL)

/* Appends a value, which must not read the list, and gives a status. */
#define LIST_APPEND(r, list, ...)                                                                  \
  (LIST_PUSH(r, list) ? ((list)->items[(list)->count - 1] = (__VA_ARGS__), (ulna_status)NULL)      \
                      : out_of_memory())

/* Gives an empty list room for this many items. False on failure. */
#define LIST_RESERVE(r, list, room)                                                                \
  (((list)->items =                                                                                \
        region_data(r, size_multiply((list)->capacity = (room), sizeof *(list)->items))) != NULL)
bool list_grow(region *r, void *items_address, size_t count, size_t *capacity, size_t item_size);

/* The first place where the bytes hold the pattern, or NULL. */
const void *find_bytes(const void *bytes, size_t size, const void *pattern, size_t pattern_size);
