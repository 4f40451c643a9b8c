/* What products and filters share: packing weights, tabling terms and finishing sums. */
#include "backends/gpu_acc/weights.h"

#include <stdlib.h>

#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/lines.h"
#include "backends/gpu_acc/view.h"
#include "layers/products.h"

enum { WEIGHTS_SLACK = 1024, MOST_TAPS = 1 << 16 };

bool gpu_is_weights(const layer *l, int input) {
  return input == 1 && gpu_layer_of(l) == &gpu_product;
}

static bool lies_depth_first(const layer_call *call) {
  return call->layer->kind == LAYER_MAT_MUL && input_of(call, 1)->shape.rank > 1 &&
         !call->params->mat_mul.transpose_b;
}

bool gpu_window_is_vast(const layer_call *call) {
  const ulna_shape *shape = &input_of(call, 1)->shape;
  for (int i = 1; call->layer->kind != LAYER_MAT_MUL && i < shape->rank - 1; i++)
    if (shape->dims[i] > MOST_TAPS) return true;
  return false;
}

gpu_packing gpu_weights_shape(const layer_call *call) {
  gpu_packing k = {.storage = GPU_F32, .run = 1};
  const ulna_shape *shape = &input_of(call, 1)->shape;
  int rank = shape->rank;
  if (call->layer->kind == LAYER_MAT_MUL) {
    size_t rows = rank > 1 ? (size_t)shape->dims[rank - 2] : 1, last = (size_t)shape_last(shape);
    k.matrices = (size_t)shape_product(shape, 0, MAX(rank - 2, 0));
    k.columns = lies_depth_first(call) ? last : rows;
    k.depth = lies_depth_first(call) ? rows : last;
    return k;
  }
  size_t groups = (size_t)product_options_of(call).groups;
  k.is_filter = groups > 1 && shape_last(shape) == 1;
  k.matrices = k.is_filter ? 1 : groups;
  k.columns = (size_t)shape->dims[0] / k.matrices;
  k.depth = (size_t)shape_product(shape, 1, rank);
  return k;
}

ulna_status gpu_packing_of(const gpu_partition *part, const layer_call *call, gpu_packing *k) {
  bool bytes = product_arithmetic_of(call) != PRODUCT_REAL;
  *k = gpu_weights_shape(call);
  /* While the input's rank is open, nothing else has looked at them. */
  int32_t groups = product_options_of(call).groups;
  REQUIRE(groups == 1 || input_of(call, 1)->shape.dims[0] % groups == 0,
          "weights of shape %s do not make %d groups", shape_text(&input_of(call, 1)->shape).text,
          groups);
  if (gpu_window_is_vast(call)) return over_limit("its window has a side of over 65536 taps");
  if (k->is_filter && bytes) k->storage = GPU_I16;
  if (!k->is_filter) {
    if (bytes || part->given->float16) k->storage = bytes ? GPU_I8 : GPU_F16;
    TRY(gpu_multiply_options(part->device,
                             bytes                  ? OF_BYTES
                             : part->given->float16 ? OF_HALVES
                                                    : OF_FLOATS,
                             &k->options));
    k->for_tensors = gpu_multiplies_tensors(k->options);
    k->run = GPU_WORD_SIZE / gpu_storage_size(k->storage) * (k->for_tensors ? GPU_TENSOR_RUN : 1);
  }
  k->padded = round_up(k->depth, k->run);
  k->stored_columns = round_up(k->columns, k->for_tensors ? GPU_TENSOR_COLUMNS : 1);
  size_t columns = k->matrices * k->stored_columns, count = size_multiply(columns, k->padded);
  if (count > INT32_MAX) return over_limit("its weights have 2^31 elements or more");
  k->sums_offset = round_up(count * gpu_storage_size(k->storage), CACHE_LINE);
  k->size = k->sums_offset + (k->storage == GPU_I8 ? columns * sizeof(int32_t) : 0) + WEIGHTS_SLACK;
  return NULL;
}

/* What is taken from a stored weight to make it a signed byte. */
static int32_t sign_shift(const tensor *weights) { return weights->type == ULNA_UINT8 ? 128 : 0; }

static void set_zero_points(gpu_planner *p, gpu_launch *l, const tensor *weights,
                            const gpu_packing *k) {
  size_t count = k->is_filter ? k->columns : 1;
  int32_t *values = gpu_array(p, count, sizeof *values);
  for (size_t i = 0; values && i < count; i++)
    values[i] = k->is_filter ? zero_point_of(weights, i) : sign_shift(weights);
  gpu_view v = gpu_dense_view(GPU_TABLES, gpu_table(p, values, count * sizeof *values), GPU_I32,
                              &(ulna_shape){1, {(int64_t)count}});
  gpu_set_operand(p, l, &l->args.pack.zero_points, &v, 1);
}

