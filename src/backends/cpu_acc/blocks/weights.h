/* The packed weights of BlockMatMul and BlockGather. Layers with the same weights share them, as a
 * language model's embedding and its last product often do. */
#pragma once

#include "backends/cpu_acc/kernels/blocks.h"
#include "backends/cpu_acc/planning/planner.h"

typedef struct block_weights {
  const block_kernels *kernels;
  block_format format;
  size_t matrices, n;
  size_t matrix_panels, panel_size;
  const char *panels;
  const float *bias; /* for each column of each panel, or NULL */
} block_weights;

const char *blocks_decline(const layer_call *call);
/* Makes a block_weights. */
ULNA_MUST_CHECK ulna_status blocks_pack(const compile_request *request, const layer_call *call,
                                        void **packed);
/* The K real weights of one column of the first matrix. */
void blocks_read_column(const block_weights *w, size_t column, float *values);

layer_planner plan_block_mat_mul;
