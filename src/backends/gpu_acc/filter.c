/* Depthwise convolutions and pools. */
#include "backends/gpu_acc/filter.h"

#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/view.h"
#include "backends/gpu_acc/weights.h"
#include "layers/products.h"
#include "layers/reduction.h"

enum {
  LARGEST_STRIDE = 1 << 14, /* strides, dilations and padding, so that no position overflows */
  MOST_POOLED = 1 << 15,    /* cells whose 16-bit steps fit a 32-bit sum */
  MOST_UNROLLED = 25,
};

const char *gpu_window_declines(const window *w) {
  for (int i = 0; i < MAX_SPATIAL_RANK; i++)
    if (MAX(MAX(w->strides[i], w->dilations[i]), MAX(w->pad_before[i], w->pad_after[i])) >
        LARGEST_STRIDE)
      return "a stride, dilation or padding is over 16384";
  return NULL;
}

void gpu_set_window(gpu_launch *l, gpu_window *described, const window_geometry *geometry, int rank,
                    const int64_t *strides, bool transposed) {
  *described = (gpu_window){(unsigned)rank, transposed};
  for (int i = 0; i < rank; i++) {
    const window_axis *a = &geometry->axes[MAX_SPATIAL_RANK - 1 - i];
    described->axes[i] = (gpu_window_axis){.output = gpu_divisor_of((size_t)a->output),
                                           .size = gpu_divisor_of((size_t)a->size),
                                           .stride = gpu_divisor_of((size_t)a->stride),
                                           .input = (int)a->input,
                                           .dilation = (int)a->dilation,
                                           .before = (int)a->before,
                                           .step = (int)strides[rank - 1 - i]};
  }
  GPU_PIN(l, described->rank);
  GPU_PIN(l, described->transposed);
}

ulna_status gpu_filter_geometry(const layer_call *call, window_geometry *geometry) {
  return call->layer->kind == LAYER_POOL ? pool_geometry(call, geometry)
                                         : conv_geometry(call, geometry);
}

/* ---- Convolutions ---- */

static int set_weighing(chain_builder *c, const layer_call *call, gpu_launch *l, gpu_filter *f) {
  gpu_planner *p = c->planner;
  gpu_packing k;
  gpu_fail(p, gpu_packing_of(p->partition, call, &k));
  if (p->failure) return CHAIN_RESULT;
  gpu_view weights = gpu_packed_weights(p, call, &k);
  f->op = FILTER_WEIGH;
  f->sums = gpu_sums_of(call);
  gpu_choose_sum_width(l, call);
  f->weights_space = weights.space;
  gpu_set_offset(p, l, &f->weights, &weights);
  f->terms = gpu_terms(p, call, f->channels, &(bool){0});
  l->step.multiply_adds += (uint64_t)c->count * f->taps;
  return gpu_finish_product(c, call);
}

/* ---- Pools ---- */

static unsigned table_factors(gpu_planner *p, const layer_call *call,
                              const window_geometry *geometry) {
  const window_axis *axes = geometry->axes;
  size_t pixels = (size_t)(axes[0].output * axes[1].output * axes[2].output);
  float *factors = gpu_array(p, pixels, sizeof *factors);
  for (size_t pixel = 0; factors && pixel < pixels; pixel++) {
    double divisor = 1;
    for (int64_t i = MAX_SPATIAL_RANK - 1, rest = (int64_t)pixel; i >= 0; rest /= axes[i--].output)
      divisor *=
          (double)pool_span_at(&axes[i], rest % axes[i].output, call->params->pool.count_padding)
              .divisor;
    factors[pixel] = works_in_steps(call) ? steps_factor(call, divisor) : (float)(1 / divisor);
  }
  return gpu_table(p, factors, pixels * sizeof *factors);
}

static int set_pooling(chain_builder *c, const layer_call *call, gpu_filter *f,
                       const window_geometry *geometry) {
  const pool_params *params = &call->params->pool;
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  bool in_steps = works_in_steps(call), is_max = params->op == POOL_MAX;
  f->op = is_max ? FILTER_MAX : params->op == POOL_L2 ? FILTER_L2 : FILTER_AVERAGE;
  f->sums = in_steps ? SUMS_SCALED : SUMS_FLOAT;
  if (is_max) f->padding = in_steps ? (int)type_min(input->type) : (int)float_bits(-INFINITY);
  if (!is_max) f->terms = table_factors(c->planner, call, geometry);
  if (!in_steps) return chain_from_real(c, output, CHAIN_RESULT, params->range);
  return chain_from_steps(c, output, CHAIN_RESULT, is_max ? steps_factor(call, 1) : 1,
                          params->range);
}

/* ---- Both ---- */

int gpu_set_filter(chain_builder *c, const layer_call *call, gpu_launch *l, gpu_filter *f,
                   const int64_t *strides) {
  window_geometry geometry;
  gpu_fail(c->planner, gpu_filter_geometry(call, &geometry));
  if (c->planner->failure) return CHAIN_RESULT;
  int rank = input_of(call, 0)->shape.rank - 2;
  gpu_set_window(l, &f->window, &geometry, rank, strides,
                 call->layer->kind == LAYER_TRANSPOSED_CONV);
  f->taps = (unsigned)(geometry.axes[0].size * geometry.axes[1].size * geometry.axes[2].size);
  f->channels = (unsigned)shape_last(&output_of(call, 0)->shape);
  f->padding = f->zero_point = zero_point_of(input_of(call, 0), 0);
  bool unrolls = c->planner->specialize && f->taps <= MOST_UNROLLED;
  gpu_define(l, "TAPS_AT_ONCE", unrolls ? f->taps : c->planner->specialize ? 4 : 1);
  for (int i = 0; unrolls && i < rank; i++) GPU_PIN(l, f->window.axes[i].size);
  if (unrolls) GPU_PIN(l, f->taps);
  GPU_PIN(l, f->op);
  GPU_PIN(l, f->sums);
  GPU_PIN(l, f->weights_space);
  return call->layer->kind == LAYER_POOL ? set_pooling(c, call, f, &geometry)
                                         : set_weighing(c, call, l, f);
}

