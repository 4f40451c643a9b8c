/* ArgMax, and the windows of ArgMaxPool. */
#include "backends/cpu_acc/kernels/line_walk.h"

typedef struct contest {
  bool integers;
  int32_t invert; /* all ones to find the smallest */
} contest;

/* An integer that is larger for a better element. Both zeros are equal, and NaN is best. */
KERNEL_INLINE vi merit_of(contest c, vf x) {
  if (c.integers) return (vi)x ^ c.invert;
  vi size = (vi)vf_abs(x), negative = ((vi)x ^ c.invert) >> 31;
  return vi_select(size > 0x7f800000, vi_splat(INT32_MAX), (size ^ negative) - negative);
}

typedef struct leader {
  vi merit, index;
} leader;

KERNEL_INLINE void challenge(leader *l, bool last, vi merit, vi index) {
  l->index = vi_select(last ? merit >= l->merit : merit > l->merit, index, l->index);
  l->merit = vi_max(l->merit, merit);
}

KERNEL_INLINE vi arg_max_walk(contest c, bool last, walk w) {
  vi index = w.along ? lane_numbers() : (vi){0};
  leader l = {vi_splat(INT32_MIN), index};
  for (size_t i = 0; i < w.count; i++, index += w.along ? (int32_t)LANES : 1)
    challenge(&l, last, merit_of(c, walk_load(w, i)), index);
  if (!w.along) return l.index;
  /* The last whole vector's worth overlaps what has been seen, which changes nothing. */
  if (w.tail)
    challenge(&l, last, merit_of(c, vf_load(w.x + (w.count - 1) * LANES + w.tail)),
              index - (int32_t)(LANES - w.tail));
  vi is_best = l.merit == vi_largest(l.merit);
  vi best = vi_largest(vi_select(is_best, last ? l.index : ~l.index, vi_splat(INT32_MIN)));
  return last ? best : ~best;
}

KERNEL_INLINE void arg_max_lines(line_job j, bool integers, bool last, bool along) {
  contest c = {integers, -(int32_t)j.options->params.arg_max.smallest};
  for (size_t line = 0; along && line < j.count; line++) {
    walk w = walk_along(&j, line);
    w.y = j.y + line;
    /* A line shorter than a vector goes down one lane. */
    if (!w.count) w = (walk){w.x, w.y, w.end, j.length, 1, 0, 1, 0, false};
    vf_store_part(w.y, (vf)arg_max_walk(c, last, w), 1);
  }
  for (size_t line = 0; !along && line < j.count; line += LANES) {
    size_t n = MIN(LANES, j.count - line);
    vf_store_part(j.y + line, (vf)arg_max_walk(c, last, walk_across(&j, line, n)), n);
  }
}

KERNEL_INLINE void arg_max(const line_job *job, bool along) {
  if (job->options->params.arg_max.last) arg_max_lines(*job, job->options->integers, true, along);
  else if (job->options->integers) arg_max_lines(*job, true, false, along);
  else arg_max_lines(*job, false, false, along);
}

static void arg_max_along(const line_job *job) { arg_max(job, true); }
static void arg_max_across(const line_job *job) { arg_max(job, false); }

static void arg_max_window(const window_job *job, float *maxima, int32_t *positions) {
  window_job j = *job;
  for (size_t c = 0; c < j.channels; c += LANES) {
    leader l = {vi_splat(INT32_MIN)};
    vf top = vf_splat(-INFINITY);
    for (const int32_t *cell = j.cells; cell < j.cells + j.count; cell++) {
      vf x = vf_load_part(j.picture + (size_t)*cell * j.channels + c, MIN(LANES, j.channels - c),
                          j.end);
      challenge(&l, false, merit_of((contest){0}, x), vi_splat(*cell));
      top = vf_max(top, x);
    }
    vf_store(maxima + c, top);
    vi_store(positions + c, l.index);
  }
}

const arg_max_kernels PER_ISA(arg_max_kernels) = {{arg_max_along, arg_max_across}, arg_max_window};
