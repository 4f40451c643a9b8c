/* Which pixel values a model wants, by the keys of its metadata or by its first layers. */
#include <string.h>
#include <strings.h>

#include "formats/formats.h"
#include "graph/element.h"

/* A pixel becomes (pixel - mean) / std. A std of 0 means that nothing is known. */
typedef struct pixel_range {
  float mean, std;
} pixel_range;

static const pixel_range levels = {0, 1}, zero_to_one = {0, 255}, unknown = {0, 0};

static pixel_range by_metadata(const module *m) {
  static const struct {
    const char *key, *value;
    pixel_range range;
  } known[] = {{"Image.NominalPixelRange", "NominalRange_0_255", {0, 1}},
               {"Image.NominalPixelRange", "Normalized_0_1", {0, 255}},
               {"Image.NominalPixelRange", "Normalized_1_1", {127.5F, 127.5F}},
               {"Image.NominalPixelRange", "NominalRange_16_235", {-16 * 255 / 219.F, 255 / 219.F}},
               {"author", "Ultralytics", {0, 255}}};
  for (const ulna_metadata *e = m->metadata.items; e < LIST_END(&m->metadata); e++)
    for (size_t i = 0; i < COUNT_OF(known); i++)
      if (!strcasecmp(e->key, known[i].key) && !strcasecmp(e->value, known[i].value))
        return known[i].range;
  return unknown;
}

static bool are_within(const tensor *t, double sign, double low, double high) {
  size_t count = t->data ? ulna_tensor_count(t) : 0;
  if (count != 1 && count != 3) return false;
  for (size_t i = 0; i < count; i++)
    if (!(sign * load_real(t, i) >= low && sign * load_real(t, i) <= high)) return false;
  return true;
}

/* A model that normalises its input shows the range by the size of its mean or its divisor. */
static pixel_range by_constant(binary_op op, const tensor *constant) {
  if (op == BINARY_DIV) return are_within(constant, 1, 50, 256) ? levels : unknown;
  if (op == BINARY_MUL) return are_within(constant, 1, 1 / 256., 1 / 50.) ? levels : unknown;
  if (op != BINARY_ADD && op != BINARY_SUB) return unknown;
  double sign = op == BINARY_SUB ? 1 : -1;
  if (are_within(constant, sign, 64, 192)) return levels;
  return are_within(constant, sign, 0.25, 0.75) ? zero_to_one : unknown;
}

static pixel_range by_first_layers(const network *net, ulna_id id) {
  for (const layer *l = net->layers.items; l < LIST_END(&net->layers); l++) {
    bool is_binary = l->kind == LAYER_BINARY;
    int side = is_binary && l->params.binary.op == BINARY_MUL && l->inputs[1] == id;
    if (!l->input_count || l->inputs[side] != id || layer_has(l, READS_SHAPE_ONLY)) continue;
    if (is_binary) return by_constant(l->params.binary.op, tensor_at(net, l->inputs[!side]));
    if (!layer_has(l, MOVES) && l->kind != LAYER_CONVERT && l->kind != LAYER_RESIZE) break;
    id = l->outputs[0];
  }
  return unknown;
}

ulna_status format_note_scaling(module *m) {
  pixel_range stated = by_metadata(m);
  for (signature *s = m->signatures.items; s < LIST_END(&m->signatures); s++) {
    const network *net = m->networks.items[s->network];
    if (!net->inputs.count || (s->notes.count && s->notes.items->has_scaling)) continue;
    ulna_id input = net->inputs.items[0];
    const tensor *t = tensor_at(net, input);
    if (t->shape.rank < 3 || t->shape.rank > 4 || !type_is_float(t->type)) continue;
    pixel_range r = stated.std > 0 ? stated : by_first_layers(net, input);
    ulna_pixel_scaling scaling = {{r.mean, r.mean, r.mean}, {r.std, r.std, r.std}};
    if (r.std > 0) TRY(module_set_scaling(m, s, input, &scaling));
  }
  return NULL;
}
