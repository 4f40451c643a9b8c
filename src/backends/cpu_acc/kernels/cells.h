/* The kernels that turn a recurrent cell's sums into its next state. */
#pragma once

#include "backends/cpu_acc/kernels/dispatch.h"
#include "layers/recurrent.h"

/* Each gate and each state is padded to `padded` 32-bit lanes, which may hold anything. */
typedef struct cell_update {
  cell_kind kind;
  size_t rows, units, padded;
  size_t gate_count;
  const char *sums; /* of the hidden state's product, [rows, gates, padded] */
  char *state;      /* an LSTM's cell, or a GRU's reset state */
  char *hidden;     /* floats, or int16 less the zero point */
  size_t hidden_stride;
  char *output; /* gets `units` elements of each row; may be NULL */
  size_t output_stride;
  /* The input's share: for floats a row of the layer's input, which has SLACK; else as `sums`. */
  const char *inputs;
  size_t input_stride;

  cell_functions functions;
  float gate_bound, cell_bound;

  fixed_cell fixed;
  /* The three parts of a fixed_multiplier for the inputs, then for the sums; each as a row of sums.
   */
  const int32_t *multipliers;
} cell_update;

typedef struct svdf_call {
  void (*run)(const struct svdf_call *call);
  size_t batch, units, rank, memory;
  output_range range;
  float factor; /* these three are for an 8-bit output */
  int32_t zero_point;
  int_range stored_range;
  const char *inputs[SVDF_BIAS + 1];
  char *output, *history;
} svdf_call;

typedef struct cell_kernels {
  void (*lstm)(const cell_update *u);
  void (*gru)(const cell_update *u);
  /* For a GRU that resets first: leaves the reset hidden state in `state`, for a second product. */
  void (*gru_reset)(const cell_update *u);
  void (*rnn)(const cell_update *u);
  void (*quantized_lstm)(const cell_update *u);
  void (*svdf)(const svdf_call *call), (*quantized_svdf)(const svdf_call *call);
} cell_kernels;
KERNEL_TABLE(cell_kernels)

static inline bool cell_kernels_have(unary_op op) {
  return op == UNARY_SIGMOID || op == UNARY_TANH || op == UNARY_CLAMP || op == UNARY_HARD_SIGMOID;
}
