/* Softmax, ArgMax and Cumulate. */
#include "backends/cpu_acc/kernels/lines.h"

#include "backends/cpu_acc/kernels/vec_fold.h"
#include "backends/cpu_acc/kernels/vec_math.h"

/* Either one line, as `count` whole vectors and a `tail` of elements, or `n` lines side by side. */
typedef struct walk {
  const float *x;
  float *y;
  const void *end;
  size_t count, n, tail, x_step, y_step;
  bool along;
} walk;

KERNEL_INLINE walk walk_along(const line_job *j, size_t line) {
  size_t start = line * j->length;
  return (walk){j->x + start, j->y + start, j->end, j->length / LANES, LANES, j->length % LANES,
                LANES,        LANES,        true};
}

KERNEL_INLINE walk walk_across(const line_job *j, size_t line, size_t n) {
  return (walk){j->x + line, j->y + line, j->end, j->length, n, 0, j->x_stride, j->y_stride, false};
}

KERNEL_INLINE vf walk_load(walk w, size_t i) {
  return vf_load_part(w.x + i * w.x_step, w.n, w.end);
}
KERNEL_INLINE vf walk_tail(walk w) { return vf_load_part(w.x + w.count * LANES, w.tail, w.end); }
KERNEL_INLINE void walk_store(walk w, size_t i, vf v) { vf_store_part(w.y + i * w.y_step, v, w.n); }

/* ---- Softmax ---- */

typedef struct softmax_form {
  bool in_steps, log;
  float rate, unit;
} softmax_form;

KERNEL_INLINE softmax_form form_of(const line_options *o, bool in_steps) {
  const softmax_params *p = &o->params.softmax;
  return (softmax_form){in_steps, p->log, in_steps ? o->rate : p->beta, in_steps ? o->unit : 1};
}

KERNEL_INLINE vf largest(walk w, vf tail) {
  vf top[4] = {tail, tail, tail, tail};
  size_t i = 0;
  for (; i + 4 <= w.count; i += 4) {
    UNROLLED for (size_t k = 0; k < 4; k++) top[k] = vf_above(top[k], walk_load(w, i + k));
  }
  if (i) top[0] = vf_above(vf_above(top[0], top[1]), vf_above(top[2], top[3]));
  for (; i < w.count; i++) top[0] = vf_above(top[0], walk_load(w, i));
  return w.along ? vf_largest(top[0]) : top[0];
}

typedef struct weight_sum {
  vf real;
  vu ties; /* with `log`, the weights of 1, which are kept from swamping the others */
  vu high, low;
} weight_sum;

KERNEL_INLINE vf weigh(softmax_form f, vf exponent, weight_sum *sum) {
  if (!f.in_steps) {
    vf weight = vf_exp_negative(exponent);
    vi is_top = exponent == 0;
    if (f.log) sum->ties -= (vu)is_top;
    sum->real += f.log ? (vf)((vi)weight & ~is_top) : weight;
    return weight;
  }
  exponent = vf_above(exponent, vf_splat(SOFTMAX_LEAST_EXPONENT));
  vi whole = vi_round(exponent);
  vf fraction = exponent - vf_from_int(whole), power = vf_splat(softmax_series[0]);
  UNROLLED for (size_t i = 1; i < COUNT_OF(softmax_series); i++) {
    power = power * fraction + softmax_series[i];
  }
  vi weight = vi_round((vf)((vu)power + (((vu)whole + SOFTMAX_POINT) << 23)));
  sum->high += (vu)weight >> SOFTMAX_HALF_BITS;
  sum->low += (vu)weight & ((1 << SOFTMAX_HALF_BITS) - 1);
  return vf_from_int(weight);
}

/* For the logarithm of floats, it is less 1. */
KERNEL_INLINE vf total_of(softmax_form f, weight_sum sum, bool along) {
  if (!f.in_steps) {
    vf total = along ? vf_total(sum.real) : sum.real;
    return f.log ? total + vf_from_int((along ? vi_total((vi)sum.ties) : (vi)sum.ties) - 1) : total;
  }
  return vf_from_int(along ? vi_total((vi)sum.high) : (vi)sum.high) *
             (float)(1 << SOFTMAX_HALF_BITS) +
         vf_from_int(along ? vi_total((vi)sum.low) : (vi)sum.low);
}

