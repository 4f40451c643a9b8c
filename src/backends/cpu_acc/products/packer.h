/* What the parts of packing share: reading a layer's weights and bias by column. */
#pragma once

#include "backends/cpu_acc/products/filter.h"

typedef struct packer {
  const filter *f;
  const filter_layout *l;
  const layer_call *call;
  const tensor *weights, *bias;
  const gemm_kernels *gemm;
  const staging_kernels *staging;
  size_t size;           /* of an element that read_column writes */
  bool real;             /* floats hold real values, not integers */
  bool in_order;         /* a column's packed order is its stored order */
  char *gathered, *rows; /* scratch: room for one column, and for several */
} packer;

/* One column of a matrix, and where its weights come from. */
typedef struct column {
  size_t channel; /* of the layer's output */
  size_t start;   /* of its weights */
  size_t copy;    /* which phase of which merged group it is */
} column;

static inline column find_column(const packer *p, size_t matrix, size_t index) {
  const filter_layout *l = p->l;
  size_t copy = index < l->outputs ? 0 : index / l->outputs, n = index - copy * l->outputs;
  if (p->call->layer->kind == LAYER_MAT_MUL)
    return (column){n, matrix * l->inputs * l->outputs + n * l->channel_stride};
  size_t channel =
      (matrix * l->merged + (l->merged > 1 ? copy / filter_phases(l) : 0)) * l->outputs + n;
  return (column){channel, channel * l->channel_stride, copy};
}

/* The bytes of a run, padded to whole words. */
static inline size_t run_size(const packer *p) { return round_up(p->l->run_length * p->size, 4); }

/* Writes a column's runs one after the other, padded with zeros. */
void read_column(const packer *p, column c, char *to);
/* Writes a column in the layout's compact format. */
void read_compact_column(const packer *p, column c, uint32_t *to);

/* Writes the header of the columns for `count` neighbouring channels, with rows `stride` words
 * apart. `sums` are those of their integer weights, less the zero points. */
void write_header(const packer *p, size_t channel, size_t count, const int32_t *sums, uint32_t *to,
                  size_t stride);

void pack_depthwise_block(const packer *p, uint32_t *block, size_t index);
