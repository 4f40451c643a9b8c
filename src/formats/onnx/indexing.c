/* Operators that pick or place elements by index. */
#include "formats/onnx/node.h"

static ulna_id lower_gather(onnx_node *n) {
  return emit_gather(n->e, onnx_held_input(n, 0), onnx_input(n, 1), onnx_int(n, "axis", 0), NEW);
}

static ulna_id lower_gather_elements(onnx_node *n) {
  return gather_elements(n->e, onnx_held_input(n, 0), onnx_input(n, 1), onnx_int(n, "axis", 0));
}

static ulna_id lower_gather_nd(onnx_node *n) {
  layer_params p = {.gather_nd.batch_dims = onnx_int(n, "batch_dims", 0)};
  return emit(n->e, LAYER_GATHER_ND, &p, IDS(onnx_held_input(n, 0), onnx_input(n, 1)), NEW);
}

static ulna_id scatter(onnx_node *n, scatter_op op, ulna_id x, ulna_id updates) {
  layer_params p = n->variant == LAYER_SCATTER_ND
                       ? (layer_params){.scatter_nd.op = op}
                       : (layer_params){.scatter_elements = {op, onnx_int(n, "axis", 0)}};
  return emit(n->e, n->variant, &p, IDS(x, onnx_input(n, 1), updates), NEW);
}

/* The sums are wide, so that they overflow no sooner than they must. */
static ulna_id scatter_mean(onnx_node *n, ulna_id x, ulna_id updates) {
  emitter *e = n->e;
  ulna_type type = emitted(e, x).type;
  ulna_type wide = type_is_float(type) ? ULNA_FLOAT64 : type == ULNA_UINT64 ? type : ULNA_INT64;
  ulna_id sums = scatter(n, SCATTER_ADD, emit_cast(e, x, wide), emit_cast(e, updates, wide));
  ulna_id one = emit_scalar(e, sums, 1);
  ulna_id counts = scatter(n, SCATTER_ADD, filled(e, emit_shape(e, x), one),
                           filled(e, emit_shape(e, updates), one));
  return emit_cast(e, combine(e, type_is_float(type) ? BINARY_DIV : BINARY_FLOOR_DIV, sums, counts),
                   type);
}

static ulna_id lower_scatter(onnx_node *n) {
  enum { MEAN = SCATTER_MAX + 1 }; /* the others are in the order of scatter_op */
  int op =
      onnx_choice(n, "reduction", CHOICES("none", "add", "sub", "mul", "min", "max", "mean"), 0);
  ulna_id x = onnx_input(n, 0), updates = onnx_input(n, 2);
  if (n->variant == LAYER_SCATTER_ELEMENTS && emitted(n->e, onnx_input(n, 1)).shape.rank == 1 &&
      emitted(n->e, x).shape.rank > 1)
    return onnx_malformed(n, "the indices must have the rank of the data");
  return op == MEAN ? scatter_mean(n, x, updates) : scatter(n, op, x, updates);
}

static ulna_id lower_tensor_scatter(onnx_node *n) {
  emitter *e = n->e;
  ulna_id cache = onnx_input(n, 0), update = onnx_input(n, 1);
  int rank = onnx_rank(n, cache), axis = onnx_axis(n, cache, onnx_int(n, "axis", -2));
  ulna_id places = spread(e, positions_along(e, update, axis), rank - 1 - axis);
  if (onnx_has_input(n, 2)) places = plus(e, places, spread(e, onnx_input(n, 2), rank - 1));
  if (onnx_choice(n, "mode", CHOICES("linear", "circular"), 0))
    places = combine(e, BINARY_FLOOR_MOD, places, emit_dim(e, cache, axis));
  places = broadcast_to(e, places, emit_shape(e, update));
  layer_params p = {.scatter_elements.axis = axis};
  return emit(e, LAYER_SCATTER_ELEMENTS, &p, IDS(cache, places, update), NEW);
}

