/* A plan: a segment's steps for one set of input shapes, with their memory laid out. */
#pragma once

#include "runtime/compile/model.h"
#include "runtime/execute/value.h"

/* A pointer in a step's arguments, and how far into some memory it is to point. */
typedef struct patch {
  void *pointer_address;
  size_t offset;
} patch;

/* Memory whose address may change from run to run: an input, an output or the arena. */
typedef struct binding {
  char *address; /* that the steps hold now */
  patch *patches;
  size_t patch_count;
  /* An input as it was planned for, with data if its values count; or an output as it will be, with
   * data if planning computed it. */
  value value;
  const struct binding *updates; /* for an output: the input whose memory it may have, or NULL */
} binding;

typedef struct plan {
  struct plan *next; /* in its cache's ring */
  uint64_t left_at;  /* when it was last in use, by the cache's clock */
  step *steps;
  size_t step_count;
  binding *inputs, *outputs, *arena;
  size_t scratch_offset, scratch_stride; /* in the arena, for each thread */
  bool shares_work;                      /* some step has several tasks */
  region region;                         /* holds the plan */
} plan;

/* Plans a segment for the values in its input slots. */
ULNA_MUST_CHECK ulna_status plan_create(const ulna_model *model, const phase *ph,
                                        const value *slots, plan **created);
static inline void plan_destroy(plan *p) { region_clear(&p->region); }

void binding_move(binding *b, void *address);
static inline void binding_set(binding *b, void *address) {
  if (b->address != address) binding_move(b, address);
}

/* Refuses a layer whose shape function could not decide, though all its inputs were known. */
ULNA_MUST_CHECK ulna_status require_known_outputs(const layer_call *call);

/* A segment's recent plans in one context. It starts zeroed. The plans form a ring in the order
 * that they were made, and a search goes on from the current one, so a loop that goes through the
 * same shapes in every run finds each at once. */
typedef struct plan_cache {
  plan *current;
  size_t count, bytes;
  uint64_t clock; /* counts changes of plan */
} plan_cache;

/* Makes the plan for the values in the segment's input slots the current one. */
ULNA_MUST_CHECK ulna_status cache_select(plan_cache *cache, const ulna_model *model,
                                         const phase *ph, const value *slots);
void cache_clear(plan_cache *cache);
