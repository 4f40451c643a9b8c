/* What every backend must agree on about Recurrent, QuantizedLstm and Svdf. */
#pragma once

#include "layers/products.h"

/* The operands of both cells. The last is Recurrent's lengths, and QuantizedLstm's input
 * weights. */
enum {
  CELL_SEQUENCE,
  CELL_WEIGHTS,
  CELL_HIDDEN,
  CELL_STATE,
  CELL_BIAS,
  CELL_PEEPHOLE,
  CELL_NORM,
  CELL_PROJECTION,
  CELL_PROJECTION_BIAS,
  CELL_LENGTHS,
  CELL_INPUT_WEIGHTS = CELL_LENGTHS,
  CELL_INPUTS
};
enum { CELL_OUTPUT, CELL_LAST_HIDDEN, CELL_LAST_STATE };
enum { SVDF_FEATURES, SVDF_WEIGHTS, SVDF_HISTORY, SVDF_BIAS };

/* An LSTM's gates. One with three lacks the first. */
enum { GATE_INPUT, GATE_OUTPUT, GATE_FORGET, GATE_CANDIDATE, LSTM_GATES };
enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE };

static inline bool cell_is_lstm(cell_kind kind) { return kind <= CELL_LSTM_NO_FORGET; }

/* An LSTM's weights of rank 1 are the diagonal of each gate's matrix. */
static inline bool cell_is_diagonal(const layer_call *call) {
  return input_of(call, CELL_WEIGHTS)->shape.rank == 1;
}

#define CELL_NORM_EPSILON 1e-8

typedef struct cell_geometry {
  cell_kind kind;
  bool batch_major, reverse;
  size_t time, batch;
  size_t gates, units, width; /* `width` is the hidden state's */
} cell_geometry;

/* For either cell. A size that is open counts as 0. */
cell_geometry cell_geometry_of(const layer_call *call);
/* The same without the time and batch, and the part of cell_shape that needs no more. */
cell_geometry cell_weights_geometry(const layer_call *call);
ULNA_MUST_CHECK ulna_status cell_check_weights(const layer_call *call);
/* The shape function of both, but for their scratch. */
ULNA_MUST_CHECK ulna_status cell_shape(layer_call *call);
/* Checks that states go in and out alike, and that only an LSTM has an LSTM's operands. */
ULNA_MUST_CHECK ulna_status cell_check(layer_call *call, const tensor *hidden, const tensor *state);
/* Refuses a length that is not from 0 to `time`. */
ULNA_MUST_CHECK ulna_status cell_check_lengths(const tensor *lengths, size_t time);

/* The time that has this turn, and the row of the sequences that a batch entry has then. */
static inline size_t cell_time(const cell_geometry *g, size_t turn) {
  return g->reverse ? g->time - 1 - turn : turn;
}
static inline size_t cell_row(const cell_geometry *g, size_t time, size_t entry) {
  return g->batch_major ? entry * g->time + time : time * g->batch + entry;
}

typedef struct cell_functions {
  unary_params gate, candidate, output;
} cell_functions;
cell_functions cell_functions_of(const recurrent_params *p);

/* The bound that a `*_clip` parameter stands for. */
static inline float clip_bound(float clip) { return clip > 0 ? clip : INFINITY; }

/* How a row of floats is rounded before it meets weights of up to 8 bits with row scales. */
input_rounding cell_rounding(const layer_call *call, int weights);

/* ---- QuantizedLstm ---- */

/* x * mantissa is rounded down by `first` bits, and then by `second`. */
typedef struct fixed_multiplier {
  int32_t mantissa, first, second;
} fixed_multiplier;

fixed_multiplier fixed_multiplier_of(double value);
/* A clip in steps, rounded down as LiteRT does. Anything above the type's range is no clip. */
int32_t fixed_clip_steps(float clip, const tensor *t);

/* For a row of any of the three matrices, the peephole or the norm. */
fixed_multiplier lstm_multiplier(const layer_call *call, int operand, size_t gate, size_t row);

typedef struct fixed_cell {
  int fraction_bits; /* of the cell */
  int32_t clip;
  /* From the product of two gates to the hidden state, or to what the projection reads. */
  fixed_multiplier hidden;
  int32_t zero_point, min, max;
  int32_t hidden_zero_point; /* the state's own, which products subtract */
  int32_t projected_min, projected_max;
  float flat_variances[LSTM_GATES]; /* what the norm takes for a gate that has none */
} fixed_cell;
fixed_cell fixed_cell_of(const layer_call *call);

#define FIXED_NORM_BITS 10

typedef struct fixed_moments {
  int32_t mean; /* with FIXED_NORM_BITS more bits than the gate */
  fixed_multiplier inverse_deviation;
} fixed_moments;
fixed_moments fixed_moments_of(const int32_t *gate, size_t count, float flat_variance);

/* ---- Svdf ---- */

/* Moves the history on, into the layer's second output. */
static inline void svdf_advance(const char *history, const char *features, size_t filters,
                                size_t memory, size_t size, char *advanced) {
  memcpy(advanced, history + size, (filters * memory - 1) * size);
  for (size_t i = 0; i < filters; i++)
    memcpy(advanced + ((i + 1) * memory - 1) * size, features + i * size, size);
}

/* What a quantised output's sum is multiplied by, in requantize_wide. */
float svdf_factor(const layer_call *call);
