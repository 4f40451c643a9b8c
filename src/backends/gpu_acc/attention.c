/* Attention. */
#include "backends/gpu_acc/attention.h"

#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/view.h"
#include "layers/attention.h"

/* `shape` has the output's leading dimensions, and the operand's own last two. */
static gpu_view operand_view(gpu_planner *p, ulna_id id, const ulna_shape *shape) {
  gpu_view v = gpu_view_of(p, id);
  v = view_broadcast(&v, shape);
  gpu_view batch = view_part(&v, 0, shape->rank - 2);
  return view_fits_walk(&batch) ? v : gpu_dense(p, &v, v.storage);
}

static bool has_runs(const gpu_view *v, int64_t run) {
  return shape_last(&v->shape) % run == 0 && view_has_runs(v, run);
}

void gpu_set_matrices(gpu_planner *p, gpu_launch *l, gpu_matrices *m, const gpu_view *v,
                      bool in_sections) {
  int rows = v->shape.rank - 2;
  gpu_view batch = view_part(v, 0, rows - in_sections);
  gpu_set_place(p, l, &m->starts.place, v, has_runs(v, 4));
  gpu_set_walk(l, &m->starts.walk, &batch);
  m->row_stride = (int)v->strides[rows];
  m->column_stride = (int)v->strides[rows + 1];
  if (m->column_stride == 1) GPU_PIN(l, m->column_stride);
  if (!in_sections) return;
  m->section = gpu_divisor_of((size_t)v->shape.dims[rows]);
  m->section_stride = (int)v->strides[rows - 1];
}

/* Where the query's heads, or its batch too, lie within its rows, so do the output's, which the
 * next layers then join without a copy. */
static gpu_view output_like(gpu_planner *p, const layer_call *call, const gpu_view *query) {
  const tensor *output = output_of(call, 0);
  bool halves = output->type == ULNA_FLOAT32 && query->storage == GPU_F16 &&
                input_of(call, QUERY)->type == ULNA_FLOAT32 &&
                !p->facts[call->layer->outputs[0]].needs_floats;
  gpu_view v = gpu_temporary(p, halves ? GPU_F16 : gpu_own_storage(output), &output->shape);
  int rows = v.shape.rank - 2;
  for (int i = rows - 1; i >= 0 && query->strides[i] < query->strides[rows]; i--) {
    v.strides[i] = v.strides[rows];
    v.strides[rows] *= v.shape.dims[i];
  }
  return v;
}

/* Gives the launch the kernel with tensor instructions, where it has them and they pay. */
static ulna_status choose_warps(gpu_planner *p, gpu_launch *l, const gpu_view *views,
                                size_t matrices) {
  const gpu_attention_args *a = &l->args.attention;
  size_t warps = matrices * divide_up(a->queries, GPU_WARP_QUERIES);
  if (a->queries < GPU_WARP_QUERIES || warps < p->device->units || !a->keys ||
      l->group < GPU_WARPS_GROUP)
    return NULL;
  bool halves = p->partition->given->float16;
  for (int i = QUERY; i <= VALUE; i++) {
    if (!has_runs(&views[i], 4)) return NULL;
    halves &= views[i].storage == GPU_F16 && has_runs(&views[i], 8);
  }
  const char *options;
  TRY(gpu_multiply_options(p->device, halves ? OF_HALVES : OF_FLOATS, &options));
  if (!gpu_multiplies_tensors(options)) return NULL;
  gpu_set_options(l, options);
  gpu_define(l, "ROWS", 4);
  gpu_define(l, "COLUMNS", GPU_WARP_QUERIES / GPU_BAND);
  gpu_define(l, "ROW_SUMS", 0);
  l->kernel = KERNEL_WARP_ATTENTION;
  l->group = GPU_WARPS_GROUP;
  return NULL;
}

