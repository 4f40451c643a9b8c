/* Models of a product's time: one that is fitted to NVIDIA's GPUs, and a plain one for the rest. */
#include "backends/gpu_acc/cost.h"

#include <math.h>

/* In nanoseconds, fitted to the times of 5200 tiles of 130 products on an H100. The factor for
 * staged tiles is the one that chose best for 90 products on an H200. */
static const struct {
  /* The time that a warp keeps its compute unit busy. */
  double multiply, tensor, tensor_floats; /* for each accumulator, in one step along K */
  double tensor_load, load;               /* for each word that it loads */
  double store;                           /* for each accumulator that it writes to local memory */
  double finish;                          /* for the epilogue of a quad */
  double tap;                             /* for one tap of a filter, on a quad */
  double byte; /* for each byte that a work-group reads from global memory */
  /* The latency of one work-group. */
  double turn;                       /* for each iteration of the loop over K */
  double turn_factor, staged_factor; /* times that iteration's busy time */
  double round, split; /* for each pass of the epilogue, and for each part of K that it adds up */
  double filtering;    /* for each pass of a fused filter */
  double wave;         /* once */
  double launch;
} cost = {.multiply = 0.2,
          .tensor = 1.2,
          .tensor_floats = 2.4,
          .tensor_load = 1.8,
          .load = 2.9,
          .store = 1.5,
          .finish = 5.2,
          .tap = 7.5,
          .byte = 0.011,
          .turn = 300,
          .turn_factor = 5.8,
          .staged_factor = 3,
          .round = 83,
          .split = 7,
          .filtering = 260,
          .wave = 320,
          .launch = 4500};

static double up(double n, double step) { return ceil(n / step); }

/* How many groups a compute unit holds at once. */
static double resident_groups(const gpu_problem *q, const layout *t) {
  const item_shape *s = t->shape;
  double doubled = 1 + (s->is_tensor && q->element_size == 4);
  double registers = 28 + s->rows * (s->columns * (1 + s->is_tensor) * doubled + q->axes) +
                     2.8 * doubled * s->at_once * (s->rows + s->columns);
  double by_registers = 65536 / MIN(registers, 255) / (double)t->group;
  return MAX(floor(MIN(by_registers, 200e3 / (double)t->local_size)), 1);
}

/* Arithmetic, memory traffic and latency overlap, so they are combined as a Euclidean norm, which
 * the largest dominates. */
static double fitted_nanoseconds(const gpu_device *d, const gpu_problem *q, const layout *t) {
  const item_shape *s = t->shape;
  double each = up((double)t->row_tiles * (double)t->column_tiles * q->matrices, (double)d->units);
  double runs = (double)runs_of(q), splits = (double)t->splits, sums = s->rows * s->columns;
  double turns = up(up(runs, splits), s->at_once), columns = (double)t->columns;
  double scattering = s->is_tensor ? 1 : pow(MAX(8 * s->columns / columns, 1), 0.77);
  double multiply = !s->is_tensor          ? cost.multiply
                    : q->element_size == 4 ? cost.tensor_floats
                                           : cost.tensor;
  double turn = s->at_once * (sums * multiply + (s->rows * q->pieces + s->columns * scattering) *
                                                    (s->is_tensor ? cost.tensor_load : cost.load));
  double rows = q->taps ? t->patch[0].cells * t->patch[1].cells : (double)MIN(t->rows, q->rows);
  double filtered = t->patch[0].outputs * t->patch[1].outputs,
         rows_a_round = (double)t->group * 4 / columns;

  double summing = turns * turn * MIN(runs / splits, 1) + sums * (1 + s->is_tensor) * cost.store;
  double finishing = (rows * cost.finish + filtered * q->taps * cost.tap) * columns / 4;
  double busy = each * ((double)t->group * summing + finishing) / GPU_WARP;
  double fetching = each * (rows + columns) * q->depth * q->element_size * cost.byte;
  double waiting =
      up(each, resident_groups(q, t)) *
      (turns * (cost.turn + turn * (s->is_staged ? cost.staged_factor : cost.turn_factor)) +
       (s->is_staged ? 2 : up(rows, rows_a_round)) * (cost.round + splits * cost.split) +
       up(filtered, rows_a_round) * cost.filtering + cost.wave);
  return sqrt(busy * busy + fetching * fetching + waiting * waiting);
}

/* Counts a work-item's instructions, with a load as four. A compute unit is taken to run up to the
 * family's `busy_items` work-items in the time of one. */
static double counted_nanoseconds(const gpu_device *d, const gpu_problem *q, const layout *t) {
  enum { WORD = 4, LOAD = 4, QUAD = 60, BARRIER = 100, NANOSECONDS_AN_INSTRUCTION = 8 };
  const item_shape *s = t->shape;
  double group = (double)t->group, splits = (double)t->splits, sums = s->rows * s->columns;
  double fetched = (double)(t->rows + t->columns) * splits / group; /* words that miss L1 */
  double turn = sums * WORD + (s->rows * q->pieces + s->columns + WORD * fetched) * LOAD;
  double quads = up((double)t->rows * (double)t->columns / 4, group);
  double filtered = up(t->patch[0].outputs * t->patch[1].outputs * (double)t->columns / 4, group);
  double instructions = up((double)runs_of(q), splits) * turn + quads * QUAD +
                        filtered * (QUAD + q->taps * (WORD + 2 * LOAD));
  if (!s->is_direct) instructions += BARRIER + (sums + quads * splits) * LOAD;
  double items = (double)t->row_tiles * (double)t->column_tiles * q->matrices * group;
  return MAX(items / (double)(d->units * d->family->busy_items), 1) * instructions *
         NANOSECONDS_AN_INSTRUCTION;
}

double gpu_tile_nanoseconds(const gpu_device *d, const gpu_problem *q, const layout *t) {
  return d->family->busy_items ? counted_nanoseconds(d, q, t) : fitted_nanoseconds(d, q, t);
}

double gpu_filter_nanoseconds(const gpu_device *d, const gpu_problem *q) {
  double quads = (double)q->pictures * q->filter[0].output * q->filter[1].output * q->columns / 4;
  double between = (double)q->rows * q->columns * q->element_size;
  double filtering = quads / GPU_WARP * q->taps * cost.tap + 8 * between * cost.byte;
  return cost.launch + filtering / (double)d->units;
}
