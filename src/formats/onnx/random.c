/* The operators that draw random numbers. ONNX does not specify the generator. */
#include <math.h>
#include <string.h>

#include "formats/onnx/shared.h"

static ulna_id draw(onnx_node *n, layer_kind kind, const layer_params *p, const ulna_id *inputs,
                    int input_count) {
  float seed = onnx_float(n, "seed", NAN);
  uint32_t key = 0;
  if (!isnan(seed)) memcpy(&key, &seed, sizeof key);
  return emit_seeded(n->e, key, !isnan(seed), kind, p, inputs, input_count, NEW);
}

static ulna_id draw_values(onnx_node *n, distribution from) {
  ulna_id shape =
      onnx_has_input(n, 0) ? emit_shape(n->e, onnx_held_input(n, 0)) : onnx_list(n, "shape");
  return draw(n, LAYER_RANDOM, &(layer_params){.random_values = {from}}, IDS(shape));
}

static ulna_id lower_random(onnx_node *n) {
  bool normal = n->variant == RANDOM_NORMAL;
  float shift = onnx_float(n, normal ? "mean" : "low", 0);
  float scale = normal ? onnx_float(n, "scale", 1) : onnx_float(n, "high", 1) - shift;
  ulna_id x = emit_unary_with(n->e, UNARY_LINEAR, scale, shift, draw_values(n, n->variant), NEW);
  return onnx_cast_as_named(n, x, "dtype",
                            onnx_has_input(n, 0) ? onnx_input_type(n, 0) : ULNA_FLOAT32);
}

static ulna_id lower_bernoulli(onnx_node *n) {
  ulna_id chances = emit_cast(n->e, onnx_input(n, 0), ULNA_FLOAT32);
  ulna_id hits = combine(n->e, BINARY_LESS, draw_values(n, RANDOM_UNIFORM), chances);
  return onnx_cast_as_named(n, hits, "dtype", onnx_input_type(n, 0));
}

static ulna_id lower_multinomial(onnx_node *n) {
  ulna_id logits = onnx_input(n, 0), count = emit_int(n->e, onnx_int(n, "sample_size", 1));
  return onnx_cast_as_named(n, draw(n, LAYER_MULTINOMIAL, NULL, IDS(logits, count)), "dtype",
                            ULNA_INT32);
}

const onnx_operator onnx_random_operators[] = {
    {"RandomUniform", lower_random, 0, 0, RANDOM_UNIFORM},
    {"RandomNormal", lower_random, 0, 0, RANDOM_NORMAL},
    {"RandomUniformLike", lower_random, 1, 1, RANDOM_UNIFORM},
    {"RandomNormalLike", lower_random, 1, 1, RANDOM_NORMAL},
    {"Bernoulli", lower_bernoulli, 1, 1},
    {"Multinomial", lower_multinomial, 1, 1},
    {0},
};
