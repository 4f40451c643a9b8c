/* Describing a layer as a filter, and choosing its method. */
#include "backends/cpu_acc/products/method.h"
#include "backends/cpu_acc/products/sums.h"

static tap_map forward_taps(size_t size, size_t stride, size_t dilation) {
  return (tap_map){.size = size,
                   .taps = size,
                   .phases = 1,
                   .stride = stride,
                   .dilation = dilation,
                   .tap_step = 1,
                   .divisor = 1};
}

/* Output cell q * stride + p takes its taps from input cells q and those before. */
static tap_map transposed_taps(size_t size, size_t stride, size_t dilation) {
  tap_map axis = forward_taps(size, 1, stride == 1 ? dilation : 1);
  if (stride > 1) {
    axis.taps = (size - 1) * dilation / stride + 1;
    axis.phases = stride;
    axis.phase_step = 1;
    axis.divisor = (ptrdiff_t)dilation;
  }
  axis.origin = (ptrdiff_t)((axis.taps - 1) * stride);
  axis.tap_step = -(ptrdiff_t)stride;
  return axis;
}

void filter_matrix_shape(const layer_call *call, filter_layout *l) {
  const ulna_shape *shape = &input_of(call, 1)->shape;
  l->matrices = l->element_stride = 1;
  if (call->layer->kind != LAYER_MAT_MUL) {
    l->outputs = (size_t)shape->dims[0];
    l->inputs = (size_t)shape_last(shape);
    l->channel_stride = (size_t)shape_product(shape, 1, shape->rank);
    return;
  }
  size_t last = (size_t)shape_last(shape),
         other = shape->rank > 1 ? (size_t)shape->dims[shape->rank - 2] : 1;
  bool by_rows = shape->rank == 1 || call->params->mat_mul.transpose_b;
  l->matrices = (size_t)shape_product(shape, 0, shape->rank - 2);
  l->outputs = by_rows ? other : last;
  l->inputs = by_rows ? last : other;
  l->channel_stride = by_rows ? last : 1;
  l->element_stride = by_rows ? 1 : last;
}

static ulna_status describe_window(const layer_call *call, filter *f) {
  filter_layout *l = &f->layout;
  const ulna_shape *shape = &input_of(call, 1)->shape;
  filter_matrix_shape(call, l);
  for (int i = 0; i < MAX_SPATIAL_RANK; i++) l->axes[i] = forward_taps(1, 1, 1);
  if (call->layer->kind == LAYER_MAT_MUL) return NULL;

  bool transposed = call->layer->kind == LAYER_TRANSPOSED_CONV;
  product_options options = product_options_of(call);
  const window *w = options.window;
  f->groups = l->matrices = (size_t)options.groups;
  int spatial = shape->rank - 2;
  REQUIRE(spatial >= 1 && spatial <= MAX_SPATIAL_RANK && l->outputs % f->groups == 0,
          "weights of shape %s do not make %zu groups of windows", shape_text(shape).text,
          f->groups);
  l->outputs /= f->groups;
  for (int i = 0; i < spatial; i++) {
    size_t size = (size_t)shape->dims[i + 1];
    l->axes[MAX_SPATIAL_RANK - spatial + i] = (transposed ? transposed_taps : forward_taps)(
        size, (size_t)w->strides[i], size > 1 ? (size_t)w->dilations[i] : 1);
  }
  return NULL;
}

ulna_status filter_choose(const layer_call *call, const cpu_info *cpu, weights_kind weights,
                          filter *f) {
  /* The first that applies is taken, and the last always does. */
  static const conv_method *const methods[] = {
      &sliding_method,  &depthwise_method, &winograd_method, &narrow_method, &weight_only_method,
      &bfloat16_method, &fixed_method,     &crossed_method,  &direct_method};
  filter described;
  memset(&described, 0, sizeof described); /* layouts are compared as bytes */
  filter_layout *l = &described.layout;
  described.cpu = cpu;
  described.groups = described.fold = described.replicas = l->merged = 1;
  described.arithmetic = product_arithmetic_of(call);
  described.epilogue = filter_epilogue(call, described.arithmetic);
  if (input_of(call, 0)->type == ULNA_FLOAT16) l->type = GEMM_F16;
  TRY(describe_window(call, &described));
  l->channels = l->axes[DEPTH].taps * l->inputs;
  l->columns = filter_phases(l) * l->outputs;
  for (size_t i = 0; i < COUNT_OF(methods); i++) {
    memcpy(f, &described, sizeof *f);
    f->method = methods[i];
    if (f->method->applies(call, weights, f)) break;
  }
  return NULL;
}
