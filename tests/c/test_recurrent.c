/* CpuAcc's recurrent layers against CpuRef. */
#include <math.h>

#include "graph/layer.h"
#include "support.h"

static ulna_id maybe(test_net *net, ulna_id (*add)(test_net *, ulna_tensor), ulna_tensor t) {
  return net_pick(net, 0, 2) ? add(net, t) : ULNA_NONE;
}

static ulna_tensor reals(ulna_shape shape) { return plain_tensor(ULNA_FLOAT32, shape); }

/* Weights are sometimes an input. */
static ulna_id weights_of(test_net *net, ulna_tensor t) {
  return (net_pick(net, 0, 7) ? net_constant : net_input)(net, t);
}

static ulna_id matrix(test_net *net, int64_t rows, int64_t depth) {
  double size = 1 / sqrt((double)depth);
  ulna_shape shape = SHAPE(rows, depth);
  if (net_pick(net, 0, 3)) return weights_of(net, net_fill(net, reals(shape), -size, size));
  return net_constant(net, net_per_axis(net, ULNA_INT8, shape, 0, (float)size / 128));
}

static ulna_shape sequence(bool batch_major, int64_t time, int64_t batch, int64_t width) {
  if (time == 1) return SHAPE(batch, width);
  return batch_major ? SHAPE(batch, time, width) : SHAPE(time, batch, width);
}

static const char *function_name(int seed) {
  static const char *const names[] = {"clamp", "linear",   "leaky_relu", "scaled_tanh",
                                      "elu",   "softsign", "softplus"};
  return seed % 5 == 1 ? names[seed / 5 % COUNT_OF(names)] : "usual";
}

RANDOM_TEST(float_cells, 90) {
  cell_kind kind = seed % (CELL_RNN + 1);
  bool lstm = kind <= CELL_LSTM_NO_FORGET, batch_major = net_pick(net, 0, 1);
  bool projects = lstm && net_pick(net, 0, 1);
  int64_t gates = (int64_t[]){4, 3, 4, 3, 3, 1}[kind], time = net_pick(net, 0, 4);
  int64_t batch = NET_ONE_OF(net, 1, 1, 2, 5, 60), units = net_pick(net, 1, batch > 5 ? 18 : 80);
  int64_t width = projects ? net_pick(net, 1, 40) : units;
  ulna_id ids[10];
  ids[0] = net_input(net, reals(sequence(batch_major, time, batch, gates * units)));
  bool diagonal = lstm && width == units && net_pick(net, 0, 2) == 0;
  ids[1] =
      diagonal ? weights_of(net, reals(SHAPE(gates * units))) : matrix(net, gates * units, width);
  ids[2] = maybe(net, net_input, reals(SHAPE(batch, width)));
  ids[3] = lstm ? maybe(net, net_input, reals(SHAPE(batch, units))) : ULNA_NONE;
  ids[4] = maybe(net, net_constant, reals(SHAPE(gates * units)));
  ids[5] =
      lstm && net_pick(net, 0, 1) ? weights_of(net, reals(SHAPE((gates - 1) * units))) : ULNA_NONE;
  /* The norm of a few values magnifies their errors. */
  ids[6] = lstm && units > 7 && net_pick(net, 0, 1) ? weights_of(net, reals(SHAPE(gates * units)))
                                                    : ULNA_NONE;
  ids[7] = projects ? matrix(net, width, units) : ULNA_NONE;
  ids[8] = projects ? maybe(net, net_constant, reals(SHAPE(width))) : ULNA_NONE;
  ulna_tensor lengths = net_fill(net, plain_tensor(ULNA_INT32, SHAPE(batch)), 0, (double)time);
  ids[9] = net_pick(net, 0, 3) ? ULNA_NONE : net_input(net, lengths);
  float clip = net_pick(net, 0, 2) ? 0 : 0.6F;
  NET_LAYER(net, "Recurrent", .inputs = ids, .input_count = COUNT_OF(ids), .output_count = 2 + lstm,
            WITH(ULNA_CHOICE("kind", layer_def_of(LAYER_RECURRENT)->params[0].choices[kind]),
                 ULNA_FLAG("batch_major", batch_major), ULNA_FLAG("reverse", net_pick(net, 0, 1)),
                 ULNA_FLOAT("gate_clip", 2 * clip), ULNA_FLOAT("cell_clip", clip),
                 ULNA_FLOAT("projection_clip", clip),
                 ULNA_CHOICE("gate_function", seed % 5 ? "usual" : "hard_sigmoid"),
                 ULNA_FLOAT("gate_alpha", 0.2F), ULNA_FLOAT("gate_beta", 0.5F),
                 ULNA_CHOICE("candidate_function", function_name(seed)),
                 ULNA_FLOAT("candidate_alpha", 0.1F), ULNA_FLOAT("candidate_beta", 0.6F)));
  net_check(net, 1e-5);
}

