/* Attention. */
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/view.h"
#include "layers/products.h"

enum { QUERY, KEY, VALUE, MASK };

/* `shape` has the output's leading dimensions, and the operand's own last two. */
static gpu_view operand_view(gpu_planner *p, ulna_id id, const ulna_shape *shape) {
  gpu_view v = gpu_view_of(p, id);
  v = view_broadcast(&v, shape);
  gpu_view batch = view_part(&v, 0, shape->rank - 2);
  return view_fits_walk(&batch) ? v : gpu_dense(p, &v, v.storage);
}

static void set_matrices(gpu_planner *p, gpu_launch *l, gpu_matrices *m, const gpu_view *v,
                         bool quads) {
  int rank = v->shape.rank;
  gpu_view batch = view_part(v, 0, rank - 2);
  gpu_set_place(p, l, &m->starts.place, v, quads);
  gpu_set_walk(l, &m->starts.walk, &batch);
  m->row_step = (int)v->strides[rank - 2];
  m->column_step = (int)v->strides[rank - 1];
  if (m->column_step == 1) GPU_PIN(l, m->column_step);
}

static bool has_quads(const gpu_view *v) {
  return shape_last(&v->shape) % 4 == 0 && view_has_runs(v, 4);
}

/* Where the query's heads lie within its rows, so do the output's, which the next layers then join
 * without a copy. */
static gpu_view output_like(gpu_planner *p, const layer_call *call, const gpu_view *query) {
  const tensor *output = output_of(call, 0);
  bool halves = output->type == ULNA_FLOAT32 && query->storage == GPU_F16 &&
                input_of(call, QUERY)->type == ULNA_FLOAT32 &&
                !p->facts[call->layer->outputs[0]].needs_floats;
  gpu_view v = gpu_temporary(p, halves ? GPU_F16 : gpu_own_storage(output), &output->shape);
  int heads = v.shape.rank - 3, rows = heads + 1;
  if (heads < 0 || query->strides[heads] >= query->strides[rows]) return v;
  gpu_view swapped = view_swapped(&v, heads, rows);
  shape_strides(&swapped.shape, swapped.strides);
  swapped = view_swapped(&swapped, heads, rows);
  return swapped;
}

static ulna_status plan(gpu_planner *p, const layer_call *call) {
  const ulna_shape *output = &output_of(call, 0)->shape, *key = &input_of(call, KEY)->shape;
  int rank = output->rank;
  int64_t queries = output->dims[rank - 2], width = output->dims[rank - 1];
  int64_t keys = key->dims[key->rank - 2], depth = shape_last(key);
  const int64_t sizes[][2] = {{queries, depth}, {keys, depth}, {keys, width}, {queries, keys}};
  gpu_view views[MASK + 1] = {0};
  for (int i = QUERY; i <= MASK && input_of(call, i); i++) {
    ulna_shape shape = *output;
    shape.dims[rank - 2] = sizes[i][0];
    shape.dims[rank - 1] = sizes[i][1];
    views[i] = operand_view(p, call->layer->inputs[i], &shape);
  }
  gpu_view *result = &p->views[call->layer->outputs[0]];
  *result = output_like(p, call, &views[QUERY]);
  gpu_launch *l = gpu_launch_start(p, KERNEL_ATTENTION);
  gpu_attention_args *a = &l->args.attention;
  *a = (gpu_attention_args){.queries = (unsigned)queries,
                            .keys = (unsigned)keys,
                            .depth = (unsigned)depth,
                            .width = (unsigned)width,
                            .has_mask = views[MASK].exists,
                            .scale = call->params->attention.scale,
                            .column_tiles =
                                gpu_divisor_of(divide_up((size_t)width, GPU_ATTENTION_COLUMNS)),
                            .query_tiles = gpu_divisor_of(divide_up((size_t)queries, GPU_QUERIES))};
  set_matrices(p, l, &a->query, &views[QUERY], has_quads(&views[QUERY]));
  set_matrices(p, l, &a->key, &views[KEY], has_quads(&views[KEY]));
  set_matrices(p, l, &a->value, &views[VALUE], has_quads(&views[VALUE]));
  if (a->has_mask) set_matrices(p, l, &a->mask, &views[MASK], false);
  set_matrices(p, l, &a->output, result, has_quads(result));
  GPU_PIN(l, a->has_mask);
  GPU_PIN(l, a->depth);
  size_t matrices = (size_t)shape_product(output, 0, rank - 2);
  l->groups = matrices * a->column_tiles.value * a->query_tiles.value;
  l->step.multiply_adds = matrices * (uint64_t)(queries * keys * (depth + width));
  gpu_launch_push(p, l);
  return NULL;
}

static const char *declines(const gpu_device *d, const layer_call *call) {
  (void)d;
  for (int i = QUERY; i <= MASK && input_of(call, i); i++)
    if (!gpu_is_float(input_of(call, i))) return "it is float64";
  return gpu_is_float(output_of(call, 0)) ? NULL : "it is float64";
}

const gpu_layer gpu_attention = {declines, plan};
