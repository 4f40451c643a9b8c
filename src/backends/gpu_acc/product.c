/* Conv, TransposedConv and MatMul. */
#include "backends/gpu_acc/filter.h"
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/lines.h"
#include "backends/gpu_acc/scaling.h"
#include "backends/gpu_acc/tiles.h"
#include "backends/gpu_acc/view.h"
#include "backends/gpu_acc/weights.h"
#include "layers/products.h"

enum {
  DEEPEST_BYTES = (1 << 17) - 1, /* the largest K whose int8 products fit an int32 sum */
  DEEPEST_FILTER = 1 << 15,      /* the same once zero points are subtracted */
  FILTER_INSTRUCTIONS = 4,       /* the most that a fused filter adds to a chain */
};

/* ---- What it takes ---- */

static bool has_small_bias(const tensor *bias) {
  if (!bias || !bias->data) return !bias;
  for (size_t i = 0; type_size(bias->type) >= 4 && i < ulna_tensor_count(bias); i++)
    if (load_int(bias, i) != (int32_t)load_int(bias, i)) return false;
  return true;
}

static const char *integers_decline(const layer_call *call) {
  const tensor *output = output_of(call, 0);
  if (!type_is_byte(input_of(call, 0)->type)) return "its input is neither float nor bytes";
  if (!has_small_bias(input_of(call, 2))) return "its bias is not a constant of 32 bits";
  if (gpu_sums_of(call) != SUMS_PLAIN)
    return gpu_is_float(output) || gpu_is_steps(output) ? NULL : "its output has over 16 bits";
  return output->type == ULNA_INT32 && is_whole_range(product_options_of(call).range)
             ? NULL
             : "its plain sums are not int32, or are clamped";
}

static const char *floats_decline(const layer_call *call) {
  const tensor *bias = input_of(call, 2);
  if (!gpu_is_float(input_of(call, 0)) || !gpu_is_float(output_of(call, 0))) return "it is float64";
  if (bias && !bias->data && !gpu_is_float(bias)) return "its bias is neither constant nor float";
  if (product_arithmetic_of(call) == PRODUCT_ROUNDED)
    return call->layer->kind == LAYER_MAT_MUL && input_of(call, 1)->shape.rank <= 2
               ? NULL
               : "it quantises a picture or a batch while running";
  return input_of(call, 1)->data || gpu_is_float(input_of(call, 1))
             ? NULL
             : "its weights are neither constant nor float";
}

static size_t deepest(const gpu_packing *k) {
  return k->is_filter ? DEEPEST_FILTER : DEEPEST_BYTES;
}

static const char *declines(const layer_call *call) {
  const tensor *weights = input_of(call, 1);
  const window *w = product_options_of(call).window;
  if (weights->shape.rank == ULNA_OPEN) return "the rank of its weights is open";
  if (w && gpu_window_declines(w)) return gpu_window_declines(w);
  if (gpu_window_is_vast(call)) return "its window has a side of over 65536 taps";
  if (weights->data && weights->shape.rank < (w ? 3 : 1)) return "its weights have too few axes";
  product_arithmetic arithmetic = product_arithmetic_of(call);
  if (arithmetic != PRODUCT_REAL) {
    gpu_packing k = gpu_weights_shape(call);
    if (type_size(weights->type) > 1 || (!type_size(weights->type) && !weights->data))
      return "its weights are not bytes";
    if (shape_is_known(&weights->shape) && k.depth > deepest(&k))
      return "its sums may not fit 32 bits";
  }
  return arithmetic == PRODUCT_EXACT ? integers_decline(call) : floats_decline(call);
}

/* ---- The input ---- */

typedef struct product_plan {
  gpu_planner *p;
  const layer_call *call;
  const gpu_input_scaling *scaling;
  gpu_packing packing;
  gpu_launch *launch;
  gpu_product_args *args;
  gpu_problem *problem;
  gpu_view input; /* with the depth, or the channels, last */
} product_plan;

