/* Layers that compare elements: TopK and Unique. */
#include "graph/network.h"
#include "layers/movement.h"
#include "layers/reduction.h"

#define SIGN_BIT (UINT64_C(1) << 63)

/* An integer that orders and equates elements as their values do, with NaN above all. */
static uint64_t order_key(const tensor *t, size_t index) {
  if (!type_is_float(t->type))
    return (uint64_t)load_int(t, index) ^ (t->type == ULNA_UINT64 ? 0 : SIGN_BIT);
  double value = load_real(t, index) + 0.0;
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return isnan(value) ? UINT64_MAX : bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

/* Rows of keys, which compare as words in a dictionary do. */
typedef struct key_rows {
  uint64_t *keys;
  size_t width;
} key_rows;

static int compare_rows(key_rows rows, size_t a, size_t b) {
  const uint64_t *x = rows.keys + a * rows.width, *y = rows.keys + b * rows.width;
  for (size_t i = 0; i < rows.width; i++)
    if (x[i] != y[i]) return x[i] < y[i] ? -1 : 1;
  return 0;
}

/* A stable merge sort of row numbers. `spare` has room for as many. */
static void sort_rows(key_rows rows, size_t *order, size_t *spare, size_t count) {
  if (count < 2) return;
  size_t half = count / 2;
  sort_rows(rows, order, spare, half);
  sort_rows(rows, order + half, spare, count - half);
  memcpy(spare, order, half * sizeof *order);
  for (size_t left = 0, right = half, next = 0; left < half; next++) {
    bool take_right = right < count && compare_rows(rows, order[right], spare[left]) < 0;
    order[next] = take_right ? order[right++] : spare[left++];
  }
}

static ulna_status check_ordered(const layer_call *call) {
  const tensor *input = input_of(call, 0);
  TRY(require_not_complex(input));
  TRY(require_one_scale(input));
  for (int i = 1; i < call->layer->output_count; i++) TRY(output_indices(output_of(call, i)));
  return output_match(output_of(call, 0), input);
}

static ulna_status check_indices_fit(const layer_call *call, int64_t length) {
  for (int i = 1; i < call->layer->output_count; i++)
    TRY(require_can_index(output_of(call, i), length));
  return NULL;
}

/* ---- TopK ---- */

ulna_status top_k_check(layer_call *call) {
  TRY(require_indices(input_of(call, 1)));
  return check_ordered(call);
}

ulna_status top_k_shape(layer_call *call) {
  ulna_shape shape = input_of(call, 0)->shape;
  int axis;
  TRY(axis_resolve(call->params->top_k.axis, shape.rank, &axis));
  int64_t length = shape.dims[axis];
  TRY(size_read(input_of(call, 1), &shape.dims[axis]));
  REQUIRE(length == ULNA_OPEN || shape.dims[axis] <= length,
          "it cannot take %" PRId64 " of %" PRId64 " elements", shape.dims[axis], length);
  output_of(call, 0)->shape = output_of(call, 1)->shape = shape;
  call->scratch_size = size_multiply((size_t)MAX(length, 0), sizeof(uint64_t) + 2 * sizeof(size_t));
  return check_indices_fit(call, length);
}

ulna_status top_k_reference(layer_call *call) {
  const tensor *input = input_of(call, 0), *values = output_of(call, 0);
  int axis = axis_from_front(call->params->top_k.axis, input->shape.rank);
  axis_split s = split_around(&input->shape, axis, axis);
  size_t k = (size_t)values->shape.dims[axis];
  key_rows rows = {call->scratch, 1};
  size_t *order = (size_t *)(rows.keys + s.length);
  for (size_t line = 0; line < s.outer * s.inner; line++) {
    size_t from = line_start(s, line), to = line_start((axis_split){s.outer, k, s.inner}, line);
    for (size_t i = 0; i < s.length; i++) {
      uint64_t key = order_key(input, from + i * s.inner);
      rows.keys[i] = call->params->top_k.smallest ? key : ~key;
      order[i] = i;
    }
    sort_rows(rows, order, order + s.length, s.length);
    for (size_t i = 0; i < k; i++) {
      copy_span(values, to + i * s.inner, input, from + order[i] * s.inner, 1);
      store_int(output_of(call, 1), to + i * s.inner, (int64_t)order[i]);
    }
  }
  return NULL;
}

/* ---- Unique ---- */

/* The slices along an axis, grouped by value. Each array has an entry for each slice. */
typedef struct groups {
  key_rows rows;
  size_t *leader; /* the first slice that equals this one */
  size_t *firsts; /* the `count` distinct slices */
  size_t count;
  size_t *spare; /* four entries for each slice */
} groups;

static size_t groups_size(axis_split s) {
  return size_add(size_multiply(s.outer * s.length * s.inner, sizeof(uint64_t)),
                  size_multiply(s.length, 6 * sizeof(size_t)));
}

static uint64_t hash_row(key_rows rows, size_t row) {
  uint64_t hash = 0;
  for (size_t i = 0; i < rows.width; i++) {
    hash = (hash ^ rows.keys[row * rows.width + i]) * UINT64_C(0x9e3779b97f4a7c15);
    hash = (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93);
  }
  return hash ^ hash >> 32;
}

static groups group_slices(const tensor *input, axis_split s, void *memory) {
  groups g = {{memory, s.outer * s.inner}};
  g.leader = (size_t *)(g.rows.keys + s.length * g.rows.width);
  g.firsts = g.leader + s.length;
  g.spare = g.firsts + s.length;
  for (size_t outer = 0, at = 0; outer < s.outer; outer++)
    for (size_t slice = 0; slice < s.length; slice++)
      for (size_t i = 0; i < s.inner; i++)
        g.rows.keys[slice * g.rows.width + outer * s.inner + i] = order_key(input, at++);

  size_t *table = g.spare, slots = 1;
  while (slots < 2 * s.length) slots *= 2;
  if (s.length) memset(table, 0xff, slots * sizeof *table);
  for (size_t slice = 0; slice < s.length; slice++) {
    size_t slot = hash_row(g.rows, slice) & (slots - 1);
    while (table[slot] != SIZE_MAX && compare_rows(g.rows, table[slot], slice))
      slot = (slot + 1) & (slots - 1);
    if (table[slot] == SIZE_MAX) table[slot] = g.firsts[g.count++] = slice;
    g.leader[slice] = table[slot];
  }
  return g;
}

/* Counting in linear time takes memory, so this one shape function uses its scratch. A run
 * provides that beforehand, and elsewhere it is borrowed. */
static ulna_status count_groups(layer_call *call, int axis, int64_t *count) {
  const ulna_allocator *allocator = &call->network->module->region.allocator;
  axis_split s = split_around(&input_of(call, 0)->shape, axis, axis);
  void *memory = call->scratch ? call->scratch : memory_allocate(allocator, call->scratch_size);
  if (!memory) return out_of_memory();
  *count = (int64_t)group_slices(input_of(call, 0), s, memory).count;
  if (!call->scratch) memory_release(allocator, memory);
  return NULL;
}

ulna_status unique_check(layer_call *call) { return check_ordered(call); }

ulna_status unique_shape(layer_call *call) {
  ulna_shape shape = input_of(call, 0)->shape;
  int axis;
  TRY(axis_resolve(call->params->unique.axis, shape.rank, &axis));
  int64_t length = shape.dims[axis];
  if (shape_is_known(&shape)) call->scratch_size = groups_size(split_around(&shape, axis, axis));
  shape.dims[axis] = length ? ULNA_OPEN : 0;
  if (input_of(call, 0)->data && length) TRY(count_groups(call, axis, &shape.dims[axis]));
  output_of(call, 0)->shape = shape;
  for (int i = 1; i < call->layer->output_count; i++)
    if (output_of(call, i))
      output_of(call, i)->shape = (ulna_shape){1, {i == 1 ? length : shape.dims[axis]}};
  return check_indices_fit(call, length + (output_of(call, 3) != NULL));
}

static void store_sizes(const tensor *output, const size_t *values) {
  for (size_t i = 0, count = output ? ulna_tensor_count(output) : 0; i < count; i++)
    store_int(output, i, (int64_t)values[i]);
}

ulna_status unique_reference(layer_call *call) {
  const tensor *input = input_of(call, 0);
  int axis = axis_from_front(call->params->unique.axis, input->shape.rank);
  axis_split s = split_around(&input->shape, axis, axis);
  groups g = group_slices(input, s, call->scratch);
  if (call->params->unique.sorted) sort_rows(g.rows, g.firsts, g.spare, g.count);
  size_t *place = g.spare, *inverse = place + s.length, *counts = inverse + s.length;
  for (size_t i = 0; i < g.count; i++) {
    place[g.firsts[i]] = i;
    counts[i] = 0;
    for (size_t outer = 0; outer < s.outer; outer++)
      copy_span(output_of(call, 0), (outer * g.count + i) * s.inner, input,
                (outer * s.length + g.firsts[i]) * s.inner, s.inner);
  }
  for (size_t slice = 0; slice < s.length; slice++) {
    inverse[slice] = place[g.leader[slice]];
    counts[inverse[slice]]++;
  }
  store_sizes(output_of(call, 1), inverse);
  store_sizes(output_of(call, 2), g.firsts);
  store_sizes(output_of(call, 3), counts);
  return NULL;
}