ulna_status gpu_push_attention(gpu_planner *p, gpu_launch *l,
                               const gpu_view views[ATTENTION_OPERANDS], bool in_sections) {
  gpu_attention_args *a = &l->args.attention;
  const ulna_shape *query = &views[QUERY].shape;
  int rows = query->rank - 2 - in_sections;
  size_t matrices = (size_t)shape_product(query, 0, rows);
  a->queries = (unsigned)shape_product(query, rows, query->rank - 1);
  a->keys = (unsigned)shape_product(&views[KEY].shape, rows, query->rank - 1);
  a->depth = (unsigned)shape_last(query);
  a->width = (unsigned)shape_last(&views[RESULT].shape);
  a->has_mask = views[MASK].exists;
  a->hiding = HIDING_MASK;
  gpu_matrices *described[] = {&a->query, &a->key, &a->value, &a->mask, &a->output};
  for (int i = QUERY; i <= RESULT; i++)
    if (views[i].exists) gpu_set_matrices(p, l, described[i], &views[i], in_sections);
  a->mask.starts.place.form &= ~(unsigned)GPU_QUADS; /* it is read an element at a time */
  GPU_PIN(l, a->has_mask);
  GPU_PIN(l, a->hides);
  GPU_PIN(l, a->omits);
  GPU_PIN(l, a->clears_nans);
  GPU_PIN(l, a->depth);
  TRY(choose_warps(p, l, views, matrices));
  if (in_sections) gpu_define(l, "CACHED", 1);
  size_t at_once =
      l->kernel == KERNEL_ATTENTION ? GPU_QUERIES : GPU_WARPS_GROUP / GPU_WARP * GPU_WARP_QUERIES;
  a->column_tiles = gpu_divisor_of(divide_up(a->width, GPU_ATTENTION_COLUMNS));
  a->query_tiles = gpu_divisor_of(divide_up(a->queries, at_once));
  l->groups = matrices * a->column_tiles.value * a->query_tiles.value;
  l->step.multiply_adds = (uint64_t)matrices * a->queries * a->keys * (a->depth + a->width);
  gpu_launch_push(p, l);
  return NULL;
}

static ulna_status plan(gpu_planner *p, const layer_call *call) {
  const ulna_shape *output = &output_of(call, 0)->shape, *key = &input_of(call, KEY)->shape;
  int rank = output->rank;
  int64_t queries = output->dims[rank - 2], width = output->dims[rank - 1];
  int64_t keys = key->dims[key->rank - 2], depth = shape_last(key);
  const int64_t sizes[][2] = {{queries, depth}, {keys, depth}, {keys, width}, {queries, keys}};
  gpu_view views[ATTENTION_OPERANDS] = {0};
  for (int i = QUERY; i <= MASK && input_of(call, i); i++) {
    ulna_shape shape = *output;
    shape.dims[rank - 2] = sizes[i][0];
    shape.dims[rank - 1] = sizes[i][1];
    views[i] = operand_view(p, call->layer->inputs[i], &shape);
  }
  views[RESULT] = p->views[call->layer->outputs[0]] = output_like(p, call, &views[QUERY]);
  gpu_launch *l = gpu_launch_start(p, KERNEL_ATTENTION);
  attention_masking masking = views[MASK].exists ? call->params->attention.masking : MASKING_ADD;
  l->args.attention = (gpu_attention_args){.hides = masking != MASKING_ADD,
                                           .omits = masking == MASKING_OMIT,
                                           .clears_nans = clears_nans(&call->params->attention),
                                           .scale = call->params->attention.scale};
  return gpu_push_attention(p, l, views, false);
}

static const char *declines(const layer_call *call) {
  for (int i = QUERY; i <= MASK && input_of(call, i); i++)
    if (!gpu_is_float(input_of(call, i))) return "it is float64";
  return gpu_is_float(output_of(call, 0)) ? NULL : "it is float64";
}

const gpu_layer gpu_attention = {declines, plan};
