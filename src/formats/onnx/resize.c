/* Resize, and Upsample before it. */
#include <string.h>

#include "formats/onnx/shared.h"
#include "graph/element.h"

typedef struct resize_target {
  ulna_id sizes, scales, axes;
} resize_target;

static void read_sampling(onnx_node *n, resize_rounding usual, resize_params *p) {
  /* All three are in the order of their enums. */
  p->grid = onnx_choice(n, "coordinate_transformation_mode",
                        CHOICES("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel",
                                "half_pixel_symmetric", "tf_half_pixel_for_nn"),
                        n->opset < 11 ? GRID_ASYMMETRIC : GRID_HALF_PIXEL);
  p->rounding =
      onnx_choice(n, "nearest_mode",
                  CHOICES("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"), usual);
  p->filter = onnx_choice(n, "mode", CHOICES("linear", "nearest", "cubic"), RESIZE_NEAREST);
  p->cubic_a = onnx_float(n, "cubic_coeff_a", p->cubic_a);
  p->exclude_outside = onnx_flag(n, "exclude_outside", false);
  p->antialias = onnx_flag(n, "antialias", false);
  onnx_ignore(n, "extrapolation_value"); /* only tf_crop_and_resize samples outside */
}

/* Gives all the axes one scale, the least or the greatest that `sizes` asks for. */
static void keep_aspect_ratio(emitter *e, ulna_id x, reduce_op pick, resize_target *target) {
  ulna_id dims = emit_cast(e, emit_gather(e, emit_shape(e, x), target->axes, 0, NEW), ULNA_FLOAT32);
  ulna_id wanted = over(e, emit_cast(e, target->sizes, ULNA_FLOAT32), dims);
  target->scales = broadcast_to(e, reduce_along(e, pick, wanted, 0, true), emit_shape(e, dims));
  ulna_id sizes = combine_with(e, BINARY_ADD, times(e, dims, target->scales), 0.5);
  target->sizes = emit_cast(e, sizes, ULNA_INT64);
}

/* True if the batch and channels are known to keep their sizes. */
static bool is_spatial(emitter *e, ulna_id x, const resize_target *target) {
  tensor list = emitted(e, target->sizes != ULNA_NONE ? target->sizes : target->scales);
  if (!list.data || ulna_tensor_count(&list) < 3 || list.type == ULNA_COMPLEX64) return false;
  for (int i = 0; i < 2; i++)
    if (load_real(&list, (size_t)i) !=
        (double)(target->sizes != ULNA_NONE ? known_dim(e, x, i) : 1))
      return false;
  return true;
}

/* Makes a list for all the axes into one for a channels-last tensor. */
static ulna_id list_channels_last(emitter *e, ulna_id list, int rank, bool spatial) {
  if (list == ULNA_NONE) return list;
  if (spatial) return emit_slice(e, list, 0, 2, INT64_MAX, NEW);
  return emit_gather(e, list, JOIN(e, LIST_OF(e, 0), axis_range(e, 2, rank), LIST_OF(e, 1)), 0,
                     NEW);
}

static ulna_id resize(onnx_node *n, ulna_id x, resize_target t, resize_rounding usual) {
  emitter *e = n->e;
  layer_params p = layer_defaults(LAYER_RESIZE);
  read_sampling(n, usual, &p.resize);
  int rank = onnx_rank(n, x);
  bool all_axes = t.axes == ULNA_NONE;
  if (all_axes) t.axes = axis_range(e, 0, rank);
  bool spatial = all_axes && is_spatial(e, x, &t);
  int policy = onnx_choice(n, "keep_aspect_ratio_policy",
                           CHOICES("stretch", "not_larger", "not_smaller"), 0);
  if (policy && t.sizes != ULNA_NONE) {
    keep_aspect_ratio(e, x, policy == 1 ? REDUCE_MIN : REDUCE_MAX, &t);
    spatial = false;
  }
  if (rank < 3) return emit(e, LAYER_RESIZE, &p, IDS(x, t.sizes, t.scales, t.axes), NEW);
  if (all_axes) {
    t = (resize_target){list_channels_last(e, t.sizes, rank, spatial),
                        list_channels_last(e, t.scales, rank, spatial),
                        spatial ? axis_range(e, 1, rank - 1) : t.axes};
  } else {
    ulna_id moved = JOIN(e, LIST_OF(e, 0, rank - 1), axis_range(e, 1, rank - 1));
    t.axes = emit_gather(e, moved, t.axes, 0, NEW);
  }
  x = emit_channels_last(e, x, rank, NEW);
  ulna_id y = emit(e, LAYER_RESIZE, &p, IDS(x, t.sizes, t.scales, t.axes), NEW);
  return emit_channels_first(e, y, rank, NEW);
}

