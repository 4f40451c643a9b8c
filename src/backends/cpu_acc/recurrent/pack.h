/* What CpuAcc packs for a cell. */
#pragma once

#include "backends/cpu_acc/kernels/cells.h"
#include "backends/cpu_acc/recurrent/matrix.h"

typedef struct packed_cell {
  const cell_kernels *kernels;
  cell_update update; /* all but what depends on a run */
  cell_matrix recurrent, projection;
  /* The candidate of a GRU that resets first, or a QuantizedLstm's input weights. */
  cell_matrix second;
  const int32_t *projection_multipliers;
  bool quantized, projects;
  size_t padded_width, depth; /* of the hidden state, and of a row of the input */
  /* QuantizedLstm's bytes count as unsigned after a flip. */
  uint8_t input_flip, hidden_flip;
  int32_t input_zero, hidden_zero;
} packed_cell;

/* Packs weights that have passed cell_check_weights. The store's memory starts with the result. */
packed_cell cell_pack_into(cell_store *store, const layer_call *call);