static void round_input(product_plan *t) {
  gpu_planner *p = t->p;
  input_rounding rounding = product_options_of(t->call).rounding;
  unsigned along = rounding == ROUND_INPUT_WHOLE ? ~0U : 1U << (t->input.shape.rank - 1);
  gpu_view source = gpu_walkable(p, &t->input, along);
  gpu_launch *l = gpu_launch_start(p, KERNEL_ROUND);
  gpu_round_args *a = &l->args.round;
  gpu_set_lines(p, l, &a->lines, &source, along);
  a->symmetric = rounding == ROUND_INPUT_SYMMETRIC;
  gpu_view encodings = gpu_temporary(p, GPU_I64, &(ulna_shape){1, {a->lines.quads.count}});
  gpu_set_offset(p, l, &a->encodings, &encodings);
  gpu_set_offset(p, t->launch, &t->args->encodings, &encodings);
  t->args->encoding_stride = rounding != ROUND_INPUT_WHOLE;
  t->input = gpu_temporary(p, GPU_I8, &source.shape);
  chain_builder c = chain_start(p, view_count(&source), gpu_lines_row(&a->lines));
  chain_store(&c, &t->input, CHAIN_RESULT);
  chain_end(&c, l, &a->chain);
}

/* How many neighbouring elements the kernel can load at once. */
static size_t piece_of(const gpu_view *input, gpu_storage storage, size_t channels) {
  size_t size = gpu_storage_size(storage);
  if (gpu_storage_size(input->storage) != size || input->storage == GPU_BF16) return 1;
  for (size_t piece = GPU_WORD_SIZE / size; piece * size >= sizeof(int32_t); piece /= 2)
    if (channels % piece == 0 && view_has_runs(input, (int64_t)piece)) return piece;
  return 1;
}

static gpu_storage wanted_storage(const product_plan *t) {
  return t->packing.storage == GPU_I8 ? t->input.storage : t->packing.storage;
}

/* Makes a dense copy of the input if the kernel cannot follow its strides, or if that turns scalar
 * loads into vector loads. */
static void choose_input(product_plan *t, size_t channels) {
  gpu_storage wanted = wanted_storage(t);
  size_t per_word = GPU_WORD_SIZE / gpu_storage_size(wanted);
  gpu_view rows = view_part(&t->input, 0, t->input.shape.rank - 1);
  if (!view_fits_walk(&rows) ||
      (channels % per_word == 0 && piece_of(&t->input, wanted, channels) == 1))
    t->input = gpu_dense(t->p, &t->input, wanted);
}

static void describe_input(product_plan *t, const gpu_view *rows, size_t channels) {
  gpu_product_args *a = t->args;
  gpu_launch *l = t->launch;
  const tensor *input = input_of(t->call, 0);
  size_t piece = piece_of(&t->input, t->packing.storage, channels);
  if (!t->p->specialize && piece * t->problem->element_size < GPU_WORD_SIZE) piece = 1;
  t->problem->pieces = (uint32_t)(GPU_WORD_SIZE / t->problem->element_size / piece);
  gpu_define(l, "PIECE", piece);
  GPU_PIN(l, a->reading.window.rank);
  gpu_set_place(t->p, l, &a->input.place, &t->input, false);
  gpu_set_walk(l, &a->input.walk, rows);
  a->channels = gpu_divisor_of(channels);
  a->channel_stride = (int)t->input.strides[t->input.shape.rank - 1];
  a->zero_point = zero_point_of(input, 0) - (input->type == ULNA_UINT8 ? 128 : 0);
}

/* Returns the table, with two entries for each matrix, or NULL if it needs none. */
static int32_t *table_matrices(product_plan *t, size_t count) {
  t->problem->matrices = (uint32_t)count;
  t->args->matrices = UINT32_MAX;
  if (count == 1) {
    GPU_PIN(t->launch, t->args->matrices);
    return NULL;
  }
  int32_t *table = gpu_array(t->p, count, 2 * sizeof *table);
  t->args->matrices = gpu_table(t->p, table, count * 2 * sizeof *table);
  return table;
}

static bool is_pointwise(const layer_call *call, const window_geometry *geometry) {
  for (const window_axis *a = geometry->axes; a < geometry->axes + MAX_SPATIAL_RANK; a++)
    if (a->size != 1 || a->before || (a->output - 1) * a->stride >= a->input) return false;
  return call->layer->kind == LAYER_CONV;
}

