/* What CpuAcc packs for a cell, and the step that runs it over a sequence. */
#pragma once

#include "backends/cpu_acc/kernels/cells.h"
#include "backends/cpu_acc/recurrent/matrix.h"

typedef struct packed_cell {
  const cell_kernels *kernels;
  cell_update update; /* all but what depends on a run */
  cell_matrix recurrent;
  /* The projection, the candidate of a GRU that resets first, or a QuantizedLstm's input weights.
   */
  cell_matrix second;
  bool quantized, projects;
  input_rounding rounding, second_rounding;
  size_t padded_width, depth; /* of the hidden state, and of a row of the input */
  /* QuantizedLstm's bytes count as unsigned after a flip. */
  uint8_t input_flip, hidden_flip;
  int32_t input_zero, hidden_zero;
} packed_cell;

typedef struct sequence_args {
  const packed_cell *cell;
  cell_geometry g;
  size_t tasks;
  size_t together; /* batch entries that share each product */
  tensor lengths;
  const char *input, *hidden, *state;
  char *output, *last_hidden, *last_state;
} sequence_args;

step_task sequence_run;
size_t sequence_scratch_size(const sequence_args *a);
