/* What every backend must agree on about Conv, TransposedConv, MatMul and Attention. */
#pragma once

#include "layers/common.h"
#include "layers/window.h"

/* ---- Arithmetic ---- */

/* The parameters that Conv, TransposedConv and MatMul have in common. */
typedef struct product_options {
  output_range range;
  input_rounding rounding;
  const window *window; /* NULL for MatMul */
  int32_t groups;
} product_options;

product_options product_options_of(const layer_call *call);

typedef enum product_arithmetic {
  PRODUCT_REAL,    /* a float input, times the weights' real values */
  PRODUCT_ROUNDED, /* a float input that is quantised while running: see input_encoding_of */
  PRODUCT_EXACT,   /* integers less their zero points, summed exactly with the bias */
} product_arithmetic;

/* For a Conv, TransposedConv or MatMul whose weights have a known rank. Unless it is PRODUCT_REAL,
 * the weights have one scale and zero point, or one for each output channel. */
product_arithmetic product_arithmetic_of(const layer_call *call);

/* What an exact sum is multiplied by: in `requantize` for a quantised output (`requantize_wide` if
 * the input has over 8 bits), and as (float)sum * factor for a float one. A plain integer output
 * takes the low bits of the sum itself. */
float product_factor(const layer_call *call, size_t channel);

/* A rounded input is quantize(x, scale, zero_point, {0, 255}), and the output is then
 * (float)sum * (scale * weight scale) + bias. */
typedef struct input_encoding {
  float scale;
  int32_t zero_point;
} input_encoding;

/* For values from `min` to `max`. If either is not finite the scale is NaN, as the outputs are. */
input_encoding input_encoding_of(input_rounding rounding, float min, float max);

/* ---- Shapes ---- */

/* The window of a Conv or TransposedConv; `input` and `output` are the layer's own. In a
 * TransposedConv, input cell i adds to output cells i * stride - before + k * dilation, and `after`
 * is negative if the last output cells get the bias alone. */
ULNA_MUST_CHECK ulna_status conv_geometry(const layer_call *call, window_geometry *geometry);

/* Each output matrix is [rows, columns]. A vector operand counts as one row of `a` or one column of
 * `b`, and is never transposed. */
typedef struct mat_mul_geometry {
  int64_t rows, columns, depth;
  bool transpose_a, transpose_b;
  ulna_shape batch; /* the broadcast leading dimensions */
} mat_mul_geometry;

ULNA_MUST_CHECK ulna_status mat_mul_geometry_of(const layer_call *call, mat_mul_geometry *geometry);

/* The leading dimensions of a stack of matrices. */
ulna_shape matrix_batch(const ulna_shape *shape);
/* Which of an operand's matrices is broadcast to matrix `index` of `batch`. */
size_t matrix_index(const ulna_shape *operand, const ulna_shape *batch, size_t index);

/* ---- The references' common part ---- */

ULNA_MUST_CHECK ulna_status product_check(layer_call *call);
/* Checks the bias and the weights' scales, and adds what product_begin needs to `scratch_size`. */
ULNA_MUST_CHECK ulna_status product_shape(layer_call *call, int64_t channels);

/* An operand's element, expanded. */
typedef union product_term {
  double real;
  uint64_t integer; /* less its zero point; sums wrap */
} product_term;

/* How an operand is expanded: as it lies, or with each [rows, columns] matrix transposed. */
typedef struct product_layout {
  size_t rows, columns;
} product_layout;
#define PRODUCT_AS_STORED ((product_layout){1, 1})

typedef struct product {
  const layer_call *call;
  product_arithmetic arithmetic;
  output_range range;
  int_range stored_range;
  product_term *input, *weights;
  float *input_scales; /* of a rounded input, one for each `group` of its elements */
  size_t group;
  void *spare; /* scratch that the caller asked for before product_shape */
} product;

/* Expands the operands. `group` is the size of an input row or picture. */
product product_begin(const layer_call *call, product_layout input, product_layout weights,
                      size_t group);

/* Where a run of neighbouring terms starts in each expanded operand. */
typedef struct product_run {
  size_t input, weights;
} product_run;

/* Stores output `index`, of `channel`: the sum over `count` runs of `length` products, each counted
 * from `base`. */
void product_store(const product *p, size_t index, size_t channel, product_run base,
                   const product_run *runs, size_t count, size_t length);