bool gpu_is_pointwise(const layer_call *call) {
  window_geometry geometry;
  return !status_failed(conv_geometry(call, &geometry)) && is_pointwise(call, &geometry);
}

/* If the stride equals the window's width, as in a patch embedding, the taps in a row of the window
 * are contiguous. Treating them as one tap with more channels allows vector loads, even though the
 * picture has few channels. */
static void join_taps(product_plan *t, window_axis *x) {
  int64_t channels = shape_last(&t->input.shape),
          per_word = GPU_WORD_SIZE / (int64_t)gpu_storage_size(wanted_storage(t));
  if (t->call->layer->kind != LAYER_CONV || t->packing.matrices > 1 || channels % per_word == 0 ||
      channels * x->size % per_word || x->stride != x->size || x->dilation != 1 || x->before ||
      x->input != x->output * x->size)
    return;
  ulna_shape joined = t->input.shape;
  joined.dims[joined.rank - 2] = x->output;
  joined.dims[joined.rank - 1] *= x->size;
  t->input = gpu_dense(t->p, &t->input, wanted_storage(t));
  (void)view_reshape(&t->input, &joined);
  *x =
      (window_axis){.input = x->output, .output = x->output, .size = 1, .stride = 1, .dilation = 1};
}

static ulna_status describe_conv(product_plan *t) {
  const ulna_shape *output = &output_of(t->call, 0)->shape;
  int spatial = output->rank - 2;
  window_geometry geometry;
  TRY(conv_geometry(t->call, &geometry));
  join_taps(t, &geometry.axes[MAX_SPATIAL_RANK - 1]);
  size_t groups = t->packing.matrices, channels = (size_t)shape_last(&t->input.shape) / groups;
  choose_input(t, channels);
  gpu_view rows = view_part(&t->input, 0, 1);
  if (is_pointwise(t->call, &geometry)) {
    rows = view_part(&t->input, 0, spatial + 1);
    for (int i = 1; i <= spatial; i++) {
      rows.shape.dims[i] = output->dims[i];
      rows.strides[i] *= geometry.axes[MAX_SPATIAL_RANK - 1 - spatial + i].stride;
    }
  } else {
    t->problem->axes = (uint32_t)spatial;
  }
  if (!t->scaling)
    gpu_set_window(t->launch, &t->args->reading.window, &geometry, (int)t->problem->axes,
                   t->input.strides + 1, t->call->layer->kind == LAYER_TRANSPOSED_CONV);
  describe_input(t, &rows, channels);
  t->problem->rows = (uint32_t)shape_product(output, 0, spatial + 1);
  t->args->row_stride = (unsigned)shape_last(output);
  t->args->matrix_stride = (unsigned)t->packing.columns;
  t->args->term_stride = groups > 1 ? t->args->matrix_stride : 0;
  int32_t *table = table_matrices(t, groups);
  for (size_t i = 0; table && i < groups; i++) {
    table[2 * i] = (int32_t)(i * channels) * t->args->channel_stride;
    table[2 * i + 1] = (int32_t)i;
  }
  return NULL;
}

/* With one matrix of weights only the order of the rows matters, so any view that keeps each row
 * whole will do. A picture that is cut into windows then needs no copy. */
static bool find_rows(product_plan *t) {
  const layer_call *call = t->call;
  if (call->layer->kind != LAYER_MAT_MUL || t->packing.matrices > 1 ||
      call->params->mat_mul.transpose_a)
    return false;
  gpu_view v = gpu_elements_of(t->p, call->layer->inputs[0]);
  v = view_merged(&v);
  int64_t depth = (int64_t)t->packing.depth;
  int last = v.shape.rank - 1;
  if (last < 0 || last + 1 == ULNA_MAX_RANK || v.shape.dims[last] % depth) return false;
  ulna_shape rows = v.shape;
  rows.dims[last] /= depth;
  rows.dims[rows.rank++] = depth;
  t->input = v;
  return view_reshape(&t->input, &rows);
}

