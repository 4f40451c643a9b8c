/* StableHLO's gather and scatter, as GatherNd and ScatterNd.
 *
 * Both relate windows of an operand to a "packed" tensor, the result or the updates. The operand's
 * axes are put in an order in which the first few are indexed cell by cell, and the windows cover
 * the others whole. */
#include "formats/formulas.h"
#include "formats/tflite/stablehlo.h"

typedef struct window_plan {
  int rank, mapped, indexed; /* of the operand's axes: all, those with starts, and the first few */
  int64_t order[ULNA_MAX_RANK]; /* the operand's axis at each place */
  int64_t sizes[ULNA_MAX_RANK]; /* of the window, by place */
  int batch_rank, packed_rank;
  /* The packed tensor's axes: the batch's, and then the window's by place, with their sizes. */
  int64_t packed_order[ULNA_MAX_RANK], packed_sizes[ULNA_MAX_RANK];
} window_plan;

static void order_axes(tflite_node *n, const int64_t *sizes, window_plan *p) {
  unsigned placed = stablehlo_axes(n, n->options.index_map, p->rank, p->order);
  int count = p->mapped = __builtin_popcount(placed);
  for (int pass = 0; pass < 2; pass++) {
    p->indexed = count;
    for (int axis = 0; axis < p->rank; axis++) {
      bool is_whole = sizes[axis] == tflite_dim(n, 0, axis);
      if (!(placed >> axis & 1) && is_whole == (pass == 1)) p->order[count++] = axis;
    }
  }
  for (int place = 0; place < p->rank; place++) p->sizes[place] = sizes[p->order[place]];
}

/* `packed_input` is the input that gives the window's sizes, or -1 if the options do. */
static void plan_windows(tflite_node *n, int packed_input, window_plan *p) {
  const tflite_options *o = &n->options;
  int index_rank = tflite_rank(n, 1);
  *p = (window_plan){tflite_rank(n, 0),
                     .batch_rank = index_rank - (o->index_vector_dim < index_rank)};
  NODE_REQUIRE(n, o->index_vector_dim >= 0 && o->index_vector_dim <= index_rank,
               "index_vector_dim is outside the indices");
  int64_t collapsed_axes[ULNA_MAX_RANK], window_axes[ULNA_MAX_RANK] = {0};
  unsigned collapsed = stablehlo_axes(n, o->collapsed_dims, p->rank, collapsed_axes);
  p->packed_rank = p->batch_rank + p->rank - __builtin_popcount(collapsed);
  unsigned in_window = stablehlo_axes(n, o->window_dims, p->packed_rank, window_axes);
  NODE_REQUIRE(n,
               p->packed_rank <= ULNA_MAX_RANK &&
                   __builtin_popcount(in_window) == p->packed_rank - p->batch_rank,
               "its window's axes do not add up to the operand's rank");

  int64_t sizes[ULNA_MAX_RANK] = {0}, packed_axis[ULNA_MAX_RANK];
  for (int axis = 0, next = 0; axis < p->rank; axis++) {
    packed_axis[axis] = collapsed >> axis & 1 ? -1 : window_axes[next++];
    if (packed_axis[axis] < 0) sizes[axis] = 1;
    else if (packed_input >= 0) sizes[axis] = tflite_dim(n, packed_input, (int)packed_axis[axis]);
    else sizes[axis] = (size_t)axis < o->sizes.count ? option_at(o->sizes, (size_t)axis) : -1;
    NODE_REQUIRE(n, sizes[axis] >= 0 && sizes[axis] <= tflite_dim(n, 0, axis),
                 "its window does not fit the operand along axis %d", axis);
  }
  order_axes(n, sizes, p);
  int count = 0;
  for (int axis = 0; axis < p->packed_rank; axis++)
    if (!(in_window >> axis & 1)) p->packed_order[count++] = axis;
  for (int place = 0; place < p->rank; place++) {
    if (packed_axis[p->order[place]] < 0) continue;
    p->packed_sizes[count] = p->sizes[place];
    p->packed_order[count++] = packed_axis[p->order[place]];
  }
}

/* Where each window starts along the indexed axes, as [batch..., indexed]. */
static ulna_id emit_starts(tflite_node *n, const window_plan *p) {
  emitter *e = n->e;
  int vector_axis = n->options.index_vector_dim;
  ulna_id starts = emit_cast(e, input_id(n, 1), ULNA_INT64);
  if (vector_axis == tflite_rank(n, 1)) starts = emit_unsqueeze(e, starts, -1, NEW);
  if (e->status || p->batch_rank >= ULNA_MAX_RANK) return ULNA_NONE;
  int64_t order[ULNA_MAX_RANK], amounts[2 * ULNA_MAX_RANK] = {0};
  for (int i = 0; i < p->batch_rank; i++) order[i] = i + (i >= vector_axis);
  order[p->batch_rank] = vector_axis;
  starts = emit_transpose(e, starts, order, p->batch_rank + 1, NEW);
  if (p->indexed == p->mapped) return starts;
  amounts[2 * p->batch_rank + 1] = p->indexed - p->mapped;
  ulna_id pairs = emit_reshape(e, emit_ints(e, amounts, 2 * p->batch_rank + 2), INT64S(-1, 2), NEW);
  return emit(e, LAYER_PAD, NULL, IDS(starts, pairs), NEW);
}

