/* The operators of ai.onnx.ml that are plain arithmetic. Features lie along the last axis. */
#include "formats/onnx/node.h"

/* All compute in float32, whatever the input's type. */
static ulna_id features(onnx_node *n) {
  n->float_type = ULNA_FLOAT32;
  return emit_cast(n->e, onnx_input(n, 0), ULNA_FLOAT32);
}

/* `x` itself if the attribute is absent. */
static ulna_id combine_with_attribute(onnx_node *n, binary_op op, ulna_id x, const char *name) {
  const onnx_attribute *a = onnx_attribute_of(n, name, ATTRIBUTE_FLOATS);
  return a && a->count ? combine(n->e, op, x, float_list(n->e, a->floats, a->count)) : x;
}

static ulna_id lower_scaler(onnx_node *n) {
  ulna_id centred = combine_with_attribute(n, BINARY_SUB, features(n), "offset");
  return combine_with_attribute(n, BINARY_MUL, centred, "scale");
}

/* A row whose norm is 0 stays as it is. */
static ulna_id lower_normalizer(onnx_node *n) {
  enum { BY_MAX, BY_L1, BY_L2 };
  emitter *e = n->e;
  int kind = onnx_choice(n, "norm", CHOICES("MAX", "L1", "L2"), BY_MAX);
  ulna_id x = features(n);
  ulna_id terms = kind == BY_MAX ? x : apply(e, kind == BY_L1 ? UNARY_ABS : UNARY_SQUARE, x);
  ulna_id norm = reduce_along(e, kind == BY_MAX ? REDUCE_MAX : REDUCE_SUM, terms, -1, true);
  if (kind == BY_L2) norm = apply(e, UNARY_SQRT, norm);
  return over(e, x, choose(e, combine_with(e, BINARY_EQUAL, norm, 0), emit_scalar(e, x, 1), norm));
}

/* [samples, count]. A list of features is one sample. */
static ulna_id linear_scores(onnx_node *n, int count) {
  emitter *e = n->e;
  const onnx_attribute *weights = onnx_required(n, "coefficients", ATTRIBUTE_FLOATS);
  if (!weights) return ULNA_NONE;
  if (count < 1 || weights->count % count)
    return onnx_malformed(n, "its %d coefficients do not make %d rows", weights->count, count);
  ulna_id rows =
      emit_reshape(e, float_list(e, weights->floats, weights->count), INT64S(count, -1), NEW);
  ulna_id x = features(n);
  if (onnx_rank(n, x) == 1) x = emit_unsqueeze(e, x, 0, NEW);
  return combine_with_attribute(n, BINARY_ADD, mat_mul(e, x, rows, true), "intercepts");
}

enum { AS_THEY_ARE, LOGISTIC, SOFTMAX };

static int transform_of(onnx_node *n) {
  return onnx_choice(n, "post_transform", CHOICES("NONE", "LOGISTIC", "SOFTMAX"), AS_THEY_ARE);
}

static ulna_id transformed(onnx_node *n, ulna_id scores) {
  int transform = transform_of(n);
  if (transform == SOFTMAX) return softmax_along(n->e, scores, -1, false, NEW);
  return transform == LOGISTIC ? apply(n->e, UNARY_SIGMOID, scores) : scores;
}

/* Engines disagree on what a transform of a single score is. */
static ulna_id lower_linear_regressor(onnx_node *n) {
  int targets = onnx_int(n, "targets", 1);
  if (targets == 1 && transform_of(n))
    return onnx_refuse(n, "a post_transform of one target is not supported");
  return transformed(n, linear_scores(n, targets));
}

static ulna_id lower_linear_classifier(onnx_node *n) {
  emitter *e = n->e;
  onnx_ignore(n, "multi_class");
  const onnx_attribute *labels = onnx_attribute_of(n, "classlabels_ints", ATTRIBUTE_INTS);
  const onnx_attribute *intercepts = onnx_attribute_of(n, "intercepts", ATTRIBUTE_FLOATS);
  if (!labels) return onnx_refuse(n, "labels that are strings are not supported");
  if (labels->count < 2 || (intercepts && intercepts->count != labels->count))
    return onnx_refuse(n, "it must have a row of coefficients for each of two or more labels");
  ulna_id scores = linear_scores(n, labels->count);
  onnx_set_output(n, 1, transformed(n, scores));
  ulna_id best = emit(e, LAYER_ARG_MAX, &(layer_params){0}, IDS(scores, emit_int(e, -1)), NEW);
  return emit_gather(e, emit_ints(e, labels->ints, labels->count), best, 0, NEW);
}

static ulna_id lower_array_feature_extractor(onnx_node *n) {
  emitter *e = n->e;
  ulna_id x = onnx_input(n, 0), picks = emit_reshape(e, onnx_input(n, 1), INT64S(-1), NEW);
  if (onnx_rank(n, x) == 1) x = emit_unsqueeze(e, x, 0, NEW);
  return emit_gather(e, x, picks, -1, NEW);
}

const onnx_operator onnx_linear_model_operators[] = {
    {"ai.onnx.ml.Scaler", lower_scaler, 1, 1},
    {"ai.onnx.ml.Normalizer", lower_normalizer, 1, 1},
    {"ai.onnx.ml.LinearRegressor", lower_linear_regressor, 1, 1},
    {"ai.onnx.ml.LinearClassifier", lower_linear_classifier, 1, 1},
    {"ai.onnx.ml.ArrayFeatureExtractor", lower_array_feature_extractor, 2, 2},
    {0},
};
