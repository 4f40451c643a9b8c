/* Composites: named operators that come with a subgraph which says how to compute them. */
#include <string.h>

#include "formats/tflite/flexbuffer.h"
#include "formats/tflite/node.h"
#include "layers/cached_attention.h"

enum { QUERY, KEY, VALUE, MASK, ATTENTION_INPUTS };
enum { STEPS_AXIS = 1, HEADS_AXIS };

static double attribute(const tflite_node *n, const char *name) {
  return flex_find(n->options.attributes.items, n->options.attributes.count, name).number;
}

/* The attention that LiteRT's PyTorch converter marks, where it is over a decoder's cache. */
static bool attends_over_cache(const tflite_node *n) {
  static const char name[] = "odml.scaled_dot_product_attention";
  if (n->options.name.count != sizeof name - 1 ||
      memcmp(n->options.name.items, name, sizeof name - 1) != 0 ||
      n->input_count != ATTENTION_INPUTS || n->output_count != 1)
    return false;
  for (int i = 0; i < ATTENTION_INPUTS; i++)
    if (input_tensor(n, i).type != ULNA_FLOAT32 || n->input_notes[i].shape.rank != 4) return false;
  const int64_t *query = n->input_notes[QUERY].shape.dims, *key = n->input_notes[KEY].shape.dims;
  return key[STEPS_AXIS] > query[STEPS_AXIS] && key[0] == query[0] && key[HEADS_AXIS] > 0 &&
         query[HEADS_AXIS] % key[HEADS_AXIS] == 0 && attribute(n, "scale") != 0;
}

/* The operands are [batch, steps, heads, depth]. */
static void lower_attention(tflite_node *n) {
  layer_params params = layer_defaults(LAYER_CACHED_ATTENTION);
  cached_attention_params *p = &params.cached_attention;
  p->heads = (int32_t)n->input_notes[QUERY].shape.dims[HEADS_AXIS];
  p->key_heads = (int32_t)n->input_notes[KEY].shape.dims[HEADS_AXIS];
  p->scale = (float)attribute(n, "scale");
  p->soft_cap = (float)attribute(n, "logit_cap");
  p->right_window = -1;
  p->steps_first = true;
  ulna_id inputs[CACHED_MASK + 1];
  for (int i = 0; i < CACHED_MASK; i++) inputs[i] = i <= VALUE ? input_id(n, i) : ULNA_NONE;
  inputs[CACHED_MASK] = input_id(n, MASK);
  emit(n->e, LAYER_CACHED_ATTENTION, &params, inputs, COUNT_OF(inputs), output_id(n, 0));
}

void tflite_lower_composite(tflite_node *n) {
  if (attends_over_cache(n)) lower_attention(n);
  else n->scope->expand(n, n->options.body);
}
