/* Looking up rows of a table. A quantised table stays so, and only the rows taken are expanded. */
#include "formats/formulas.h"
#include "formats/tflite/node.h"

enum { COMBINE_SUM, COMBINE_MEAN, COMBINE_ROOT };

/* The scales or zero points of the rows taken, as float32 [ids, blocks, 1]. */
static ulna_id take_per_block(tflite_node *n, const tensor *table, ulna_type type,
                              const void *values) {
  int64_t rows = table->shape.dims[0], count = (int64_t)table->quantization.count;
  tensor description = {.type = type, .shape = {3, {rows, count / rows, 1}}};
  ulna_id all = emit_values(n->e, &description, values);
  return emit_cast(n->e, emit_gather(n->e, all, input_id(n, 0), 0, NEW), ULNA_FLOAT32);
}

static ulna_id take_scaled_rows(tflite_node *n, ulna_id table) {
  emitter *e = n->e;
  tensor t = emitted(e, table);
  const ulna_quantization *q = &t.quantization;
  int64_t blocks = (int64_t)q->count / t.shape.dims[0];
  int64_t block = shape_product(&t.shape, 1, t.shape.rank) / blocks;
  ulna_id rows = emit_gather(e, tflite_stored(n, table), input_id(n, 0), 0, NEW);
  ulna_id x = emit_reshape(e, emit_cast(e, rows, ULNA_FLOAT32), INT64S(-1, blocks, block), NEW);
  if (q->zero_points) x = minus(e, x, take_per_block(n, &t, ULNA_INT32, q->zero_points));
  x = times(e, x, take_per_block(n, &t, ULNA_FLOAT32, q->scales));
  return reshaped(e, x, emit_shape(e, rows));
}

/* True if each row is a whole number of runs that have one scale each. */
static bool has_row_scales(const tensor *t) {
  const ulna_quantization *q = &t->quantization;
  if (q->count <= 1 || !ulna_tensor_count(t)) return false;
  if (!q->block) return q->axis == 0;
  return q->axis > 0 && q->axis == t->shape.rank - 1 && shape_last(&t->shape) % q->block == 0;
}

static void lower_lookup(tflite_node *n) {
  ulna_id ids = input_id(n, 0), out = output_id(n, 0), table = input_id(n, 1);
  if (input_tensor(n, 1).type == output_tensor(n, 0).type) {
    tflite_emit_move(n, LAYER_GATHER, NULL, IDS(table, ids));
    return;
  }
  table = tflite_weights(n, table, out);
  ulna_id scales = tflite_block_scales(n, table);
  if (scales != ULNA_NONE && output_tensor(n, 0).type == ULNA_FLOAT32) {
    emit(n->e, LAYER_BLOCK_GATHER, NULL, IDS(ids, tflite_stored(n, table), scales), out);
    return;
  }
  tensor t = emitted(n->e, table);
  if (t.quantization.count > 1 && !has_row_scales(&t)) table = emit_convert(n->e, table, out);
  ulna_id rows =
      has_row_scales(&t) ? take_scaled_rows(n, table) : emit_gather(n->e, table, ids, 0, NEW);
  emit(n->e, LAYER_CONVERT, NULL, IDS(rows), out);
}

/* Adds up the rows of a matrix by their coordinates in `grid`. */
static ulna_id sum_by_bucket(emitter *e, ulna_id rows, ulna_id buckets, ulna_id grid) {
  ulna_id shape = JOIN(e, grid, emit_dim(e, rows, 1));
  ulna_id zeros = filled(e, shape, emit_scalar(e, rows, 0));
  layer_params p = {.scatter_nd = {SCATTER_ADD}};
  return emit(e, LAYER_SCATTER_ND, &p, IDS(zeros, buckets, rows), NEW);
}

/* The ids form a sparse tensor, whose last axis is combined. */
static void lower_sparse_lookup(tflite_node *n) {
  emitter *e = n->e;
  int32_t combiner = n->options.combiner;
  NODE_REQUIRE(n, combiner >= COMBINE_SUM && combiner <= COMBINE_ROOT, "combiner %d is unknown",
               (int)combiner);
  ulna_id buckets = emit_slice(e, input_id(n, 1), 1, 0, -1, NEW);
  ulna_id grid = emit_cast(e, emit_slice(e, input_id(n, 2), 0, 0, -1, NEW), ULNA_INT64);
  ulna_id weights = emit_unsqueeze(e, input_id(n, 3), 1, NEW);
  ulna_id taken = emit_gather(e, input_id(n, 4), input_id(n, 0), 0, NEW);
  ulna_id rows = emit(e, LAYER_FLATTEN, NULL, IDS(taken), NEW);
  ulna_id sums = sum_by_bucket(e, times(e, rows, weights), buckets, grid);
  if (combiner != COMBINE_SUM) {
    if (combiner == COMBINE_ROOT) weights = apply(e, UNARY_SQUARE, weights);
    ulna_id total = sum_by_bucket(e, weights, buckets, grid);
    if (combiner == COMBINE_ROOT) total = apply(e, UNARY_SQRT, total);
    ulna_id is_empty = combine_with(e, BINARY_EQUAL, total, 0);
    total = choose(e, is_empty, emit_scalar(e, total, 1), total);
    sums = over(e, sums, total);
  }
  ulna_id row_shape = dims_of(e, taken, 1, INT64_MAX);
  emit(e, LAYER_RESHAPE, NULL, IDS(sums, JOIN(e, grid, row_shape)), output_id(n, 0));
}

const tflite_operator tflite_embeddings[] = {
    {"EMBEDDING_LOOKUP", 7, 2, lower_lookup},
    {"EMBEDDING_LOOKUP_SPARSE", 33, 5, lower_sparse_lookup, 0, LOOKUP_SPARSE_OPTIONS},
    {0},
};
