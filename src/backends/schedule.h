/* A schedule: the flat list of steps that backends write while planning, with the memory they use.
 *
 * A buffer is a tensor, by its id, or a temporary. Steps name buffers and the runtime places them
 * afterwards, from their sizes and from the first and last step that uses each; it then writes the
 * addresses into the steps' arguments. Running out of memory sticks in `failed`, and the runtime
 * reports it, so only the calls that return pointers need checking. */
#pragma once

#include "base/cpu.h"
#include "base/pool.h"
#include "graph/network.h"

/* One of a step's independent tasks. `scratch` belongs to the thread, is aligned, has SLACK, and
 * keeps nothing from one task to the next. */
typedef void step_task(const void *args, size_t task, void *scratch);
/* A step that can fail. It runs on the caller's thread. */
typedef ulna_status step_checked(void *args, void *scratch);
/* A step that runs on the caller's thread, and shares out loops of its own. */
typedef void step_leading(const void *args, void *scratch, thread_pool *pool);

/* A step that runs many layers elsewhere. It can fail, names the layer itself, and times its own
 * parts unless it is given NULL. */
typedef struct step_parts {
  ulna_status (*run)(void *args, double *seconds);
  struct step *steps;
  double *seconds;
  size_t count;
} step_parts;

typedef struct step {
  const char *kernel; /* for the profile */
  step_task *run;     /* this, `checked`, `leading` or `parts` */
  step_checked *checked;
  step_leading *leading;
  size_t tasks; /* 0 counts as 1 */
  size_t scratch_size;
  uint64_t multiply_adds;
  const step_parts *parts;
  /* Filled in by the schedule. */
  void *args;
  const layer *layer;
  uint64_t bytes;
  uint64_t feeds;         /* the runtime's: the set of outputs that need the step */
  uint64_t profile_epoch; /* the runtime's, with the step's record in that profile */
  size_t record;
} step;

typedef int32_t buffer_id;

typedef struct buffer {
  size_t size;
  buffer_id base; /* the buffer that this one lies in, at `offset`; or ULNA_NONE */
  size_t offset;
  bool external;  /* its address is the runtime's to give: the caller's memory, which has no SLACK,
                     or memory that outlives this schedule */
  bool has_slack; /* an external buffer has it, or a step relies on another's */
  size_t pitch;   /* for a backend that spreads a tensor's rows out within its base; else 0 */
  /* For an external output: an external input whose memory it may have, or ULNA_NONE. */
  buffer_id updates;
} buffer;

/* A pointer in a step's arguments that is to hold an address in a buffer. */
typedef struct buffer_use {
  void *pointer_address;
  buffer_id buffer;
  size_t offset;
  size_t step;
  bool only_reads;
} buffer_use;

typedef struct overwrite {
  buffer_id output, input;
  size_t step;
  bool is_copy;
  bool replaces; /* and later steps only replace elements, so that repeating them does no harm */
} overwrite;

typedef struct schedule {
  region *region;  /* lives as long as the steps */
  region *scratch; /* holds the tensors and the lists below, which last only while planning */
  const network *network;
  /* The network's tensors with this plan's shapes; a step copies any description that it needs.
   * Data that is known while planning stays where it is, and is aligned, with SLACK. */
  tensor *tensors;
  const cpu_info *cpu;
  int threads;
  double lag;         /* of the slowest of them; see pool_lag */
  const layer *layer; /* that new steps are charged to */
  LIST(step) steps;
  LIST(buffer) buffers; /* first one for each tensor */
  LIST(buffer_use) uses;
  LIST(overwrite) overwrites;
  bool failed;
} schedule;

/* Completes a schedule that has its regions, network, tensors, CPU and threads, with a buffer for
 * each tensor. Sizes are read from the tensors when a step first uses them. */
ULNA_MUST_CHECK ulna_status schedule_start(schedule *s);