/* softmax_log_total in each lane. */
KERNEL_INLINE vf log_of_weights(vf total) {
  vi twos = ((vi)(total * (float)M_SQRT2) >> 23) - 127;
  vf mantissa = (vf)((vu)total - ((vu)twos << 23)), s = (mantissa - 1) / (mantissa + 1),
     series = {0};
  UNROLLED for (int power = 9; power > 0; power -= 2) series =
      series * (s * s) + 2.0F / (float)power;
  return series * s + vf_from_int(twos - SOFTMAX_POINT) * (float)M_LN2;
}

KERNEL_INLINE vf log_softmax_of(softmax_form f, vf exponent, vf log_total) {
  return f.in_steps ? (exponent * (float)M_LN2 - log_total) * f.unit : exponent - log_total;
}

/* A walk between the stages of its softmax. */
typedef struct softmax_state {
  vf top, total;
  vf tail; /* its elements; later their weights, or with `log` their exponents */
} softmax_state;

KERNEL_INLINE void find_top(walk w, softmax_state *s) {
  s->tail = vf_splat(-INFINITY);
  if (w.tail) s->tail = vf_first(walk_tail(w), w.tail, s->tail);
  s->top = largest(w, s->tail);
}

KERNEL_INLINE void find_total(softmax_form f, bool log, walk w, softmax_state *s) {
  f.log = log; /* a constant, which keeps the choice out of the loop */
  weight_sum sum = {0};
  vf top = s->top;
  for (size_t i = 0; i < w.count; i++) {
    vf weight = weigh(f, (walk_load(w, i) - top) * f.rate, &sum);
    if (!f.log) walk_store(w, i, weight);
  }
  if (w.tail) {
    vf exponent = (s->tail - top) * f.rate, weight = weigh(f, exponent, &sum);
    s->tail = f.log ? exponent : weight;
  }
  s->total = total_of(f, sum, w.along);
}

KERNEL_INLINE void share_out(softmax_form f, walk w, softmax_state s) {
  if (f.log) {
    vf log_total = f.in_steps ? log_of_weights(s.total) : vf_log1p(s.total);
    for (size_t i = 0; i < w.count; i++)
      walk_store(w, i, log_softmax_of(f, (walk_load(w, i) - s.top) * f.rate, log_total));
    s.tail = log_softmax_of(f, s.tail, log_total);
  } else {
    vf share = f.unit / s.total;
    for (size_t i = 0; i < w.count; i++) {
      const float *y = w.y + i * w.y_step;
      walk_store(w, i, vf_load_part(y, w.n, y) * share);
    }
    s.tail *= share;
  }
  if (w.tail) vf_store_part(w.y + w.count * LANES, s.tail, w.tail);
}

#define BATCH_WALKS ((size_t)8)
#define BATCH_VECTORS ((size_t)128)

KERNEL_INLINE walk walk_later(walk w, size_t by) {
  w.x += by;
  w.y += by;
  return w;
}

/* `count` walks that lie `apart`. Each stage takes several, which then overlap in the CPU. */
KERNEL_INLINE void softmax_walks(softmax_form f, walk w, size_t count, size_t apart) {
  size_t most = CLAMP(BATCH_VECTORS / (w.count + 1), 1, BATCH_WALKS);
  for (size_t batch; count; count -= batch, w = walk_later(w, batch * apart)) {
    softmax_state states[BATCH_WALKS];
    batch = MIN(count, most);
    for (size_t i = 0; i < batch; i++) find_top(walk_later(w, i * apart), &states[i]);
    for (size_t i = 0; f.log && i < batch; i++)
      find_total(f, true, walk_later(w, i * apart), &states[i]);
    for (size_t i = 0; !f.log && i < batch; i++)
      find_total(f, false, walk_later(w, i * apart), &states[i]);
    for (size_t i = 0; i < batch; i++) share_out(f, walk_later(w, i * apart), states[i]);
  }
}

KERNEL_INLINE void softmax_lines(line_job j, bool in_steps, bool along) {
  softmax_form f = form_of(j.options, in_steps);
  size_t rest = j.count % LANES;
  if (along) softmax_walks(f, walk_along(&j, 0), j.count, j.length);
  else softmax_walks(f, walk_across(&j, 0, LANES), j.count / LANES, LANES);
  if (!along && rest) softmax_walks(f, walk_across(&j, j.count - rest, rest), 1, 0);
}

