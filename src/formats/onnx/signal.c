/* Signal processing: Fourier transforms and their phases, windows and mel filters. */
#include <math.h>
#include <string.h>

#include "formats/onnx/shared.h"

static ulna_id lower_dft(onnx_node *n) {
  layer_params p = {.fourier = {onnx_flag(n, "inverse", false), onnx_flag(n, "onesided", false)}};
  ulna_id x = onnx_input(n, 0), length = onnx_input(n, 1);
  ulna_id axis = n->opset < 20 ? emit_int(n->e, onnx_int(n, "axis", 1)) : onnx_input(n, 2);
  return emit(n->e, LAYER_FOURIER, &p, IDS(x, length, axis), NEW);
}

static ulna_id lower_stft(onnx_node *n) {
  emitter *e = n->e;
  layer_params p = {.fourier.one_sided = onnx_flag(n, "onesided", true)};
  ulna_id x = onnx_input(n, 0), step = onnx_input(n, 1), taper = onnx_input(n, 2);
  /* PyTorch's exporters leave out the last axis of a real signal. */
  if (onnx_rank(n, x) == 2) x = emit_unsqueeze(e, x, -1, NEW);
  ulna_id length = onnx_input(n, 3);
  if (length == ULNA_NONE) length = taper == ULNA_NONE ? emit_dim(e, x, 1) : emit_dim(e, taper, 0);
  x = emit(e, LAYER_FRAME, &(layer_params){.frame.axis = 1}, IDS(x, length, step), NEW);
  if (taper != ULNA_NONE) x = times(e, x, emit_unsqueeze(e, taper, 1, NEW));
  return emit(e, LAYER_FOURIER, &p, IDS(x), NEW);
}

/* True if a value is a Fourier transform's result, a few moves on. */
static bool is_spectrum(const onnx_value *value) {
  enum { MOST_MOVES = 6 };
  static const char *const moves[] = {"Cast",  "Gather",  "Reshape",  "Slice",
                                      "Split", "Squeeze", "Transpose"};
  for (int step = 0; step <= MOST_MOVES && value->producer; step++) {
    const char *type = value->producer->type;
    if (strcmp(type, "STFT") == 0 || strcmp(type, "DFT") == 0) return true;
    size_t i = 0;
    while (i < COUNT_OF(moves) && strcmp(type, moves[i]) != 0) i++;
    if (i == COUNT_OF(moves)) return false;
    value = value->producer->inputs[0];
  }
  return false;
}

/* Exporters write a bin's phase as Atan(Div(imaginary, real)). That is NaN for an empty bin, which
 * goes unnoticed where a transform leaves rounding noise. Ulna's can give exact zeros, so such a
 * bin gets the phase that atan2 gives it, 0. */
static ulna_id lower_atan(onnx_node *n) {
  emitter *e = n->e;
  ulna_id angle = apply(e, UNARY_ATAN, onnx_input(n, 0));
  const onnx_node *ratio = n->inputs[0]->producer;
  if (!ratio || strcmp(ratio->type, "Div") != 0 || !is_spectrum(ratio->inputs[0]) ||
      !is_spectrum(ratio->inputs[1]))
    return angle;
  ulna_id zero = emit_scalar(e, angle, 0), is_zero[2];
  for (int i = 0; i < 2; i++)
    is_zero[i] = combine(e, BINARY_EQUAL, onnx_value_computed(e, ratio->inputs[i]), zero);
  ulna_id empty = combine(e, BINARY_AND, is_zero[0], is_zero[1]);
  return choose(e, empty, zero, angle);
}

/* ---- Windows and filters, which are computed in float64 ---- */

static ulna_id real_input(onnx_node *n, int index) {
  return emit_cast(n->e, onnx_input(n, index), ULNA_FLOAT64);
}

enum { HANN, HAMMING, BLACKMAN };