static ulna_status describe_mat_mul(product_plan *t) {
  mat_mul_geometry g;
  TRY(mat_mul_geometry_of(t->call, &g));
  if (t->input.shape.rank == 1) (void)view_reshape(&t->input, &(ulna_shape){2, {1, g.depth}});
  int rank = t->input.shape.rank;
  if (g.transpose_a) t->input = view_swapped(&t->input, rank - 2, rank - 1);
  if (t->args->sums == SUMS_OF_ROUNDED) round_input(t);
  else choose_input(t, (size_t)g.depth);
  /* With one matrix of weights, the input's batch axes are folded into M. */
  size_t matrices = t->packing.matrices > 1 ? (size_t)shape_product(&g.batch, 0, g.batch.rank) : 1;
  gpu_view rows = view_part(&t->input, matrices > 1 ? rank - 2 : 0, rank - 1);
  describe_input(t, &rows, (size_t)g.depth);
  t->problem->rows = (uint32_t)view_count(&rows);
  t->args->row_stride = (unsigned)g.columns;
  t->args->matrix_stride = t->problem->rows * t->args->row_stride;
  int32_t *table = table_matrices(t, matrices);
  for (size_t i = 0; table && i < matrices; i++) {
    size_t rest = matrix_index(&t->input.shape, &g.batch, i);
    for (int axis = rank - 3; axis >= 0; rest /= (size_t)t->input.shape.dims[axis--])
      table[2 * i] += (int32_t)((int64_t)rest % t->input.shape.dims[axis] * t->input.strides[axis]);
    table[2 * i + 1] = (int32_t)matrix_index(&input_of(t->call, 1)->shape, &g.batch, i);
  }
  return NULL;
}

/* ---- A filter in the same launch ---- */

/* Gives the problem with the next layer fused, if that is a filter over the chain's end. */
static bool can_fuse_filter(const product_plan *t, const chain_builder *c, gpu_problem *fused) {
  const gpu_planner *p = t->p;
  if (p->next == p->partition->given->layer_count) return false;
  layer_call call = gpu_call(p, &p->partition->layers[p->next]);
  bool is_pool = call.layer->kind == LAYER_POOL;
  if (!is_pool && !(call.layer->kind == LAYER_CONV && p->partition->packed[p->next] &&
                    gpu_weights_shape(&call).is_filter))
    return false;
  const ulna_shape *input = &input_of(&call, 0)->shape;
  const tensor *output = output_of(&call, 0);
  if (!chain_ends_in(c, call.layer->inputs[0]) ||
      c->chain.length + FILTER_INSTRUCTIONS > GPU_CHAIN_LENGTH ||
      c->operand_count + 2 > GPU_CHAIN_OPERANDS || t->problem->matrices > 1 ||
      t->args->sums == SUMS_OF_ROUNDED || input->rank != 4 ||
      input->dims[3] != t->problem->columns || input->dims[3] % 4 ||
      shape_last(&output->shape) != input->dims[3] || !ulna_tensor_count(output) ||
      (!is_pool && gpu_weights_shape(&call).depth > DEEPEST_FILTER))
    return false;
  window_geometry geometry;
  gpu_fail(t->p, gpu_filter_geometry(&call, &geometry));
  *fused = *t->problem;
  fused->pictures = (uint32_t)input->dims[0];
  fused->taps = (uint32_t)(geometry.axes[1].size * geometry.axes[2].size);
  for (int i = 0; i < 2; i++) {
    const window_axis *a = &geometry.axes[MAX_SPATIAL_RANK - 1 - i];
    fused->filter[i] = (struct gpu_filter_axis){.input = (uint32_t)a->input,
                                                .output = (uint32_t)a->output,
                                                .stride = (uint32_t)a->stride,
                                                .span = (uint32_t)window_span(a)};
  }
  return !p->failure;
}

