/* What the backends and the runtime must agree on about CachedAttention: its sizes, where each
 * entry's keys and queries stand, and where their rows lie. */
#pragma once

#include "layers/attention.h"
#include "layers/common.h"

enum {
  CACHED_QUERY,
  CACHED_KEY,
  CACHED_VALUE,
  CACHED_PAST_KEY,
  CACHED_PAST_VALUE,
  CACHED_LENGTHS,
  CACHED_TOTAL,
  CACHED_MASK,
  CACHED_COSINES,
  CACHED_SINES,
  CACHED_POSITIONS,
  CACHED_SINKS,
  CACHED_INPUTS
};
/* The two sides of a cache. Add one to CACHED_KEY, CACHED_PAST_KEY or CACHED_PRESENT_KEY. */
enum { KEY_SIDE, VALUE_SIDE, CACHE_SIDES };
enum { CACHED_PRESENT_KEY = 1 };
#define CACHE_ROWS_AXIS 2

/* Any of these may be ULNA_OPEN until the layer runs. */
typedef struct attention_sizes {
  int64_t batch, heads, key_heads, steps, new_keys;
  int64_t depths[CACHE_SIDES];
  int64_t past, present; /* rows */
} attention_sizes;

/* For a layer whose shapes have been inferred. */
attention_sizes attention_sizes_of(const layer_call *call);

static inline float attention_scale_of(const layer_call *call, const attention_sizes *s) {
  float scale = call->params->cached_attention.scale;
  return scale != 0 ? scale : 1 / sqrtf((float)s->depths[KEY_SIDE]);
}

/* The positions of one entry of the batch. */
typedef struct attention_entry {
  int64_t length, first_key, first_query; /* `first_key` is the first new one's */
  int64_t past_base, present_base;        /* of each cache's row 0 */
} attention_entry;

/* Refuses lengths and positions that do not fit. It comes before anything is written. */
ULNA_MUST_CHECK ulna_status attention_check_entries(const layer_call *call,
                                                    const attention_sizes *s);
attention_entry attention_entry_of(const layer_call *call, const attention_sizes *s, size_t entry);

typedef struct key_range {
  int64_t first, end;
} key_range;

/* The keys that the windows, the length and the mask's size leave a step. */
key_range visible_keys(const layer_call *call, const attention_entry *e, size_t step);

/* The element of `cosines` and `sines` that turns the first pair of a new step, which may be a
 * query's or a key's, or -1 if nothing is turned. */
int64_t rotation_of(const layer_call *call, const attention_sizes *s, size_t entry, size_t step,
                    int64_t position);

/* The element of the mask that belongs to a query's key 0. */
size_t mask_row_of(const tensor *mask, size_t entry, size_t head, size_t step);

/* Rows of `depth` elements for each entry and head. Strides are in bytes. */
typedef struct head_rows {
  ulna_type type;
  char *data;
  size_t entry, head, row;
  char *const *pages; /* if set, each holds `page_rows` rows of all heads, in place of `data` */
  size_t page_rows;
} head_rows;

static inline char *head_row(const head_rows *r, size_t entry, size_t head, size_t row) {
  size_t offset = entry * r->entry + head * r->head;
  if (!r->page_rows) return r->data + offset + row * r->row;
  return r->pages[row / r->page_rows] + offset + row % r->page_rows * r->row;
}

typedef struct attention_rows {
  head_rows queries, outputs;
  head_rows added[CACHE_SIDES], past[CACHE_SIDES], present[CACHE_SIDES];
} attention_rows;

/* A cache that is left out has no type. The present may lie where the past does, if both have the
 * same rows. */
attention_rows attention_rows_of(const layer_call *call, const attention_sizes *s);

static inline bool same_rows(const head_rows *a, const head_rows *b) {
  return a->data == b->data && a->pages == b->pages;
}