/* In opset 10 the nearest cell is the next one along an axis that shrinks, and else the one before.
 */
static ulna_id resize_of_opset_10(onnx_node *n, ulna_id x, ulna_id scales) {
  emitter *e = n->e;
  bool nearest = onnx_choice(n, "mode", CHOICES("linear", "nearest"), 1);
  tensor least = emitted(e, emit_reduce(e, REDUCE_MIN, scales, ULNA_NONE, false, NEW));
  if (nearest && !(least.data && load_real(&least, 0) >= 1)) {
    ulna_id shrinking = combine_with(e, BINARY_MINIMUM, scales, 1);
    x = resize(n, x, (resize_target){ULNA_NONE, shrinking, ULNA_NONE}, NEAREST_CEIL);
    scales = combine_with(e, BINARY_MAXIMUM, scales, 1);
  }
  return resize(n, x, (resize_target){ULNA_NONE, scales, ULNA_NONE}, NEAREST_FLOOR);
}

/* ---- tf_crop_and_resize, one axis at a time ---- */

static ulna_id entry(emitter *e, ulna_id list, int index) {
  return emit_cast(e, emit_slice(e, list, 0, index, index + 1, NEW), ULNA_FLOAT32);
}

/* `count` even steps from one fraction of `last` to another. A single one lies halfway. */
static ulna_id crop_positions(emitter *e, ulna_id from, ulna_id to, ulna_id last, ulna_id count) {
  ulna_id steps = emit_cast(e, count_to(e, emit_cast(e, count, ULNA_INT64)), ULNA_FLOAT32);
  ulna_id offsets = over(e, times(e, times(e, steps, minus(e, to, from)), last),
                         combine_with(e, BINARY_SUB, count, 1));
  return choose(e, combine_with(e, BINARY_GREATER, count, 1),
                plus(e, times(e, from, last), offsets),
                times(e, scaled(e, plus(e, from, to), 0.5), last));
}

static ulna_id cells_at(emitter *e, ulna_id x, int axis, ulna_id positions, ulna_id last) {
  positions = combine(e, BINARY_MINIMUM, combine_with(e, BINARY_MAXIMUM, positions, 0), last);
  return emit_gather(e, x, emit_cast(e, positions, ULNA_INT64), axis, NEW);
}