void gpu_pack(gpu_planner *p, const layer_call *call, const gpu_packing *k, const gpu_view *weights,
              const gpu_view *packed) {
  if (!k->matrices || !k->columns) return;
  bool depth_first = lies_depth_first(call);
  int rank = weights->shape.rank;
  unsigned along = call->layer->kind != LAYER_MAT_MUL ? ~1U : 1U << (rank - 1 - depth_first);
  gpu_view source = gpu_walkable(p, weights, along), typed = *packed;
  gpu_launch *l = gpu_launch_start(p, KERNEL_PACK);
  gpu_pack_args *a = &l->args.pack;
  gpu_set_lines(p, l, &a->lines, &source, along);
  a->columns = gpu_divisor_of(k->columns);
  a->stored_columns = (unsigned)k->stored_columns;
  a->for_tensors = k->for_tensors;
  a->padded = (unsigned)k->padded;
  a->run_bits = (unsigned)__builtin_ctzll(k->run);
  gpu_set_offset(p, l, &a->column_sums, packed);
  a->column_sums += (unsigned)k->sums_offset;
  typed.storage = k->storage;
  typed.shape.rank = 0;
  gpu_set_place(p, l, &a->packed, &typed, false);
  if (!gpu_storage_is_float(k->storage)) set_zero_points(p, l, input_of(call, 1), k);
  gpu_launch_push(p, l);
}

gpu_view gpu_packed_weights(gpu_planner *p, const layer_call *call, const gpu_packing *k) {
  size_t position = p->partition->packed[call->layer - p->partition->layers];
  ulna_shape words = {1, {(int64_t)(k->size / sizeof(int32_t))}};
  if (position) return gpu_dense_view(GPU_CONSTANTS, position - 1, GPU_I32, &words);
  gpu_view weights = gpu_view_of(p, call->layer->inputs[1]),
           packed = gpu_temporary(p, GPU_I32, &words);
  gpu_pack(p, call, k, &weights, &packed);
  return packed;
}

unsigned gpu_terms(gpu_planner *p, const layer_call *call, size_t channels, bool *has_zero_points) {
  const tensor *weights = input_of(call, 1), *bias = input_of(call, 2);
  ASSUME(weights);
  product_arithmetic arithmetic = product_arithmetic_of(call);
  size_t pitch = GPU_TERM_PITCH(channels), rows = arithmetic == PRODUCT_REAL ? 1 : GPU_TERM_ROWS;
  unsigned *terms = gpu_array(p, rows * pitch, sizeof *terms);
  *has_zero_points = false;
  for (size_t i = 0; terms && i < channels; i++) {
    bool is_exact = arithmetic == PRODUCT_EXACT;
    if (bias && bias->data)
      terms[i] = is_exact ? (unsigned)load_int(bias, i) : float_bits((float)load_real(bias, i));
    if (arithmetic == PRODUCT_REAL) continue;
    terms[GPU_TERM_FACTOR * pitch + i] =
        float_bits(is_exact ? product_factor(call, i) : scale_of(weights, i));
    unsigned zero_point = terms[GPU_TERM_ZERO_POINT * pitch + i] =
        (unsigned)(zero_point_of(weights, i) - sign_shift(weights));
    *has_zero_points |= zero_point != 0;
  }
  return gpu_table(p, terms, rows * pitch * sizeof *terms);
}

void gpu_choose_sum_width(gpu_launch *l, const layer_call *call) {
  enum { DEEPEST = 1 << 14, LARGEST_BIAS = 1 << 30 }; /* which together fit 32 bits */
  product_arithmetic arithmetic = product_arithmetic_of(call);
  const tensor *bias = arithmetic == PRODUCT_EXACT ? input_of(call, 2) : NULL;
  bool is_long = arithmetic != PRODUCT_REAL && gpu_weights_shape(call).depth > DEEPEST;
  for (size_t i = 0; bias && i < ulna_tensor_count(bias); i++)
    is_long |= llabs(load_int(bias, i)) > LARGEST_BIAS;
  if (is_long) gpu_define(l, "LONG_SUMS", 1);
}

gpu_sums gpu_sums_of(const layer_call *call) {
  const tensor *output = output_of(call, 0);
  product_arithmetic arithmetic = product_arithmetic_of(call);
  if (arithmetic != PRODUCT_EXACT) return arithmetic == PRODUCT_REAL ? SUMS_FLOAT : SUMS_OF_ROUNDED;
  return type_is_float(output->type) || is_quantized(output) ? SUMS_SCALED : SUMS_PLAIN;
}

int gpu_finish_product(chain_builder *c, const layer_call *call) {
  const tensor *output = output_of(call, 0), *bias = input_of(call, 2);
  output_range range = product_options_of(call).range;
  int x = CHAIN_RESULT;
  c->stores_halves = true;
  if (gpu_sums_of(call) == SUMS_PLAIN) return x;
  if (is_quantized(output)) return chain_from_steps(c, output, x, 1, range);
  if (bias && !bias->data) {
    gpu_view v = gpu_dense_tensor(c->planner, call->layer->inputs[2]);
    int64_t channels = (int64_t)view_count(&v);
    v.shape = (ulna_shape){2, {(int64_t)c->count / channels, channels}};
    v.strides[0] = 0;
    v.strides[1] = 1;
    x = CHAIN(c, OP_ADD, x, chain_load(c, &v));
  }
  /* Even where it changes nothing, since that saves a program. */
  return CHAIN(c, OP_CLAMP, x, .k = {float_bits(range.min), float_bits(range.max)});
}
