/* The family of each layer, and the walk that plans a partition's layers in turn. */
#include "backends/gpu_acc/layers.h"

#include "backends/gpu_acc/plan.h"

const gpu_layer *gpu_layer_of(const layer *l) {
  static const gpu_layer *const families[LAYER_KIND_COUNT] = {
      [LAYER_UNARY] = &gpu_elementwise,
      [LAYER_BINARY] = &gpu_elementwise,
      [LAYER_SELECT] = &gpu_elementwise,
      [LAYER_CONVERT] = &gpu_elementwise,
      [LAYER_CAST] = &gpu_elementwise,
      [LAYER_GATHER] = &gpu_gather,
      [LAYER_GATHER_ND] = &gpu_gather,
      [LAYER_CONV] = &gpu_product,
      [LAYER_TRANSPOSED_CONV] = &gpu_product,
      [LAYER_MAT_MUL] = &gpu_product,
      [LAYER_ATTENTION] = &gpu_attention,
      [LAYER_REDUCE] = &gpu_reduce,
      [LAYER_ARG_MAX] = &gpu_reduce,
      [LAYER_SOFTMAX] = &gpu_softmax,
      [LAYER_NORMALIZE] = &gpu_normalize,
      [LAYER_POOL] = &gpu_pool,
      [LAYER_BLOCK_GATHER] = &gpu_block_layers,
      [LAYER_BLOCK_MAT_MUL] = &gpu_block_layers,
      [LAYER_CACHED_ATTENTION] = &gpu_cached_attention,
      [LAYER_RESIZE] = &gpu_resize,
      [LAYER_DETECTION_POST_PROCESS] = &gpu_detection};
  if (layer_has(l, VIEW) && layer_has(l, MOVES)) return &gpu_reshape;
  return layer_has(l, STRIDED) ? &gpu_moves : families[l->kind];
}

/* What is moved only to be multiplied may as well be stored as halves from the start. */
static void pass_back_use(gpu_planner *p, const layer *l) {
  const struct gpu_tensor_facts *output = &p->facts[l->outputs[0]];
  if (!output->is_multiplied || output->needs_floats) return;
  for (int i = 0; i < (l->kind == LAYER_CONCAT ? l->input_count : 1); i++)
    p->facts[l->inputs[i]].is_multiplied = true;
}

static void learn_tensors(gpu_planner *p) {
  const ulna_partition *given = p->partition->given;
  for (size_t i = 0; i < given->output_count; i++)
    p->facts[given->outputs[i]] = (struct gpu_tensor_facts){1, true};
  for (size_t at = given->layer_count; at-- > 0;) {
    const layer *l = &p->partition->layers[at];
    for (int i = 0; i < l->input_count; i++)
      if (l->inputs[i] != ULNA_NONE) p->facts[l->inputs[i]].reads++;
    if (gpu_layer_of(l) == &gpu_product) p->facts[l->inputs[0]].is_multiplied = true;
    if (l->kind == LAYER_SOFTMAX) p->facts[l->inputs[0]].needs_floats = true;
    if (gpu_layer_of(l) == &gpu_reshape)
      p->facts[l->inputs[0]].needs_floats |= p->facts[l->outputs[0]].needs_floats;
    if (gpu_layer_of(l) == &gpu_reshape || gpu_layer_of(l) == &gpu_moves) pass_back_use(p, l);
    layer_call call = gpu_call(p, l);
    if (l->kind == LAYER_CONCAT) gpu_assign_seats(p, &call);
  }
}

static ulna_status plan_layers(gpu_planner *p) {
  const ulna_partition *given = p->partition->given;
  p->views = gpu_array(p, given->tensor_count, sizeof *p->views);
  p->facts = gpu_array(p, given->tensor_count, sizeof *p->facts);
  if (p->failure) return NULL;
  learn_tensors(p);
  for (size_t i = 0; i < given->tensor_count; i++)
    if (ulna_tensor_count(&p->tensors[i]) > INT32_MAX)
      return over_limit("tensor '%s' has 2^31 elements or more", p->tensors[i].name);
  for (size_t i = 0; i < given->input_count; i++) {
    /* One that is known by now goes with the tables, and one that only gives a shape nowhere. */
    const tensor *t = &p->tensors[given->inputs[i]];
    gpu_view v = gpu_add_input(p, gpu_own_storage(t), t->data ? &(ulna_shape){1, {0}} : &t->shape);
    if (!t->data) p->views[given->inputs[i]] = v;
  }
  while (p->next < given->layer_count && !p->failure) {
    p->layer = p->next++;
    layer_call call = gpu_call(p, &p->partition->layers[p->layer]);
    bool is_empty = true;
    for (int i = 0; i < call.layer->output_count; i++)
      is_empty &= !ulna_tensor_count(output_of(&call, i));
    if (!is_empty) TRY(layer_blame(call.layer, gpu_layer_of(call.layer)->plan(p, &call)));
  }
  for (size_t i = 0; i < given->output_count && !p->failure; i++) {
    gpu_view v = gpu_view_of(p, given->outputs[i]);
    v = gpu_dense(p, &v, gpu_own_storage(&p->tensors[given->outputs[i]]));
    gpu_add_transfer(p, &v, true);
  }
  return NULL;
}

ulna_status gpu_plan_create(const gpu_partition *part, const tensor *tensors, gpu_plan **created) {
  gpu_device *d = part->device;
  for (;;) {
    size_t group = d->group;
    gpu_planner p = {.partition = part,
                     .device = d,
                     .region = {part->given->allocator},
                     .specialize = d->settings.specialize,
                     .tensors = (tensor *)tensors};
    gpu_fail(&p, plan_layers(&p));
    ulna_status status = gpu_plan_finish(&p, created);
    region_clear(&p.region);
    if (!gpu_should_replan(d, group, status)) return status;
  }
}