/* In a large depthwise convolution, a work-item makes a strip of outputs, which share its loads. */
static void cut_strips(const gpu_planner *p, gpu_launch *l) {
  enum { WIDEST = 9, LARGEST_STEP = 2, ITEMS_A_UNIT = 256 };
  gpu_filter_args *a = &l->args.filter;
  const gpu_window *w = &a->filter.window;
  const gpu_window_axis *x = &w->axes[0];
  if (!p->specialize || a->filter.op != FILTER_WEIGH || w->rank != 2 || w->transposed ||
      !(a->input.place.form & GPU_QUADS) || x->dilation != 1 || x->size.value > WIDEST ||
      x->stride.value > LARGEST_STEP || x->size.value <= x->stride.value || !x->input ||
      !w->axes[1].input)
    return;
  /* Only GPUs with registers for 8x8 sums have them for a long strip. */
  bool is_long = gpu_family_has(p->device->family, ITEM_SHARED_8X8) && x->size.value > 3;
  size_t busy_items = p->device->family->busy_items ? p->device->family->busy_items : ITEMS_A_UNIT;
  size_t strip = !is_long ? 4 : x->output.value % 7 ? 8 : 7;
  if (a->quads.count / strip < p->device->units * busy_items) {
    if (a->filter.taps <= MOST_UNROLLED) return;
    strip = 1; /* which still loads a whole row of taps at once */
  }
  size_t strips = divide_up(x->output.value, strip);
  size_t lines = a->quads.count / a->quads.in_row.value / x->output.value;
  a->quads = gpu_quads_of(lines * strips, a->quads.length);
  a->strips = gpu_divisor_of(strips);
  l->group = MIN(l->group, 128);
  gpu_define(l, "STRIP", strip);
  gpu_define(l, "STRIP_TAPS", x->size.value);
  gpu_define(l, "STRIP_STRIDE", x->stride.value);
}

ulna_status gpu_plan_filter(gpu_planner *p, const layer_call *call) {
  const tensor *output = output_of(call, 0);
  gpu_view input = gpu_view_of(p, call->layer->inputs[0]), pictures = view_part(&input, 0, 1);
  size_t count = ulna_tensor_count(output), channels = (size_t)shape_last(&output->shape);
  size_t multiplier = channels / (size_t)shape_last(&input.shape);
  gpu_launch *l = gpu_launch_start(p, KERNEL_FILTER);
  gpu_filter_args *a = &l->args.filter;
  a->quads = gpu_quads_of(count / channels, channels);
  a->multiplier = gpu_divisor_of(multiplier);
  a->channel_stride = (int)input.strides[input.shape.rank - 1];
  GPU_PIN(l, a->multiplier);
  if (a->channel_stride == 1) GPU_PIN(l, a->channel_stride);
  gpu_set_place(p, l, &a->input.place, &input,
                multiplier == 1 && channels % 4 == 0 && view_has_runs(&input, 4));
  gpu_set_walk(l, &a->input.walk, &pictures);
  chain_builder c = chain_start(p, count, channels);
  c.stores_halves = input.storage == GPU_F16;
  int result = gpu_set_filter(&c, call, l, &a->filter, input.strides + 1);
  if (!p->failure) cut_strips(p, l);
  l->groups = divide_up(a->quads.count, l->group);
  chain_finish(&c, call, result, l, &a->chain);
  return NULL;
}

static bool covers_picture(const window_geometry *geometry) {
  for (const window_axis *a = geometry->axes; a < geometry->axes + MAX_SPATIAL_RANK; a++)
    if (a->output != 1 || a->before || a->size != a->input || a->dilation != 1) return false;
  return true;
}

static ulna_status plan_pool(gpu_planner *p, const layer_call *call) {
  const pool_params *params = &call->params->pool;
  window_geometry geometry;
  TRY(pool_geometry(call, &geometry));
  if (params->op == POOL_L2 || !covers_picture(&geometry)) return gpu_plan_filter(p, call);
  unsigned spatial = (1U << (input_of(call, 0)->shape.rank - 1)) - 2;
  gpu_plan_reduction(p, call, spatial, params->op == POOL_MAX ? REDUCE_MAX : REDUCE_MEAN,
                     params->range);
  return NULL;
}

static const char *pool_declines(const layer_call *call) {
  const pool_params *params = &call->params->pool;
  if ((double)params->size[0] * params->size[1] * params->size[2] > MOST_POOLED)
    return "its window has over 32768 cells";
  if (gpu_window_declines(&params->window)) return gpu_window_declines(&params->window);
  if (gpu_is_float(input_of(call, 0))) return gpu_declines_storing(output_of(call, 0));
  return works_in_steps(call) && params->op != POOL_L2 ? NULL : "it pools neither floats nor steps";
}

const gpu_layer gpu_pool = {pool_declines, plan_pool};
