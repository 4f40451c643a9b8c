/* Finding a per-channel Mul, and an Add after it, to fuse into the loads of a pointwise Conv. */
#include "backends/gpu_acc/scaling.h"

#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/weights.h"
#include "layers/products.h"

static bool is_float_op(const layer_call *call, binary_op op) {
  return call->layer->kind == LAYER_BINARY && call->params->binary.op == op &&
         input_of(call, 0)->type == ULNA_FLOAT32 && input_of(call, 1)->type == ULNA_FLOAT32 &&
         output_of(call, 0)->type == ULNA_FLOAT32;
}

static bool is_for_each_channel(const tensor *t, const ulna_shape *pictures) {
  return t->shape.rank && t->shape.rank <= pictures->rank &&
         shape_last(&t->shape) == shape_last(pictures) &&
         (int64_t)ulna_tensor_count(t) == shape_last(pictures);
}

static bool is_for_each_picture_too(const tensor *t, const ulna_shape *pictures) {
  return t->shape.rank == pictures->rank && t->shape.rank > 1 &&
         t->shape.dims[0] == pictures->dims[0] && shape_last(&t->shape) == shape_last(pictures) &&
         (int64_t)ulna_tensor_count(t) == pictures->dims[0] * shape_last(pictures);
}

/* Steps to the next layer, if only that reads this one's output, as its first input. */
static bool step_to_reader(const gpu_planner *p, layer_call *call) {
  const layer *next = call->layer + 1;
  ulna_id output = call->layer->outputs[0];
  if (next == p->partition->layers + p->partition->given->layer_count ||
      p->facts[output].reads != 1 || next->inputs[0] != output)
    return false;
  *call = gpu_call(p, next);
  return true;
}

/* Fusing saves a launch, but an element is then scaled once for every register tile along N that
 * reads it, instead of once in all. */
static bool pays(const gpu_planner *p, const gpu_packing *k, size_t elements) {
  enum { CHEAP_USES = 4 };         /* this many scalings cost less than a store and a load */
  enum { USES_A_LAUNCH = 100000 }; /* a compute unit does this many in a launch's overhead */
  size_t uses = divide_up(k->columns, k->for_tensors ? 2 * GPU_TENSOR_COLUMNS : 4);
  if (k->for_tensors && uses <= CHEAP_USES) return true;
  return elements * uses <= p->device->units * USES_A_LAUNCH;
}

static bool takes_scaling(gpu_planner *p, const layer_call *call, ulna_id source) {
  if (call->layer->kind != LAYER_CONV || product_arithmetic_of(call) != PRODUCT_REAL ||
      !ulna_tensor_count(output_of(call, 0)) || !gpu_is_pointwise(call))
    return false;
  gpu_packing k;
  gpu_fail(p, gpu_packing_of(p->partition, call, &k));
  return !p->failure && !k.is_filter && k.matrices == 1 && k.depth &&
         k.depth * gpu_storage_size(k.storage) % GPU_WORD_SIZE == 0 &&
         gpu_elements_of(p, source).storage == k.storage &&
         pays(p, &k, ulna_tensor_count(&p->tensors[source]));
}

bool gpu_find_scaling(gpu_planner *p, const layer_call *first, gpu_input_scaling *s) {
  layer_call call = *first;
  if (!is_float_op(&call, BINARY_MUL)) return false;
  const ulna_shape *pictures = &output_of(&call, 0)->shape;
  int side = !shape_equal(&input_of(&call, 0)->shape, pictures);
  const tensor *scale = input_of(&call, !side);
  *s = (gpu_input_scaling){.source = call.layer->inputs[side],
                           .scale = call.layer->inputs[!side],
                           .bias = ULNA_NONE,
                           .range = call.params->binary.range};
  if (!shape_equal(&input_of(&call, side)->shape, pictures) ||
      !(is_for_each_channel(scale, pictures) || is_for_each_picture_too(scale, pictures)) ||
      !step_to_reader(p, &call))
    return false;
  if (is_float_op(&call, BINARY_ADD)) {
    if (!is_whole_range(s->range) || !is_for_each_channel(input_of(&call, 1), pictures))
      return false;
    s->bias = call.layer->inputs[1];
    s->range = call.params->binary.range;
    if (!step_to_reader(p, &call)) return false;
  }
  s->product = (size_t)(call.layer - p->partition->layers);
  return takes_scaling(p, &call, s->source);
}

static void set_terms(gpu_planner *p, gpu_launch *l, gpu_place *place, ulna_id id) {
  gpu_view v = gpu_dense_tensor(p, id);
  gpu_set_place(p, l, place, &v, v.offset % 4 == 0);
}

void gpu_set_scaling(gpu_planner *p, gpu_launch *l, const gpu_input_scaling *s) {
  gpu_product_args *a = &l->args.product;
  gpu_scaling *described = &a->reading.scaling;
  size_t pictures = ulna_tensor_count(&p->tensors[s->scale]) / a->depth;
  *described = (gpu_scaling){
      .rows = gpu_divisor_of(a->rows / pictures), .min = s->range.min, .max = s->range.max};
  set_terms(p, l, &described->scale, s->scale);
  if (s->bias != ULNA_NONE) set_terms(p, l, &described->bias, s->bias);
  GPU_PIN(l, described->min);
  GPU_PIN(l, described->max);
  gpu_define(l, "SCALES", 1);
  gpu_define(l, "SCALES_BY_PICTURE", pictures > 1);
  gpu_define(l, "SCALES_WITH_BIAS", s->bias != ULNA_NONE);
}
