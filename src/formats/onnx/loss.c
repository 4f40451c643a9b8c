/* The two classification losses. */
#include "formats/onnx/node.h"

enum { LOSS_NONE, LOSS_SUM, LOSS_MEAN };

static ulna_id likelihood_loss(onnx_node *n, ulna_id log_probabilities) {
  emitter *e = n->e;
  ulna_id labels = emit_cast(e, onnx_input(n, 1), ULNA_INT64), counts = ULNA_NONE;
  ulna_id zero = emit_scalar(e, log_probabilities, 0);
  const onnx_attribute *ignored = onnx_attribute_of(n, "ignore_index", ATTRIBUTE_INT);
  if (ignored) {
    counts = combine(e, BINARY_NOT_EQUAL, labels, emit_int(e, ignored->ints[0]));
    labels = choose(e, counts, labels, emit_int(e, 0));
  }
  ulna_id weights = onnx_has_input(n, 2)
                        ? emit_gather(e, onnx_input(n, 2), labels, 0, NEW)
                        : filled(e, emit_shape(e, labels), emit_scalar(e, zero, 1));
  ulna_id picked = gather_elements(e, log_probabilities, emit_unsqueeze(e, labels, 1, NEW), 1);
  ulna_id losses = times(e, apply(e, UNARY_NEG, emit_squeeze(e, picked, 1, NEW)), weights);
  if (ignored) {
    losses = choose(e, counts, losses, zero);
    weights = choose(e, counts, weights, zero);
  }
  int reduction = onnx_choice(n, "reduction", CHOICES("none", "sum", "mean"), LOSS_MEAN);
  if (reduction == LOSS_NONE) return losses;
  ulna_id total = emit_reduce(e, REDUCE_SUM, losses, ULNA_NONE, false, NEW);
  if (reduction == LOSS_SUM) return total;
  return over(e, total, emit_reduce(e, REDUCE_SUM, weights, ULNA_NONE, false, NEW));
}

static ulna_id lower_likelihood(onnx_node *n) { return likelihood_loss(n, onnx_input(n, 0)); }

static ulna_id lower_cross_entropy(onnx_node *n) {
  ulna_id log_probabilities = softmax_along(n->e, onnx_input(n, 0), 1, true, NEW);
  onnx_set_output(n, 1, log_probabilities);
  return likelihood_loss(n, log_probabilities);
}

const onnx_operator onnx_loss_operators[] = {
    {"NegativeLogLikelihoodLoss", lower_likelihood, 2, 3},
    {"SoftmaxCrossEntropyLoss", lower_cross_entropy, 2, 3},
    {0},
};
