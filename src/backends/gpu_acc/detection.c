/* DetectionPostProcess. */
#include "backends/gpu_acc/chain.h"
#include "backends/gpu_acc/layers.h"

enum { INPUTS = 3, OUTPUTS = 4 };

static gpu_view real_values(gpu_planner *p, ulna_id id) {
  const tensor *t = &p->tensors[id];
  gpu_view v = gpu_view_of(p, id);
  size_t count = ulna_tensor_count(t);
  if (!is_quantized(t) || !count) return gpu_dense(p, &v, GPU_F32);
  gpu_view reals = gpu_temporary(p, GPU_F32, &t->shape);
  chain_builder c = chain_start(p, count, count);
  chain_store(&c, &reals, chain_real(&c, t, chain_load(&c, &v)));
  chain_end_alone(&c);
  return reals;
}

static ulna_status plan(gpu_planner *p, const layer_call *call) {
  const detection_params *params = &call->params->detection;
  ASSUME(input_of(call, 0));
  const int64_t *boxes = input_of(call, 0)->shape.dims;
  gpu_launch *l = gpu_launch_start(p, KERNEL_DETECTION);
  gpu_detection_args *a = &l->args.detection;
  *a = (gpu_detection_args){
      .anchor_count = (unsigned)boxes[1],
      .box_length = (unsigned)boxes[2],
      .columns = (unsigned)input_of(call, 1)->shape.dims[2],
      .classes = (unsigned)params->classes,
      .per_class = params->per_class,
      .classes_per_box = (unsigned)params->classes_per_box,
      .max_detections = (unsigned)params->max_detections,
      .max_per_class = (unsigned)params->max_per_class,
      .min_score = params->min_score,
      .max_overlap = params->max_overlap,
      .scales = {params->y_scale, params->x_scale, params->height_scale, params->width_scale}};
  gpu_place *places[INPUTS] = {&a->boxes, &a->scores, &a->anchors};
  for (int i = 0; i < INPUTS; i++) {
    gpu_view v = real_values(p, call->layer->inputs[i]);
    gpu_set_place(p, l, places[i], &v, false);
  }
  for (int i = 0; i < OUTPUTS; i++) {
    gpu_view *v = &p->views[call->layer->outputs[i]];
    *v = gpu_temporary(p, GPU_F32, &output_of(call, i)->shape);
    gpu_set_offset(p, l, &a->outputs[i], v);
  }
  gpu_view decoded = gpu_temporary(p, GPU_F32, &(ulna_shape){3, {boxes[0], boxes[1], 4}});
  gpu_view entries = gpu_temporary(
      p, GPU_I64, &(ulna_shape){3, {boxes[0], boxes[1], params->per_class ? params->classes : 1}});
  gpu_set_offset(p, l, &a->decoded, &decoded);
  gpu_set_offset(p, l, &a->entries, &entries);
  GPU_PIN(l, a->per_class);
  l->groups = (size_t)boxes[0];
  gpu_launch_push(p, l);
  return NULL;
}

static const char *declines(const layer_call *call) {
  for (int i = 0; i < INPUTS; i++)
    if (!gpu_is_float(input_of(call, i)) && !gpu_is_steps(input_of(call, i)))
      return "an input is neither float nor has one scale and at most 16 bits";
  return NULL;
}

const gpu_layer gpu_detection = {declines, plan};
