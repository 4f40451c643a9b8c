/* Planning Conv, TransposedConv and MatMul as pipelines, with what follows them fused in. */
#include "backends/cpu_acc/movement/copy.h"
#include "backends/cpu_acc/planning/placement.h"
#include "backends/cpu_acc/products/operands.h"

/* The filter that was packed for the model, or one to pack in each run. NULL, with no error, if a
 * step of the reference was added instead. */
static ulna_status find_filter(planner *p, const layer_call *call, const filter **f) {
  *f = planner_packed(p, call->layer);
  if (*f) return NULL;
  if (!ulna_tensor_count(input_of(call, 1)) || filter_declines(call))
    return schedule_reference(p->s, call->layer);
  filter *chosen = SCHEDULE_NEW(p->s, filter, 1);
  *f = chosen;
  return chosen ? filter_choose(call, p->cpu, WEIGHTS_PLAIN, chosen) : out_of_memory();
}

/* A float sum takes one more tensor, and that layer's clamp, while it is still in registers. */
static void absorb_addend(planner *p, stage *s) {
  const layer *add = planner_only_reader(p, s->output_id);
  if (!s->filter->takes_addend || !isinf(s->epilogue.range.min) || !isinf(s->epilogue.range.max) ||
      !add || add->kind != LAYER_BINARY || add->params.binary.op != BINARY_ADD)
    return;
  ulna_id other = add->inputs[add->inputs[0] == s->output_id];
  const tensor *t = p->s->tensors;
  if (t[add->outputs[0]].type != t[s->output_id].type || !planner_is_ready(p, other) ||
      !shape_equal(&t[other].shape, &t[s->output_id].shape) ||
      !shape_equal(&t[other].shape, &t[add->outputs[0]].shape) || placement_is_strided(p, other) ||
      placement_would_join(p, add->outputs[0]))
    return;
  planner_absorb(p, add);
  s->addend_id = other;
  s->epilogue.range = add->params.binary.range;
  s->output_id = add->outputs[0];
}

static void absorb_followers(planner *p, stage *s) {
  absorb_addend(p, s);
  if ((size_t)shape_last(&p->s->tensors[s->output_id].shape) == s->channels)
    s->chain = chain_absorb(p, &s->output_id);
}

static stage begin_stage(planner *p, const layer_call *call, const filter *f, const window_axis *y,
                         const window_axis *x) {
  stage s = stage_for(f, y, x);
  s.layer = call->layer;
  s.output_id = call->layer->outputs[0];
  if (!f->weights) schedule_packing(p->s, call, &s);
  return s;
}

static buffer_id plan_replicas(planner *p, const filter *f, buffer_id input, int64_t count) {
  int64_t replicas = (int64_t)f->replicas;
  buffer_id copy = schedule_temporary(p->s, (size_t)(count * replicas) * f->input_size);
  plan_copy(p, copy, input, f->input_size,
            (strided_copy){2, .axes = {{count, 1, replicas}, {replicas, 0, 1}}});
  return copy;
}

static image_source convolution_source(planner *p, const layer_call *call, const filter *f,
                                       const window_geometry *geometry) {
  const tensor *input = input_of(call, 0);
  image_source source = {call->layer->inputs[0], (size_t)input->shape.dims[0],
                         .encodings_id = ULNA_NONE};
  if (placement_is_strided(p, source.id)) source.pitch = placement_pitch(p, source.id);
  if (f->arithmetic == PRODUCT_ROUNDED) {
    input_rounding rounding = product_options_of(call).rounding;
    source.encodings_per_image = rounding != ROUND_INPUT_WHOLE;
    plan_dynamic_quantization(p, f, rounding, ulna_tensor_count(input),
                              source.encodings_per_image ? source.images : 1, &source);
  }
  if (f->replicas > 1)
    source.id = plan_replicas(p, f, source.id, (int64_t)ulna_tensor_count(input));
  schedule_depth(p->s, f, geometry, &source);
  return source;
}

/* The layer that alone reads this stage's output, if it can join the pipelines that make it. */
static const layer *next_product(const planner *p, const stage *s) {
  const layer *l = planner_only_reader(p, s->output_id);
  if (!l || (l->kind != LAYER_CONV && l->kind != LAYER_MAT_MUL) || l->inputs[0] != s->output_id ||
      layer_is_empty(p->s, l))
    return NULL;
  const filter *f = planner_packed(p, l);
  if (!filter_reads_as_given(f)) return NULL;
  if (l->kind == LAYER_CONV)
    return s->layer->kind != LAYER_MAT_MUL && p->s->tensors[s->output_id].shape.rank <= 4 ? l
                                                                                          : NULL;
  bool is_pointwise = f->layout.matrices == 1 && !l->params.mat_mul.transpose_a &&
                      (size_t)shape_last(&p->s->tensors[s->output_id].shape) == s->channels;
  return is_pointwise ? l : NULL;
}

static ulna_status follow(planner *p, const layer *l, const stage *before, stage *s) {
  layer_call call = schedule_call(p->s, l);
  int64_t height = (int64_t)before->y.output, width = (int64_t)before->x.output;
  window_geometry g = {.axes = {[HEIGHT] = {height, height}, [WIDTH] = {width, width}}};
  if (l->kind == LAYER_CONV) TRY(conv_geometry(&call, &g));
  planner_absorb(p, l);
  *s = begin_stage(p, &call, planner_packed(p, l), &g.axes[HEIGHT], &g.axes[WIDTH]);
  return NULL;
}

