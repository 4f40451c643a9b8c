/* BlockMatMul and BlockGather. The kernels read the weights as the model stores them. */
#include "layers/blocks.h"

#include "backends/gpu_acc/chain.h"
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/lines.h"
#include "backends/gpu_acc/view.h"

static bool has_nibbles(const layer_call *call) {
  return ulna_type_bits(input_of(call, BLOCKS_CODES)->type) == 4;
}

static gpu_view bytes_of(gpu_planner *p, ulna_id id) {
  gpu_view v = gpu_elements_of(p, id);
  int64_t size = (int64_t)ulna_tensor_size(&p->tensors[id]);
  return gpu_dense_view(v.space, v.base, GPU_U8, &(ulna_shape){1, {size}});
}

static void describe_blocks(gpu_planner *p, const layer_call *call, gpu_launch *l, gpu_blocks *b) {
  static const uint8_t no_zero_point = 0;
  const ulna_id *inputs = call->layer->inputs;
  const tensor *zeros = input_of(call, BLOCKS_ZERO_POINTS);
  ulna_type type = input_of(call, BLOCKS_CODES)->type;
  block_geometry g = block_geometry_of(call);
  *b = (gpu_blocks){.groups = (unsigned)(g.k / GROUP_SIZE),
                    .blocks = (unsigned)(g.k / g.block),
                    .groups_a_block = gpu_divisor_of(g.block / GROUP_SIZE),
                    .zero_point_stride = zeros && ulna_tensor_count(zeros) > 1,
                    .flip = type == ULNA_INT4    ? 0x88888888
                            : type == ULNA_UINT8 ? 0x80808080
                                                 : 0};
  gpu_view codes = bytes_of(p, inputs[BLOCKS_CODES]);
  gpu_view scales = gpu_dense_tensor(p, inputs[BLOCKS_SCALES]);
  gpu_view zero_points =
      zeros ? bytes_of(p, inputs[BLOCKS_ZERO_POINTS])
            : gpu_dense_view(GPU_TABLES, gpu_table(p, &no_zero_point, 1), GPU_U8, &(ulna_shape){0});
  gpu_set_place(p, l, &b->codes, &codes, false);
  gpu_set_place(p, l, &b->scales, &scales, false);
  gpu_set_place(p, l, &b->zero_points, &zero_points, false);
  GPU_PIN(l, b->zero_point_stride);
  GPU_PIN(l, b->flip);
  gpu_define(l, "NIBBLES", has_nibbles(call));
}

static void describe_picks(gpu_planner *p, const layer_call *call, gpu_launch *l, int input,
                           size_t choices, gpu_picks *picks) {
  *picks = (gpu_picks){.choices = (unsigned)choices,
                       .counts_back = input_of(call, input)->type != ULNA_UINT64,
                       .report = gpu_fault_report(p, call->layer)};
  gpu_view v = gpu_dense_tensor(p, call->layer->inputs[input]);
  gpu_set_place(p, l, &picks->place, &v, false);
}

static ulna_status plan_gather(gpu_planner *p, const layer_call *call) {
  block_geometry g = block_geometry_of(call);
  size_t count = ulna_tensor_count(output_of(call, 0));
  gpu_launch *l = gpu_launch_start(p, KERNEL_BLOCK_GATHER);
  gpu_block_gather_args *a = &l->args.block_gather;
  describe_blocks(p, call, l, &a->blocks);
  describe_picks(p, call, l, BLOCKS_INPUT, g.n, &a->picks);
  a->quads = gpu_quads_of(count / g.k, g.k);
  l->groups = divide_up(a->quads.count, l->group);
  l->step.bytes = 0; /* it reads only a few rows */
  chain_builder c = chain_start(p, count, g.k);
  chain_finish(&c, call, CHAIN_RESULT, l, &a->chain);
  return NULL;
}

/* ---- Products ---- */

/* The bytes of all groups, and then each group's scale and sum. Products of one input share them.
 */
