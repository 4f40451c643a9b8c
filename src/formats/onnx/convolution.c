/* Convolutions. ONNX has channels first and Ulna's layers have them last, so each stands between
 * two transposes, which the optimiser cancels against its neighbours'. */
#include "formats/onnx/shared.h"

window onnx_window(onnx_node *n, int rank) {
  static const window_padding paddings[] = {PADDING_EXPLICIT, PADDING_EXPLICIT, PADDING_SAME,
                                            PADDING_SAME_LOWER};
  enum { NOT_SET };
  window w = layer_defaults(LAYER_CONV).conv.window;
  int spatial = rank - 2;
  if (spatial < 1 || spatial > MAX_SPATIAL_RANK) {
    onnx_refuse(n, "a window must have one to three axes, so rank %d is not supported", rank);
    return w;
  }
  onnx_ints(n, "strides", w.strides, spatial);
  onnx_ints(n, "dilations", w.dilations, spatial);
  int32_t pads[2 * MAX_SPATIAL_RANK] = {0};
  onnx_ints(n, "pads", pads, 2 * spatial);
  int automatic =
      onnx_choice(n, "auto_pad", CHOICES("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), NOT_SET);
  w.padding = paddings[automatic];
  for (int i = 0; automatic == NOT_SET && i < spatial; i++) {
    w.pad_before[i] = pads[i];
    w.pad_after[i] = pads[spatial + i];
  }
  return w;
}

/* kernel_shape only repeats what the weights say. */
static void check_kernel_shape(onnx_node *n, ulna_id filter, int rank) {
  int32_t sizes[MAX_SPATIAL_RANK];
  if (n->e->status || !onnx_ints(n, "kernel_shape", sizes, rank - 2)) return;
  for (int i = 0; i < rank - 2; i++)
    if (!dims_agree(known_dim(n->e, filter, i + 1), sizes[i]))
      onnx_malformed(n, "kernel_shape is not the shape of the weights");
}

ulna_id onnx_filter(onnx_node *n, ulna_id weights) {
  return emit_channels_last(n->e, weights, onnx_rank(n, weights), NEW);
}

ulna_id onnx_convolve(onnx_node *n, ulna_id x, ulna_id filter, ulna_id bias,
                      input_rounding rounding, ulna_id out) {
  emitter *e = n->e;
  int rank = onnx_rank(n, filter);
  layer_params p = layer_defaults(LAYER_CONV);
  p.conv.window = onnx_window(n, rank);
  p.conv.groups = onnx_int(n, "group", 1);
  p.conv.rounding = rounding;
  check_kernel_shape(n, filter, rank);
  x = emit_channels_last(e, x, rank, NEW);
  return emit_channels_first(e, emit(e, LAYER_CONV, &p, IDS(x, filter, bias), out), rank, NEW);
}

static ulna_id lower_conv(onnx_node *n) {
  ulna_id x = onnx_input(n, 0), filter = onnx_filter(n, onnx_input(n, 1));
  return onnx_convolve(n, x, filter, onnx_input(n, 2), ROUND_INPUT_NEVER, NEW);
}

/* From [inputs, outputs / groups, window...] to [outputs, window..., inputs / groups]. */
static ulna_id transposed_filter(onnx_node *n, ulna_id weights, int rank, int32_t groups) {
  emitter *e = n->e;
  if (groups == 1) return onnx_move_axis(n, weights, 0, -1);
  ulna_id inputs = combine_with(e, BINARY_DIV, emit_dim(e, weights, 0), groups);
  ulna_id grouped = reshaped(e, weights, JOIN(e, LIST_OF(e, groups), inputs, LIST_OF(e, -1)));
  return reshaped(e, emit_transpose(e, grouped, INT64S(0, 2, 1), NEW),
                  JOIN(e, LIST_OF(e, -1), dims_of(e, weights, 2, rank), inputs));
}

/* With output_shape, the padding is whatever gives that size. */
static void fit_output_shape(onnx_node *n, ulna_id x, ulna_id filter, int rank,
                             transposed_conv_params *p) {
  const onnx_attribute *a = onnx_attribute_of(n, "output_shape", ATTRIBUTE_INTS);
  int spatial = rank - 2;
  if (!a && p->window.padding == PADDING_EXPLICIT) return;
  if (a && a->count != spatial && a->count != rank) {
    onnx_malformed(n, "output_shape must have a size for each spatial axis");
    return;
  }
  window *w = &p->window;
  for (int i = 0; i < spatial; i++) {
    int64_t size = known_dim(n->e, filter, i + 1), input = a ? known_dim(n->e, x, i + 2) : 1;
    int64_t output = a ? a->ints[a->count - spatial + i] : w->strides[i];
    double total = (double)w->strides[i] * (double)(input - 1) + p->extra[i] +
                   (double)(size - 1) * w->dilations[i] + 1 - (double)output;
    if (size == ULNA_OPEN || input == ULNA_OPEN || total < INT32_MIN * 0.5 || total > INT32_MAX ||
        p->extra[i] < 0 || p->extra[i] > INT32_MAX / 2) {
      onnx_refuse(n, "its padding must follow from sizes that are known before the model runs");
      return;
    }
    int32_t padding = (int32_t)MAX(total, 0);
    w->pad_before[i] = w->padding == PADDING_SAME ? padding / 2 : padding - padding / 2;
    w->pad_after[i] = padding - w->pad_before[i];
    if (a) p->extra[i] += padding - (int32_t)total;
  }
  w->padding = PADDING_EXPLICIT;
}

static ulna_id lower_conv_transpose(onnx_node *n) {
  emitter *e = n->e;
  ulna_id x = onnx_input(n, 0), weights = onnx_input(n, 1);
  int rank = onnx_rank(n, weights);
  layer_params params = layer_defaults(LAYER_TRANSPOSED_CONV);
  transposed_conv_params *p = &params.transposed_conv;
  p->window = onnx_window(n, rank);
  p->groups = onnx_int(n, "group", 1);
  if (p->groups < 1) onnx_malformed(n, "group must be positive");
  if (e->status) return ULNA_NONE;
  onnx_ints(n, "output_padding", p->extra, rank - 2);
  ulna_id filter = transposed_filter(n, weights, rank, p->groups);
  check_kernel_shape(n, filter, rank);
  fit_output_shape(n, x, filter, rank, p);
  x = emit_channels_last(e, x, rank, NEW);
  ulna_id y = emit(e, LAYER_TRANSPOSED_CONV, &params, IDS(x, filter, onnx_input(n, 2)), NEW);
  return emit_channels_first(e, y, rank, NEW);
}

static ulna_id lower_causal_conv(onnx_node *n) {
  emitter *e = n->e;
  ulna_id x = onnx_input(n, 0), weights = onnx_input(n, 1), state = onnx_input(n, 3);
  int64_t channels = known_dim(e, weights, 0), size = known_dim(e, weights, 2);
  if (channels < 0 || size < 1 || MAX(channels, size) > INT32_MAX)
    return onnx_refuse(n, "the shape of the weights must be known before the model runs");
  layer_params p = layer_defaults(LAYER_CONV);
  p.conv.groups = (int32_t)channels;
  p.conv.window.dilations[0] = onnx_int(n, "dilation", 1);
  ulna_id history = LIST_OF(e, (size - 1) * p.conv.window.dilations[0]);
  if (state == ULNA_NONE)
    state = filled(e, JOIN(e, dims_of(e, x, 0, 2), history), emit_scalar(e, x, 0));
  ulna_id all = emit_concat(e, IDS(state, x), 2, NEW);
  onnx_set_output(n, 1, slice_between(e, all, 2, emit_dim(e, x, 2), LIST_OF(e, INT64_MAX)));
  all = emit_channels_last(e, all, 3, NEW);
  ulna_id y = emit(e, LAYER_CONV, &p, IDS(all, onnx_filter(n, weights), onnx_input(n, 2)), NEW);
  if (onnx_choice(n, "activation", CHOICES("none", "silu", "swish"), 0))
    y = apply(e, UNARY_SWISH, y);
  return emit_channels_first(e, y, 3, NEW);
}

static ulna_id lower_runtime_causal_conv(onnx_node *n) {
  static const char *const of_other_layouts[] = {"channels_last",  "state_window",
                                                 "state_length",   "state_update_capacity",
                                                 "input_channels", "input_channel_offset"};
  for (size_t i = 0; i < COUNT_OF(of_other_layouts); i++)
    onnx_require_default(n, of_other_layouts[i], 0);
  onnx_require_default(n, "state_channels_last", -1);
  onnx_require_default(n, "ndim", 1);
  return lower_causal_conv(n);
}

/* For each cell of a block and each block, its row-major position in the padded picture. */
static ulna_id block_positions(emitter *e, const window *w, int spatial, ulna_id padded,
                               ulna_id block) {
  ulna_id positions = emit_int(e, 0);
  for (int i = 0; i < spatial; i++) {
    ulna_id length = emit_slice(e, padded, 0, i, i + 1, NEW);
    ulna_id size = emit_slice(e, block, 0, i, i + 1, NEW);
    ulna_id reach = scaled(e, combine_with(e, BINARY_SUB, size, 1), w->dilations[i]);
    ulna_id starts =
        emit(e, LAYER_RANGE, NULL,
             IDS(emit_int(e, 0), as_scalar(e, minus(e, length, reach)), emit_int(e, w->strides[i])),
             NEW);
    ulna_id cells = scaled(e, count_to(e, size), w->dilations[i]);
    ulna_id along =
        plus(e, spread(e, cells, 2 * spatial - 1 - i), spread(e, starts, spatial - 1 - i));
    positions = plus(e, times(e, positions, length), along);
  }
  return spread(e, positions, 0);
}

static ulna_id lower_col2im(onnx_node *n) {
  emitter *e = n->e;
  ulna_id x = onnx_input(n, 0), picture = onnx_input(n, 1), block = onnx_input(n, 2);
  int spatial = (int)MIN(known_dim(e, picture, 0), ULNA_MAX_RANK);
  window w = onnx_window(n, spatial + 2);
  if (e->status) return ULNA_NONE;
  int64_t before[MAX_SPATIAL_RANK], after[MAX_SPATIAL_RANK];
  for (int i = 0; i < spatial; i++) before[i] = w.pad_before[i], after[i] = w.pad_after[i];
  ulna_id first = emit_ints(e, before, spatial), end = plus(e, first, picture);
  ulna_id padded = plus(e, end, emit_ints(e, after, spatial));
  ulna_id planes = JOIN(e, emit_dim(e, x, 0), over(e, emit_dim(e, x, 1), product_of(e, block)));
  ulna_id values = reshaped(e, x, JOIN(e, planes, LIST_OF(e, -1)));
  ulna_id places = block_positions(e, &w, spatial, padded, block);
  ulna_id zeros = filled(e, JOIN(e, planes, product_of(e, padded)), emit_scalar(e, x, 0));
  layer_params p = {.scatter_elements = {SCATTER_ADD, -1}};
  ulna_id sums = emit(e, LAYER_SCATTER_ELEMENTS, &p, IDS(zeros, places, values), NEW);
  sums = reshaped(e, sums, JOIN(e, planes, padded));
  return emit(e, LAYER_SLICE, NULL, IDS(sums, first, end, axis_range(e, 2, 2 + spatial)), NEW);
}

const onnx_operator onnx_convolution_operators[] = {
    {"Conv", lower_conv, 2, 3},
    {"ConvTranspose", lower_conv_transpose, 2, 3},
    {"CausalConvWithState", lower_causal_conv, 2, 4},
    {"com.microsoft.CausalConvWithState", lower_runtime_causal_conv, 2, 4},
    {"Col2Im", lower_col2im, 3, 3},
    {0},
};
