/* CpuAcc's reducing layers: which it takes, and what their plans share. */
#include "backends/cpu_acc/reduction/family.h"

/* ---- What it takes ---- */

static bool is_short_float(const tensor *t) {
  return type_is_float(t->type) && t->type != ULNA_FLOAT64;
}

static bool is_short_integer(const tensor *t) {
  return type_is_byte(t->type) || t->type == ULNA_INT16 || t->type == ULNA_BOOL;
}

static bool is_plain_int32(const tensor *t) { return t->type == ULNA_INT32 && !is_quantized(t); }

static bool has_floats(const layer_call *call) {
  return is_short_float(input_of(call, 0)) && is_short_float(output_of(call, 0));
}

static bool has_short_integers(const layer_call *call) {
  return is_short_integer(input_of(call, 0)) && is_short_integer(output_of(call, 0));
}

static bool has_steps(const layer_call *call) {
  return has_short_integers(call) && works_in_steps(call);
}

static const char *unless(bool takes) {
  return takes ? NULL : "it has no vectorised form for these types";
}

static const char *reduce_declines(const layer_call *call) {
  reduce_op op = call->params->reduce.op;
  if (reduces_wide(call)) return NULL;
  if (is_plain_int32(input_of(call, 0))) return unless(op != REDUCE_MEAN);
  if (op == REDUCE_MIN || op == REDUCE_MAX)
    return unless(has_floats(call) || has_short_integers(call));
  return unless(has_floats(call) || (has_steps(call) && op != REDUCE_PRODUCT));
}

static const char *pool_declines(const layer_call *call) {
  pool_op op = call->params->pool.op;
  return unless(has_floats(call) || (op == POOL_MAX && has_short_integers(call)) ||
                (op == POOL_AVERAGE && has_steps(call)));
}

static const char *arg_max_declines(const layer_call *call) {
  const tensor *input = input_of(call, 0);
  return unless((is_short_float(input) || is_short_integer(input) || is_plain_int32(input)) &&
                type_size(output_of(call, 0)->type) >= 4);
}

static const char *arg_max_pool_declines(const layer_call *call) {
  return unless(has_floats(call) && type_size(output_of(call, 1)->type) >= 4);
}

static const char *cumulate_declines(const layer_call *call) {
  return unless(has_floats(call) || is_plain_int32(input_of(call, 0)));
}

static const char *softmax_declines(const layer_call *call) {
  if (call->params->softmax.beta < 0x1p-32F) return "beta is tiny or negative";
  return unless(has_floats(call) || has_steps(call));
}

static const char *normalize_declines(const layer_call *call) {
  return unless(has_floats(call) || has_steps(call));
}

static const char *response_declines(const layer_call *call) {
  const local_response_norm_params *p = &call->params->local_response_norm;
  if (p->within_channel) return "its window slides within each channel";
  if (p->bias <= 0 || p->alpha < 0) return "its base may not be positive";
  return unless(has_floats(call));
}

static const char *resize_declines(const layer_call *call) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  if (call->params->resize.filter == RESIZE_NEAREST && same_encoding(input, output))
    return unless(type_size(input->type) > 0);
  return unless(input->type != ULNA_BOOL && (is_short_float(input) || is_short_integer(input)) &&
                (is_short_float(output) || is_short_integer(output)));
}

static const char *attention_declines(const layer_call *call) {
  for (int i = 0; i < call->layer->input_count; i++)
    if (input_of(call, i) && !is_short_float(input_of(call, i))) return unless(false);
  return unless(has_floats(call));
}

const acc_layer acc_reduction_layers[] = {
    {LAYER_REDUCE, plan_reduce, reduce_declines},
    {LAYER_POOL, plan_pool, pool_declines},
    {LAYER_ARG_MAX_POOL, plan_arg_max_pool, arg_max_pool_declines},
    {LAYER_ARG_MAX, plan_lines, arg_max_declines},
    {LAYER_CUMULATE, plan_lines, cumulate_declines},
    {LAYER_SOFTMAX, plan_lines, softmax_declines},
    {LAYER_NORMALIZE, plan_normalize, normalize_declines},
    {LAYER_LOCAL_RESPONSE_NORM, plan_response, response_declines},
    {LAYER_RESIZE, plan_resize, resize_declines},
    {LAYER_ATTENTION, plan_attention, attention_declines},
    {0},
};

/* ---- Operands ---- */

operand operand_of(const schedule *s, ulna_id id) {
  const tensor *t = &s->tensors[id];
  return (operand){id, ulna_tensor_count(t),
                   (element_source){.type = t->type,
                                    .size = type_size(t->type),
                                    .zero_point = unsigned_zero_point(t),
                                    .flip = byte_flip(t)}};
}

operand temporary_operand(schedule *s, ulna_type type, size_t count) {
  return (operand){schedule_temporary(s, size_multiply(count, type_size(type))), count,
                   (element_source){.type = type, .size = type_size(type)}};
}

void use_operand(schedule *s, element_source *source, const operand *x) {
  *source = x->source;
  schedule_use(s, &source->data, x->id);
  schedule_use_at(s, &source->end, x->id, x->count * x->source.size);
}

typedef struct widen_args {
  const lane_kernels *movers;
  element_source source;
  float *lanes;
  size_t count, tasks;
  bool as_integers;
} widen_args;

static void widen_task(const void *args, size_t task, void *scratch) {
  (void)scratch;
  const widen_args *a = args;
  size_t first = part_start(a->count, a->tasks, task);
  size_t count = part_start(a->count, a->tasks, task + 1) - first;
  a->movers->widen(&a->source, first, count, a->as_integers, a->lanes + first);
}