static gpu_view rounded_input(gpu_planner *p, const layer_call *call, size_t groups) {
  ulna_id id = call->layer->inputs[BLOCKS_INPUT];
  gpu_view **rounded = &p->facts[id].rounded[has_nibbles(call)];
  if (*rounded) return **rounded;
  gpu_view input = gpu_dense_tensor(p, id);
  ulna_shape words = {2, {(int64_t)groups, GROUP_SIZE / sizeof(int32_t) + 2}};
  gpu_view result = gpu_temporary(p, GPU_I32, &words);
  if ((*rounded = gpu_array(p, 1, sizeof result))) **rounded = result;
  gpu_launch *l = gpu_launch_start(p, KERNEL_BLOCK_ROUND);
  gpu_block_round_args *a = &l->args.block_round;
  *a = (gpu_block_round_args){
      .groups = (unsigned)groups, .largest_code = LARGEST_CODE, .smallest_top = SMALLEST_TOP};
  gpu_set_place(p, l, &a->input, &input, view_has_runs(&input, 4));
  gpu_set_place(p, l, &a->rounded, &result, false);
  gpu_define(l, "NIBBLES", has_nibbles(call));
  l->groups = divide_up(groups, l->group);
  gpu_launch_push(p, l);
  return result;
}

/* Neighbouring work-items take neighbouring groups of the same columns. */
static void split_depth(const gpu_planner *p, gpu_launch *l) {
  enum { FEWEST = 4 };
  gpu_block_product_args *a = &l->args.block_product;
  size_t splits = 1, wanted = p->device->units * GPU_ITEMS_A_UNIT / a->quads.count;
  for (; splits < MIN(MIN(MAX(wanted, FEWEST), a->blocks.groups), MIN(l->group, GPU_WARP));
       splits *= 2)
    a->split_bits++;
  l->groups = divide_up(a->quads.count * splits, l->group);
}

static void describe_bias(gpu_planner *p, const layer_call *call, gpu_launch *l) {
  gpu_block_product_args *a = &l->args.block_product;
  if ((a->has_bias = input_of(call, BLOCKS_BIAS) != NULL)) {
    gpu_view bias = gpu_dense_tensor(p, call->layer->inputs[BLOCKS_BIAS]);
    gpu_set_place(p, l, &a->bias, &bias, false);
  }
  GPU_PIN(l, a->has_bias);
}

static ulna_status plan_product(gpu_planner *p, const layer_call *call) {
  block_geometry g = block_geometry_of(call);
  size_t count = ulna_tensor_count(output_of(call, 0)), rows = count / g.n;
  bool is_exact = call->params->block_mat_mul.exact, has_picks = input_of(call, BLOCKS_PICKS);
  const char *options;
  TRY(gpu_multiply_options(p->device, OF_OWN_BYTES, &options));
  gpu_launch *l = gpu_launch_start(p, KERNEL_BLOCK_PRODUCT);
  gpu_set_options(l, options);
  gpu_block_product_args *a = &l->args.block_product;
  describe_blocks(p, call, l, &a->blocks);
  if (has_picks) describe_picks(p, call, l, BLOCKS_PICKS, g.matrices, &a->picks);
  gpu_view input = is_exact ? gpu_dense_tensor(p, call->layer->inputs[BLOCKS_INPUT])
                            : rounded_input(p, call, rows * a->blocks.groups);
  gpu_set_place(p, l, &a->input, &input, view_has_runs(&input, 4));
  size_t rows_an_item = has_picks || rows == 1 ? 1 : 4;
  a->rows = (unsigned)rows;
  a->quads = gpu_quads_of(divide_up(rows, rows_an_item), g.n);
  split_depth(p, l);
  describe_bias(p, call, l);
  gpu_define(l, "ROWS", rows_an_item);
  gpu_define(l, "EXACT", is_exact);
  gpu_define(l, "PICKS", has_picks);
  l->step.multiply_adds = (uint64_t)count * g.k;
  chain_builder c = chain_start(p, count, g.n);
  chain_finish(&c, call, CHAIN_RESULT, l, &a->chain);
  return NULL;
}

static ulna_status plan(gpu_planner *p, const layer_call *call) {
  return (call->layer->kind == LAYER_BLOCK_GATHER ? plan_gather : plan_product)(p, call);
}

static const char *declines(const layer_call *call) {
  const tensor *zeros = input_of(call, BLOCKS_ZERO_POINTS), *bias = input_of(call, BLOCKS_BIAS);
  if (!input_of(call, BLOCKS_CODES)->data || (zeros && !zeros->data))
    return "its weights are not constant";
  return gpu_is_float(input_of(call, BLOCKS_SCALES)) && (!bias || gpu_is_float(bias))
             ? NULL
             : "it is float64";
}

const gpu_layer gpu_block_layers = {declines, plan};
