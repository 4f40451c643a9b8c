/* What CpuAcc's reducing layers share: operands, and cutting a tensor into blocks. */
#pragma once

#include "backends/cpu_acc/elementwise/chain.h"
#include "backends/cpu_acc/kernels/fold.h"
#include "backends/cpu_acc/kernels/lanes.h"
#include "layers/reduction.h"

layer_planner plan_reduce, plan_pool, plan_arg_max_pool, plan_lines, plan_normalize, plan_response,
    plan_resize, plan_attention;

/* ---- Operands ---- */

/* A buffer that a step is to read. */
typedef struct operand {
  buffer_id id;
  size_t count;
  element_source source; /* with no address yet */
} operand;

operand operand_of(const schedule *s, ulna_id id);
operand temporary_operand(schedule *s, ulna_type type, size_t count);
/* If the elements have 16 bits, adds a step that widens them to float32 or, if they are integers
 * and `keep_integers`, to int32. */
void widen_halves(planner *p, operand *x, bool keep_integers);
/* Makes the newest step read `x` through `source`. */
void use_operand(schedule *s, element_source *source, const operand *x);

/* With no address yet. */
element_sink sink_of(const tensor *t, output_range range);
element_sink lane_sink(ulna_type type);

/* Elements from `first` on as 32-bit lanes: where they lie, or widened into `scratch`. Sets `*end`
 * to the end of what may be read. */
const float *read_lanes(const lane_kernels *k, const element_source *source, size_t first,
                        size_t count, float *scratch, const void **end);

/* Where a step's results go, and the elementwise layers that ride along. */
typedef struct destination {
  const lane_kernels *movers;
  element_sink sink;
  lane_finish finish;
  chain *chain;
  size_t columns; /* the tensor's last dimension */
  buffer_id id;
} destination;

/* For the layer's output, which takes float32 lanes times `factor`. */
destination destination_of(planner *p, const layer_call *call, float factor);
void use_destination(schedule *s, destination *field, const destination *d);
/* Where to compute elements from `first` on: in the tensor if its type allows, else in `scratch`.
 */
float *destination_lanes(const destination *d, size_t first, float *scratch);
/* Stores what was computed there, and runs the chain. */
void destination_store(const destination *d, const float *lanes, size_t first, size_t count);
/* Runs the chain on elements that are stored already. */
void destination_chain(const destination *d, size_t first, size_t count);

/* Takes `count` lanes, with slack, off the front of a task's scratch. */
static inline size_t lanes_size(size_t count) {
  return (round_up(count, WIDEST_LANES) * 4) + SLACK;
}
static inline void *take_lanes(void **scratch, size_t count) {
  void *lanes = *scratch;
  *scratch = (char *)lanes + lanes_size(count);
  return lanes;
}

/* ---- Blocks ---- */

/* [outer, length, inner] in blocks of `outers` by one of `bands` parts of the length by `columns`.
 * A block with several outers has every column. */
typedef struct block_grid {
  axis_split split;
  size_t outers, bands, columns;
  size_t count, tasks;
} block_grid;

typedef struct block {
  size_t outer, outers, band, rows, column, columns;
  size_t start; /* its first element */
} block;

/* Blocks of at most this size, and smaller if the threads need more of them. Lines are cut into
 * bands only if `may_cut`. */
block_grid block_grid_of(const schedule *s, axis_split split, size_t outers, size_t columns,
                         bool may_cut, double nanoseconds_each);
block block_at(const block_grid *grid, size_t index);

static inline size_t first_block(const block_grid *g, size_t task) {
  return part_start(g->count, g->tasks, task);
}

/* ---- Folding ---- */

/* A Reduce or Pool: what it folds, and how. */
typedef struct folding_plan {
  fold_op op;
  bool averages;
  output_range range;
  float input_scale, output_scale;
} folding_plan;

folding_plan folding_plan_of(const layer_call *call);

/* Whether 32-bit lanes hold the fold of `count` elements as the reference would. */
bool folds_in_lanes(const layer_call *call, size_t count);
/* A job for elements like these, with no taps or addresses. */
fold_job fold_job_for(const element_source *source, fold_op op);
/* The job that goes on folding what `job` leaves. */
fold_job fold_job_after(const fold_job *job);
lane_finish fold_finish(const folding_plan *f, const element_source *source, size_t count,
                        double divisor);
/* Folds the first input over the axes in `mask`. */
ulna_status plan_fold(planner *p, const layer_call *call, unsigned mask, double divisor);

/* True for a Reduce that needs 64 bits of state. */
bool reduces_wide(const layer_call *call);
/* Plans one, whose axes must be neighbours, or a Cumulate of plain int64. */
ulna_status plan_wide(planner *p, const layer_call *call, axis_split split);

/* Lists the windows along each axis. `*taps` is at least the input cells under any of them, but 0
 * if one has none. */
ulna_status list_spans(schedule *s, const window_geometry *geometry, bool count_padding,
                       const pool_span *spans[MAX_SPATIAL_RANK], size_t *taps);