static void softmax_along(const line_job *job) {
  if (job->options->in_steps) softmax_lines(*job, true, true);
  else softmax_lines(*job, false, true);
}

static void softmax_across(const line_job *job) {
  if (job->options->in_steps) softmax_lines(*job, true, false);
  else softmax_lines(*job, false, false);
}

/* ---- ArgMax ---- */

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

KERNEL_INLINE void arg_max_lines(line_job j, bool last, bool along) {
  contest c = {j.options->integers, -(int32_t)j.options->params.arg_max.smallest};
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

static void arg_max_along(const line_job *job) {
  if (job->options->params.arg_max.last) arg_max_lines(*job, true, true);
  else arg_max_lines(*job, false, true);
}

static void arg_max_across(const line_job *job) {
  if (job->options->params.arg_max.last) arg_max_lines(*job, true, false);
  else arg_max_lines(*job, false, false);
}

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

/* ---- Cumulate ---- */

typedef struct running {
  folding f;
  bool exclusive, reverse;
} running;

KERNEL_INLINE running running_of(const line_options *o) {
  const cumulate_params *p = &o->params.cumulate;
  return (running){
      {p->product ? FOLD_PRODUCT : FOLD_SUM, o->integers ? FOLD_INTEGERS : FOLD_FLOATS},
      p->exclusive,
      p->reverse};
}

/* Takes `x` into the totals of lines that lie side by side, and returns the output for it. */
KERNEL_INLINE vf advance(running r, vf *total, vf x) {
  vf before = *total;
  *total = combine(r.f, before, x);
  return r.exclusive ? before : *total;
}

/* The same for a vector of one line, whose total is in every lane. */
KERNEL_INLINE vf advance_along(running r, vf *total, vf x) {
  if (r.reverse) x = vf_reverse(x);
  UNROLLED for (int level = 0; level < LANE_LEVELS; level++) {
    x = combine(r.f, vf_raise(identity(r.f), x, level), x);
  }
  vf y = combine(r.f, *total, x);
  if (r.exclusive) y = vf_raise(*total, y, 0);
  *total = combine(r.f, *total, (vf)vi_splat(((vi)x)[LANES - 1]));
  return r.reverse ? vf_reverse(y) : y;
}

KERNEL_INLINE void cumulate_walk(running r, walk w) {
  vf total = identity(r.f);
  for (size_t k = 0, vectors = w.count + (w.tail > 0); k < vectors; k++) {
    size_t i = r.reverse ? vectors - 1 - k : k;
    if (i < w.count) walk_store(w, i, advance_along(r, &total, walk_load(w, i)));
    else
      vf_store_part(w.y + i * LANES,
                    advance_along(r, &total, vf_first(walk_tail(w), w.tail, identity(r.f))),
                    w.tail);
  }
}

static void cumulate_along(const line_job *job) {
  running r = running_of(job->options);
  for (size_t line = 0; line < job->count; line++) {
    if (r.f.format != FOLD_FLOATS || r.f.op != FOLD_SUM) cumulate_walk(r, walk_along(job, line));
    else
      cumulate_walk((running){{FOLD_SUM, FOLD_FLOATS}, r.exclusive, r.reverse},
                    walk_along(job, line));
  }
}

static void cumulate_across(const line_job *job) {
  line_job j = *job;
  running r = running_of(j.options);
  vf totals[MOST_LINES_ACROSS / LANES];
  size_t whole = j.count / LANES, rest = j.count % LANES;
  for (size_t v = 0; v < divide_up(j.count, LANES); v++) totals[v] = identity(r.f);
  for (size_t i = 0; i < j.length; i++) {
    size_t row = r.reverse ? j.length - 1 - i : i;
    const float *x = j.x + row * j.x_stride;
    float *y = j.y + row * j.y_stride;
    for (size_t v = 0; v < whole; v++, x += LANES, y += LANES)
      vf_store(y, advance(r, &totals[v], vf_load(x)));
    if (rest) vf_store_part(y, advance(r, &totals[whole], vf_load_part(x, rest, j.end)), rest);
  }
}

const line_kernels PER_ISA(line_kernels) = {{softmax_along, softmax_across},
                                            {arg_max_along, arg_max_across},
                                            {cumulate_along, cumulate_across},
                                            arg_max_window};