static ulna_id sample_axis(onnx_node *n, ulna_id x, int axis, ulna_id at, ulna_id last) {
  static const struct {
    unary_op op;
    float shift;
  } roundings[] = {{UNARY_CEIL, -0.5F}, {UNARY_FLOOR, 0.5F}, {UNARY_FLOOR}, {UNARY_CEIL}};
  emitter *e = n->e;
  int way = onnx_choice(n, "nearest_mode",
                        CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"), 0);
  if (!onnx_choice(n, "mode", CHOICES("nearest", "linear"), 0)) {
    at = apply(e, roundings[way].op, combine_with(e, BINARY_ADD, at, roundings[way].shift));
    return cells_at(e, x, axis, at, last);
  }
  ulna_id below = apply(e, UNARY_FLOOR, at), low = cells_at(e, x, axis, below, last);
  ulna_id high = cells_at(e, x, axis, apply(e, UNARY_CEIL, at), last);
  ulna_id weight = spread(e, minus(e, at, below), onnx_rank(n, x) - 1 - axis);
  return plus(e, low, times(e, minus(e, high, low), emit_cast(e, weight, emitted(e, x).type)));
}

static ulna_id crop_and_resize(onnx_node *n, resize_target target) {
  emitter *e = n->e;
  onnx_ignore(n, "cubic_coeff_a"); /* both concern only the cubic mode */
  onnx_ignore(n, "exclude_outside");
  if (onnx_flag(n, "antialias", false)) return onnx_refuse(n, "a crop cannot be antialiased");
  onnx_choice(n, "keep_aspect_ratio_policy", CHOICES("stretch"), 0);
  ulna_id x = onnx_input(n, 0), box = onnx_input(n, 1);
  const onnx_attribute *axes = onnx_attribute_of(n, "axes", ATTRIBUTE_INTS);
  int rank = onnx_rank(n, x), count = axes ? axes->count : rank;
  if (count > rank) return onnx_malformed(n, "it has more axes than its input");
  ulna_id outside = emit_scalar(e, x, onnx_float(n, "extrapolation_value", 0));
  /* The spatial axes go first, so that the batch and channels have only the crop to copy. */
  for (int i = count - 1; i >= 0; i--) {
    int axis = axes ? onnx_axis(n, x, axes->ints[i]) : i;
    ulna_id length = emit_cast(e, emit_dim(e, x, axis), ULNA_FLOAT32);
    ulna_id last = combine_with(e, BINARY_SUB, length, 1);
    ulna_id size = target.sizes != ULNA_NONE
                       ? entry(e, target.sizes, i)
                       : apply(e, UNARY_FLOOR, times(e, length, entry(e, target.scales, i)));
    ulna_id at = crop_positions(e, entry(e, box, i), entry(e, box, count + i), last, size);
    ulna_id inside = combine(e, BINARY_AND, combine_with(e, BINARY_GREATER_EQUAL, at, 0),
                             combine(e, BINARY_LESS_EQUAL, at, last));
    x = choose(e, spread(e, inside, rank - 1 - axis), sample_axis(n, x, axis, at, last), outside);
  }
  return x;
}

static ulna_id lower_resize(onnx_node *n) {
  ulna_id x = onnx_scaled_input(n, 0);
  if (n->opset < 11) return resize_of_opset_10(n, x, onnx_input(n, 1));
  resize_target target = {onnx_input(n, 3), onnx_input(n, 2), onnx_list(n, "axes")};
  if (is_empty(n->e, target.sizes)) target.sizes = ULNA_NONE;
  if (target.sizes != ULNA_NONE) target.scales = ULNA_NONE;
  const onnx_attribute *grid =
      onnx_attribute_of(n, "coordinate_transformation_mode", ATTRIBUTE_STRING);
  if (grid && strcmp(grid->texts[0], "tf_crop_and_resize") == 0) return crop_and_resize(n, target);
  return resize(n, x, target, NEAREST_HALF_DOWN);
}

static ulna_id lower_upsample(onnx_node *n) {
  ulna_id scales = onnx_input(n, 1);
  const onnx_attribute *a = n->opset < 9 ? onnx_required(n, "scales", ATTRIBUTE_FLOATS) : NULL;
  if (a) scales = float_list(n->e, a->floats, a->count);
  n->opset = MIN(n->opset, 10); /* it never took Resize's later defaults */
  return resize(n, onnx_scaled_input(n, 0), (resize_target){ULNA_NONE, scales, ULNA_NONE},
                NEAREST_FLOOR);
}

const onnx_operator onnx_resize_operators[] = {
    {"Resize", lower_resize, 1, 4},
    {"Upsample", lower_upsample, 1, 2},
    {0},
};