/* The coordinates of each window's cells, as [batch..., cells, indexed]. */
static ulna_id emit_cells(tflite_node *n, const window_plan *p, ulna_id starts) {
  emitter *e = n->e;
  ulna_shape block = {p->indexed};
  for (int i = 0; i < p->indexed; i++) block.dims[i] = p->sizes[i];
  emit_fail(e, shape_check(&block));
  if (e->status) return ULNA_NONE;
  int64_t strides[ULNA_MAX_RANK];
  shape_strides(&block, strides);
  ulna_id numbers = count_to(e, emit_int(e, shape_product(&block, 0, block.rank)));
  ulna_id offsets = emit_unsqueeze(e, numbers, 1, NEW);
  offsets = combine(e, BINARY_FLOOR_DIV, offsets, emit_ints(e, strides, p->indexed));
  offsets = combine(e, BINARY_FLOOR_MOD, offsets, emit_ints(e, p->sizes, p->indexed));
  return plus(e, emit_unsqueeze(e, starts, -2, NEW), offsets);
}

static ulna_id undo_transpose(emitter *e, ulna_id x, const int64_t *order, int rank, ulna_id out) {
  int64_t inverse[ULNA_MAX_RANK];
  for (int i = 0; i < rank; i++) inverse[order[i]] = i;
  return emit_transpose(e, x, inverse, rank, out);
}

/* A window that would leave the operand is moved back into it. */
static void lower_gather(tflite_node *n) {
  emitter *e = n->e;
  window_plan p;
  plan_windows(n, -1, &p);
  if (e->status) return;
  ulna_id x = tflite_relabel(n, input_id(n, 0), output_id(n, 0));
  x = emit_transpose(e, x, p.order, p.rank, NEW);
  ulna_id starts = emit_starts(n, &p), sizes = emit_ints(e, p.sizes, p.indexed);
  ulna_id last = minus(e, dims_of(e, x, 0, p.indexed), sizes);
  starts = combine(e, BINARY_MAXIMUM, starts, emit_int(e, 0));
  starts = combine(e, BINARY_MINIMUM, starts, last);
  x = emit(e, LAYER_GATHER_ND, NULL, IDS(x, emit_cells(n, &p, starts)), NEW);
  ulna_id extent = emit_ints(e, p.packed_sizes + p.batch_rank, p.packed_rank - p.batch_rank);
  ulna_id shape = JOIN(e, dims_of(e, starts, 0, p.batch_rank), extent);
  x = reshaped(e, x, shape);
  undo_transpose(e, x, p.packed_order, p.packed_rank, output_id(n, 0));
}

static scatter_op body_scatter_op(tflite_node *n) {
  switch (stablehlo_body_op(n)) {
  case BODY_KEEPS_SECOND: return SCATTER_UPDATE;
  case BINARY_ADD: return SCATTER_ADD;
  case BINARY_SUB: return SCATTER_SUB;
  case BINARY_MUL: return SCATTER_MUL;
  case BINARY_MINIMUM: return SCATTER_MIN;
  case BINARY_MAXIMUM: return SCATTER_MAX;
  default: break;
  }
  emit_fail(n->e,
            unsupported("its body must replace, add, subtract, multiply, or take an extreme"));
  return SCATTER_UPDATE;
}

/* Sends cells outside the operand to the spare row after its last. */
static ulna_id divert_outside(emitter *e, ulna_id cells, ulna_id x, int indexed) {
  static const int64_t first_only[ULNA_MAX_RANK] = {1};
  ulna_id dims = dims_of(e, x, 0, indexed);
  ulna_id below = combine(e, BINARY_LESS, cells, emit_int(e, 0));
  ulna_id above = combine(e, BINARY_GREATER_EQUAL, cells, dims);
  ulna_id outside = combine(e, BINARY_OR, below, above);
  outside = reduce_along(e, REDUCE_MAX, outside, -1, true);
  ulna_id spare = times(e, dims, emit_ints(e, first_only, indexed));
  return choose(e, outside, spare, cells);
}

/* Updates that fall outside the operand are dropped. */
static void lower_scatter(tflite_node *n) {
  static const int64_t spare_row[2 * ULNA_MAX_RANK] = {0, 1};
  emitter *e = n->e;
  NODE_SUPPORTS(n, n->input_count == 3, "it must update one tensor");
  layer_params params = {.scatter_nd = {body_scatter_op(n)}};
  window_plan p;
  plan_windows(n, 2, &p);
  if (e->status) return;
  ulna_id x = emit_transpose(e, input_id(n, 0), p.order, p.rank, NEW);
  ulna_id cells = divert_outside(e, emit_cells(n, &p, emit_starts(n, &p)), x, p.indexed);
  ulna_id whole = emit_ints(e, p.sizes + p.indexed, p.rank - p.indexed);
  ulna_id shape = JOIN(e, dims_of(e, cells, 0, p.batch_rank + 1), whole);
  ulna_id updates = emit_transpose(e, input_id(n, 2), p.packed_order, p.packed_rank, NEW);
  updates = reshaped(e, updates, shape);
  ulna_id pairs = emit_reshape(e, emit_ints(e, spare_row, 2 * p.rank), INT64S(p.rank, 2), NEW);
  x = emit(e, LAYER_PAD, NULL, IDS(x, pairs), NEW);
  x = emit(e, LAYER_SCATTER_ND, &params, IDS(x, cells, updates), NEW);
  undo_transpose(e, emit_slice(e, x, 0, 0, -1, NEW), p.order, p.rank, output_id(n, 0));
}

const tflite_operator tflite_stablehlo_indexing[] = {
    {"STABLEHLO_GATHER", 201, 2, lower_gather, 0, HLO_GATHER_OPTIONS},
    {"STABLEHLO_SCATTER", 190, 3, lower_scatter, 0, HLO_SCATTER_OPTIONS},
    {0},
};