static inline layer_call schedule_call(const schedule *s, const layer *l) {
  return (layer_call){
      .layer = l, .params = &l->params, .network = s->network, .tensors = s->tensors};
}

/* Zeroed memory that lives as long as the steps; NULL on failure. */
void *schedule_array(schedule *s, size_t count, size_t size);
#define SCHEDULE_NEW(s, type, count) ((type *)schedule_array(s, count, sizeof(type)))

/* Appends a step and returns its zeroed arguments; NULL on failure. */
void *schedule_step(schedule *s, step description, size_t args_size);
/* The newest step, to adjust. */
static inline step *schedule_last(schedule *s) { return &s->steps.items[s->steps.count - 1]; }

/* The newest step reads or writes a buffer through the pointer at this address, which lies in
 * memory from the schedule. ULNA_NONE leaves it NULL. Buffers that one step uses overlap
 * only as it allows. A pointer to const promises that the step only reads. */
#define schedule_use(s, pointer_address, id) schedule_use_at(s, pointer_address, id, 0)
#define schedule_use_at(s, pointer_address, id, offset)                                            \
  schedule_add_use(s, (buffer_use){pointer_address, id, offset,                                    \
                                   .only_reads = POINTS_TO_CONST(*(pointer_address))})
#define POINTS_TO_CONST(p) _Generic(true ? (p) : (void *)"", const void * : true, default : false)
void schedule_add_use(schedule *s, buffer_use use);

/* The newest step uses both buffers, and reads each element of `input` before it writes that of
 * `output`. The runtime gives them the same memory, which is then in the right core's cache, if
 * they are of one size and nothing else needs the input. */
void schedule_overwrite(schedule *s, buffer_id output, buffer_id input);
/* Adds a step that copies, for a layer that changes only some elements of its input. It is dropped
 * where the two get the same memory. If the layer `replaces` them, that may be the caller's. */
void schedule_copy(schedule *s, buffer_id output, buffer_id input, bool replaces);
/* Decides which outputs take their input's memory. A step that is dropped is left with no tasks. */
void schedule_finish(schedule *s);

buffer_id schedule_temporary(schedule *s, size_t size);

/* A buffer with the same bytes that may be read up to SLACK past its end: `id` itself, or a copy
 * that a new step makes. Call it before adding the step that reads. */
buffer_id schedule_with_slack(schedule *s, buffer_id id);

/* Makes `view` the bytes of `base` from `offset` on: by sharing them or, where the memory of one is
 * the caller's, by a step that copies. */
void schedule_view(schedule *s, buffer_id view, buffer_id base, size_t offset);
/* The converse, for joining: puts `part`, which earlier steps wrote, into `whole` at `offset`. */
void schedule_place(schedule *s, buffer_id part, buffer_id whole, size_t offset);

/* The outermost buffer that holds `id`. Adds its position there to `*offset`. */
buffer_id schedule_root(schedule *s, buffer_id id, size_t *offset);

/* How many tasks to cut work into that takes one core about this long (see cpu_time): 1 where
 * sharing it would cost more than it gains, else a small multiple of the threads; at most `limit`.
 */
size_t schedule_tasks(const schedule *s, double nanoseconds, size_t limit);
/* The same for a layer that runs with no schedule. */
size_t direct_tasks(const cpu_info *cpu, int threads, double nanoseconds, size_t limit);

/* The layer's call, for the newest step to keep. It has the data of the inputs that `needs` picks
 * or, if that is NULL, of all operands. NULL on failure. */
layer_call *schedule_keep_call(schedule *s, const layer *l,
                               bool (*needs)(const layer_call *call, int input));

/* Adds a step that runs the layer's reference. */
ULNA_MUST_CHECK ulna_status schedule_reference(schedule *s, const layer *l);

/* True if all of the layer's outputs are empty, so that it needs no step. */
bool layer_is_empty(const schedule *s, const layer *l);
