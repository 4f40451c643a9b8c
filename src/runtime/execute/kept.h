/* Kept state: outputs that a context holds on to, and gives to inputs in its next run.
 *
 * A state changes only when a run succeeds. Most are plain values, which the run's result replaces.
 * The caches of a CachedAttention lie in pages instead, so they grow without moving. A remote
 * backend holds a cache's pages side by side in one buffer, which doubles when it is full. */
#pragma once

#include "runtime/execute/value.h"

#define PAGE_ROWS ((size_t)128)

struct port_state;
struct signature_state;

typedef struct kept_state {
  const char *name; /* of its input */
  value value;      /* only a shape, if it is paged */
  value rewound;    /* what is about to replace it */
  size_t ports;     /* that it serves */
  bool has_value;   /* if not, it starts in the next run */
  bool has_run;     /* until then, it starts anew whenever its first shape changes */
  int growing_axis; /* along which every run so far has made it longer, or -1 */
  bool is_paged;
  ulna_type storage; /* of its pages, or ULNA_TYPE_UNSET for the tensor's own */
  LIST(char *) pages;
  struct remote_pages {
    const backend *keeper;
    void *buffer;
    size_t count;
  } remote;
} kept_state;

typedef struct kept_set {
  LIST(kept_state *) states;
  size_t length, capacity;
  region pages; /* with their lists */
} kept_set;

/* Starts every state afresh, and frees its memory. */
void kept_clear(ulna_context *c);
/* Gives a signature's kept inputs their values, and its kept outputs their destinations. */
ULNA_MUST_CHECK ulna_status kept_feed(ulna_context *c, struct signature_state *s);
/* Adds pages until a cache holds `present`, whose data then is the table of pages, or the buffer of
 * a remote `reader`. */
ULNA_MUST_CHECK ulna_status kept_make_room(ulna_context *c, const backend *reader,
                                           kept_state *cache, tensor *present);
/* Does all that can fail for a kept output, so that kept_commit cannot. */
ULNA_MUST_CHECK ulna_status kept_secure(ulna_context *c, struct port_state *output);
void kept_commit(ulna_context *c, const struct signature_state *s);
ULNA_MUST_CHECK ulna_status kept_rewind(ulna_context *c, size_t length);
