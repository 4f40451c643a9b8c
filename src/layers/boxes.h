/* Boxes, and the set of those that non-max suppression has kept so far. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct box {
  float top, left, bottom, right;
} box;

#define BOXES_IN_BLOCK 8

/* Laid out so that the compiler compares a box with a whole block at once. */
typedef struct box_block {
  float top[BOXES_IN_BLOCK], left[BOXES_IN_BLOCK], bottom[BOXES_IN_BLOCK], right[BOXES_IN_BLOCK];
  int32_t group[BOXES_IN_BLOCK];
} box_block;

typedef struct box_set {
  box_block *blocks;
  size_t count;
} box_set;

/* The bytes that a set of up to `count` boxes needs. */
size_t box_set_size(size_t count);
/* `group` is not negative. */
void box_set_add(box_set *set, box b, int32_t group);
/* The intersection over union of `b` and one member; 0 if either has no area. */
float box_set_overlap(const box_set *set, size_t member, box b);
/* True if `b` overlaps a member of its group by more than `limit` or, if `inclusive`, by as
 * much. */
bool box_set_covers(const box_set *set, box b, int32_t group, float limit, bool inclusive);