/* Each window is a sum of cosines of 0, 1 and 2 turns over its length. */
static ulna_id lower_window(onnx_node *n) {
  emitter *e = n->e;
  static const double weights[][3] = {
      [HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
  double w[3];
  memcpy(w, weights[n->variant], sizeof w);
  if (n->variant == HAMMING && n->opset >= 29) {
    w[0] = onnx_float(n, "alpha", 0.54F);
    w[1] = -onnx_float(n, "beta", 0.46F);
  }
  ulna_id size = real_input(n, 0);
  ulna_id period = combine_with(e, BINARY_SUB, size, !onnx_flag(n, "periodic", true));
  ulna_id turns = over(e, count_to(e, size), period);
  ulna_id sum = emit_scalar(e, size, w[0]);
  for (int i = 1; i < 3 && (i == 1 || w[i] != 0); i++) {
    ulna_id wave = apply(e, UNARY_COS, combine_with(e, BINARY_MUL, turns, 2 * M_PI * i));
    sum = plus(e, sum, combine_with(e, BINARY_MUL, wave, w[i]));
  }
  return onnx_cast_as_named(n, sum, "output_datatype", ULNA_FLOAT32);
}

/* The spectrum's bins at the triangles' corners. Even steps in mels are even ratios of 700 + hertz.
 */
static ulna_id mel_corners(onnx_node *n, ulna_id length) {
  emitter *e = n->e;
  ulna_id count = combine_with(e, BINARY_ADD, real_input(n, 0), 2), lowest = real_input(n, 3);
  ulna_id low = combine_with(e, BINARY_ADD, lowest, 700);
  ulna_id ratio = over(e, combine_with(e, BINARY_ADD, real_input(n, 4), 700), low);
  ulna_id steps = over(e, count_to(e, count), count);
  ulna_id hertz = times(e, combine(e, BINARY_POW, ratio, steps), low);
  hertz = combine_with(e, BINARY_SUB, hertz, 700);
  ulna_id bins = times(e, hertz, combine_with(e, BINARY_ADD, length, 1));
  return combine(e, BINARY_FLOOR_DIV, bins, real_input(n, 2));
}

/* The line that is 0 at `foot` and 1 at `peak`. */
static ulna_id slope(emitter *e, ulna_id bins, ulna_id foot, ulna_id peak) {
  ulna_id width = apply(e, UNARY_ABS, minus(e, peak, foot));
  ulna_id distance = apply(e, UNARY_ABS, minus(e, bins, peak));
  ulna_id drop = over(e, distance, combine_with(e, BINARY_MAXIMUM, width, 1));
  return emit_unary_with(e, UNARY_LINEAR, -1, 1, drop, NEW);
}

static ulna_id lower_mel_matrix(onnx_node *n) {
  emitter *e = n->e;
  ulna_id length = real_input(n, 1), corners = mel_corners(n, length);
  ulna_id count = combine_with(e, BINARY_ADD, combine_with(e, BINARY_FLOOR_DIV, length, 2), 1);
  ulna_id bins = emit_unsqueeze(e, count_to(e, count), 1, NEW);
  ulna_id left = emit_slice(e, corners, 0, 0, -2, NEW),
          peak = emit_slice(e, corners, 0, 1, -1, NEW);
  ulna_id right = emit_slice(e, corners, 0, 2, INT64_MAX, NEW);
  ulna_id rising = combine(e, BINARY_LESS, bins, peak);
  ulna_id foot = choose(e, rising, left, right);
  ulna_id weights = combine_with(e, BINARY_MAXIMUM, slope(e, bins, foot, peak), 0);
  return onnx_cast_as_named(n, weights, "output_datatype", ULNA_FLOAT32);
}

const onnx_operator onnx_signal_operators[] = {
    {"DFT", lower_dft, 1, 3},
    {"STFT", lower_stft, 2, 4},
    {"Atan", lower_atan, 1, 1},
    {"HannWindow", lower_window, 1, 1, HANN},
    {"HammingWindow", lower_window, 1, 1, HAMMING},
    {"BlackmanWindow", lower_window, 1, 1, BLACKMAN},
    {"MelWeightMatrix", lower_mel_matrix, 5, 5},
    {0},
};