static ulna_id lower_one_hot(onnx_node *n) {
  emitter *e = n->e;
  ulna_id indices = emit_cast(e, onnx_input(n, 0), ULNA_INT64), values = onnx_exact_input(n, 2);
  ulna_id depth = as_scalar(e, emit_cast(e, onnx_input(n, 1), ULNA_INT64));
  indices = choose(e, combine_with(e, BINARY_LESS, indices, 0), plus(e, indices, depth), indices);
  ulna_id off = emit_gather(e, values, emit_int(e, 0), 0, NEW);
  ulna_id on = emit_gather(e, values, emit_int(e, 1), 0, NEW);
  n->float_type = onnx_input_type(n, 2);
  layer_params p = {.one_hot.axis = onnx_int(n, "axis", -1)};
  return emit(e, LAYER_ONE_HOT, &p, IDS(indices, depth, on, off), NEW);
}

static ulna_id lower_non_zero(onnx_node *n) {
  ulna_id coordinates = emit(n->e, LAYER_NON_ZERO, NULL, IDS(onnx_input(n, 0)), NEW);
  return emit_transpose(n->e, coordinates, INT64S(1, 0), NEW);
}

/* Without an axis, these operators work on the flattened input. */
static ulna_id flat_unless_axis(onnx_node *n, ulna_id x) {
  return onnx_attribute_of(n, "axis", ATTRIBUTE_INT) ? x : spread(n->e, x, 0);
}

static ulna_id lower_compress(onnx_node *n) {
  emitter *e = n->e;
  ulna_id kept = emit_squeeze(e, emit(e, LAYER_NON_ZERO, NULL, IDS(onnx_input(n, 1)), NEW), 1, NEW);
  return emit_gather(e, flat_unless_axis(n, onnx_held_input(n, 0)), kept, onnx_int(n, "axis", 0),
                     NEW);
}

static ulna_id lower_unique(onnx_node *n) {
  enum { VALUES, INVERSE, FIRST, COUNTS };
  ulna_id outputs[] = {NEW, NEW, NEW, NEW};
  layer_params p = {.unique = {onnx_int(n, "axis", 0), onnx_flag(n, "sorted", true)}};
  emit_many(n->e, LAYER_UNIQUE, &p, IDS(flat_unless_axis(n, onnx_input(n, 0))), outputs, 4);
  onnx_set_output(n, 1, outputs[FIRST]);
  onnx_set_output(n, 2, outputs[INVERSE]);
  onnx_set_output(n, 3, outputs[COUNTS]);
  return outputs[VALUES];
}

static ulna_id lower_top_k(onnx_node *n) {
  onnx_ignore(n, "sorted"); /* they always are */
  ulna_id k = n->opset < 10 ? emit_int(n->e, onnx_required_int(n, "k")) : onnx_input(n, 1);
  ulna_id outputs[] = {NEW, NEW};
  layer_params p = {.top_k = {onnx_int(n, "axis", -1), !onnx_flag(n, "largest", true)}};
  emit_many(n->e, LAYER_TOP_K, &p, IDS(onnx_input(n, 0), k), outputs, 2);
  onnx_set_output(n, 1, outputs[1]);
  return outputs[0];
}

const onnx_operator onnx_indexing_operators[] = {
    {"Gather", lower_gather, 2, 2},
    {"GatherElements", lower_gather_elements, 2, 2},
    {"GatherND", lower_gather_nd, 2, 2},
    {"Scatter", lower_scatter, 3, 3, LAYER_SCATTER_ELEMENTS},
    {"ScatterElements", lower_scatter, 3, 3, LAYER_SCATTER_ELEMENTS},
    {"ScatterND", lower_scatter, 3, 3, LAYER_SCATTER_ND},
    {"TensorScatter", lower_tensor_scatter, 2, 3},
    {"OneHot", lower_one_hot, 3, 3},
    {"NonZero", lower_non_zero, 1, 1},
    {"Compress", lower_compress, 2, 2},
    {"Unique", lower_unique, 1, 1},
    {"TopK", lower_top_k, 1, 2},
    {0},
};
