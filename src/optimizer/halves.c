/* Carrying float32 tensors in float16, for a backend that computes in it.
 *
 * Products with constant weights take and give float16. So do the layers on the way from one such
 * product to another, if they keep values about as large as they were. Everything else stays
 * float32, and so does whatever only leads to it. Each chosen layer gets Converts on both sides,
 * and the next pass cancels those that meet. */
#include "layers/products.h"
#include "layers/reals.h"
#include "optimizer/passes.h"

#define LARGEST_HALF 65504.0F
#define LEAST_NORMAL_HALF 0x1p-14F
/* A depthwise kernel has no float32 sums for a longer window to move into. */
#define MOST_DEPTHWISE_TAPS 128

/* A tensor's notes. */
enum {
  FOLLOWS_PRODUCT = 1,
  HALVED = 2,
  HALF_WANTED = 4, /* by a layer that is halved */
};

static bool is_float32(const rewriter *r, ulna_id id) {
  return tensor_of(r, id)->type == ULNA_FLOAT32;
}

static bool fits(float size) {
  return size == 0 || (size >= LEAST_NORMAL_HALF && size <= LARGEST_HALF);
}

/* The size of a constant's largest finite value. */
static float largest(const tensor *t) {
  float most = 0;
  for (size_t i = 0, count = ulna_tensor_count(t); i < count; i++) {
    float size = fabsf(load_float(t, i));
    if (size > most && size < INFINITY) most = size;
  }
  return most;
}

/* Whether some output of a 3 by 3 window has zero weights at some whole taps, but not at all nine.
 * Winograd's transform would mix the inputs at those taps into the rounding error, which is large
 * in float16. */
static bool masks_taps(const tensor *weights) {
  const ulna_shape *shape = &weights->shape;
  if (shape->rank < 4 || shape->dims[shape->rank - 3] != 3 || shape->dims[shape->rank - 2] != 3)
    return false;
  size_t inputs = (size_t)shape_last(shape), count = ulna_tensor_count(weights);
  for (size_t start = 0; start < count; start += 9 * inputs) {
    size_t masked = 0;
    for (size_t tap = 0; tap < 9; tap++) {
      size_t zeros = 0;
      while (zeros < inputs && load_float(weights, start + tap * inputs + zeros) == 0) zeros++;
      masked += zeros == inputs;
    }
    if (masked % 9) return true;
  }
  return false;
}

static bool product_may_halve(const rewriter *r, const layer *l) {
  const tensor *weights = tensor_of(r, l->inputs[1]), *bias = tensor_of(r, operand(l, 2));
  if (!is_float32(r, l->inputs[0]) || !weights->data || !ulna_tensor_count(weights) ||
      (operand(l, 2) != ULNA_NONE && (!bias->data || largest(bias) > LARGEST_HALF)))
    return false;
  layer_call call = network_call(r->net, l);
  product_options options = product_options_of(&call);
  /* A matrix gains more by staying quantised. */
  if (is_quantized(weights) && (l->kind == LAYER_MAT_MUL || options.rounding)) return false;
  if (l->kind != LAYER_MAT_MUL) {
    const ulna_shape *shape = &weights->shape;
    if (options.groups > 1
            ? shape_last(shape) == 1 && shape_product(shape, 1, shape->rank) > MOST_DEPTHWISE_TAPS
            : shape_last(shape) > 1 && masks_taps(weights))
      return false;
  }
  return weights->type == ULNA_FLOAT16 || fits(largest(weights));
}

static bool keeps_size(const layer *l) {
  const layer_params *p = &l->params;
  switch (l->kind) {
  case LAYER_UNARY:
    switch (p->unary.op) {
    case UNARY_LINEAR:
    case UNARY_LEAKY_RELU:
    case UNARY_ELU:
    case UNARY_HARD_SIGMOID:
      return fits(fabsf(p->unary.alpha)) && fabsf(p->unary.beta) <= LARGEST_HALF;
    case UNARY_CLAMP:
    case UNARY_ABS:
    case UNARY_NEG:
    case UNARY_TANH:
    case UNARY_SIGMOID:
    case UNARY_HARD_SWISH:
    case UNARY_SWISH:
    case UNARY_MISH:
    case UNARY_GELU:
    case UNARY_GELU_TANH: return true;
    default: return false;
    }
  case LAYER_BINARY:
    return p->binary.op <= BINARY_MUL || p->binary.op == BINARY_MINIMUM ||
           p->binary.op == BINARY_MAXIMUM || p->binary.op == BINARY_PRELU;
  case LAYER_REDUCE:
    return p->reduce.op == REDUCE_MEAN || p->reduce.op == REDUCE_MIN || p->reduce.op == REDUCE_MAX;
  case LAYER_POOL:
  case LAYER_RESIZE: return true;
  default: return layer_has(l, MOVES);
  }
}