/* Adds the steps for a stage, and for the products and elementwise layers that can follow it. */
static ulna_status plan_run(planner *p, image_source source, stage first) {
  stage run[MOST_IN_A_RUN], *s = run;
  for (*s = first;; s++) {
    absorb_followers(p, s);
    const layer *next =
        s + 1 < run + MOST_IN_A_RUN && !source.matrix_of ? next_product(p, s) : NULL;
    if (!next) break;
    TRY(follow(p, next, s, s + 1));
  }
  bool makes_pixels = (size_t)shape_last(&p->s->tensors[s->output_id].shape) == s->channels;
  if (makes_pixels && s->addend_id == ULNA_NONE && !s->filter->straddles_pixels)
    placement_join(p, s->output_id);
  if (placement_is_strided(p, s->output_id)) s->pitch = placement_pitch(p, s->output_id);
  pipeline_schedule(p->s, source, run, (size_t)(s + 1 - run));
  return NULL;
}

static ulna_status plan_conv(planner *p, const layer_call *call) {
  const filter *f;
  TRY(find_filter(p, call, &f));
  if (!f) return NULL;
  window_geometry geometry;
  TRY(conv_geometry(call, &geometry));
  image_source source = convolution_source(p, call, f, &geometry);
  return plan_run(p, source,
                  begin_stage(p, call, f, &geometry.axes[HEIGHT], &geometry.axes[WIDTH]));
}

static ulna_status plan_transposed_conv(planner *p, const layer_call *call) {
  const filter *f;
  TRY(find_filter(p, call, &f));
  if (!f) return NULL;
  window_geometry own;
  TRY(conv_geometry(call, &own));
  window_geometry geometry = transposed_window(f, &own);
  image_source source = convolution_source(p, call, f, &geometry);
  stage s = begin_stage(p, call, f, &geometry.axes[HEIGHT], &geometry.axes[WIDTH]);
  if (filter_phases(&f->layout) == 1) return plan_run(p, source, s);

  chain *then = chain_absorb(p, &s.output_id);
  ulna_id output = s.output_id;
  placement_join(p, output);
  spreading *how = spreading_of(p->s, f, &own, placement_pitch(p, output), then);
  if (!how) return out_of_memory();
  /* Threads share large weights out by their columns, and then no band has whole pixels. */
  size_t size =
      size_multiply(source.images * s.y.output * s.x.output, s.channels * s.epilogue.element_size);
  if (size >= f->weights_size) s.spreading = how;
  else s.output_id = schedule_temporary(p->s, size);
  pipeline_schedule(p->s, source, &s, 1);
  if (!s.spreading) schedule_spreading(p->s, how, &s, source.images, output);
  return NULL;
}

static const size_t *batch_indices(schedule *s, const tensor *operand, const ulna_shape *batch,
                                   size_t count) {
  size_t *indices = SCHEDULE_NEW(s, size_t, count);
  for (size_t i = 0; indices && i < count; i++)
    indices[i] = matrix_index(&operand->shape, batch, i);
  return indices;
}

static ulna_status plan_mat_mul(planner *p, const layer_call *call) {
  if (multiplies_words(call)) return plan_words(p, call);
  const filter *f;
  TRY(find_filter(p, call, &f));
  if (!f) return NULL;
  mat_mul_geometry g;
  TRY(mat_mul_geometry_of(call, &g));
  const tensor *a = input_of(call, 0);
  image_source source = {call->layer->inputs[0], (size_t)shape_product(&g.batch, 0, g.batch.rank),
                         .encodings_id = ULNA_NONE};
  if (g.transpose_a) {
    ulna_shape stack = {3, {shape_product(&a->shape, 0, a->shape.rank - 2), g.depth, g.rows}};
    source.id = plan_transposed(p, source.id, type_size(a->type), &stack, (int[]){0, 2, 1});
  }
  if (f->layout.matrices == 1) { /* the whole batch is one matrix */
    g.rows *= (int64_t)source.images;
    source.images = 1;
  } else {
    source.image_of = batch_indices(p->s, a, &g.batch, source.images);
    source.matrix_of = batch_indices(p->s, input_of(call, 1), &g.batch, source.images);
  }
  if (f->arithmetic == PRODUCT_ROUNDED) {
    size_t count = ulna_tensor_count(a);
    source.encoding_per_row = call->params->mat_mul.rounding != ROUND_INPUT_WHOLE;
    source.encodings_per_image = source.encoding_per_row && source.matrix_of ? (size_t)g.rows : 0;
    plan_dynamic_quantization(p, f, call->params->mat_mul.rounding, count,
                              source.encoding_per_row ? count / (size_t)g.depth : 1, &source);
  }
  return plan_run(p, source,
                  begin_stage(p, call, f, &(window_axis){g.rows, g.rows}, &(window_axis){1, 1}));
}

static bool conv_takes_strided(const planner *p, const layer *l, int input) {
  return input == 0 && filter_reads_as_given(planner_packed(p, l)) &&
         p->s->tensors[l->inputs[0]].shape.rank <= 4;
}

static const char *mat_mul_declines(const layer_call *call) {
  return multiplies_words(call) ? NULL : filter_declines(call);
}

const acc_layer acc_product_layers[] = {
    {LAYER_CONV, plan_conv, filter_declines, .pack = pack_constants,
     .takes_strided = conv_takes_strided},
    {LAYER_TRANSPOSED_CONV, plan_transposed_conv, filter_declines, pack_constants},
    {LAYER_MAT_MUL, plan_mat_mul, mat_mul_declines, pack_constants},
    {0},
};
