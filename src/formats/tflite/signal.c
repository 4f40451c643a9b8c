/* Fourier transforms and random numbers. */
#include "formats/tflite/node.h"

enum { HLO_RNG_DEFAULT, HLO_RNG_PHILOX, HLO_RNG_THREEFRY };

/* A real transform along the rows, and a complex one along the columns. */
static void lower_rfft_2d(tflite_node *n) {
  emitter *e = n->e;
  ulna_id height = emit_slice(e, input_id(n, 1), 0, 0, 1, NEW);
  ulna_id width = emit_slice(e, input_id(n, 1), 0, 1, INT64_MAX, NEW);
  ulna_id x = emit_unsqueeze(e, input_id(n, 0), -1, NEW);
  x = emit(e, LAYER_FOURIER, &(layer_params){.fourier.one_sided = true}, IDS(x, width), NEW);
  x = emit(e, LAYER_FOURIER, NULL, IDS(x, height, emit_int(e, -3)), NEW);
  NODE_REQUIRE(n, output_tensor(n, 0).type == ULNA_COMPLEX64, "its output is not complex64");
  emit(e, LAYER_BITCAST, NULL, IDS(emit_cast(e, x, ULNA_FLOAT32)), output_id(n, 0));
}

/* LiteRT keeps 32 bits of each seed. */
static void draw(tflite_node *n, layer_kind kind, const layer_params *params, int input_count) {
  int64_t key = (int32_t)n->options.seed, stream = (int32_t)n->options.seed2;
  emit_seeded(n->e, (uint64_t)key, (uint64_t)stream, kind, params, n->inputs, input_count,
              output_id(n, 0));
}

static void lower_random(tflite_node *n) {
  draw(n, LAYER_RANDOM, &(layer_params){.random_values = {n->def->variant}}, 1);
}

static void lower_multinomial(tflite_node *n) { draw(n, LAYER_MULTINOMIAL, NULL, 2); }

static void lower_bit_generator(tflite_node *n) {
  int32_t algorithm = n->options.function;
  NODE_REQUIRE(n, algorithm >= HLO_RNG_DEFAULT && algorithm <= HLO_RNG_THREEFRY,
               "there is no algorithm %d", (int)algorithm);
  NODE_REQUIRE(n, n->output_count == 2 && shape_is_known(&n->output_notes[1].shape),
               "it needs a second output with a fixed shape");
  const ulna_shape *shape = &n->output_notes[1].shape;
  layer_params p = {.random_values = {RANDOM_BITS, algorithm == HLO_RNG_THREEFRY}};
  emit_many(n->e, LAYER_RANDOM, &p, IDS(input_id(n, 0), emit_ints(n->e, shape->dims, shape->rank)),
            (ulna_id[]){output_id(n, 1), output_id(n, 0)}, 2);
}

const tflite_operator tflite_signal[] = {
    {"RFFT2D", 131, 2, lower_rfft_2d},
    {"RANDOM_STANDARD_NORMAL", 146, 1, lower_random, RANDOM_NORMAL, RANDOM_OPTIONS},
    {"RANDOM_UNIFORM", 148, 1, lower_random, RANDOM_UNIFORM, RANDOM_OPTIONS},
    {"MULTINOMIAL", 149, 2, lower_multinomial, 0, RANDOM_OPTIONS},
    {"STABLEHLO_RNG_BIT_GENERATOR", 204, 1, lower_bit_generator, 0, HLO_RNG_OPTIONS},
    {0},
};