/* Whether an input holds the layer's values, and not its weights, sizes or indices. */
static bool is_data(const rewriter *r, const layer *l, int index) {
  return is_float32(r, l->inputs[index]) &&
         (index == 0 || l->kind == LAYER_BINARY || layer_has(l, MOVES));
}

static uint32_t *note_of(rewriter *r, ulna_id id) { return &r->facts.items[id].note; }

/* True if a data input comes from a halved product, and the others can be halved too. An Add or a
 * Concat may take any float32 tensor, which is about as large as the result. A Mul may not, since
 * one factor may hold anything where the other masks it. */
static bool follows_product(rewriter *r, const layer *l) {
  bool joins =
      l->kind == LAYER_CONCAT || (l->kind == LAYER_BINARY && l->params.binary.op == BINARY_ADD);
  bool follows = false;
  for (int i = 0; i < l->input_count; i++) {
    if (!is_data(r, l, i)) continue;
    const tensor *t = tensor_of(r, l->inputs[i]);
    if (*note_of(r, l->inputs[i]) & FOLLOWS_PRODUCT) follows = true;
    else if (t->data ? !fits(largest(t)) : !joins) return false;
  }
  return follows;
}

static void note_outputs(rewriter *r, const layer *l, uint32_t note) {
  for (int i = 0; i < l->output_count; i++) *note_of(r, l->outputs[i]) |= note;
}

static bool gives_float32(const rewriter *r, const layer *l) {
  for (int i = 0; i < l->output_count; i++)
    if (!is_float32(r, l->outputs[i])) return false;
  return l->output_count > 0;
}

void choose_halves(rewriter *r) {
  const layer *first = r->net->layers.items;
  size_t count = r->net->layers.count;
  for (const layer *l = first; l < first + count; l++)
    if (gives_float32(r, l) &&
        (is_product(l) ? product_may_halve(r, l) : keeps_size(l) && follows_product(r, l)))
      note_outputs(r, l, FOLLOWS_PRODUCT);
  while (count--) {
    const layer *l = &first[count];
    if (!gives_float32(r, l)) continue;
    uint32_t notes = is_product(l) ? HALF_WANTED : 0;
    for (int i = 0; i < l->output_count; i++) notes |= *note_of(r, l->outputs[i]);
    if (notes != (FOLLOWS_PRODUCT | HALF_WANTED)) continue;
    note_outputs(r, l, HALVED);
    for (int i = 0; i < l->input_count; i++)
      if (is_data(r, l, i)) *note_of(r, l->inputs[i]) |= HALF_WANTED;
  }
}

bool compute_in_halves(rewriter *r, const layer *l) {
  const layer *widening = layer_has(l, READS_SHAPE_ONLY) ? maker(r, l->inputs[0]) : NULL;
  if (widening && widens(r, widening))
    return replace(r, l, emit_on(r, l, widening->inputs[0], result(l)));
  layer *d = result(l) != ULNA_NONE && *note_of(r, result(l)) & HALVED ? draft(r, l) : NULL;
  if (!d) return false;
  ulna_id half = emit_typed(&r->e, ULNA_FLOAT16);
  for (int i = 0; i < l->input_count; i++)
    if (is_data(r, l, i)) d->inputs[i] = emit_convert(&r->e, l->inputs[i], half);
  emit_draft(r, d, half);
  for (int i = 0; i < d->output_count; i++)
    d->outputs[i] = emit(&r->e, LAYER_CONVERT, NULL, IDS(d->outputs[i]), NEW);
  return replace_all(r, l, d->outputs);
}
