/* The kernels of BlockMatMul: 8-bit inputs times weights that are quantised in blocks along K.
 *
 * The weights lie in panels of a few columns. For each block, a panel holds the columns' scales,
 * perhaps their zero points as int8, and the codes of each group. A column has 32 bytes of codes in
 * a group, or 16 if they are nibbles: then byte i holds code i, and code 16 + i above it. Those
 * bytes are cut into pieces, and the columns' pieces lie side by side. */
#pragma once

#include "backends/cpu_acc/simd/dispatch.h"
#include "layers/blocks.h"

/* Codes of 4 bits are stored unsigned, around this. */
#define NARROW_ZERO 8

typedef struct block_format {
  size_t k, block;
  bool is_narrow;       /* the codes have 4 bits */
  bool has_nibbles;     /* and two share a byte */
  bool has_zeros;       /* a zero point counts from the middle of the codes' range */
  ulna_type scale_type; /* float32, float16 or bfloat16 */
} block_format;

/* A column's bytes in each part of a panel. */
static inline size_t block_header_size(const block_format *f) {
  return (f->scale_type == ULNA_FLOAT32 ? 4 : 2) + f->has_zeros;
}
static inline size_t block_group_size(const block_format *f) {
  return f->has_nibbles ? GROUP_SIZE / 2 : GROUP_SIZE;
}
static inline size_t block_column_size(const block_format *f) {
  return f->k / f->block * block_header_size(f) + f->k / GROUP_SIZE * block_group_size(f);
}

/* For many rows, each panel is first copied to this form, which is quicker to read. */
static inline block_format block_format_expanded(block_format f) {
  f.has_nibbles = false;
  f.scale_type = ULNA_FLOAT32;
  return f;
}

typedef struct block_call {
  const block_format *format;
  const char *inputs, *panels;
  size_t m, n;
  const float *bias; /* in whole panels, or NULL */
  float *output;
  size_t stride; /* of the output's rows, in floats */
  char *work;    /* room for an expanded panel */
} block_call;

typedef struct block_kernels {
  const char *name;
  size_t panel_n, piece_size;
  int32_t wide_zero; /* codes of 8 bits are stored around this: 128, or 0 if they are signed */
  size_t tile_m;
  /* A rounded input has a record for each group of so many rows. A tile holds whole records. */
  size_t record_m, record_size;
  double group_ops; /* vector operations for each group of each output */
  /* Rounds `m` dense rows, for weights of this format. */
  void (*round)(const block_format *format, const float *rows, size_t m, char *records);
  void (*multiply)(const block_call *call);
  /* The same for inputs that are dense rows of floats. */
  void (*multiply_exactly)(const block_call *call);
} block_kernels;
MATRIX_KERNEL_TABLE(block_kernels)