static void fuse_filter(product_plan *t, chain_builder *c) {
  gpu_planner *p = t->p;
  gpu_problem fused;
  if (!can_fuse_filter(t, c, &fused) || !gpu_fusing_pays(p->device, &fused)) return;
  layer_call call = gpu_call(p, &p->partition->layers[p->next++]);
  *t->problem = fused;
  t->launch->step.kernel = "product and filter";
  t->args->chain_split = c->chain.length;
  GPU_PIN(t->launch, t->args->chain_split);
  gpu_define(t->launch, "PATCHES", 1);
  c->count = ulna_tensor_count(output_of(&call, 0));
  c->held_count = 0;
  const int64_t tile_decides[2] = {0};
  chain_hold(c, call.layer->outputs[0],
             gpu_set_filter(c, &call, t->launch, &t->args->filter, tile_decides));
  chain_absorb(c);
}

/* ---- Planning ---- */

static void describe_weights(product_plan *t) {
  gpu_product_args *a = t->args;
  gpu_launch *l = t->launch;
  gpu_view weights = gpu_packed_weights(t->p, t->call, &t->packing);
  a->weights_space = weights.space;
  gpu_set_offset(t->p, l, &a->weights, &weights);
  weights.offset = (int64_t)(t->packing.sums_offset / sizeof(int32_t));
  weights.shape.rank = 0;
  gpu_set_offset(t->p, l, &a->column_sums, &weights);
  bool has_zero_points;
  a->terms = gpu_terms(t->p, t->call, a->row_stride, &has_zero_points);
  t->problem->row_sums = t->p->specialize ? has_zero_points : t->packing.storage == GPU_I8;
  gpu_define(l, "ROW_SUMS", t->problem->row_sums);
  gpu_choose_sum_width(l, t->call);
  l->reads_image = t->p->partition->image && weights.space == GPU_CONSTANTS;
  if (l->reads_image) gpu_define(l, "IMAGE", 1);
  GPU_PIN(l, a->weights_space);
  GPU_PIN(l, a->sums);
  if (!a->term_stride) GPU_PIN(l, a->term_stride);
}

ulna_status gpu_plan_product(gpu_planner *p, const layer_call *call,
                             const gpu_input_scaling *scaling) {
  product_plan t = {.p = p, .call = call, .scaling = scaling};
  const gpu_packing *k = &t.packing;
  TRY(gpu_packing_of(p->partition, call, &t.packing));
  if (!gpu_storage_is_float(k->storage) && k->depth > deepest(k))
    return over_limit("its integer sums have %zu terms, and may have %zu", k->depth, deepest(k));
  if (k->is_filter) return gpu_plan_filter(p, call);
  gpu_launch *l = t.launch = gpu_launch_start(p, KERNEL_PRODUCT);
  gpu_problem *q = t.problem = gpu_array(p, 1, sizeof *q);
  if (!q) return NULL;
  *q = (gpu_problem){.columns = (uint32_t)k->columns,
                     .depth = (uint32_t)k->depth,
                     .element_size = (uint32_t)gpu_storage_size(k->storage),
                     .is_tensor = k->for_tensors};
  gpu_set_options(l, k->options);
  gpu_product_args *a = t.args = &l->args.product;
  a->sums = gpu_sums_of(call);
  if (!find_rows(&t)) t.input = gpu_view_of(p, scaling ? scaling->source : call->layer->inputs[0]);
  TRY(call->layer->kind == LAYER_MAT_MUL ? describe_mat_mul(&t) : describe_conv(&t));
  describe_weights(&t);
  a->rows = q->rows;
  a->columns = q->columns;
  a->depth = q->depth;
  if (scaling) gpu_set_scaling(p, l, scaling);
  l->problem = q;
  chain_builder c = chain_start(p, ulna_tensor_count(output_of(call, 0)), q->columns);
  l->step.multiply_adds = (uint64_t)c.count * q->depth;
  chain_hold(&c, call->layer->outputs[0], gpu_finish_product(&c, call));
  chain_absorb(&c);
  fuse_filter(&t, &c);
  if (!q->taps) gpu_define(l, "TAPS_AT_ONCE", 1);
  chain_end(&c, l, &a->chain);
  return NULL;
}

static ulna_status plan(gpu_planner *p, const layer_call *call) {
  return gpu_plan_product(p, call, NULL);
}

const gpu_layer gpu_product = {declines, plan};