/* The matrix outgrows a cache, and is shared out if there are threads. */
RANDOM_TEST(large_cells, 4) {
  int64_t units = net_pick(net, 330, 400), gates = seed % 2 ? 4 : 3;
  NET_LAYER(
      net, "Recurrent",
      READS(net_input(net, reals(SHAPE(3, 1, gates * units))), matrix(net, gates * units, units)),
      .output_count = 2 + (size_t)(seed % 2), WITH(ULNA_CHOICE("kind", seed % 2 ? "lstm" : "gru")));
  net->core = "zen5";
  net_check(net, 1e-5);
}

static ulna_tensor bytes(test_net *net, ulna_type type, ulna_shape shape, float scale) {
  return net_quantized(net, type, shape, scale,
                       (int32_t)net_pick(net, type_min(type), type_max(type)));
}

static ulna_id maybe_words(test_net *net, int64_t count) {
  if (net_pick(net, 0, 1)) return ULNA_NONE;
  return weights_of(
      net, net_quantized(net, ULNA_INT16, SHAPE(count), exp2f(net_real(net, -18, -12)), 0));
}

static ulna_id maybe_sums(test_net *net, int64_t count) {
  return maybe(net, net_constant, net_fill(net, plain_tensor(ULNA_INT32, SHAPE(count)), -1e4, 1e4));
}

RANDOM_TEST(quantized_cells, 40) {
  ulna_type type = seed % 3 ? ULNA_INT8 : ULNA_UINT8;
  bool coupled = net_pick(net, 0, 1), batch_major = net_pick(net, 0, 1);
  int64_t batch = NET_ONE_OF(net, 1, 2, 7), units = net_pick(net, 1, 40),
          depth = net_pick(net, 1, 150);
  bool projects = net_pick(net, 0, 1);
  int64_t rows = (4 - coupled) * units, width = projects ? net_pick(net, 1, 40) : units;
  float scale = exp2f(net_real(net, -13, -3));
  ulna_id x = net_input(
      net, bytes(net, type, sequence(batch_major, net_pick(net, 0, 4), batch, depth), 0.02F));
  ulna_id weights = net_constant(net, net_per_axis(net, ULNA_INT8, SHAPE(rows, width), 0, scale));
  ulna_id hidden = net_input(net, bytes(net, type, SHAPE(batch, width), 0.006F));
  float cell_scale = exp2f((float)net_pick(net, -15, -9));
  ulna_id cell = net_input(net, net_quantized(net, ULNA_INT16, SHAPE(batch, units), cell_scale, 0));
  ulna_id bias = maybe_sums(net, rows), peephole = maybe_words(net, rows - units);
  ulna_id norm = maybe_words(net, rows),
          projection_bias = projects ? maybe_sums(net, width) : ULNA_NONE;
  ulna_id projection =
      projects ? weights_of(net, bytes(net, type, SHAPE(width, units), 0.002F)) : ULNA_NONE;
  ulna_id input_weights = weights_of(net, bytes(net, type, SHAPE(rows, depth), scale));
  NET_LAYER(net, "QuantizedLstm", .output_count = 3,
            READS(x, weights, hidden, cell, bias, peephole, norm, projection, projection_bias,
                  input_weights),
            WITH(ULNA_FLAG("no_input_gate", coupled), ULNA_FLAG("batch_major", batch_major),
                 ULNA_FLAG("reverse", seed % 2),
                 ULNA_FLOAT("unprojected_scale", projects ? 0.005F : 0),
                 ULNA_INT("unprojected_zero_point", 40),
                 ULNA_FLOAT("projection_clip", seed % 5 ? 0 : 0.5F),
                 ULNA_FLOAT("cell_clip", seed % 4 ? 0 : 0.8F)));
  net_check(net, 0);
}

RANDOM_TEST(svdf, 60) {
  int64_t batch = net_pick(net, 1, 3), units = net_pick(net, 1, 40), rank = net_pick(net, 1, 3);
  int64_t memory = NET_ONE_OF(net, 1, 2, 4, 5, 8, 32, 45), filters = units * rank;
  bool floats = seed % 2;
  const ulna_shape shapes[] = {SHAPE(batch, filters), SHAPE(filters, memory),
                               SHAPE(batch, filters * memory)};
  ulna_id ids[3];
  for (size_t i = 0; i < COUNT_OF(ids); i++)
    ids[i] = net_input(net, floats ? reals(shapes[i])
                                   : net_quantized(net, ULNA_INT16, shapes[i], 1e-4F, 0));
  if (floats && seed % 4 == 1) ids[1] = net_constant(net, bytes(net, ULNA_INT8, shapes[1], 0.005F));
  ulna_id bias =
      maybe(net, net_constant, plain_tensor(floats ? ULNA_FLOAT32 : ULNA_INT32, SHAPE(units)));
  ulna_tensor output =
      floats ? reals(NO_SHAPE) : bytes(net, seed % 4 ? ULNA_INT8 : ULNA_UINT8, NO_SHAPE, 0.4F);
  NET_LAYER(net, "Svdf", READS(ids[0], ids[1], ids[2], bias), GIVES(output, (ulna_tensor){0}),
            WITH(ULNA_INT("rank", rank), ULNA_FLOAT("min", seed % 3 ? -INFINITY : 0)));
  net_check(net, 1e-5);
}
