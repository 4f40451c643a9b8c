/* A context: one caller's bindings, plans, memory and state. */
#pragma once

#include <stdatomic.h>

#include "runtime/execute/kept.h"
#include "runtime/execute/plan.h"

/* The caller's memory. */
typedef struct span {
  void *data;
  size_t size;
} span;

/* Where the caller wants an output. */
typedef struct destination {
  span memory;
  bool is_input;     /* one input lies there, so only a layer that updates it may write there */
  kept_state *cache; /* whose pages take the output, in place of `memory` */
} destination;

typedef struct phase_state {
  plan_cache plans;  /* of a segment */
  tensor *tensors;   /* of a direct layer; of a loop, its operands when it last made no pass */
  bool updates_span; /* it is an UpdateSlice whose update, in those shapes, lies in one piece */
  step described;    /* a direct layer, for the profile */
} phase_state;

/* A routine as one context runs it. No body is within itself, so one for each is enough. */
typedef struct activation {
  const routine *routine;
  value *slots;
  destination *destinations; /* for each slot */
  phase_state *phases;
  output_set wanted; /* by the run in progress; 0 if that skips none */
  uint64_t era;      /* in which it last ran as the body of a Once layer */
} activation;

typedef struct port_state {
  tensor tensor; /* as the caller sees it */
  span bound;
  /* An input as the routine gets it, or an output as the last run left it. */
  value value;
  block *borrowed;         /* the earlier output that an input is bound to */
  destination destination; /* an output's bound memory, if steps may write there at once */
  kept_state *kept;
  bool is_skipped;
  bool is_imported;    /* `bound` only names a buffer on the device */
  ulna_shape expected; /* an output's shape as far as preparing could tell */
} port_state;

typedef struct signature_state {
  activation *activation;
  port_state *inputs, *outputs;
  size_t input_count, output_count;
  bool checked;  /* the bindings are known to suit the shapes */
  bool overlaps; /* some output is bound to an input's memory */
  bool prepared; /* the outputs have their shapes for these inputs */
} signature_state;

typedef struct profile {
  bool enabled;
  uint64_t epoch, run; /* count fresh starts, and runs */
  region region;
  LIST(struct step_record {
    ulna_step_profile step;
    uint64_t listed_in; /* the last run that it ran in */
  }) records;
  LIST(size_t) listed; /* the records of the last run, in the order that they first ran */
} profile;

/* A context's one job, so that submitting allocates nothing. */
typedef struct job {
  _Atomic(ulna_queue *) queue; /* that holds it, until it has been performed */
  struct job *previous, *next; /* while it waits */
  ulna_job request;
  ulna_status status; /* until it is awaited */
} job;

struct ulna_context {
  const ulna_model *model;
  signature_state *selected;
  span arena;
  bool arena_is_supplied;
  size_t arena_needed; /* at most, since the last trim */
  thread_pool *pool;   /* entered for the run in progress */
  bool is_busy;        /* running or preparing; in a forked child, perhaps for good */
  bool asked_for_pool;
  bool needs_reset;
  uint64_t era; /* counts resets */
  value *variables;
  kept_set kept;
  activation **activations; /* for each network, once it has run */
  signature_state *signatures;
  atomic_bool cancelled;
  ulna_status (*poll)(void *user);
  void *poll_user;
  profile profile;
  job job;
  block_pool blocks;
  region region; /* holds the context */
};

/* Makes the next ulna_context_prepare of each signature plan again. */
static inline void forget_preparations(const ulna_context *c) {
  for (size_t i = 0; i < c->model->module->signatures.count; i++) c->signatures[i].prepared = false;
}

/* ulna_context_run, but a cancellation that came before it counts. */
ULNA_MUST_CHECK ulna_status context_run(ulna_context *c);

/* Counts one run of a step. */
ULNA_MUST_CHECK ulna_status profile_count(profile *p, step *s, double seconds);

/* Makes the arena at least this large. What it held is lost. */
ULNA_MUST_CHECK ulna_status arena_grow(ulna_context *c, size_t size);
static inline ulna_status arena_reserve(ulna_context *c, size_t size) {
  c->arena_needed = MAX(c->arena_needed, size);
  return c->arena.data && size <= c->arena.size ? NULL : arena_grow(c, size);
}

/* ---- Running routines ---- */

ULNA_MUST_CHECK ulna_status activation_get(ulna_context *c, int32_t network_index,
                                           activation **result);
/* Runs the phases on the values in the input slots. */
ULNA_MUST_CHECK ulna_status activation_run(ulna_context *c, activation *a);
/* Plans the phases that need no data to be planned. `*complete` says whether that was all. */
ULNA_MUST_CHECK ulna_status activation_plan(ulna_context *c, activation *a, bool *complete);
/* Lets go of the outputs, which are all that a successful run leaves. */
void activation_finish(ulna_context *c, activation *a);
/* Lets go of everything. */
void activation_abandon(ulna_context *c, activation *a);

/* The pool, which the run holds from now on; NULL if it is to use one thread. */
thread_pool *context_pool(ulna_context *c);

/* Makes room for a phase's output: in the caller's memory if it is wanted there and fits. `updated`
 * is the slot of an input that the phase can update in place, or ULNA_NONE. */
ULNA_MUST_CHECK ulna_status place_output(ulna_context *c, activation *a, ulna_id slot,
                                         const value *described, ulna_id updated);
ULNA_MUST_CHECK ulna_status run_direct(ulna_context *c, activation *a, const phase *ph,
                                       phase_state *state);
/* These run and prepare an UNPLANNED layer on its backend. Preparing gives the outputs their
 * shapes, and clears `*can` if those depend on data that only the run will have. */
ULNA_MUST_CHECK ulna_status run_unplanned(ulna_context *c, activation *a, const phase *ph,
                                          phase_state *state);
ULNA_MUST_CHECK ulna_status prepare_unplanned(ulna_context *c, activation *a, const phase *ph,
                                              phase_state *state, bool *can);
/* A direct phase's layer, on the values in its input slots. */
layer_call direct_call(const activation *a, const phase *ph, tensor *tensors);
/* The slot of one of that layer's operands, or ULNA_NONE for a constant or one that is left out. */
ulna_id operand_slot(const phase *ph, bool is_output, int index);
ULNA_MUST_CHECK ulna_status run_control(ulna_context *c, activation *a, const phase *ph);
/* Gives the variables their first values. */
ULNA_MUST_CHECK ulna_status reset_variables(ulna_context *c);

static inline ulna_status check_cancelled(const ulna_context *c) {
  if (atomic_load_explicit(&c->cancelled, memory_order_relaxed))
    return ulna_status_create(ULNA_ERROR_CANCELLED, "the run was cancelled");
  return c->poll ? c->poll(c->poll_user) : NULL;
}
