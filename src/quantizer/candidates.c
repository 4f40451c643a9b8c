/* Finding the layers whose weights can be quantised. */
#include "quantizer/candidates.h"

#include "graph/element.h"
#include "layers/blocks.h"
#include "layers/products.h"

/* Fewer weights than this save too little, unless the activations become integers too. */
enum { FEWEST_WEIGHTS = 1024 };

static bool are_finite(const tensor *t) {
  for (size_t i = 0, count = t ? ulna_tensor_count(t) : 0; i < count; i++)
    if (!isfinite(load_real(t, i))) return false;
  return true;
}

static bool has_float_weights(const candidate *c) {
  const layer *l = c->layer;
  const tensor *weights = weights_of(c), *bias = bias_of(c);
  if (!weights->data || !type_is_float(weights->type) || !ulna_tensor_count(weights) ||
      (bias && !bias->data) || tensor_at(c->net, l->outputs[0])->type != ULNA_FLOAT32 ||
      !are_finite(weights) || !are_finite(bias))
    return false;
  if (is_table(c))
    return weights->shape.rank == 2 && !l->params.gather.axis && !l->params.gather.batch_dims &&
           weights->shape.dims[1] % GROUP_SIZE == 0;
  return tensor_at(c->net, l->inputs[0])->type == ULNA_FLOAT32 &&
         (l->kind != LAYER_MAT_MUL || (weights->shape.rank == 2 && !l->params.mat_mul.transpose_a));
}

static bool describe(const quantizer *q, candidate *c) {
  const layer *l = c->layer;
  if ((!is_product(l) && !is_table(c)) || !has_float_weights(c)) return false;
  const ulna_shape *shape = &weights_of(c)->shape;
  layer_call call = network_call(c->net, l);
  size_t count = ulna_tensor_count(weights_of(c));
  c->outputs = (size_t)shape->dims[is_by_columns(c)];
  c->depth = is_by_columns(c) ? (size_t)shape->dims[0] : (size_t)shape_last(shape);
  c->taps = count / c->outputs / c->depth;
  c->groups = is_product(l) ? (size_t)product_options_of(&call).groups : 1;
  double elements = study_of(q, c->net, l->outputs[0])->elements;
  c->cost = is_product(l) ? elements * (double)row_size(c) : (double)count;
  if (elements == 0) return false;
  if (is_product(l) && q->options->mode == ULNA_STATIC_INT8) return true;
  return count >= FEWEST_WEIGHTS && c->depth > 1;
}

ulna_status find_candidates(quantizer *q) {
  for (size_t n = 0; n < q->base->networks.count; n++) {
    network *net = q->base->networks.items[n];
    for (size_t i = 0; i < net->layers.count; i++) {
      candidate c = {.net = net, .layer = &net->layers.items[i], .is_chosen = true};
      if (describe(q, &c)) TRY(LIST_APPEND(&q->region, &q->candidates, c));
    }
  }
  for (candidate *c = q->candidates.items; c < LIST_END(&q->candidates); c++)
    study_of(q, c->net, c->layer->outputs[0])->maker = c;
  return NULL;
}
