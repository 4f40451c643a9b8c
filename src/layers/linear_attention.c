/* LinearAttention. */
#include "layers/linear_attention.h"

linear_sizes linear_sizes_of(const layer_call *call) {
  const int64_t *query = call->tensors[call->layer->inputs[LINEAR_QUERY]].shape.dims;
  const tensor *decay = input_of(call, LINEAR_DECAY), *rate = input_of(call, LINEAR_RATE);
  return (linear_sizes){.batch = (size_t)query[0],
                        .steps = (size_t)query[1],
                        .heads = (size_t)query[2],
                        .queries = (size_t)query[3],
                        .depth = (size_t)query[4],
                        .width = (size_t)shape_last(&input_of(call, LINEAR_VALUE)->shape),
                        .decays = decay ? (size_t)shape_last(&decay->shape) : 0,
                        .rates = rate ? (size_t)shape_last(&rate->shape) : 0};
}

ulna_status linear_attention_check(layer_call *call) {
  for (int i = 0; i < LINEAR_INPUTS; i++) TRY(require_float(input_of(call, i)));
  for (int i = 0; i < call->layer->output_count; i++)
    if (output_of(call, i)) TRY(output_match(output_of(call, i), input_of(call, LINEAR_QUERY)));
  return NULL;
}

ulna_status linear_attention_shape(layer_call *call) {
  const ulna_shape *query = &input_of(call, LINEAR_QUERY)->shape;
  REQUIRE(query->rank == 5, "the query has shape %s, and must have rank 5", shape_text(query).text);
  int64_t batch = query->dims[0], steps = query->dims[1], heads = query->dims[2];
  int64_t depth = query->dims[4], width = shape_last(&input_of(call, LINEAR_VALUE)->shape);
  const ulna_shape wanted[] = {[LINEAR_KEY] = {4, {batch, steps, heads, depth}},
                               [LINEAR_VALUE] = {4, {batch, steps, heads, width}},
                               [LINEAR_STATE] = {4, {batch, heads, depth, width}},
                               [LINEAR_DECAY] = {4, {batch, steps, heads, depth}},
                               [LINEAR_RATE] = {3, {batch, steps, heads}}};
  for (int i = LINEAR_KEY; i < LINEAR_INPUTS; i++) {
    const tensor *t = input_of(call, i);
    ulna_shape shape = wanted[i];
    if (t && i >= LINEAR_DECAY && shape_last(&t->shape) == 1) shape.dims[shape.rank - 1] = 1;
    REQUIRE(!t || shape_fits(&t->shape, &shape), "'%s' has shape %s, where the query %s needs %s",
            t->name, shape_text(&t->shape).text, shape_text(query).text, shape_text(&shape).text);
  }
  const ulna_shape made[] = {{5, {batch, steps, heads, query->dims[3], width}},
                             wanted[LINEAR_STATE],
                             {5, {batch, steps, heads, depth, width}}};
  for (int i = 0; i < call->layer->output_count; i++)
    if (output_of(call, i)) output_of(call, i)->shape = made[i];
  call->scratch_size = (size_t)MAX(depth, 0) * sizeof(double);
  return NULL;
}

/* The columns of a state do not depend on each other. `at` counts the heads of all steps. */
static void advance_column(const layer_call *call, const linear_sizes *s, size_t at, size_t column,
                           double *state) {
  const tensor *key = input_of(call, LINEAR_KEY), *all = output_of(call, LINEAR_ALL_STATES);
  double value = load_real(input_of(call, LINEAR_VALUE), at * s->width + column);
  for (size_t i = 0; s->decays && i < s->depth; i++)
    state[i] *= load_real(input_of(call, LINEAR_DECAY), at * s->decays + i % s->decays);
  for (size_t i = 0; s->rates && i < s->depth; i++)
    value -= load_real(key, at * s->depth + i) * state[i];
  if (s->rates) value *= load_real(input_of(call, LINEAR_RATE), s->rates > 1 ? at : at / s->heads);
  for (size_t i = 0; i < s->depth; i++) {
    state[i] += load_real(key, at * s->depth + i) * value;
    if (all) store_real(all, (at * s->depth + i) * s->width + column, state[i]);
  }
  for (size_t row = at * s->queries; row < (at + 1) * s->queries; row++) {
    double sum = 0;
    for (size_t i = 0; i < s->depth; i++)
      sum += load_real(input_of(call, LINEAR_QUERY), row * s->depth + i) * state[i];
    store_real(output_of(call, LINEAR_OUTPUT), row * s->width + column, sum);
  }
}

ulna_status linear_attention_reference(layer_call *call) {
  linear_sizes s = linear_sizes_of(call);
  const tensor *first = input_of(call, LINEAR_STATE), *last = output_of(call, LINEAR_LAST_STATE);
  double *state = call->scratch;
  for (size_t matrix = 0; matrix < s.batch * s.heads; matrix++) {
    for (size_t column = 0; column < s.width; column++) {
      size_t top = matrix * s.depth * s.width + column;
      for (size_t i = 0; i < s.depth; i++)
        state[i] = first ? load_real(first, top + i * s.width) : 0;
      for (size_t step = 0; step < s.steps; step++)
        advance_column(call, &s, (matrix / s.heads * s.steps + step) * s.heads + matrix % s.heads,
                       column, state);
      for (size_t i = 0; last && i < s.depth; i++) store_real(last, top + i * s.width, state[i]);
    }
  }
  return NULL;
}