void widen_halves(planner *p, operand *x, bool keep_integers) {
  if (x->source.size != 2) return;
  bool as_integers = keep_integers && x->source.type == ULNA_INT16;
  operand wide = temporary_operand(p->s, as_integers ? ULNA_INT32 : ULNA_FLOAT32, x->count);
  size_t tasks = schedule_tasks(p->s, 0.05 * (double)x->count, x->count);
  widen_args *a = schedule_step(p->s, (step){"widen", widen_task, .tasks = tasks}, sizeof *a);
  if (!a) return;
  *a = (widen_args){lane_kernels_for(p->isa), .count = x->count, .tasks = tasks,
                    .as_integers = as_integers};
  use_operand(p->s, &a->source, x);
  schedule_use(p->s, &a->lanes, wide.id);
  *x = wide;
}

const float *read_lanes(const lane_kernels *k, const element_source *source, size_t first,
                        size_t count, float *scratch, const void **end) {
  *end = source->end;
  if (source->size == sizeof(float)) return (const float *)source->data + first;
  k->widen(source, first, count, false, scratch);
  *end = (char *)scratch + lanes_size(count);
  return scratch;
}

/* ---- Results ---- */

element_sink lane_sink(ulna_type type) {
  return (element_sink){.type = type, .size = type_size(type), .min = -INFINITY, .max = INFINITY};
}

element_sink sink_of(const tensor *t, output_range range) {
  element_sink sink = lane_sink(t->type);
  sink.min = range.min;
  sink.max = range.max;
  if (!is_short_integer(t)) return sink;
  int_range stored = quantized_range(t, range.min, range.max);
  sink.zero_point = zero_point_of(t, 0);
  sink.min = (float)(stored.min - sink.zero_point);
  sink.max = (float)(stored.max - sink.zero_point);
  if (sink.size == 1) sink.bytes = byte_output_of(t, range.min, range.max);
  return sink;
}

destination destination_of(planner *p, const layer_call *call, float factor) {
  const tensor *output = output_of(call, 0);
  destination d = {lane_kernels_for(p->isa),
                   sink_of(output, WHOLE_RANGE),
                   {factor},
                   .columns = (size_t)shape_last(&output->shape),
                   .id = call->layer->outputs[0]};
  d.chain = chain_absorb(p, &d.id);

  return d;
}

void use_destination(schedule *s, destination *field, const destination *d) {
  *field = *d;
  schedule_use(s, &field->sink.data, d->id);
  if (d->chain) chain_use(d->chain, s);
}

float *destination_lanes(const destination *d, size_t first, float *scratch) {
  bool is_direct = d->sink.type == ULNA_FLOAT32 && d->finish.factor == 1;
  return is_direct ? (float *)d->sink.data + first : scratch;
}

void destination_store(const destination *d, const float *lanes, size_t first, size_t count) {
  if ((const char *)lanes != d->sink.data + first * d->sink.size)
    d->movers->narrow(&d->sink, &d->finish, lanes, first, count);
  destination_chain(d, first, count);
}

void destination_chain(const destination *d, size_t first, size_t count) {
  while (d->chain && count) {
    size_t column = first % d->columns, columns = MIN(count, d->columns - column);
    size_t rows = columns == d->columns ? count / columns : 1;

    chain_run(d->chain, d->sink.data + first * d->sink.size, d->columns * d->sink.size,
              first / d->columns, rows, column, columns);
    first += rows * columns;
    count -= rows * columns;
  }
}

/* ---- Blocks ---- */

#define SHORTEST_BAND 32

block_grid block_grid_of(const schedule *s, axis_split split, size_t outers, size_t columns,
                         bool may_cut, double nanoseconds_each) {
  size_t elements = split.outer * split.length * split.inner;
  size_t tasks = schedule_tasks(s, nanoseconds_each * (double)elements, elements);
  block_grid g = {split, CLAMP(split.outer / tasks, 1, MAX(outers, 1)), 1,
                  MIN(columns, split.inner)};
  if (g.outers > WIDEST_LANES && g.outers < split.outer) g.outers -= g.outers % WIDEST_LANES;
  if (split.outer < tasks) {
    size_t parts = divide_up(tasks, split.outer);
    if (may_cut && split.inner <= columns && split.length >= parts * SHORTEST_BAND) g.bands = parts;
    else g.columns = MIN(g.columns, round_up(divide_up(split.inner, parts), WIDEST_LANES));
  }
  if (g.columns < split.inner) g.outers = 1;
  g.count = divide_up(split.outer, g.outers) * g.bands * divide_up(split.inner, g.columns);
  g.tasks = MIN(tasks, g.count);
  return g;
}

block block_at(const block_grid *grid, size_t index) {
  axis_split s = grid->split;
  block b = {.outer = index * grid->outers, .rows = s.length, .columns = s.inner};
  if (grid->columns < s.inner) {
    size_t across = divide_up(s.inner, grid->columns);
    b.outer = index / across;
    b.column = index % across * grid->columns;
    b.columns = MIN(grid->columns, s.inner - b.column);
  } else if (grid->bands > 1) {
    b.outer = index / grid->bands;
    b.band = index % grid->bands;
    size_t row = part_start(s.length, grid->bands, b.band);
    b.rows = part_start(s.length, grid->bands, b.band + 1) - row;
    b.start = row * s.inner;
  }
  b.outers = MIN(grid->outers, s.outer - b.outer);
  b.start += b.outer * s.length * s.inner + b.column;
  return b;
}
